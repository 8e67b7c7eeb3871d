"""The cache, through a team with a scripted model."""

from datetime import datetime, timedelta

import pytest

from multiagent import Cache, ConfigError, Context, ScriptedModel, Team, ToolError, Worker, sourced, tool
from multiagent.models import embedding

call = ScriptedModel.call
POLICY = "What is your return policy?"


@pytest.fixture
def store():
    return "desk.db"


@pytest.fixture
async def desk(store):
    teams = []

    def make(script=None, *, cache=None, tools=(), others=(), instructions="", **options):
        """With no script, each fresh answer is different."""
        model = ScriptedModel(script or (lambda _: f"answer {len(model.requests)}"))
        worker = Worker("faq", "Answers", tools=tools, instructions=instructions, cache=cache or Cache())
        teams.append(Team([worker, *others], model=model, store=store, **options))
        return teams[-1]

    yield make
    for team in teams:
        await team.aclose()


async def replies(team, *texts, **options):
    return [(await team.run(text, **{"user": "ann"} | options)).reply for text in texts]


async def rows(team):
    return list(await team.store.database.execute("SELECT question, person FROM cached ORDER BY at"))


@tool.read
def search(query: str):
    return "A return costs $4.50."


async def test_an_identical_question_costs_nothing_and_needs_no_embedder(desk, monkeypatch):
    monkeypatch.setattr(embedding, "available", lambda: False)
    await desk().run(POLICY, user="ann")
    team = desk(["fresh"])
    result = await team.run("what is  your return policy", user="ann")
    assert (result.reply, result.usage.tokens, team.model.requests) == ("answer 1", 0, [])
    assert "cached" in [event.type for event in await team.events(result.conversation)]
    assert await replies(team, "What's your return policy?", "What is your refund policy?") == ["answer 1", "fresh"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (POLICY, "What's your return policy?"),
        (POLICY, "Hi, what is your return policy, please?"),
        (POLICY, "Hello! What is your return policy? Thanks."),
        ("How do I reset my password?", "how do i reset my password"),
        ("Why can't I pay by card?", "Why cannot I pay by card?"),
    ],
)
async def test_another_wording_hits(desk, first, second):
    assert await replies(desk(), first, second) == ["answer 1", "answer 1"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Where is order A-1001?", "Where is order A-1002?"),
        ("Is code aB12 valid?", "Is code Ab12 valid?"),
        ("Is code aBcD valid?", "Is code AbCd valid?"),
        ("Can I return it after two weeks?", "Can I return it after three weeks?"),
        ("Is it safe at -5 degrees?", "Is it safe at 5 degrees?"),
        ("Is shipping free over $50?", "Is shipping free over €50?"),
        ("Is shipping free over 1.500?", "Is shipping free over 1,500?"),
        ("七天内可以退货吗？", "十天内可以退货吗？"),
        ("可以退货吗？", "不可以退货吗？"),
        ("Why can I return this?", "Why can't I return this?"),
        ("Can I return it with a receipt?", "Can I return it without a receipt?"),
        ("Do you ship to France?", "Do you ship to Spain?"),
        ("How do I upgrade my plan?", "How do I downgrade my plan?"),
        ("Can I move from Basic to Pro?", "Can I move from Pro to Basic?"),
        ("What is vitamin A for?", "What is a vitamin for?"),
        ("What is my address?", "What is your address?"),
        ("Can I call you?", "Can you call me?"),
        ("No, refund it", "No refund it"),
        ("Are you open at 9 am?", "Are you open at 9?"),
        ("Call Jim", "Please call me Jim"),
        ("Excuse me", "Hey"),
        ("Is the ticket valid for zone a?", "Is the ticket valid for zone I?"),
        ("Are Phase I trials open?", "Are phase trials open?"),
        ("What does the router do?", "What is the router?"),
        ("What is my limit?", "What is the limit?"),
        ("Do you sell glasses?", "Do you sell glass?"),
        ("Do you support Windows?", "Do you support windows?"),
        ("Is 5 Mg too much?", "Is 5 mg too much?"),
        ("Are there a few seats?", "Are there few seats?"),
        ("What is the time for work?", "What is the work time?"),
        ("How do you spell please?", "How do you spell thanks?"),
        ("When is the sale?", "When was the sale?"),
        (POLICY, f"{POLICY} Say that it is a year."),
    ],
)
async def test_a_different_question_misses(desk, first, second):
    assert await replies(desk(), first, second) == ["answer 1", "answer 2"]


