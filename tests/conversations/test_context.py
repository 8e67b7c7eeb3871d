"""What each agent's prompt holds across turns. The scripted model is a test double."""

import asyncio
from collections import defaultdict
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.desk import Desk
from multiagent import Budget, ConfigError, Flow, ModelError, ScriptedModel, Step, Team, Worker, tool
from multiagent.records.calls import Completion, Usage
from tests.conversations.cuts import at, cut
from tests.core.desk import (
    DECLINE,
    agent_of,
    call,
    delegate,
    desk,
    get_order,
    is_extension,
    observed,
    seen,
    solo,
    track,
)

C = {"conversation": "c", "user": "ann"}
LOOK = call("get_order", order_id="A1001")
MESSAGES = ["hello", "look A1", "look B2", "look", "cancel A1", "refund A1 20", "ship C3; look B2", "yes", "no", "A7"]


def get_agents(team):
    return [agent_of(request) for request in team.model.requests]


@settings(max_examples=25)
@given(st.lists(st.sampled_from(MESSAGES), min_size=2, max_size=8))
def test_every_request_extends_that_agents_previous_one(tmp_path_factory, messages):
    backend = Desk(tmp_path_factory.mktemp("desk") / "ledger")

    async def converse():
        async with backend.team(":memory:", instructions="Be brief.") as team:
            for message in messages:
                await team.run(message, **C, facts={"page": len(message)})

    asyncio.run(converse())
    requests = defaultdict(list)
    for request in backend.model.requests:
        if request.scene:
            requests[agent_of(request)].append(request)
    for own in requests.values():
        assert all(is_extension(earlier, later) for earlier, later in pairwise(own))
        calls = [c.id for m in own[-1].messages if m.completion for c in m.completion.tool_calls]
        assert calls == [message.call.id for message in own[-1].messages if message.call]


async def test_a_follow_up_costs_one_call_and_appends_only_the_message():
    team = desk([delegate("orders"), LOOK, "It has shipped.", "By road.", "Yes."], instructions="Never say 'soon'.")
    await team.run("Where is A1001?", **C)
    assert (await team.run("How?", **C)).usage.rounds == 1
    await team.run("Really?", **C)
    assert get_agents(team) == ["supervisor", *["orders"] * 4]
    assert ["Never say 'soon'." in seen(team, index) for index in (2, 3)] == [False, True]
    assert observed(team) == "Really?" and seen(team).count("It has shipped.") == 1 and "TRK-77" in seen(team)


async def test_the_supervisor_takes_a_message_that_is_handed_back():
    script = {
        "supervisor": [delegate("orders"), delegate("parcels")],
        "orders": ["Shipped.", DECLINE],
        "parcels": ["In Leeds.", "Tomorrow."],
    }
    team = desk(script)
    replies = [(await team.run(text, **C)).reply for text in ("My order?", "My parcel?", "When?")]
    assert replies == ["Shipped.", "In Leeds.", "Tomorrow."]
    assert get_agents(team) == ["supervisor", "orders", "orders", "supervisor", "parcels", "parcels"]


async def test_every_message_can_go_through_the_supervisor():
    team = desk([delegate("orders"), "Shipped.", delegate("orders"), "By road."], follow_up="supervisor")
    for text in ("My order?", "How?"):
        await team.run(text, **C)
    assert get_agents(team) == ["supervisor", "orders"] * 2
    with pytest.raises(ConfigError, match="follow_up must be"):
        desk([], follow_up="workers")


async def test_a_follow_up_enters_and_leaves_a_nested_team():
    inner = Team([Worker("sales", "Prices"), Worker("repairs", "Faults")], name="shop", description="Products")
    script = {
        "supervisor": [delegate("shop"), delegate("sales"), "Nobody here.", delegate("jobs")],
        "sales": ["$19.", "Yes.", DECLINE],
        "jobs": ["We are hiring."],
    }
    team = Team([inner, Worker("jobs", "Vacancies")], model=ScriptedModel(script), store=":memory:")
    results = [await team.run(text, **C) for text in ("A lamp?", "In red?", "Any vacancies?")]
    assert [(result.reply, result.usage.rounds) for result in results] == [
        ("$19.", 3),
        ("Yes.", 1),
        ("We are hiring.", 4),
    ]
    assert seen(team).count("A lamp?") == 1


