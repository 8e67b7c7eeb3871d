import asyncio
from datetime import datetime

import pytest
from pydantic import BaseModel

from multiagent import ConfigError, ModelError, ScriptedModel, Team, Worker
from multiagent.records.calls import Completion
from tests.core.desk import DECLINE, agent_of, ask, call, delegate, desk, get_order, observed, seen, solo


async def test_the_supervisor_answers_a_greeting_itself():
    result = await desk(["Hello!"]).run("Hi")
    assert (result.status, result.reply, result.handoffs, result.usage.rounds) == ("answered", "Hello!", [], 1)


async def test_a_sole_workers_answer_is_the_reply_and_code_fills_its_handoff():
    team = desk(
        [delegate("orders", "Find it", facts=["in a hurry"]), call("get_order", order_id="A1001"), "Shipped."],
        constraints=["Never promise a date."],
        instructions="Supervisor only.",
        clock=lambda: datetime(2030, 5, 6),
    )
    result = await team.run("Where is A1001?", facts={"tier": "gold"})
    assert (result.status, result.reply, result.usage.rounds) == ("answered", "Shipped.", 3)
    (handoff,) = result.handoffs
    assert (handoff.goal, handoff.message, handoff.date) == ("Find it", "Where is A1001?", "2030-05-06")
    assert [(fact.value, fact.source) for fact in handoff.facts] == [("gold", "caller"), ("in a hurry", "assumption")]
    for expected in ("Never promise a date.", "Where is A1001?", "Find it", "gold", "2030-05-06"):
        assert expected in seen(team)
    assert "Supervisor only." not in seen(team)
    assert [spec.name for spec in team.model.requests[-1].tools] == ["get_order", "cannot_finish"]


async def test_workers_run_in_parallel_and_the_supervisor_merges():
    both = asyncio.Barrier(2)

    async def meet(request):
        await asyncio.wait_for(both.wait(), 5)
        return f"from {agent_of(request)}"

    team = desk(
        {"supervisor": [[delegate("orders"), delegate("parcels")], "Both."], "orders": [meet], "parcels": [meet]}
    )
    assert (await team.run("Two things")).reply == "Both."
    assert "from orders\nfrom parcels" in seen(team)


async def test_a_handoff_starts_when_its_own_dependencies_finish_and_gets_their_results():
    tracked = asyncio.Event()

    async def play(request):
        goal, first = request.scene.handoff.goal, request.messages[-1].role == "user"
        if agent_of(request) == "supervisor":
            plan = [delegate("parcels", "track", after=[3]), delegate("orders", "slow"), delegate("orders", "find")]
            return plan if first else "All done."
        if goal == "slow":
            await asyncio.wait_for(tracked.wait(), 5)
        elif first:
            return call("get_order", order_id="A1001") if goal == "find" else call("track", tracking_id="TRK-77")
        elif goal == "track":
            tracked.set()
        return f"{goal} done"

    result = await desk(play).run("Where is A1001?")
    assert [(made.tool, made.outcome) for made in result.calls] == [("get_order", "ok"), ("track", "ok")]
    tracking = result.handoffs[-1]
    assert tracking.depends_on == ("t1/h3",)
    assert [fact.source for fact in tracking.facts] == ["tool", "report"]
    assert result.reply == "All done."


@pytest.mark.parametrize(
    ("plan", "error"),
    [
        ([delegate("ordres")], "Did you mean 'orders'?"),
        ([delegate("orders", after=[2]), delegate("parcels", after=[1])], "cycle"),
        ([delegate("orders", after=[1])], "cycle"),
        ([delegate("orders", after=[5])], "names call 5"),
        ([call("delegate", worker="orders")], "goal: Field required"),
        ([delegate("orders", output={"type": "thing"})], "not a usable schema"),
        ([call("get_order", order_id="A1")], "no tool named 'get_order'"),
    ],
)
async def test_a_bad_plan_goes_back_to_the_supervisor(plan, error):
    team = desk([plan, delegate("orders"), "Fine."])
    result = await team.run("Help with A1")
    assert error in observed(team, 1)
    assert (result.reply, len(result.handoffs)) == ("Fine.", 1)


async def test_one_failed_worker_loses_no_other_result_even_if_the_merge_fails_too():
    down = ModelError("down")
    team = desk(
        {"supervisor": [[delegate("orders"), delegate("parcels")], down], "orders": [down], "parcels": ["Leeds."]}
    )
    result = await team.run("Two things")
    assert "failed: down" in seen(team)
    assert result.status == "failed"
    assert result.reply == "Leeds.\n\nSorry, something went wrong and I could not finish."


