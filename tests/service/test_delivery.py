"""A typed yes approves a write only if its question reached the customer."""

import asyncio
import base64

import pytest
from fastapi import Response

from multiagent import ScriptedModel, Team, Worker, tool
from multiagent.service import webhooks


class AccountFixture:
    """Asks the customer to confirm closing the account, after an operator's refund if `needs_refund`."""

    def __init__(self, store):
        self.store, self.writes, self.needs_refund = store, [], False
        self.model_called, self.model_released = asyncio.Event(), asyncio.Event()
        self.model_released.set()

    def make_team(self):
        @tool.write(confirm="Refund the balance")
        async def refund_balance():
            """Refund the balance."""
            self.needs_refund = False

        @tool.write(approval="customer", confirm="Close the account")
        async def close_account():
            """Close the account."""
            self.writes.append("close")

        worker = Worker("accounts", "Accounts", tools=[refund_balance, close_account])
        return Team([worker], model=ScriptedModel(self._choose_step), store=self.store)

    async def _choose_step(self, request):
        self.model_called.set()
        await self.model_released.wait()
        if self.writes:
            return "Goodbye."
        return ScriptedModel.call("refund_balance" if self.needs_refund else "close_account")


@pytest.fixture
def account(store):
    return AccountFixture(store)


@pytest.fixture
async def served(serve, account):
    return await serve(account.make_team())


async def create_late_question(served, account):
    """The question comes from an operator's decision, so only the operator's response holds it."""
    account.needs_refund = True
    [approval] = (await served.customer("ann").say("I am leaving"))["reply"]["approvals"]
    job = await served.operator.act(f"/v1/approvals/{approval['id']}/approve")
    assert job["reply"]["confirm"] == ["Close the account"]
    return job


async def wait_until(condition):
    async with asyncio.timeout(30):
        while not await condition():
            await asyncio.sleep(0.01)


async def wait_for_jobs(served):
    """Poll as an operator, which delivers nothing."""

    async def is_idle():
        return not (await served.operator.read("/v1/conversations/c1"))["jobs"]

    await wait_until(is_idle)


async def read_until_reply(client, path):
    events = client.events(path)
    async for event in events:
        if "Close the account" in str(event) and event["type"] in ("reply", "done"):
            break
    await events.aclose()


async def assert_yes_asks_again(client, account):
    reply = (await client.say("yes"))["reply"]
    assert (account.writes, reply["confirm"]) == ([], ["Close the account"])
    await assert_yes_approves(client, account)


async def assert_yes_approves(client, account):
    await client.say("yes")
    assert account.writes == ["close"]


async def disconnect_during_model_call(served, account, request):
    account.model_released.clear()
    task = asyncio.create_task(request)
    await account.model_called.wait()
    task.cancel()
    await asyncio.wait([task])
    for _ in range(3):  # round trips, so that the server has processed the closed socket
        await served.operator.read("/health")
    account.model_released.set()
    await wait_for_jobs(served)


async def test_an_operators_requests_deliver_nothing(served, account):
    job = await create_late_question(served, account)
    await served.operator.read("/v1/conversations/c1")
    await served.operator.read(f"/v1/conversations/c1/jobs/{job['id']}")
    await served.operator.ended(job)
    await read_until_reply(served.operator, "/v1/conversations/c1/events")
    await assert_yes_asks_again(served.customer("ann"), account)


async def test_a_page_that_ends_before_the_question_does_not_deliver_it(served, account):
    await create_late_question(served, account)
    ann = served.customer("ann")
    assert (await ann.read("/v1/conversations/c1?limit=2"))["more"]
    await assert_yes_asks_again(ann, account)


@pytest.mark.parametrize("is_back_end", [False, True])
@pytest.mark.parametrize("is_stream", [False, True])
async def test_reading_the_conversation_delivers_a_late_question(served, account, is_back_end, is_stream):
    await create_late_question(served, account)
    reader, query = (served.operator, "?acknowledge=true") if is_back_end else (served.customer("ann"), "")
    if is_stream:
        await read_until_reply(reader, f"/v1/conversations/c1/events{query}")
    else:
        await reader.read(f"/v1/conversations/c1{query}")
    await assert_yes_approves(served.customer("ann"), account)


