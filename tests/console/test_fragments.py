"""What the console is told, over HTTP."""

import html
import re

import pytest

from multiagent.service.console import index, queries
from tests.console.desk import PHONE, Desk, markup


async def fetch(served, path, **params):
    return (await served.operator.get(f"/v1/console/{path}", params=params)).raise_for_status().json()


def text(fragment):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", fragment)).split())


async def found(served, q="", **params):
    return re.findall('id="found-(.*?)"', (await fetch(served, "conversations", q=q, **params))["html"]["found"])


async def figures(served, **params):
    return text((await fetch(served, "overview", **params))["html"]["figures"])


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("", ["zh", "en"]),
        ("ÉCLAIR", ["en"]),
        ("a1001", ["zh", "en"]),
        ("订单", ["zh"]),
        ("late éclair", ["en"]),
        ('"éclair is late"', []),
        ('"100% late"', ["en"]),
        ("%", ["en"]),
        ("_", []),
        ("'; \0", []),
        ("bob", ["zh"]),
        ("hello.", ["zh", "en"]),
    ],
)
async def test_search(served, desk, query, names):
    await desk.team.run("My éclair A1001", conversation="en", user="ann")
    await found(served)  # the rest is added to what is already there
    await desk.team.run("is 100% late", conversation="en", user="ann")
    await desk.team.run("我的订单Ａ１００１到哪了", conversation="zh", user="bob")
    assert await found(served, query) == names


async def test_the_overview_counts_each_message_once_by_how_it_ended(served, desk):
    team = desk.team
    for number, said in enumerate(["look A1", "break A2", "human", "ship A3", "cancel A4", "refund A5"]):
        result = await team.run(said, conversation=f"c{number}")
    await team.run("is anyone there?", conversation="c2")  # no second escalation
    assert "50% 2 answered of 4 ended" in await figures(served)

    await team.approve(result.approvals[0].id)
    shown = await figures(served, period="week")
    assert "60% 3 answered of 5 ended" in shown and "Answered 3 Needs approval 1 Escalated 2" in shown
    assert "Tool failures 50% 2 of 4 calls" in shown and "ship_order 1 0 1 0 100%" in shown
    thoughts = [[e.spent.tokens for e in await team.events(f"c{n}") if e.type == "thought"] for n in range(6)]
    assert f"Tokens, p95 {max(map(sum, thoughts)):,} " in shown
    assert await found(served, mark="tool_failed") == ["c3", "c1"]
    assert await found(served, "failed:ship_order:") == ["c3"]
    assert await found(served, mark="failed") == []
    assert await found(served, mark="escalated") == ["c2", "c3"]


async def test_a_message_that_was_stopped_is_no_failure(served, desk):
    await desk.team.run("look A1")
    desk.go_on.clear()
    job = await served.operator.say("everything A2", mode="submit")
    while len(desk.model.requests) < 5:
        await served.operator.read("/ready")
    await served.operator.act("/v1/conversations/c1/cancel")
    await served.operator.ended(job)
    shown = await figures(served)
    assert "100% 1 answered of 1 ended" in shown and "Cancelled 1" in shown
    assert await found(served, mark="cancelled") == ["c1"] and await found(served, mark="failed") == []


async def test_a_backlog_is_read_newest_first_and_nothing_falls_between_windows(served, desk, monkeypatch):
    for name, value in {"WINDOW": 3, "BATCH": 2, "PATIENCE": 0}.items():
        monkeypatch.setattr(index, name, value)
    names = [f"c{number}" for number in range(11)]
    for name in names:
        await desk.team.run("look A1", conversation=name)
    assert await found(served) == ["c10", "c9"]
    await desk.team.store.database.execute("UPDATE conversations SET updated = floor(updated / 4) * 4")  # ties
    for _ in range(2):  # the sweep that had begun, then one for what changed meanwhile
        while (await fetch(served, "conversations"))["facts"]["behind"]:
            pass
    assert sorted(await found(served)) == sorted(names) and len(await found(served, shown=4)) == 4
    view = queries.Overview()
    for part in await queries.Overviews(desk.team.store).latest(2, 3600):
        view.add(part)
    assert view.statuses == {"answered": 11} and view.tools == {"get_order": {"ok": 11}}