async def test_the_supervisor_replans_after_a_decline_and_can_ask_to_see_results():
    team = desk([delegate("orders"), DECLINE, delegate("parcels", review=True), "Leeds.", "It is in Leeds."])
    assert (await team.run("Parcel?")).reply == "It is in Leeds."
    assert observed(team, 2) == "declined: not mine"


async def test_a_repeated_handoff_is_refused_and_two_idle_rounds_escalate_with_what_is_known():
    again = delegate("orders", review=True)
    team = desk({"supervisor": [again] * 3, "orders": [call("get_order", order_id="A1"), "Shipped."]})
    result = await team.run("Where is A1?")
    assert observed(team).startswith("failed: Refused")
    assert (result.status, len(result.handoffs)) == ("escalated", 1)
    assert "Shipped." not in result.reply  # the supervisor asked to review it, and never passed it on
    assert result.escalation.facts[-1].value["status"] == "shipped"


async def test_a_repeated_call_gets_a_nudge_and_then_stops_the_worker():
    team = solo(lambda _: call("get_order", order_id="A1"), get_order)
    result = await team.run("Where is A1?")
    assert "already made this exact call" in observed(team)
    assert [made.outcome for made in result.calls] == ["ok", "repeated"]
    assert (result.status, result.usage.rounds) == ("failed", 3)


@pytest.mark.parametrize("unfinished", ["", " \n", Completion(text="Your order is", cut_off=True)])
async def test_empty_or_cut_off_text_is_not_a_report(unfinished):
    assert (await solo([unfinished, "Here."]).run("Hi")).reply == "Here."
    assert (await solo([unfinished] * 3).run("Hi")).status == "failed"


class Delivery(BaseModel):
    status: str
    days_left: int


@pytest.mark.parametrize("output", [Delivery, Delivery.model_json_schema()])
async def test_output_is_validated_and_the_error_goes_back(output):
    team = solo(
        ['{"status": "late", "days_left": "two"}', '```json\n{"status": "late", "days_left": 2}\n```'], output=output
    )
    result = await team.run("When?")
    assert "days_left" in observed(team)
    expected = Delivery(status="late", days_left=2)
    assert result.output == (expected if output is Delivery else expected.model_dump())
    assert result.reply == "status: late\ndays left: 2"


async def test_retries_of_invalid_output_are_bounded():
    result = await solo(lambda _: "no JSON", output=Delivery).run("When?")
    assert (result.status, result.output, result.usage.rounds) == ("failed", None, 3)


async def test_a_worker_can_be_required_to_use_a_tool():
    team = solo(["Probably shipped.", call("get_order", order_id="A1"), "Shipped."], get_order, require_tool=True)
    assert (await team.run("Where is A1?")).reply == "Shipped."
    assert [request.require_tool for request in team.model.requests] == [True, True, False]


async def test_the_answer_to_a_question_goes_straight_to_the_worker_and_the_plan_carries_on():
    team = desk(
        {
            "supervisor": [[delegate("orders"), delegate("parcels", after=[1]), delegate("parcels", "hours")], "Both."],
            "orders": [ask("Which order?"), call("get_order", order_id="A1001"), "Shipped."],
            "parcels": ["Open 9 to 5.", "In Leeds."],
        }
    )
    first = await team.run("Where is my order, and when are you open?", conversation="c")
    assert (first.status, first.reply) == ("needs_input", "Open 9 to 5.\n\nWhich order?")
    second = await team.run("A1001", conversation="c")
    assert (second.status, second.reply, second.usage.rounds) == ("answered", "Both.", 4)
    team.model.assert_done()


async def test_a_waiting_worker_hands_a_change_of_subject_back():
    team = desk([delegate("orders"), ask("Which order?"), DECLINE, delegate("parcels"), "We ship to Spain."])
    await team.run("Where is my order?", conversation="c")
    result = await team.run("Leave that. Do you ship to Spain?", conversation="c")
    assert "The customer then said: Leave that." in observed(team, 3)
    assert (result.reply, result.handoffs[-1].message) == ("We ship to Spain.", "Leave that. Do you ship to Spain?")


