"""Flows on the real runtime and a SQLite journal. Every model is a scripted test double."""

import asyncio
from collections import Counter

import pytest
from pydantic import BaseModel

from multiagent import Budget, Context, Escalate, Handoff, Report, ScriptedModel, Team, ToolError, Worker, sourced, tool
from multiagent.agents.flows import Flow, Step
from multiagent.agents.function import as_agent

call = ScriptedModel.call


def flow(*steps):
    return Flow("job", "A fixed job", steps)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool.write(confirm="Pay {order_id}")
    def pay(order_id: str) -> str:
        paid.append(order_id)
        return f"paid {order_id}"

    return pay


@tool.read
def get_order(order_id: str) -> dict:
    if order_id == "X0":
        raise ToolError("no such order")
    return {"order_id": order_id, "total": int(order_id[1:]), "items": ["mug"]}


@pytest.mark.parametrize(("order", "reply"), [("A500", "Large: 1 item"), ("A5", "Small: 5")])
async def test_conditions_choose_a_branch_and_no_model_is_called(team_of, order, reply):
    team = team_of(
        flow(
            Step("order", get_order, args={"order_id": "{{facts.order}}"}),
            Step("large", reply="Large: {{len(order.items)}} item", when="order.total > 100"),
            Step("small", lambda order: f"Small: {order['total']}"),
        )
    )
    result = await team.run("Go", facts={"order": order})
    assert (result.status, result.reply, result.usage.rounds) == ("answered", reply, 0)
    assert [end.call.tool for end in await team.audit(result.conversation)] == ["get_order"]


async def test_branches_run_in_parallel_and_join(team_of):
    both = asyncio.Barrier(2)

    async def meet(value):
        await both.wait()
        return value

    steps = flow(
        Step("a", meet, args={"value": 1}),
        Step("b", meet, args={"value": 2}, after=[]),
        Step("skipped", lambda: 1 / 0, when="a > 5", after="a"),
        Step("sum", reply={"sum": "{{a + b}}", "other": "{{skipped.anything}}"}, after=["skipped", "b"]),
    )
    assert (await team_of(steps).run("Go")).output == {"sum": 3, "other": None}


async def test_fan_out_keeps_order_and_its_width(team_of):
    running = Counter()

    async def double(item):
        running["now"] += 1
        running["most"] = max(running["most"], running["now"])
        while running["most"] < 3:
            await asyncio.sleep(0)
        running["now"] -= 1
        return item * 2

    team = team_of(flow(Step("all", double, each="facts.numbers", at_once=3, at_most=20)))
    assert (await team.run("Go", facts={"numbers": list(range(20))})).output == list(range(0, 40, 2))
    assert running["most"] == 3
    too_many = await team.run("Go", facts={"numbers": list(range(21))})
    assert (too_many.status, len(too_many.handoffs)) == ("failed", 1)
    assert "21 items, and the limit is 20; raise at_most" in too_many.reason
    assert (await team.run("Go", facts={"numbers": []})).reply == "Sorry, I found nothing about that."


@pytest.mark.parametrize(("optional", "output"), [(True, [1, None, 2]), (False, None)])
async def test_a_failed_item(team_of, optional, output):
    steps = flow(
        Step("orders", get_order, each="['A1', 'X0', 'A2']", args={"order_id": "{{item}}"}, optional=optional),
        Step("totals", reply="{{[order.total for order in orders]}}"),
    )
    result = await team_of(steps).run("Go")
    assert result.output == output
    assert optional or result.reason == "step orders: get_order: Error: no such order"


class Verdict(BaseModel):
    passed: bool
    reason: str = "none given"


@pytest.mark.parametrize(("last", "status"), [("true", "answered"), ("false", "failed")])
async def test_a_loop_feeds_back_and_is_bounded(team_of, last, status):
    draft = Step("draft", Worker("writer", "Writes"), goal="Try {{attempt}}. {{polish.check.reason}}")
    check = Step("check", Worker("critic", "Checks", output=Verdict))
    team = team_of(
        flow(Step("polish", [draft, check], until="check.passed", at_most=2), Step("end", reply="{{polish.draft}}")),
        script=["first", '{"passed": false}', "second", f'{{"passed": {last}}}'],
    )
    result = await team.run("Go")
    assert result.status == status
    assert result.reply == "second" if status == "answered" else "after 2 attempts" in result.reason
    assert "Try 2. none given" in team.model.requests[2].messages[-1].text
    assert "draft (report): second" in team.model.requests[3].messages[-1].text


