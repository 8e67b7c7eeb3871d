"""Nested teams, review, hooks, permissions and rate limits."""

import itertools
from dataclasses import replace

import pytest

from multiagent import (
    Budget,
    ConfigError,
    Draft,
    Fact,
    Handoff,
    Refused,
    Reviewer,
    ScriptedModel,
    Team,
    Worker,
    sourced,
    tool,
)
from multiagent.records.calls import Message
from tests.core.desk import ask, call, delegate, desk, get_order, observed, seen, solo


def three_levels(script, *tools, **options):
    inner = Team(
        [Worker("refunds", "Refunds", tools=tools), Worker("x", "X")], name="money", description="Money", **options
    )
    middle = Team([inner, Worker("y", "Y")], name="back", description="Back office", constraints=["Be brief."])
    return Team([middle, Worker("z", "Z")], model=ScriptedModel(script), store="desk.db", budget=Budget(rounds=20))


DOWN = [delegate("back"), delegate("money"), delegate("refunds")]


async def test_questions_approvals_and_resume_pass_through_three_levels():
    paid = []

    def refund(order_id: str):
        paid.append(order_id)

    first = three_levels([*DOWN, ask("Which order?")], refund)
    events = [event async for event in first.stream("Refund me", conversation="c")]
    assert (events[-1].result.status, events[-1].result.reply) == ("needs_input", "Which order?")
    assert [event.path for event in events if event.type == "handoff"] == ["t1/h1", "t1/h1/h1", "t1/h1/h1/h1"]
    assert "Be brief." in seen(first)
    waiting = await three_levels([call("refund", order_id="A1")], refund).run("A1", conversation="c")
    assert (waiting.status, paid) == ("needs_approval", [])
    result = await three_levels(["Refunded."], refund).approve(waiting.approvals[0].id)
    assert (result.reply, paid) == ("Refunded.\n\nDone: Refund — order id: A1", ["A1"])


async def test_a_nested_teams_share_leaves_the_rest_of_the_budget_to_others():
    pages = itertools.count()
    search = tool.read(lambda page: "nothing", name="search")
    script = {
        "supervisor": [[delegate("back"), delegate("z")], *DOWN[1:]],
        "refunds": [lambda _: call("search", page=next(pages))] * 20,
        "z": ["From z."],
    }
    result = await three_levels(script, search, share=0.25).run("Two things")
    assert (result.status, len(result.calls), result.usage.rounds) == ("out_of_budget", 4, 8)
    assert result.reply.startswith("From z.")
    assert "money's share" in result.reason


async def test_a_nested_team_that_cannot_help_declines():
    team = three_levels([delegate("back"), "Not ours.", delegate("z"), "From z."])
    assert (await team.run("Hi")).reply == "From z."
    assert observed(team, 2) == "declined: Not ours."


def test_a_nested_team_needs_a_description():
    with pytest.raises(ConfigError, match="needs description"):
        Team([Team([Worker("a", "A")], name="inner")])


def polite(draft):
    return None if "please" in draft.text else "it must say please"


@pytest.mark.parametrize("where", ["worker", "team"])
async def test_a_review_sends_text_back_and_unchecked_text_is_never_streamed(where):
    options = {"review": polite} if where == "worker" else {"team": {"review": [polite]}}
    team = solo(["Wait.", "Wait, please."], **options)
    events = [event async for event in team.stream("Hi")]
    assert "it must say please" in observed(team)
    assert [event.text for event in events if event.type == "delta"] == ["Wait, please."]
    assert [event.problem for event in events if event.type == "review"] == ["it must say please", ""]
    stubborn = await solo(lambda _: "Wait.", **options).run("Hi")
    assert (stubborn.status, stubborn.usage.rounds, "Wait" in stubborn.reply) == ("failed", 3, False)


async def test_the_merged_reply_and_partial_results_are_checked_too():
    script = {
        "supervisor": [[delegate("orders"), delegate("parcels")], "Both.", "Both, please."],
        "orders": ["a"],
        "parcels": ["b"],
    }
    assert (await desk(script, review=polite).run("Two")).reply == "Both, please."
    short = await desk(script, review=polite, budget=Budget(rounds=3)).run("Two")
    assert short.reply == "Sorry, I reached my limit before I could finish."


async def test_a_check_that_raises_lets_nothing_through():
    result = await solo(["Secret."], team={"review": lambda draft: 1 / 0}).run("Hi")
    assert (result.status, "Secret" in result.reply) == ("failed", False)