async def test_a_forgotten_user_leaves_nothing(served, desk):
    await desk.team.run("look A1", user="ann")
    assert await found(served, "a1") and "1 answered" in await figures(served)
    await desk.team.forget("ann")
    for table in ("digests", "endings", "tool_uses"):
        assert not await desk.team.store.database.execute(f"SELECT 1 FROM {table}")
    assert "No messages" in await figures(served)


async def test_another_team_in_the_same_store_is_not_shown(serve, served, store):
    other = await serve(Desk(store, name="other").team)
    await other.operator.say("look A1")
    assert await found(other) == ["c1"] and await found(served) == []
    assert "No messages" in await figures(served)


async def test_a_long_conversation_is_sent_a_page_and_a_turn_at_a_time(served, desk):
    for number in range(1, 41):
        await desk.team.run(f"look A{number}", conversation="c1")
    latest = (await fetch(served, "conversations/c1"))["html"]
    assert latest["lines"].count('class="line ') == 60 and "Show earlier" in latest["lines"]
    assert "get_order order_id A40" in text(latest["trace"])
    first = (await fetch(served, "conversations/c1", turn=1, shown=80))["html"]
    assert first["lines"].count('class="line ') == 80 and "Show earlier" not in first["lines"]
    assert "get_order order_id A1 " in text(first["trace"])


async def test_the_gauge_shows_the_costliest_message_of_a_turn(served, desk):
    results = [await desk.team.run(said, conversation="c1") for said in ("cancel A1", "yes")]
    assert results[0].usage.tokens > results[1].usage.tokens > 0
    trace = text((await fetch(served, "conversations/c1"))["html"]["trace"])
    assert f"Tokens {results[0].usage.tokens:,} of 500,000 Rounds 2 of 60" in trace


async def test_each_prompt_is_exactly_what_the_model_got(served, desk):
    await desk.team.run(f"look A1  {markup('customer')}\n\n{'long ' * 5000}", conversation="c1")
    seqs = re.findall(r'data-prompt="(\d+)"', (await fetch(served, "conversations/c1"))["html"]["trace"])
    for seq, request in zip(seqs, desk.model.requests, strict=True):
        shown = (await fetch(served, "conversations/c1/prompt", seq=seq))["html"]["prompt"]
        blocks = map(html.unescape, re.findall("</b><pre>\n(.*?)</pre>", shown, re.DOTALL))
        for block, message in zip(blocks, request.messages, strict=True):
            assert block == message.text or block.startswith(message.completion.tool_calls[0].name)


async def test_the_saved_scenario_is_masked(served, desk):
    await desk.team.run(f"look A1 and call {PHONE}", conversation="c1", user="ann")
    saved = (await fetch(served, "conversations/c1/scenario"))["text"]
    assert "say: look A1 and call [phone]" in saved and "user: ann" in saved and PHONE not in saved


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/v1/console/conversations/nobody", 404),
        ("/v1/console/conversations/c1?turn=99", 200),
        ("/v1/console/conversations/c1?shown=0", 200),
        (f"/v1/console/conversations/c1?turn={10**30}", 422),
        ("/v1/console/conversations/c1/prompt?seq=1", 404),
        ("/v1/console/conversations?mark=%25", 422),
        (f"/v1/console/conversations?q={'㍿+' * 100}", 200),
        (f"/v1/console/conversations?q={'x' * 201}", 422),
        ("/v1/console/overview?period=year", 422),
        ("/console/fragments.py", 404),
        ("/console/..%2Findex.py", 404),
    ],
)
async def test_odd_requests(served, path, status):
    await served.operator.say("hello")
    assert (await served.operator.get(path)).status_code == status