async def test_questions_and_approvals_survive_a_restart_and_nothing_runs_twice(team_of, pay, paid):
    ran = []
    steps = flow(
        Step("start", lambda: ran.append(1)),
        Step("order_id", ask="Which order?"),
        Step("payment", pay, args={"order_id": "{{order_id}}"}),
        Step("thanks", Worker("writer", "Writes")),
    )
    first = await team_of(steps).run("Pay", conversation="c")
    assert (first.status, first.reply) == ("needs_input", "Which order?")
    second = await team_of(steps).run("A7", conversation="c")
    assert (second.status, paid) == ("needs_approval", [])
    third = await team_of(steps, script=["Thank you."]).approve(second.approvals[0].id)
    assert (third.reply, paid, ran) == ("Thank you.\n\nDone: Pay A7", ["A7"], [1])


async def test_a_rejected_write_stops_the_steps_after_it(team_of, pay, paid):
    team = team_of(flow(Step("payment", pay, args={"order_id": "A7"}), Step("end", reply="Paid!")))
    result = await team.reject((await team.run("Pay")).approvals[0].id)
    assert (result.status, result.reply, paid) == ("answered", "Not done: Pay A7", [])


async def test_each_item_waits_for_its_own_approval(team_of, pay, paid):
    team = team_of(flow(Step("all", pay, each="['A1', 'A2']", args={"order_id": "{{item}}"})))
    one, two = (await team.run("Pay")).approvals
    assert (await team.approve(two.id)).status == "needs_approval"
    assert (await team.approve(one.id)).output == ["paid A1", "paid A2"]
    assert paid == ["A2", "A1"]


async def test_one_item_at_a_time_asks_one_question_at_a_time(team_of):
    team = team_of(flow(Step("sizes", ask="Size of {{item}}?", each="['hat', 'coat']", at_once=1)))
    results = [await team.run(text, conversation="c") for text in ("Buy", "S", "XL")]
    assert [results[0].reply, results[1].reply, results[2].output] == ["Size of hat?", "Size of coat?", ["S", "XL"]]


@pytest.mark.parametrize(("written", "status"), [("It is $42.", "answered"), ("It is $43.", "failed")])
async def test_sourced_accepts_the_authors_and_functions_figures(team_of, written, status):
    steps = flow(
        Step("total", lambda: 6 * 7),
        Step("note", Worker("writer", "Writes"), args={}),
        Step("end", reply="{{note}} With the $5 fee: ${{total + 5}}."),
    )
    assert (await team_of(steps, script=[written], review=sourced).run("Go")).status == status


async def test_loops_in_loops_end_with_the_turn(team_of):
    inner = Step("inner", [Step("idle", reply="No", when="not message")], until="attempt == 99999", at_most=100_000)
    steps = flow(Step("outer", [inner], until="not message", at_most=100_000))
    assert (await team_of(steps, budget=Budget(seconds=0.2)).run("Go")).status == "out_of_budget"


async def test_a_cut_short_flow_resumes_at_its_unfinished_step(team_of):
    ran, reached = [], asyncio.Event()

    async def slow():
        if not reached.is_set():
            reached.set()
            await asyncio.Event().wait()
        return "finished"

    steps = flow(Step("first", lambda: ran.append(1)), Step("second", slow))
    task = asyncio.create_task(team_of(steps).run("Go", conversation="c"))
    await reached.wait()
    task.cancel()
    await asyncio.wait([task])
    assert ((await team_of(steps).resume("c")).reply, ran) == ("finished", [1])


@tool.read
def echo(text: str) -> dict:
    return {"text": text}


