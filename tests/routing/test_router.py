"""The router, with the real embedder and a scripted model."""

import asyncio
import random

import pytest

from benchmarks import routing
from multiagent import ConfigError, ScriptedModel, Team, Worker
from multiagent.agents.function import Function
from multiagent.models import embedding
from multiagent.routing.router import make_router

call = ScriptedModel.call
WHERE = "Where is my order B-2002?"


@pytest.fixture(autouse=True)
def saved(monkeypatch, tmp_path):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / name)
    return tmp_path / "multiagent" / "examples"


@pytest.fixture
def no_extra(monkeypatch):
    monkeypatch.setattr(embedding, "available", lambda: False)


def shop(script=(), *more, **options):
    workers = [Worker(name, **worker) for name, worker in routing.SHOP["workers"].items()]
    return Team([*workers, *more], model=ScriptedModel(script), **options)


def large(size, script):
    workers = [Worker(f"desk{n:03}", f"Answers questions on branch {n:03}.") for n in range(size - 2)]
    workers += [Worker("garden", "Advises on roses and lawns."), Worker("pets", "Advises on cats and dogs.")]
    return Team(workers, model=ScriptedModel(script))


def roles(team):
    return [request.scene.role for request in team.model.requests]


def offered(request):
    return [card.name for card in request.scene.workers]


async def test_a_clear_message_skips_the_supervisor():
    team = shop({"orders": ["On its way."]})
    assert ((await team.run(WHERE)).reply, roles(team)) == ("On its way.", ["worker"])


async def test_a_decline_goes_to_the_supervisor():
    decline = call("cannot_finish", why="not_my_job", message="No.")
    team = shop(
        {"orders": [decline], "supervisor": [call("delegate", worker="refunds", goal="x")], "refunds": ["Yes."]}
    )
    assert (await team.run(WHERE)).reply == "Yes."


@pytest.mark.parametrize(
    "text",
    [
        "Tell me a joke",
        "我的订单在哪里？",
        "¿Dónde está mi pedido?",
        "Where is my order? 我要退款",
        "Where is my order and how do I reset my password?",
        "where is my order i forgot my password",
        "Where is my order?Delete my account",
        "Cancel order B-2002\nDelete my account",
        "Refund order B-4410 and reset my password",
        "Hi, has order B-7731 been sent out? How do I update my email?",
        "Where is my order? " * 1000,
        "???",
    ],
    ids=lambda text: text[:40],
)
async def test_the_supervisor_decides_what_is_not_clear(text):
    assert await shop().route(text) is None


@pytest.mark.parametrize(
    ("text", "worker"),
    [
        ("Hi, I moved house last week. I can't log in any more. How do I reset my password?", "account"),
        ("Where is my parcel? My order number is B-2002.", "orders"),
        ("Thanks. I forgot my password", "account"),
    ],
)
async def test_context_around_one_request_is_no_second_request(text, worker):
    assert await shop().route(text) == worker


async def test_an_identifier_does_not_outweigh_the_request():
    assert await shop().route("Delete my account. My order is B-2002") in (None, "account")


async def asked_after(first, text, *more):
    """Who is asked first about a conversation's second message."""
    team = shop(lambda _: "Fine.", *more)
    await team.run(first, conversation="c")
    team.model.requests.clear()
    await team.run(text, conversation="c")
    scene = team.model.requests[0].scene
    return scene.handoff.worker if scene.role == "worker" else scene.role


@pytest.mark.parametrize(
    ("first", "text", "expected"),
    [
        (WHERE, "How long will it take?", "orders"),
        (WHERE, "I also forgot my password", "orders"),
        ("Hello", "Yes please", "supervisor"),
        ("Hello", "I forgot my password", "account"),
    ],
)
async def test_a_later_message_is_routed_only_if_no_worker_replied_last(first, text, expected):
    assert await asked_after(first, text) == expected


async def test_a_function_gets_no_later_turn_because_it_cannot_read_the_earlier_ones():
    text = "When does the store open?"
    hours = Function(lambda: "At nine.", "hours", "Opening hours.", [text, "Are you open on Sundays?"])
    assert await shop((), hours).route(text) == "hours"
    assert await asked_after("Hello", text, hours) == "supervisor"