async def test_the_reply_of_a_submitted_job_is_undelivered_until_it_is_read(served, account):
    ann = served.customer("ann")
    await ann.say("I am leaving", mode="submit")
    await wait_for_jobs(served)
    await assert_yes_asks_again(ann, account)


@pytest.mark.parametrize("is_back_end", [False, True])
@pytest.mark.parametrize("is_stream", [False, True])
async def test_reading_a_submitted_job_delivers_its_reply(served, account, is_back_end, is_stream):
    client = served.operator if is_back_end else served.customer("ann")
    job = await client.say("I am leaving", mode="submit")
    await wait_for_jobs(served)
    await (client.ended(job) if is_stream else client.read(f"/v1/conversations/c1/jobs/{job['id']}"))
    await assert_yes_approves(client, account)


@pytest.mark.parametrize("mode", ["wait", "stream"])
async def test_a_disconnected_client_did_not_get_the_question(served, account, mode):
    ann = served.customer("ann")
    request = ann.post(f"/v1/messages?mode={mode}", json={"text": "I am leaving", "conversation": "c1"})
    await disconnect_during_model_call(served, account, request)
    await assert_yes_asks_again(ann, account)


@pytest.mark.parametrize("is_stream", [False, True])
async def test_a_disconnected_chat_completions_client_did_not_get_the_question(served, account, is_stream):
    ann = served.customer("ann")

    def post_chat(text):
        body = {"messages": [{"role": "user", "content": text}], "stream": is_stream}
        return ann.post("/v1/chat/completions", json=body, headers={"X-Conversation-Id": "c1"})

    await disconnect_during_model_call(served, account, post_chat("I am leaving"))
    assert "Close the account" in (await post_chat("yes")).text
    assert account.writes == []
    await post_chat("yes")
    assert account.writes == ["close"]


async def test_a_question_from_crash_recovery_is_undelivered(serve, served, account):
    account.model_released.clear()
    await served.customer("ann").say("I am leaving", mode="submit")
    await account.model_called.wait()
    await served.stop()
    account.model_released.set()
    restarted = await serve(account.make_team())
    await wait_for_jobs(restarted)
    await assert_yes_asks_again(restarted.customer("ann"), account)


@pytest.mark.parametrize("is_delivered", [False, True])
async def test_another_process_knows_what_was_delivered(serve, served, account, is_delivered):
    await create_late_question(served, account)
    if is_delivered:
        await served.customer("ann").read("/v1/conversations/c1")
    await served.stop()
    ann = (await serve(account.make_team())).customer("ann")
    await (assert_yes_approves if is_delivered else assert_yes_asks_again)(ann, account)


@pytest.mark.parametrize("needs_refund", [False, True])
async def test_only_a_direct_reply_from_the_library_counts_as_delivered(served, account, needs_refund):
    account.needs_refund = needs_refund
    async with account.make_team() as team:
        result = await team.run("I am leaving", conversation="c1", user="ann")
        if needs_refund:
            await team.approve(result.approvals[0].id)
    await (assert_yes_asks_again if needs_refund else assert_yes_approves)(served.customer("ann"), account)


@pytest.mark.parametrize("status_code", [204, 500])
async def test_only_an_acknowledged_webhook_delivers_the_question(serve, account, monkeypatch, status_code):
    monkeypatch.setattr(webhooks, "PAUSES", ())
    receiver = await serve(AccountFixture(":memory:").make_team())
    receiver.app.post("/hook")(lambda: Response(status_code=status_code))
    secret = "whsec_" + base64.b64encode(b"k" * 24).decode()
    served = await serve(account.make_team(), webhook_url=f"{receiver.url}/hook", webhook_secret=secret, poll=0.02)
    await create_late_question(served, account)

    async def is_outbox_empty():
        return not await served.service.team.store.database.execute("SELECT 1 FROM deliveries")

    await wait_until(is_outbox_empty)
    await (assert_yes_approves if status_code == 204 else assert_yes_asks_again)(served.customer("ann"), account)