GUESS = Step("guess", Worker("guesser", "Guesses"))
LAUNDERED = {
    "directly": ([], "{{guess}}"),
    "by a function": ([Step("via", lambda guess: guess.upper())], "{{via}}"),
    "by a function of the handoff": ([Step("via", lambda handoff: handoff.facts[-1].value)], "{{via}}"),
    "by a tool's echo": ([Step("via", echo, args={"text": "{{guess}}"})], "{{via.text}}"),
    "by a fan-out": ([Step("via", lambda item: item, each="[guess]")], "{{via[0]}}"),
    "by a group": ([Step("via", [Step("inner", lambda guess: guess)])], "{{via.inner}}"),
    "by a flow": ([Step("via", Flow("f", "F", [Step("r", reply="{{facts.guess}}")]))], "{{via}}"),
}


@pytest.mark.parametrize("how", LAUNDERED)
@pytest.mark.parametrize(("message", "status"), [("My order", "failed"), ("My order A99", "answered")])
async def test_a_models_output_alone_grounds_nothing(team_of, how, message, status):
    between, argument = LAUNDERED[how]
    steps = flow(GUESS, *between, Step("order", get_order, args={"order_id": argument}))
    result = await team_of(steps, script=["A99"]).run(message)
    assert result.status == status
    assert status == "answered" or "nobody gave order_id 'A99'" in result.reason


async def test_a_supervisors_goal_grounds_nothing(team_of):
    steps = flow(Step("order", get_order, args={"order_id": "{{goal}}"}))
    team = team_of(steps, Worker("other", "Other"), script=[call("delegate", worker="job", goal="A99"), "Sorry."])
    assert [call.outcome for call in (await team.run("My order")).calls] == ["refused"]


@pytest.mark.parametrize(("order", "outcome"), [("A41", "ok"), ("A42", "ok"), ("A43", "refused")])
async def test_the_author_and_functions_ground_a_workers_call(team_of, order, outcome):
    clerk = Worker("clerk", "Looks up", tools=[get_order])
    steps = flow(GUESS, Step("made", lambda: f"A{6 * 7}"), Step("look", clerk, goal="Try A41, {{made}} or {{guess}}"))
    result = await team_of(steps, script=["A43", call("get_order", order_id=order), "Ok."]).run("Go")
    assert [call.outcome for call in result.calls] == [outcome]


async def test_permissions_and_validation_hold(team_of):
    @tool.read(permission="staff")
    def secret(count: int) -> int:
        return count

    team = team_of(flow(Step("value", secret, args={"count": "{{facts.count}}"})))
    assert (await team.run("Go", facts={"count": 1})).status == "failed"
    assert (await team.run("Go", facts={"count": "1"}, permissions=["staff"])).status == "failed"
    assert (await team.run("Go", facts={"count": 1}, permissions=["staff"])).output == 1


async def test_steps_share_the_turns_budget(team_of):
    steps = flow(Step("all", Worker("writer", "Writes"), each="[1, 2, 3, 4]"))
    result = await team_of(steps, script=lambda request: "Ok.", budget=Budget(rounds=3)).run("Go")
    assert (result.status, result.usage.rounds) == ("out_of_budget", 3)


async def test_a_function_that_hangs_ends_with_the_turn(team_of):
    async def hang():
        await asyncio.Event().wait()

    assert (await team_of(flow(Step("a", hang)), budget=Budget(seconds=0.2)).run("Go")).status == "out_of_budget"


async def test_a_function_cannot_change_an_earlier_output(team_of):
    steps = flow(Step("a", lambda: [1]), Step("b", lambda a: a.append(2)), Step("end", reply="{{a}}"))
    assert (await team_of(steps).run("Go")).output == [1]


async def test_a_team_in_a_flow_under_a_supervisor(team_of, pay, paid):
    billing = Team([Worker("payer", "Pays", tools=[pay])], name="billing", description="Billing", store=":memory:")
    script = {
        "supervisor": [call("delegate", worker="job", goal="Pay")],
        "payer": [call("pay", order_id="A7"), "Paid."],
    }
    team = team_of(flow(Step("bill", billing)), Worker("other", "Other"), script=script)
    result = await team.approve((await team.run("Pay A7")).approvals[0].id)
    assert (result.reply, paid) == ("Paid.\n\nDone: Pay A7", ["A7"])