async def test_descriptions_and_tools_are_enough_when_the_router_is_asked_for():
    def renew_loan(book: str) -> str:
        """Extend the due date of a borrowed book."""
        return book

    workers = [Worker("desk", "The front desk.", tools=[renew_loan]), Worker("rooms", "Reserves study rooms.")]
    text = "Can I extend the due date of the book that I borrowed?"
    assert await Team(workers, model=ScriptedModel([]), router=True).route(text) == "desk"
    assert await Team(workers, model=ScriptedModel([])).route(text) is None


async def test_a_worker_without_examples_keeps_its_requests():
    text = "Where is my wholesale order?"
    assert await shop().route(text) == "orders"
    assert await shop((), Worker("trade", "Wholesale orders.")).route(text) in (None, "trade")


async def test_the_option_turns_it_off_or_requires_it(no_extra):
    assert await shop().route(WHERE) is None
    with pytest.raises(ConfigError, match="'local' extra"):
        shop(router=True)
    with pytest.raises(ConfigError, match="router takes"):
        shop(router=3)


async def test_a_missing_model_stops_only_a_team_that_asked_for_it(monkeypatch):
    def offline(name):
        raise ConfigError(f"cannot get {name}")

    assert await shop(router=False).route(WHERE) is None
    monkeypatch.setattr(embedding, "embedder", offline)
    assert (await shop(["Hello."]).run(WHERE)).reply == "Hello."
    with pytest.raises(ConfigError, match="cannot get some/model"):
        await shop(router="some/model").ready()


def test_one_router_serves_several_loops():
    team = shop()
    assert [asyncio.run(team.route(WHERE)) for _ in range(2)] == ["orders", "orders"]


@pytest.mark.parametrize("extra", [True, False])
@pytest.mark.parametrize("text", ["My roses have spots and my cat is ill", "Hello"])
async def test_the_prompt_stays_flat_from_5_to_100_workers(monkeypatch, extra, text):
    monkeypatch.setattr(embedding, "available", lambda: extra)
    teams = [large(size, ["Fine."]) for size in (5, 20, 100)]
    few, some, many = [(await team.run(text)).usage.tokens for team in teams]
    assert some == pytest.approx(many, rel=0.02)
    assert many < 1.25 * few
    assert text == "Hello" or {"garden", "pets"} <= set(offered(teams[-1].model.requests[0]))


async def test_a_follow_up_keeps_the_earlier_worker_on_the_shortlist():
    team = large(30, lambda _: "Fine.")
    for text in ("My roses have spots", "And at which branch?"):
        await team.run(text, conversation="c")
    assert "garden" in offered(team.model.requests[-1])


async def test_no_worker_is_out_of_reach():
    team = large(30, [call("delegate", worker="others", goal="x"), call("delegate", worker="pets", goal="x"), "Woof."])
    assert (await team.run("A question on branch 003")).reply == "Woof."
    first, second, _ = map(offered, team.model.requests)
    assert ("pets" in first, len(second)) == (False, 30)

    team = large(30, ["好的"])
    await team.run("我的猫病了")
    assert len(offered(team.model.requests[0])) == 30


async def test_many_examples_are_embedded_once_and_a_damaged_file_is_made_again(saved, monkeypatch):
    def team():
        return shop((), Worker("stores", "Opening hours.", examples=["When does the store open?"] * 200))

    await team().ready()
    embedded, encode = [], embedding.Embedder.encode
    monkeypatch.setattr(embedding.Embedder, "encode", lambda self, texts: embedded.extend(texts) or encode(self, texts))
    await team().ready()
    assert "When does the store open?" not in embedded
    for file in saved.iterdir():
        file.write_bytes(b"cut short")
    assert await team().route(WHERE) == "orders"


@pytest.mark.integration
async def test_a_sample_of_clinc150_is_near_the_targets(outside_data):
    """The bounds are the targets with the sampling error of 500 queries. `benchmarks.routing` runs all of them."""
    case = next(routing.cases(outside_data / "routing", tuning=False))
    router = make_router(case.cards, True)
    queries = random.Random(0).sample(case.queries, 500)
    chosen = [((await routing.ask(router, text)).worker, label) for text, label in queries]
    right = [worker == label for worker, label in chosen if worker]
    assert len(right) >= 0.71 * len(chosen)
    assert sum(right) >= 0.98 * len(right)
    assert await routing.routed(router, case.strays) <= 0.05
    # Over the joints that have a conjunction or punctuation. With only a space, the share is higher.
    marked = [text for joint in routing.JOINTS if joint.strip() for text in routing.joined(case.queries, joint, 100)]
    assert await routing.routed(router, marked) <= 0.03