async def test_the_runtime_speaks_the_customers_language_and_its_words_can_be_replaced():
    down = ModelError("down")
    team = desk([down] * 2)
    assert (await team.run("我的订单A1001在哪里", conversation="c")).reply == "抱歉，出现了问题，未能全部完成。"
    assert (await team.run("A1001", conversation="c")).reply.startswith("抱歉")
    assert (await desk([down], phrases={"failed": "Désolé."}).run("Bonjour")).reply == "Désolé."
    with pytest.raises(ConfigError, match="Did you mean 'failed'"):
        desk([], phrases={"faild": "x"})
    with pytest.raises(ConfigError, match="placeholders"):
        desk([], phrases={"confirm": "Sure?"})


async def test_a_long_policy_from_a_file_fits_the_default_budget(tmp_path):
    policy = tmp_path / "policy.md"
    policy.write_bytes(b"\xef\xbb\xbf" + "Refunds take five days. 退款需要五天。\r\n".encode() * 300)
    script = {"supervisor": [[delegate("orders"), delegate("parcels")], "Both."], "orders": ["a"], "parcels": ["b"]}
    team = desk(script, constraints=policy)
    assert (await team.run("Two things")).status == "answered"
    assert seen(team, 1).count("五天。\nRefunds") == 299
    with pytest.raises(ConfigError, match=r"missing\.md: No such file"):
        desk([], instructions=tmp_path / "missing.md")


async def test_a_worker_has_its_own_model_and_settings():
    own = ScriptedModel(["Mine."])
    workers = [Worker("a", "A", model=own, settings={"temperature": 0.2, "max_tokens": 99}), Worker("b", "B")]
    team = Team(workers, model=ScriptedModel([delegate("a")]), settings={"seed": 7}, store=":memory:")
    assert (await team.run("Hi")).reply == "Mine."
    (request,) = own.requests
    assert (request.settings.temperature, request.settings.seed, request.max_tokens) == (0.2, 7, 99)


@pytest.mark.parametrize(
    ("text", "options", "error"),
    [
        (" ", {}, "not empty"),
        ("x" * 100_001, {}, "limit is 100,000"),
        ("Hi", {"user": ""}, "user must be"),
        ("Hi", {"converstion": "c"}, "Did you mean 'conversation'"),
        ("Hi", {"facts": {"client": object()}}, "as deps"),
    ],
    ids=range(5),
)
async def test_a_bad_call_is_refused_before_the_model_is_called(text, options, error):
    team = desk([])
    with pytest.raises(ConfigError, match=error):
        await team.run(text, **options)
    assert not team.model.requests


def test_a_bad_team_is_refused():
    for workers, error in [
        ([], "at least one"),
        ([Worker("a", "A"), Worker("a", "B")], "two workers"),
        (["a"], "not a worker"),
    ]:
        with pytest.raises(ConfigError, match=error):
            Team(workers)
    with pytest.raises(ConfigError, match="cannot name a worker"):
        Worker("human", "H")


async def test_a_worker_beside_others_can_ask_in_plain_text():
    plan = [delegate("orders"), delegate("parcels")]
    orders = ["Which order?", call("get_order", order_id="A1"), "Shipped. Anything else?"]
    team = desk({"supervisor": [plan, "Both."], "orders": orders, "parcels": ["Open 9 to 5."]})
    first = await team.run("Where is my order, and when are you open?", conversation="c")
    assert (first.status, first.reply) == ("needs_input", "Open 9 to 5.\n\nWhich order?")
    assert (await team.run("A1", conversation="c")).status == "answered"


async def test_a_loosely_written_plan_is_understood():
    team = desk([delegate("Orders", facts={"size": 4}, constraints="Be brief", after="", reason="why not"), "Fine."])
    (handoff,) = (await team.run("Help")).handoffs
    assert (handoff.worker, handoff.facts[0].value, handoff.constraints) == ("orders", "size: 4", ("Be brief",))


async def test_output_is_found_in_a_fence_and_str_means_plain_text():
    fenced = 'Here you go:\n```JSON\n{"status": "late", "days_left": 2}\n```\nBye.'
    assert (await solo([fenced], output=Delivery).run("When?")).output.days_left == 2
    assert (await solo(["Hello."], output=str).run("Hi")).reply == "Hello."


async def test_the_longest_message_is_answered_and_all_of_it_grounds():
    team = desk([delegate("orders"), call("get_order", order_id="A7"), "Shipped."])
    result = await team.run("很长的说明。" * 16_000 + "订单A7在哪里？")
    assert (result.reply, result.calls[0].outcome) == ("Shipped.", "ok")
    assert "订单A7" in seen(team)
    assert "read_more" in [spec.name for spec in team.model.requests[-1].tools]
