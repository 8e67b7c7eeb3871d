"""Anonymous visitors, and callers' own deps. The shop's model is a test double."""

import pytest

from multiagent.service import Caller
from multiagent.service.dispatch import Embedded
from tests.service.conftest import TOKEN
from tests.service.shop import Shop
from tests.service.test_chat import FrontEnd


class IdleDispatcher(Embedded):
    """Accepts jobs and runs none, like a process that is killed after its answer."""

    async def wake(self, conversation):
        pass

    remind = wake


def authenticate_customer():
    return Caller("ann", facts={"tenant": "eu"}, deps="eu")


async def test_a_short_idempotency_key_cannot_find_an_anonymous_conversation(served):
    response = await served.operator.post("/v1/messages", json={"text": "Hi"}, headers={"Idempotency-Key": "msg-1"})
    assert response.status_code == 422 and "use a UUID" in response.json()["error"]["message"]


async def test_anonymous_visitors_with_equal_histories_never_get_each_others_conversation(served):
    first, second = FrontEnd(served, TOKEN), FrontEnd(served, TOKEN)
    await first.say("hello")
    await second.say("hello")
    second_conversation = (await served.operator.read("/v1/conversations"))[0]["id"]
    await served.operator.act(f"/v1/conversations/{second_conversation}/reply", text="Your code is 4471.")
    assert "4471" not in await first.say("any news?")


@pytest.mark.parametrize(
    ("factory", "expected_state", "expected_deps"),
    [(lambda user: "default", "failed", []), (lambda user, facts: facts["tenant"], "done", ["eu"])],
)
async def test_after_a_restart_a_job_runs_with_its_callers_deps_or_fails(
    serve, store, factory, expected_state, expected_deps
):
    first = await serve(Shop(store, deps=factory).team, authenticate_customer, dispatcher=IdleDispatcher)
    job = await first.client().say("look A1", mode="submit")
    await first.stop()
    shop = Shop(store, deps=factory)
    finished = await (await serve(shop.team, authenticate_customer)).client().ended(job)
    assert (finished["state"], shop.deps) == (expected_state, expected_deps)


async def test_another_living_process_leaves_a_job_to_the_one_that_has_its_deps(serve, store):
    shop = Shop(store)
    first = await serve(shop.team, authenticate_customer, dispatcher=IdleDispatcher)
    await first.client().say("look A1", mode="submit")
    assert not await (await serve(Shop(store).team)).service.runner.work_next("c1")
    assert await first.service.runner.work_next("c1") and shop.deps == ["eu"]
