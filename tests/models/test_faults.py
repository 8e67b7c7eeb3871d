"""Error classes, retries, fallbacks and the breaker."""

import asyncio
import socket
import time
from email.utils import formatdate

import pytest

from multiagent.models import Model, ScriptedModel
from multiagent.models.limits import Breaker
from multiagent.records.calls import Message, Request, Usage
from multiagent.records.errors import ModelError, OutOfBudget

from .loopback import Reply, anthropic, chat, events, forever, plain, responses

HI = Request([Message("user", "Hi")])


def error(status, headers=None, **fields):
    return plain({"error": {"message": "No.", **fields}}, status, **headers or {})


async def failure(model):
    with pytest.raises(ModelError) as caught:
        await model.complete("Hi")
    return caught.value


async def attempt(model, request):
    return await model.send(request, lambda _: None)


@pytest.fixture
def waits(monkeypatch):
    """The pauses that were asked for, which are skipped."""
    asked, sleep = [], asyncio.sleep

    async def skip(seconds):
        if seconds:
            asked.append(seconds)
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", skip)
    return asked


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        *((error(status), "transient") for status in (408, 409, 429, 498, 500, 503, 529)),
        (Reply([b"<html>Bad gateway</html>"], 502), "transient"),
        (error(429, message="Too many tokens for this context length tier"), "transient"),
        (error(429, type="insufficient_quota", code="credit_balance_exhausted"), "quota"),
        (error(429, details={"error_code": "enforced_spend_limit_reached"}), "quota"),
        (error(429, code="1113"), "quota"),
        (plain([{"error": {"details": [{"violations": [{"quotaId": "RequestsPerDayPerProject"}]}]}}], 429), "quota"),
        (error(400, message="You have reached your specified API usage limits."), "quota"),
        (error(402), "quota"),
        (error(402, {"retry_after": "0"}), "transient"),
        (error(500, type="exceed_context_size_error"), "context"),
        (error(413), "context"),
        (error(400, code="content_filter"), "filtered"),
        (error(403, message="This model requires moderation, and your input was flagged"), "filtered"),
        (chat(finish="content_filter"), "filtered"),
        (chat(None, refusal="I cannot."), "filtered"),
        (error(403), "auth"),
        (plain({"message": {"detail": [{"msg": "Extra inputs"}]}}, 422), "invalid"),
        (error(500, {"x_should_retry": "false"}), "invalid"),
        (error(400, {"x_should_retry": "true"}), "transient"),
    ],
)
async def test_only_what_can_succeed_is_retried(server, reply, kind):
    assert (await failure(server.play(reply).model(retries=2))).kind == kind
    assert len(server.seen) == (3 if kind == "transient" else 1)


@pytest.mark.parametrize(
    ("name", "reply", "kind"),
    [
        ("anthropic:m", anthropic(stop="refusal"), "filtered"),
        ("anthropic:m", anthropic(stop="model_context_window_exceeded"), "context"),
        ("anthropic:m", anthropic({"type": "tool_use", "name": "a"}, stop="schema_enforcement_failed"), "transient"),
        ("openai:m", responses(status="incomplete", incomplete_details={"reason": "content_filter"}), "filtered"),
    ],
)
async def test_a_refusal_is_billed(server, name, reply, kind):
    got = await failure(server.play(reply).model(name))
    assert (got.kind, got.usage.tokens) == (kind, 25)


async def test_a_rejected_call_is_free_and_a_lost_one_is_not(server):
    assert (await failure(server.play(error(429)).model())).usage == Usage()
    assert (await failure(server.play(error(504)).model())).usage is None
    assert (await failure(server.play(events(forever)).model(timeout=0.05))).usage is None
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        refused = await failure(server.model(base_url=f"http://127.0.0.1:{deaf.getsockname()[1]}"))
    assert (refused.kind, refused.usage) == ("transient", Usage())
    assert "cannot connect to 127.0.0.1" in str(refused)


async def test_backoff_doubles_with_jitter(server, waits):
    await failure(server.play(error(500)).model(retries=6, backoff=0.5))
    for wait, most in zip(waits, [0.5, 1, 2, 4, 8, 8], strict=True):
        assert most / 2 < wait < most


