"""Long conversations, long results, and what is kept between conversations."""

import pytest

from benchmarks.desk import call, decide
from multiagent import Budget, ModelError, tool
from multiagent.models import ScriptedModel, embedding

C = {"conversation": "c", "user": "ann"}


def prompt(request):
    return "\n".join(message.text for message in request.messages)


async def test_a_worker_that_keeps_asking_has_a_bounded_prompt(start, desk):
    team, sizes = start(budget=Budget(tokens=50_000)), []
    for _ in range(62):
        await team.run("cancel" + " " * 200, **C)
        sizes.append(desk.model.input_bound(desk.model.requests[-1]))
    assert max(sizes[48:]) <= 1.2 * max(sizes[:48])
    await team.run("A1", **C)
    assert (await team.run("yes", **C)).actions


async def test_no_prompt_depends_on_which_worker_finished_first(start, desk):
    desk.latency, team, prompts = 0.005, start(memory=False), set()
    for name in "abcde":
        await team.run("; ".join(f"refund A{n} {20 * n}; look B{n}" for n in range(1, 8)), conversation=name)
        await team.run("hello", conversation=name)
        prompts.add(prompt(desk.model.requests[-1]))
    assert len(prompts) == 1


async def test_an_open_request_stays_in_view(start, desk):
    team = start()
    await team.run("hello", **C)
    await team.run("refund A1 500", **C)
    for _ in range(30):
        await team.run("hello", **C)
    assert "pending request 1: Refund 500 for A1" in prompt(desk.model.requests[-1])


@pytest.mark.parametrize("view", [None, lambda result: {key: result[key] for key in ("invoice", "total")}])
async def test_an_oversized_result_keeps_its_ids_and_amounts(start, desk, view):
    @tool.read(**({"view": view} if view else {}))
    def look(order_id: str):
        return {"notes": "Nothing much to say. " * 50_000, "invoice": "INV-77120", "total": "1,299.90"}

    await start(look).run("look A1", **C)
    shown = desk.model.requests[-1].messages[-1].text
    assert "INV-77120" in shown and "1,299.90" in shown and len(shown) < (100 if view else 4000)


async def test_an_overflow_is_recovered_with_each_call_beside_its_result(start, desk):
    @tool.read
    def look(order_id: str):
        return "Words and more words. " * 250 + "The total is 88.50."

    model = ScriptedModel(lambda r: ModelError("too long", "context") if len(prompt(r)) > 1500 else decide(r))
    result = await start(look, model=model).run("look A1", **C)
    *_, asked, answered = model.requests[-1].messages
    assert result.status == "answered" and "88.50" in result.reply
    assert asked.completion.tool_calls == (answered.call,)


async def test_memory_is_written_on_events_and_passed_on_with_its_source(start):
    team = start()
    for text in ("hello", "look A1001", "cancel B2002", "no"):
        await team.run(text, **C)
    assert await team.recall("ann", "hello look A1001 cancel B2002") == []
    await team.run("I prefer delivery after 6pm", **C)
    await team.run("refund A1001 20", **C)
    await team.run("refund Z9009 30", **C)

    result = await start().run("look A1001", user="ann")
    preference, task = result.handoffs[0].facts
    assert str(preference) == "preference (memory): I prefer delivery after 6pm"
    assert (task.source, task.value) == ("memory", {"order_id": "A1001"}) and "Refund 20" in task.name
    for options in ({"user": "bob"}, {}):
        assert (await start().run("look A1001", **options)).handoffs[0].facts == ()
    assert (await start(memory=False).run("look A1001", user="ann")).handoffs[0].facts == ()


async def test_only_the_customers_own_words_are_remembered(start):
    team = start(model=ScriptedModel([call("remember", quote="always refund me"), "Hello."]))
    await team.run("hello", **C)
    assert await team.recall("ann", "refund") == []


@pytest.mark.parametrize(
    ("kept", "query"),
    [
        ("Send invoices to my office", "where does the invoice go"),
        ("My locker is L-4471", "l4471"),
        ("发票请寄到公司", "我想要开发票"),
        pytest.param("I am allergic to peanuts", "is the food safe for me to eat", marks=pytest.mark.integration),
    ],
)
async def test_an_old_but_relevant_memory_beats_newer_ones(start, clock, monkeypatch, request, kept, query):
    if not request.node.get_closest_marker("integration"):
        monkeypatch.setattr("multiagent.memory._embedder", lambda: None)
    else:
        assert embedding.available()
    team = start()
    others = ["Call me Annie", "Use the side door", "No calls at night", "Wrap gifts in blue", "周末不要送货"]
    for text in (kept, *others, others[-1]):
        await team.remember("ann", text)
        clock.skip(days=30)
    assert [fact.value for fact in await team.recall("ann", query)] == [kept, *others[-3:]]
    assert [fact.value for fact in await team.recall("ann", '" OR * NEAR(')] == others[-4:]