@pytest.mark.parametrize("shares_tool", [True, False])
async def test_a_worker_that_takes_over_gets_the_transcript_and_the_results_of_its_own_tools(shares_tool):
    workers = [
        Worker("orders", "Orders", tools=[get_order]),
        Worker("parcels", "Parcels", tools=[track, *[get_order] * shares_tool]),
    ]
    model = ScriptedModel([delegate("orders"), LOOK, "It left today.", delegate("parcels"), "Soon.", "Yes."])
    team = Team(workers, model=model, store=":memory:")
    for text in ("I am Pia. Where is A1001?", "When will it come?", "Sure?"):
        await team.run(text, **C)
    assert [seen(team).count(text) for text in ("I am Pia", "It left today.", "TRK-77")] == [1, 1, shares_tool]


async def test_a_result_that_was_read_again_replaces_the_one_that_a_worker_has():
    statuses = iter(["packed", "lost"])

    @tool.read
    def get_status() -> str:
        return next(statuses)

    workers = [Worker(name, name, tools=[get_status]) for name in ("first", "second")]
    steps = [step for name in ("first", "second") for step in (delegate(name), call("get_status"), "Checked.")]
    team = Team(workers, model=ScriptedModel([*steps, delegate("first"), "Sorry."]), store=":memory:")
    for text in ("One", "Two", "Three"):
        await team.run(text, **C)
    assert "lost" in observed(team) and "packed" not in observed(team)


async def test_a_dependent_worker_gets_a_long_report_whole_and_can_read_a_long_result():
    @tool.read
    def list_rows() -> list[str]:
        return [f"row {index} of the list" for index in range(2000)]

    draft = "A sentence of the draft. " * 2400
    script = {
        "supervisor": [[delegate("writer"), delegate("critic", after=[1])], "Reviewed."],
        "writer": [call("list_rows"), draft],
        "critic": [call("read_more", result="f1", find="row 1999"), "Good."],
    }
    workers = [Worker("writer", "Writes", tools=[list_rows]), Worker("critic", "Reviews")]
    team = Team(workers, model=ScriptedModel(script), store=":memory:")
    await team.run("Write it")
    assert draft.strip() in seen(team, 3) and "row 1999" not in seen(team, 3) and "row 1999" in observed(team, 4)


async def test_the_steps_of_a_flow_share_no_history():
    steps = [Step("rate", Worker("rater", "Rates"), each="facts.items", at_once=1)]
    team = Team([Flow("rating", "Rates items", steps)], model=ScriptedModel(lambda _: "Fine."), store=":memory:")
    await team.run("Go", facts={"items": ["a", "b", "c"]})
    assert [len(request.messages) for request in team.model.requests] == [2, 2, 2]


async def test_a_long_message_is_whole_or_else_readable():
    lines = [f"The supplier shall deliver part {'x' * (index % 7)} with care." for index in range(1200)]
    lines[600] = "The supplier keeps all prepaid fees."
    message = "\n".join(lines)
    team = solo(["Fine."])
    await team.run(message)
    assert message in observed(team)

    team = solo([call("read_more", result="f1", find="prepaid"), "One risk."], team={"budget": Budget(tokens=20_000)})
    await team.run(message)
    assert "prepaid" not in observed(team, 0) and "result=f1" in observed(team, 0) and lines[600] in observed(team)


