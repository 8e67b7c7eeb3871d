"""Which text reaches the customer. The scripted model is a test double."""

import pytest
from pydantic import BaseModel

from multiagent import Budget, Flow, ModelError, Report, ScriptedModel, Step, Team, Worker, tool
from multiagent.records.calls import Completion
from tests.core.desk import DECLINE, ask, call, delegate, desk, get_order, observed, seen, solo

SECRET = "watch this claimant"
PAY = call("pay_claim", claim_id="C2001")


class Assessment(BaseModel):
    note: str


@tool.write(approval="customer", confirm="Pay claim {claim_id}")
def pay_claim(claim_id: str) -> None:
    """Pay a claim."""


def create_team(script, *, output=None, **options):
    workers = [Worker("fraud", "Scores claims", output=output), Worker("payments", "Pays", tools=[pay_claim])]
    return Team(workers, model=ScriptedModel(script), store=":memory:", **options)


PLANS = {
    "typed": [[delegate("fraud"), delegate("payments")]],
    "asked for a schema": [[delegate("fraud", output=Assessment.model_json_schema()), delegate("payments")]],
    "dependency": [[delegate("fraud"), delegate("payments", after=[1])]],
    "review": [delegate("fraud", review=True), delegate("payments")],
}
ENDINGS = {
    "needs_approval": PAY,
    "needs_input": ask("Which account?"),
    "escalated": call("cannot_finish", why="need_human", message="Too large"),
    "failed": ModelError("down"),
    "out_of_budget": "Paid soon.",
}


@pytest.mark.parametrize("status", ENDINGS)
@pytest.mark.parametrize("plan", PLANS)
async def test_an_internal_report_stays_internal_however_the_turn_ends(plan, status):
    script = {"supervisor": PLANS[plan], "fraud": [f'{{"note": "{SECRET}"}}'], "payments": [ENDINGS[status]]}
    budget = Budget(rounds=len(PLANS[plan]) + 2) if status == "out_of_budget" else None
    team = create_team(script, output=Assessment if plan == "typed" else None, budget=budget)
    events = [event async for event in team.stream("Pay claim C2001")]
    result = events[-1].result
    assert result.status == status and result.handoffs[0].audience == "internal"
    assert SECRET not in result.reply + "".join(event.text for event in events if event.type == "delta")
    assert "This report is internal" in observed(team, 1)


async def test_a_sole_typed_report_is_worded_by_the_supervisor_and_kept_as_output():
    team = create_team([delegate("fraud"), f'{{"note": "{SECRET}"}}', "We are checking it."], output=Assessment)
    result = await team.run("Is my claim fine?")
    assert (result.reply, result.output) == ("We are checking it.", Assessment(note=SECRET))


async def test_the_reports_inside_an_internal_team_are_internal():
    inner = Team([Worker("score", "Scores"), Worker("ask", "Asks")], name="risk", description="Risk")
    script = {
        "supervisor": [delegate("risk", review=True), [delegate("score"), delegate("ask")]],
        "score": [SECRET],
        "ask": [ask("Which claim?")],
    }
    team = Team([inner, Worker("other", "Other")], model=ScriptedModel(script), store=":memory:")
    assert (await team.run("Pay me")).reply == "Which claim?"


async def test_an_internal_function_that_escalates_shows_no_text():
    def screen(handoff):
        """Screens claims."""
        return Report(status="escalated", text=SECRET)

    team = Team([screen, Worker("other", "Other")], model=ScriptedModel([delegate("screen", review=True)]))
    assert SECRET not in (await team.run("Pay me")).reply


async def test_a_draft_that_ends_in_a_question_mark_goes_on_to_the_next_step():
    steps = [Step("draft", Worker("writer", "Writes", tools=[get_order])), Step("edit", Worker("editor", "Edits"))]
    team = Team([Flow("copy", "Copy", steps)], model=ScriptedModel(["Ready for winter?", "Edited."]), store=":memory:")
    result = await team.run("A slogan, please")
    assert (result.status, result.reply) == ("answered", "Edited.")
    assert [handoff.audience for handoff in result.handoffs[1:]] == ["internal", "customer"]


BOTH = [delegate("orders"), delegate("parcels")]
REPORTS = {"orders": ["You owe $42."], "parcels": ["TRK-77 is in Leeds."]}


async def test_the_supervisor_forwards_reports_by_reference():
    steps = [BOTH, call("forward", workers=["parcel"]), call("forward", workers=["parcels", "orders"], text="Bye.")]
    team = desk({"supervisor": steps, **REPORTS})
    assert (await team.run("Two things")).reply == "TRK-77 is in Leeds.\n\nYou owe $42.\n\nBye."
    assert "Did you mean 'parcels'" in observed(team)


async def test_forwarding_sends_only_the_revised_draft():
    drafts = [delegate("orders", goal, review=True) for goal in ("Draft it", "Shorten it")]
    team = desk({"supervisor": [*drafts, call("forward", workers=["orders"])], "orders": ["Long draft.", "Short."]})
    assert (await team.run("Write")).reply == "Short."
    assert seen(team, 3).count("Long draft.") == 1


@pytest.mark.parametrize(
    ("merges", "expected"),
    [
        (["That is 42 dollars."], "That is 42 dollars."),
        (["See above.", "TRK-77 is near."], "TRK-77 is near."),
        (["See above.", "As I said."], "As I said."),
        (["See above.", ModelError("down")], "You owe $42.\n\nTRK-77 is in Leeds."),
    ],
)
async def test_a_merge_without_any_of_the_reports_figures_goes_back_once(merges, expected):
    team = desk({"supervisor": [BOTH, *merges], **REPORTS})
    result = await team.run("Two things")
    assert (result.status, result.reply) == ("answered", expected)
    team.model.assert_done()