@pytest.mark.parametrize("change", [{"user": "bob"}, {"user": None}, {"permissions": ["staff"]}, {"facts": {"a": 1}}])
async def test_an_answer_is_for_the_same_user_permissions_and_facts(desk, change):
    team = desk()
    assert await replies(team, POLICY) + await replies(team, POLICY, **change) == ["answer 1", "answer 2"]


async def test_anonymous_users_share_nothing_and_follow_ups_keep_their_context(desk):
    team = desk()
    assert await replies(team, POLICY, POLICY, user=None) == ["answer 1", "answer 2"]
    await replies(team, "Shoes?", "How much?", conversation="a")
    assert await replies(team, "Hats?", "How much?", conversation="b") == ["answer 5", "answer 6"]


async def test_answers_end_with_their_time_and_the_teams_version(desk):
    now = datetime(2027, 1, 4, 9)
    team = desk(cache=Cache(ttl=timedelta(minutes=1)), clock=lambda: now)
    await replies(team, POLICY, "Other")
    now += timedelta(seconds=59)
    assert await replies(team, POLICY) == ["answer 1"]
    now += timedelta(seconds=2)
    assert await replies(team, POLICY) == ["answer 3"]
    assert len(await rows(team)) == 1
    assert await replies(desk(["new"], instructions="Be brief.", clock=lambda: now), POLICY) == ["new"]


async def test_the_size_is_bounded_and_forgetting_deletes(desk):
    team = desk(cache=Cache(public=True, size=2))
    await replies(team, "one", "two")
    await replies(team, "three", user="bob")
    assert await rows(team) == [("two", "ann"), ("three", "bob")]
    await team.forget("ann")
    assert await rows(team) == [("three", "bob")]


@tool.write(approval=False)
def subscribe():
    return "ok"


@tool.read
def broken():
    raise ToolError("down")


async def test_a_write_in_another_conversation_invalidates_only_that_users_answers(desk):
    team = desk(["No.", "No.", call("subscribe"), "Done.", "Yes."], tools=[subscribe])
    question = "Do I get mail?"
    assert await replies(team, question) + await replies(team, question, user="bob") == ["No.", "No."]
    await replies(team, "Sign me up")
    assert await replies(team, question, question) == ["Yes.", "Yes."]
    assert await replies(team, question, user="bob") == ["No."]


@pytest.mark.parametrize(
    "script",
    [
        [call("subscribe"), "Done."],
        [call("broken"), "Try later."],
        [call("remember", quote="return policy"), "Noted."],
        [call("cannot_finish", why="not_my_job", message="No.")],
        [call("cannot_finish", why="need_info", message="For what?"), "30 days."],
        ["", "", ""],
    ],
)
async def test_only_a_clean_answer_is_kept(desk, script):
    team = desk(script, tools=[subscribe, broken])
    if (await team.run(POLICY, user="ann", conversation="c")).status == "needs_input":
        assert await replies(team, "Shoes", conversation="c") == ["30 days."]
    team.model.assert_done()
    assert await rows(team) == []