async def test_the_last_worker_streams_and_keeps_its_type(team_of):
    steps = flow(Step("notes", Worker("a", "A")), Step("answer", Worker("b", "B")))
    events = [event async for event in team_of(steps, script=["private notes", "one two"]).stream("Go")]
    assert next(event.text for event in events if event.type == "delta").startswith("one")
    typed = team_of(flow(Step("check", Worker("critic", "Checks", output=Verdict))), script=['{"passed": true}'])
    assert (await typed.run("Go")).output == Verdict(passed=True)


@pytest.mark.parametrize("shape", ["chain", "fan-out"])
async def test_a_thousand_steps_run_pause_and_resume(team_of, pay, paid, shape):
    ran = Counter()

    async def add(number):
        ran[number] += 1
        return number + 1

    gate = Step("gate", pay, args={"order_id": "A7"})
    if shape == "chain":
        chain = [Step(f"s{n + 1}", add, args={"number": f"{{{{s{n}}}}}" if n else 0}) for n in range(1000)]
        steps = flow(*chain[:500], gate, *chain[500:])
    else:
        wide = Step("all", add, each="numbers", args={"number": "{{item}}"})
        steps = flow(Step("numbers", lambda: list(range(1000))), wide, gate, Step("end", reply="{{all[-1]}}"))
    paused = await team_of(steps).run("Go")
    result = await team_of(steps).approve(paused.approvals[0].id)
    assert (result.output, paid, ran) == (1000, ["A7"], Counter(range(1000)))


# Functions as workers


def hours(handoff: Handoff, ctx: Context):
    """Opening hours"""
    return {"asked": handoff.message, "user": ctx.user}


async def test_a_function_is_a_worker(team_of):
    team = team_of(as_agent(hours), Worker("other", "Other"), script=[call("delegate", worker="hours", goal="Say")])
    assert (await team.run("When?", user="u1")).output == {"asked": "When?", "user": "u1"}
    assert "hours: Opening hours" in team.model.requests[0].messages[0].text


async def test_a_function_can_ask(team_of):
    async def greet(h):
        return f"Hello {h.facts[-1].value}" if h.facts else Report(status="needs_input", text="Who are you?")

    assert (await team_of(as_agent(greet)).run("Hi", conversation="c")).reply == "Who are you?"
    assert (await team_of(as_agent(greet)).run("Lin", conversation="c")).reply == "Hello Lin"


@pytest.mark.parametrize(("error", "status"), [(Escalate("x"), "escalated"), (KeyError("password"), "failed")])
async def test_a_function_that_raises(team_of, error, status):
    def broken(handoff):
        raise error

    result = await team_of(as_agent(broken)).run("Go")
    assert result.status == status
    assert "password" not in result.model_dump_json()


@pytest.mark.parametrize(
    ("answers", "last"), [(["hm, is it free?", "yes"], "Done"), (["eh", "no"], "Not done"), (["eh"] * 3, "Not done")]
)
async def test_a_team_of_one_flow_asks_again_after_an_unclear_answer(team_of, answers, last):
    @tool.write(approval="customer", confirm="Close the account")
    def close(): ...

    flow = Flow("closing", "Closes accounts", [Step("close", close)])
    results = [await team_of(flow).run(text, conversation="c") for text in ("Close it", *answers)]
    assert {result.reply for result in results[1:-1]} == {"To be sure, please answer only yes or no: Close the account"}
    assert results[-1].reply.endswith(f"{last}: Close the account")
    assert (results[-1].status, len(results[-1].actions)) == ("answered", last == "Done")


async def test_what_a_conversation_carries_on_does_not_grow_with_a_flow(team_of):
    async def carried(size):
        team = team_of(flow(*(Step(f"s{n}", get_order, args={"order_id": "A1"}) for n in range(size))))
        await team.run("Go", conversation=str(size))
        return (await team.store.database.execute("SELECT length(recap) FROM conversations WHERE name = ?", str(size)))[
            0
        ][0]

    assert await carried(400) < 1.2 * await carried(100)