async def test_text_beside_a_write_is_shown_once_above_its_confirmation():
    team = solo([Completion(text="It takes five days.", tool_calls=(PAY,)), "Paid."], pay_claim)
    asked = await team.run("Pay C2001. How long does it take?", conversation="c")
    assert asked.reply == "It takes five days.\n\nPlease confirm (yes or no): Pay claim C2001"
    assert (await team.run("yes", conversation="c")).reply == "Paid.\n\nDone: Pay claim C2001"


@pytest.mark.parametrize(
    ("text", "review"),
    [("I have refunded you.", []), ("It takes five days.", [lambda draft: "five" not in draft.text])],
)
async def test_text_beside_a_write_must_be_true_and_pass_review(text, review):
    team = solo([Completion(text=text, tool_calls=(PAY,))], pay_claim, review=review)
    assert (await team.run("Pay C2001")).reply == "Please confirm (yes or no): Pay claim C2001"


@pytest.mark.parametrize("create", [solo, desk])
@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ("Anything else?", "Returns are free.\n\nAnything else?"),
        ("Returns are free. Bye!", "Returns are free. Bye!"),
        ("", "Returns are free."),
    ],
)
async def test_an_answer_beside_remember_is_kept_once(create, last, expected):
    team = create([Completion(text="Returns are free.", tool_calls=(call("remember", quote="I prefer email"),)), last])
    assert (await team.run("I prefer email. Are returns free?", user="ann")).reply == expected


async def test_the_supervisors_answer_beside_remember_is_kept_when_it_then_delegates():
    remember = Completion(text="Email it is.", tool_calls=(call("remember", quote="I prefer email"),))
    team = desk([remember, delegate("orders"), ask("Which order?"), "Shipped."])
    texts = ("I prefer email. Where is my order?", "A1")
    replies = [(await team.run(text, conversation="c", user="ann")).reply for text in texts]
    assert replies == ["Email it is.\n\nWhich order?", "Shipped."]


async def test_an_answer_beside_a_hand_back_is_sent_once():
    partial = Completion(text="It has shipped.", tool_calls=(DECLINE,))
    orders = [call("get_order", order_id="A1"), partial]
    team = desk({"supervisor": BOTH, "orders": orders, "parcels": [ask("Which parcel?"), "In Leeds."]})
    replies = [(await team.run(text, conversation="c")).reply for text in ("A1, and my parcel?", "The big one")]
    assert replies == ["It has shipped.\n\nWhich parcel?", "In Leeds."]


async def test_a_corrected_write_shows_only_its_new_confirmation():
    @tool.write(approval="customer", confirm="Refund {amount} for {order_id}")
    def refund(order_id: str, amount: int) -> None: ...

    team = solo([call("refund", order_id="A1", amount=amount) for amount in (50, 20)], refund)
    await team.run("Refund A1", conversation="c")
    assert (await team.run("Only 20", conversation="c")).reply == "Please confirm (yes or no): Refund 20 for A1"


async def test_a_preamble_beside_a_lookup_is_not_part_of_the_reply():
    team = solo([Completion(text="One moment.", tool_calls=(call("get_order", order_id="A1"),)), "Shipped."], get_order)
    assert (await team.run("Where is A1?")).reply == "Shipped."


async def test_a_default_receipt_reads_as_text():
    @tool.write(approval=False, name="getRide")
    def get_ride(number_of_seats: int, shared_ride: bool, stops: list[str], extras: dict, note: str | None = None): ...

    ride = call("getRide", number_of_seats=2, shared_ride=True, stops=["Bank", "Soho"], extras={"child_seat": False})
    reply = (await solo([ride, "Booked."], get_ride).run("A ride, please")).reply
    assert reply.endswith(
        "Get ride — number of seats: 2, shared ride: yes, stops: Bank; Soho, extras: (child seat: no)"
    )


async def test_an_internal_report_that_finished_before_a_pause_is_still_there_after_it():
    steps = [PLANS["typed"][0], "Paid, and being checked."]
    team = create_team(
        {"supervisor": steps, "fraud": ['{"note": "fine"}'], "payments": [PAY, "Paid."]}, output=Assessment
    )
    await team.run("Pay claim C2001", conversation="c")
    result = await team.run("yes", conversation="c")
    assert result.output == Assessment(note="fine") and "has been told" not in seen(team)


@pytest.mark.parametrize("value", [Assessment(note=SECRET), {"note": SECRET}])
async def test_a_functions_data_is_not_shown_when_another_worker_pauses(value):
    def fraud(handoff):
        """Scores claims."""
        return value

    workers = [fraud, Worker("payments", "Pays", tools=[pay_claim])]
    team = Team(workers, model=ScriptedModel([PLANS["typed"][0], PAY]), store=":memory:")
    assert (await team.run("Pay claim C2001")).reply == "Please confirm (yes or no): Pay claim C2001"


async def test_an_internal_worker_can_ask_the_customer_only_through_its_tool():
    orders = [call("get_order", order_id="B9"), f"I would {SECRET}. Shall we?", ask("Which order?")]
    team = desk({"supervisor": [delegate("orders", review=True)], "orders": orders})
    assert (await team.run("Help")).reply == "Which order?"