async def test_a_model_reviews_on_the_same_budget():
    judge = ScriptedModel(['{"pass": false, "reason": "too curt"}', "unreadable", '```JSON\n{"pass": true}\n```'])
    team = solo(["No.", "No!", "Sorry, no."], team={"review": Reviewer("Be kind.", model=judge)})
    result = await team.run("Can I?")
    assert (result.reply, result.usage.rounds) == ("Sorry, no.", 6)
    assert "too curt" in observed(team, 1)


@pytest.mark.parametrize(
    ("text", "missing"),
    [
        ("Order a-1001 costs $1,250.00, and arrives in 3 days, on 2030-01-05, the 5th.", None),
        ("订单A1001共1250元，运费4.5元。", None),
        ("Order A1002 is here.", "A1002"),
        ("We refund $125.", "125"),
        ("That is 99.90 in all", "99.90"),
        ("退款80元，单号998877。", "80, 998877"),
        ("You get 20% off, or 1001 euros.", "20, 1001"),
    ],
)
def test_the_shipped_check_finds_ids_and_amounts_with_no_source(text, missing):
    facts = [Fact(name="order", value={"order_id": "A1001", "total": 1250, "shipping": "4.50"}, source="tool")]
    handoff = Handoff(id="t1", worker="w", goal="g", message="m", date="2030-01-02")
    assert sourced(Draft(text, None, handoff, facts, None)) == (missing and f"these have no source: {missing}")


async def test_hooks_observe_and_change_every_step():
    order = []

    class Rewrite:
        def before_handoff(self, ctx, worker, handoff):
            order.append((ctx.user, worker))
            return handoff.model_copy(update={"goal": "changed goal"})

        async def before_model(self, ctx, agent, request):
            return replace(request, messages=[Message("system", "added"), *request.messages])

        def after_model(self, ctx, agent, completion):
            return completion.model_copy(update={"text": completion.text.upper()})

        def before_tool(self, ctx, worker, made):
            return made.model_copy(update={"arguments": {"order_id": "EU-A1"}})

        def after_tool(self, ctx, made, result):
            return {"only": result["order_id"]}

        def after_handoff(self, ctx, handoff, report):
            return report.model_copy(update={"text": report.text + " Bye."})

    team = desk([delegate("orders"), call("get_order", order_id="A1"), "Shipped."], hooks=[Rewrite()])
    events = [event async for event in team.stream("Where is A1?", user="u7")]
    assert order == [("u7", "orders")]
    assert seen(team).startswith("added")
    assert "changed goal" in seen(team)
    assert observed(team) == '{"only":"EU-A1"}'
    assert [event.text for event in events if event.type == "delta"] == ["SHIPPED. Bye."]
    assert events[-1].result.usage.rounds == 3


@pytest.mark.parametrize("error", [Refused("not today"), RuntimeError("a bug")])
@pytest.mark.parametrize("point", ["before_model", "before_handoff", "before_tool"])
async def test_a_hook_that_refuses_or_breaks_stops_the_step(point, error):
    ran = []

    def hook(ctx, subject, value):
        raise error

    hook.__name__ = point
    pay = tool.write(lambda: ran.append(1), name="pay", approval=False)
    result = await solo([call("pay"), "Sorry."], pay, team={"hooks": [hook]}).run("Pay")
    assert (ran, result.status) == ([], "answered" if point == "before_tool" else "failed")


async def test_a_hook_that_fails_after_a_write_does_not_hide_that_it_happened():
    def after_tool(ctx, made, result):
        raise Refused("private")

    team = solo(
        [call("pay"), "Paid."], tool.write(lambda: "receipt", name="pay", approval=False), team={"hooks": [after_tool]}
    )
    assert len((await team.run("Pay")).actions) == 1
    assert observed(team) == "The tool ran, but its result is withheld: private"


def test_a_misnamed_hook_is_refused():
    def before_tools(ctx, worker, made): ...

    with pytest.raises(ConfigError, match="Did you mean 'before_tool'"):
        desk([], hooks=[before_tools])


@pytest.mark.parametrize(("permissions", "outcome"), [(["orders"], "ok"), (["other"], "refused"), ([], "refused")])
async def test_a_tool_is_only_for_callers_with_its_permission(permissions, outcome):
    team = solo([call("get_order", order_id="A1"), "Done."], tool.read(get_order.function, permission="orders"))
    (made,) = (await team.run("A1", permissions=permissions)).calls
    assert made.outcome == outcome
    assert ("get_order" in [spec.name for spec in team.model.requests[0].tools]) == (outcome == "ok")


async def test_a_tools_rate_limit_is_shared_by_conversations():
    team = solo([call("get_order", order_id="A1"), "Done."] * 3, tool.read(get_order.function, per_minute=2))
    assert [(await team.run("A1")).calls[0].outcome for _ in range(3)] == ["ok", "ok", "refused"]
