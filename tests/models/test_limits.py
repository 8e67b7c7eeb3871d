import asyncio
import threading
import time

import pytest

from multiagent.models import ScriptedModel
from multiagent.models.limits import LocalLimiter
from multiagent.records.calls import Completion, Message, Request, Usage
from multiagent.records.errors import ModelError


async def ask(model, seconds=30):
    request = Request([Message("user", "Hi")])
    return await model.respond(request, lambda m, r: m.send(r, print), time.monotonic() + seconds)


class Gauge:
    """A step that notes how many calls overlap."""

    def __init__(self, tokens=10):
        self.lock, self.now, self.peak, self.tokens = threading.Lock(), 0, 0, tokens

    async def __call__(self, request):
        with self.lock:
            self.now += 1
            self.peak = max(self.peak, self.now)
        await asyncio.sleep(0.002)
        with self.lock:
            self.now -= 1
        return Completion(text="ok", usage=Usage(input_tokens=self.tokens))


async def test_concurrency_is_shared_by_threads_and_loops():
    gauge = Gauge()
    model = ScriptedModel(gauge, concurrency=3)

    async def many():
        await asyncio.gather(*(ask(model) for _ in range(25)))

    await asyncio.gather(many(), *(asyncio.to_thread(asyncio.run, many()) for _ in range(3)))
    assert (gauge.peak, len(model.requests)) == (3, 100)


async def test_calls_that_cannot_start_before_the_deadline_fail_at_once():
    model = ScriptedModel(Gauge(), requests_per_minute=5)
    async with asyncio.timeout(20):
        results = await asyncio.gather(*(ask(model) for _ in range(8)), return_exceptions=True)
    assert [isinstance(result, ModelError) for result in results] == [False] * 5 + [True] * 3
    assert "rate limits" in str(results[-1])


async def test_a_full_model_spills_to_its_fallback():
    model = ScriptedModel(["first"], requests_per_minute=1, fallback=ScriptedModel(["second"]))
    assert [(await ask(model)).text for _ in range(2)] == ["first", "second"]


async def test_tokens_are_held_at_the_bound_and_settled_to_real_use():
    gauge = Gauge(tokens=100)
    model = ScriptedModel(gauge, tokens_per_minute=2500)
    results = await asyncio.gather(*(ask(model) for _ in range(20)), return_exceptions=True)
    assert gauge.peak == 2
    assert sum(not isinstance(result, ModelError) for result in results) == 15  # then 1,024 more no longer fit


async def test_a_bound_above_the_whole_limit_still_runs():
    assert (await ask(ScriptedModel(["ok"], tokens_per_minute=100))).text == "ok"


@pytest.mark.parametrize("limits", [(None, 2, None), (None, None, 20)])
async def test_waiting_calls_start_in_order_as_the_window_moves(limits):
    limiter, began, started = LocalLimiter(*limits, window=0.05), time.monotonic(), []

    async def call(number):
        release = await limiter.acquire(10, began + 30)
        started.append((number, time.monotonic()))
        await release(10)

    await asyncio.gather(*map(call, range(7)))
    assert [number for number, _ in started] == list(range(7))
    assert all(at >= began + number // 2 * 0.05 for number, at in started)


async def test_cancelled_and_expired_calls_give_their_place_back():
    model = ScriptedModel([lambda _: asyncio.Event().wait(), "ok"], concurrency=1)
    running, waiting = asyncio.create_task(ask(model)), asyncio.create_task(ask(model))
    await asyncio.sleep(0)
    with pytest.raises(ModelError, match="rate limits"):
        await ask(model, seconds=0.01)
    waiting.cancel()
    running.cancel()
    await asyncio.wait([running, waiting])
    assert (await ask(model)).text == "ok"
