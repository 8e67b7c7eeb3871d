from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from multiagent import Handoff
from multiagent.views.graph import lay_out


@st.composite
def plans(draw):
    handoffs = []
    for number in range(draw(st.integers(1, 14))):
        earlier = st.sampled_from(["t1", *(handoff.id for handoff in handoffs)])
        id, after = f"{draw(earlier)}/h{number}", draw(st.lists(earlier, max_size=3, unique=True))
        handoffs.append(Handoff(id=id, worker="w", goal="g", message="m", date="", depends_on=after))
    return handoffs


@given(plans())
def test_every_handoff_has_its_own_place_after_those_that_it_needs(handoffs):
    boxes, needs = [lay_out(handoffs)], {handoff.id: handoff.depends_on for handoff in handoffs}
    for outer in boxes:
        boxes += outer.inner
        for box in outer.inner:
            assert box.x + box.width <= outer.width and box.y + box.height <= outer.height
            assert box.id.startswith(outer.id)
        for a, b in combinations(outer.inner, 2):
            assert a.x + a.width < b.x or b.x + b.width < a.x or a.y + a.height < b.y or b.y + b.height < a.y
            assert a.id not in needs[b.id] or a.x + a.width < b.x
    assert sorted(box.id for box in boxes if box.id) == sorted(needs)