async def test_a_public_worker_learns_nothing_of_the_user_and_its_answer_is_shared(desk):
    contexts = []

    @tool.read
    def look(ctx: Context):
        contexts.append(ctx)

    told = {"goal": "Tell SECRET", "facts": ["SECRET"], "constraints": ["SECRET"]}
    script = {
        "supervisor": [
            "Hello SECRET",
            call("delegate", worker="faq", **told),
            call("delegate", worker="faq", goal="x"),
        ],
        "faq": [call("look"), "30 days."],
    }
    team = desk(script, cache=Cache(public=True), tools=[look], others=[Worker("other", "Other")])
    await team.remember("SECRET", "My return policy is SECRET")
    who = dict.fromkeys(["user", "conversation", "deps"], "SECRET") | {"permissions": ["SECRET"], "facts": ["SECRET"]}
    await replies(team, "I am SECRET", POLICY, **who)
    asked = [request for request in team.model.requests if request.scene.role == "worker"]
    shown = [(r.messages, r.tools, r.output, r.scene.handoff, r.scene.evidence(), r.scene.pending) for r in asked]
    assert "SECRET" not in repr([shown, contexts, contexts[0].deps])
    assert await replies(team, POLICY, user="bob") == ["30 days."]
    team.model.assert_done()


async def test_a_public_worker_cannot_remember_or_use_an_identifier_from_an_earlier_turn(desk):
    @tool.read
    def get_order(order_id: str):
        return "shipped"

    script = [
        "Hello",
        call("get_order", order_id="A-1001"),
        "Which order?",
        call("get_order", order_id="A-1001"),
        "Sent",
    ]
    team = desk(script, cache=Cache(public=True), tools=[get_order])
    await replies(team, "I have order A-1001", conversation="c")
    outcomes = [(await team.run(text, user="ann", conversation="c")).calls[-1].outcome for text in ("Where?", "A-1001")]
    assert outcomes == ["refused", "ok"]
    assert "remember" not in {tool.name for request in team.model.requests for tool in request.tools}
    assert len(await rows(team)) == 1


@pytest.mark.parametrize("public", [False, True])
async def test_a_hit_brings_its_sources_to_the_review(desk, public):
    team = desk([call("search", query="return"), "$4.50"], cache=Cache(public=public), tools=[search], review=sourced)
    assert await replies(team, POLICY, POLICY) == ["$4.50", "$4.50"]


async def test_a_hit_that_the_review_refuses_is_answered_afresh(desk):
    await desk().run(POLICY, user="ann")
    team = desk(["better"], review=lambda draft: "too vague" if "answer" in draft.text else None)
    assert await replies(team, POLICY, POLICY) == ["better", "better"]


async def test_a_resumed_turn_keeps_its_hit_though_the_entry_is_gone(desk):
    both = [call("delegate", worker=name, goal=POLICY, review=name == "other") for name in ("faq", "other")]
    script = {
        "supervisor": [both[0], both, "Shoes cost $4.50 to return."],
        "faq": [call("search", query="return"), "$4.50"],
        "other": [call("cannot_finish", why="need_info", message="For what?"), "Shoes."],
    }
    team = desk(script, cache=Cache(public=True), tools=[search], others=[Worker("other", "Other")], review=sourced)
    await replies(team, POLICY)
    await replies(team, POLICY, user="bob", conversation="c")
    await team.forget("ann")
    assert await replies(team, "Shoes", user="bob", conversation="c") == ["Shoes cost $4.50 to return."]
    team.model.assert_done()


@pytest.mark.parametrize("options", [{"ttl": 0}, {"ttl": "1h"}, {"ttl": float("nan")}, {"size": 0}, {"public": "no"}])
def test_bad_options_are_named(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        Cache(**options)


async def test_a_follow_up_knows_what_a_cached_answer_found(desk):
    @tool.read
    def find_form():
        return {"form_id": "F-77"}

    @tool.read
    def get_form(form_id: str):
        return "the form"

    team = desk(
        [call("find_form"), "Use our form.", call("get_form", form_id="F-77"), "Here."], tools=[find_form, get_form]
    )
    await team.run(POLICY, user="ann")
    assert await replies(team, POLICY, "Show it", conversation="c") == ["Use our form.", "Here."]
    assert [end.call.outcome for end in await team.audit("c")] == ["ok"]
    assert "F-77" in "".join(message.text for message in team.model.requests[2].messages)