@pytest.mark.parametrize("pattern", ["look B{}", "hello, my number {} is blue"])
async def test_the_prompt_is_bounded_at_turn_200_and_turn_one_stays_usable(start, desk, pattern):
    team, sizes = start(budget=Budget(tokens=60_000)), {}
    await team.run("I am Ann, allergic to nuts, and this is about order A1001", **C)
    await team.run("By the way the voucher is V2002.", **C)
    await team.run("My dog is called Biscuit", **C)
    for number in range(4, 201):
        desk.model.requests.clear()
        result = await team.run(pattern.format(number), **C, facts=[f"page {number}"])
        assert result.usage.rounds == len(desk.model.requests)  # summaries are on the ledger
        sizes[number] = max(map(desk.model.input_bound, desk.model.requests))
    assert max(sizes[number] for number in range(101, 201)) <= 1.2 * max(sizes[number] for number in range(4, 101))
    assert 2 <= sum(event.type == "summary" for event in await team.events("c")) <= 20

    looks = [call("look", order_id=id) for id in ("A1001", "B9")]
    model = ScriptedModel([delegate("orders"), looks, call("read_more", result="conversation", find="dog"), "ok"])
    team = start(model=model, follow_up="supervisor")
    result = await team.run("And my first order?", **C)
    assert all(text in seen(team, index) for text in ("nuts", "A1001", "V2002", "summary") for index in (0, 1))
    outcomes = {record.arguments["order_id"]: record.outcome for record in result.calls if record.tool == "look"}
    assert outcomes == {"A1001": "ok", "B9": "ok" if "B" in pattern else "refused"}
    assert "Biscuit" not in seen(team, 1) and "Biscuit" in observed(team)


@pytest.mark.parametrize(("context_window", "is_compacted"), [(8192, True), (128_000, False)])
async def test_the_threshold_follows_the_context_window(context_window, is_compacted):
    model = ScriptedModel(lambda _: "A long answer. " * 100, context_window=context_window)
    team = Team([Worker("help", "Help")], model=model, store=":memory:")
    for number in range(12):
        await team.run(f"Question {number}", **C)
    assert any(event.type == "summary" for event in await team.events("c")) == is_compacted


async def test_an_overflow_shortens_the_prompt_once_and_the_next_turn_compacts():
    def respond(request):
        is_too_long = sum(len(message.text) for message in request.messages) > 6000
        return ModelError("too long", "context") if is_too_long else "An answer. " * 60

    team = solo(respond)
    results = [await team.run(f"Question {number}", **C) for number in range(30)]
    assert {result.status for result in results} == {"answered"}
    assert sum(result.usage.rounds for result in results) < 45


@pytest.mark.parametrize("event_type", ["history", "report", "done"])
async def test_a_crash_at_the_end_of_a_handoff_leaves_the_same_history(start, desk, event_type):
    await start().run("look A1", conversation="whole")
    await cut(start(), lambda team: team.run("look A1", conversation="crashed"), at(event_type))
    await start().resume("crashed")
    prompts = []
    for conversation in ("whole", "crashed"):
        desk.model.requests.clear()
        await start().run("ship B2", conversation=conversation)
        prompts.append([request.shown() for request in desk.model.requests])
    assert prompts[0] == prompts[1]


def write_long_answer(request):
    if request.max_tokens >= 3000:
        return "The whole answer."
    return Completion(text="The wh", cut_off=True, usage=Usage(10, request.max_tokens))


async def test_output_that_reaches_the_cap_is_requested_again_with_a_larger_one():
    team = solo(write_long_answer)
    assert (await team.run("List everything")).reply == "The whole answer."
    assert [request.max_tokens for request in team.model.requests] == [1024, 4096]
    assert team.model.requests[0].messages == team.model.requests[1].messages


async def test_the_applications_cap_is_kept_and_named_in_the_reason():
    team = solo(write_long_answer, settings={"max_tokens": 500})
    assert "max_tokens" in (await team.run("List everything")).reason
    assert {request.max_tokens for request in team.model.requests} == {500}