@pytest.mark.parametrize(
    "reply",
    [
        lambda: error(429, {"retry_after": "20.0"}),
        lambda: error(429, {"retry_after_ms": "20000", "retry_after": "50"}),
        lambda: error(503, {"retry_after": formatdate(time.time() + 20, usegmt=True)}),
        lambda: error(429, {"retry_after": "soon"}, details=[{"retryDelay": "20.0s"}]),
    ],
)
async def test_retry_after_is_obeyed(server, waits, reply):
    assert (await server.play(reply(), chat()).model(retries=1).complete("Hi")).text == "Hello."
    assert 12 < waits[0] <= 25


async def test_a_wait_past_the_deadline_fails_at_once(server, waits):
    model = server.play(error(429, {"retry_after": "30"})).model(retries=3)
    with pytest.raises(ModelError, match="429"):
        await model.respond(HI, attempt, time.monotonic() + 29)
    assert (len(server.seen), waits) == (1, [])


@pytest.mark.parametrize(
    ("reply", "tries"),
    [(error(500), 3), (error(429, {"retry_after": "30"}), 1), (error(402), 1), (error(401), 1), (error(404), 1)],
)
async def test_the_fallback_answers(server, other, reply, tries):
    spare = other.model("openai-chat:spare")
    got = await server.play(reply).model(retries=2, fallback=[spare]).complete("Hi")
    assert (got.origin, len(server.seen)) == (spare.origin, tries)


async def test_a_filtered_answer_is_not_taken_elsewhere(server, other):
    assert (await failure(server.play(chat(finish="content_filter")).model(fallback=other.model()))).kind == "filtered"
    assert not other.seen


async def test_a_chain_that_fails_names_each_model_and_prefers_the_fault_that_can_be_mended():
    third = ScriptedModel([ModelError("c", "quota")])
    second = ScriptedModel([ModelError("b", "context")], fallback=third)
    got = await failure(ScriptedModel([ModelError("a", "auth")], fallback=second))
    assert (got.kind, str(got)) == ("context", "a; then b; then c")


async def test_passing_the_granted_cap_is_charged_and_stops(server, other):
    model = server.model(retries=2, fallback=other.model())
    with pytest.raises(ModelError, match="wrote 5 tokens, past its cap of 4") as caught:
        await model.respond(Request(HI.messages, max_tokens=4), attempt, time.monotonic() + 60)
    assert (caught.value.kind, caught.value.usage.tokens, len(server.seen), other.seen) == ("overrun", 25, 1, [])


async def test_out_of_budget_passes_through():
    spare = ScriptedModel(["unused"])
    with pytest.raises(OutOfBudget):
        await ScriptedModel([OutOfBudget()], fallback=spare).complete("Hi")
    assert not spare.requests


async def test_the_breaker_spares_a_failing_model_and_then_tries_it_again(server, other, monkeypatch):
    model = server.play(error(500)).model(fallback=other.model())
    monkeypatch.setattr(Breaker, "FIRST_PAUSE", 20)
    for _ in range(20):
        await model.complete("Hi")
    assert (len(server.seen), len(other.seen)) == (Breaker.FAILURES, 20)
    clock, skipped = time.monotonic, 21
    monkeypatch.setattr(time, "monotonic", lambda: clock() + skipped)
    await asyncio.gather(*(model.complete("Hi") for _ in range(5)))
    assert len(server.seen) == Breaker.FAILURES + 1
    server.play(chat())
    skipped += Breaker.LONGEST_PAUSE
    for _ in range(3):
        await model.complete("Hi")
    assert len(other.seen) == 25


async def test_with_no_fallback_an_open_breaker_fails_without_calling():
    model = ScriptedModel(lambda _: ModelError("down", "transient"), retries=Breaker.FAILURES)
    await failure(model)
    assert "paused after repeated failures" in str(await failure(model))
    assert len(model.requests) == Breaker.FAILURES


async def test_an_error_is_short_and_holds_no_control_characters(server):
    got = await failure(server.play(error(400, message="\x1b[2J\nbad " + "x" * 10**6)).model())
    assert str(got).isprintable()
    assert len(str(got)) < 1000


async def test_text_that_cannot_be_sent_is_a_model_error(server):
    with pytest.raises(ModelError, match="cannot be written as JSON"):
        await server.model().complete("\ud800")


def test_fallbacks_can_be_named():
    assert [model.name for model in Model("openai:a", fallback="anthropic:b").fallback] == ["anthropic:b"]