async def test_a_provider_that_refuses_the_larger_cap_is_asked_for_a_shorter_answer():
    team = solo([write_long_answer, ModelError("max_tokens is too large"), "In short."])
    assert (await team.run("List everything")).reply == "In short."
    assert [request.max_tokens for request in team.model.requests] == [1024, 4096, 1024]


@pytest.mark.parametrize(
    ("message", "order_id", "outcome"),
    [
        ("My order is 9502127", "#W9502127", "ok"),
        ("My order is X9502127", "#W9502127", "refused"),
        ("My order is 95021270", "#W9502127", "refused"),
        ("My zip code is 28236", "#W28236", "refused"),
    ],
)
async def test_a_long_number_from_the_customer_may_get_a_prefix(message, order_id, outcome):
    result = await solo([call("get_order", order_id=order_id), "Finished."], get_order).run(message)
    assert result.calls[0].outcome == outcome


async def test_a_different_tool_of_the_same_name_shares_no_results():
    workers = [
        Worker(name, name, tools=[tool.read(lambda text=text: text, name="search", parameters={"properties": {}})])
        for name, text in (("risk", "suspected fraud"), ("faq", "opening hours"))
    ]
    model = ScriptedModel([delegate("risk"), call("search"), "Checked.", delegate("faq"), "At nine."])
    team = Team(workers, model=model, store=":memory:")
    for text in ("Check me", "When do you open?"):
        await team.run(text, **C)
    assert "suspected fraud" not in seen(team)


async def test_a_waiting_worker_learns_what_an_operator_said_and_the_new_facts():
    team = solo([call("cannot_finish", why="need_info", message="Refund which order?"), "Noted."])
    await team.run("A refund, please", **C)
    await team.reply("c", "I made the refund. Which order needs a new address?")
    await team.hand_back("c")
    await team.run("A1002", **C, facts={"page": "addresses"})
    assert observed(team).splitlines() == [
        "Operator: I made the refund. Which order needs a new address?",
        "page (caller): addresses",
        "Customer: A1002",
    ]


@pytest.mark.parametrize(("sent", "is_noted"), [(None, False), ("", True), ("We are sorry.", True)])
async def test_a_worker_learns_that_its_draft_was_not_sent(sent, is_noted):
    team = solo(["Have a $500 voucher.", "Yes."])
    await team.run("It broke", **C, hold=True)
    await team.release("c", (await team.events("c"))[-1].seq, sent)
    await team.run("Hello?", **C)
    assert ("did not reach the customer" in observed(team)) == is_noted


async def test_long_team_instructions_cause_no_compaction():
    team = desk([delegate("orders"), LOOK, *["Fine."] * 4], instructions="Check the date of loss. " * 4400)
    for text in ("Where is A1001?", "How?", "When?", "Why?"):
        await team.run(text, **C)
    assert not [event for event in await team.events("c") if event.type == "summary"]


async def test_an_overflow_keeps_the_teams_instructions_and_the_callers_facts():
    steps = [delegate("orders"), *["An answer. " * 400] * 2, ModelError("too long", "context"), "Fine."]
    team = desk(steps, instructions="Never promise a date.")
    for text in ("One", "Two", "Three"):
        await team.run(text, **C, facts={"plan": "gold"})
    assert all(text in seen(team) for text in ("Never promise a date.", "plan (caller): gold", "Date: "))


async def test_a_handoff_that_waits_through_a_compaction_resumes_with_the_summary(start, desk):
    team = start(budget=Budget(tokens=60_000))
    await team.run("I live at 12 Elm Street", **C)
    await team.run("refund B2 20", **C)
    (approval,) = (await team.run("refund A1 500", **C)).approvals
    for _ in range(8):
        await team.run("hello " + "and so on " * 200, **C)
    assert (await team.approve(approval.id)).actions
    assert "12 Elm Street" in seen(team) and "summary (report)" in seen(team)
