"""Writes `store.db.gz`. It runs at commit cfabfd0 only, on Python 3.14 with the `local` and `server` extras.

Copy this directory into a checkout of that commit, and run `python -m tests.conversations.all_events.generate`.
Never regenerate the store with later code: it stands for the stores that users already have.
"""

import asyncio
import gzip
import json
import logging
import tempfile
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import httpx

from multiagent import ScriptedModel
from multiagent.service import Options, create_app
from multiagent.service.dispatch import Embedded
from tests.conversations import cuts
from tests.conversations.all_events.team import OPERATOR_TOKEN, STORE_ARCHIVE, USER, make_team

call = ScriptedModel.call


def delegate_to(worker, goal, **arguments):
    return call("delegate", worker=worker, goal=goal, **arguments)


def answer_guided_request(request):
    """Choose the first option of each constrained question."""
    if not request.output:
        return ""
    names = request.output["properties"].get("name", {}).get("enum")
    return json.dumps({"name": names[0]} if names else {})


class IdleDispatcher(Embedded):
    """Leaves accepted jobs queued, as a process that is killed after acknowledging them does."""

    async def wake(self, conversation):
        pass

    remind = wake


class StoreWriter:
    def __init__(self, store):
        self.store = store

    def open_team(self, script, *, guided=False, **options):
        return make_team(self.store, ScriptedModel(script, guided=guided), [], **options)

    async def send_message(self, conversation, text, script, expected_status, *, facts=None, **options):
        async with self.open_team(script, **options) as team:
            result = await team.run(text, conversation=conversation, user=USER, facts=facts)
        assert result.status == expected_status, (conversation, result)
        return result

    @asynccontextmanager
    async def open_client(self, script, *, dispatcher=Embedded, **options):
        app = create_app(self.open_team(script), Options(token=OPERATOR_TOKEN, **options), dispatcher=dispatcher)
        headers = {"Authorization": f"Bearer {OPERATOR_TOKEN}"}
        client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1", headers=headers)
        async with app.state.lifespan(), client:
            yield client

    async def write_paused_turns(self):
        script = [delegate_to("orders", "Cancel A-1001"), call("cancel_order", order_id="A-1001")]
        await self.send_message("confirmation", "Cancel A-1001", script, "needs_approval")

        script = [delegate_to("billing", "Refund INV-200"), call("refund_invoice", invoice_id="INV-200")]
        await self.send_message("approval", "Refund INV-200", script, "needs_approval")

        script = [delegate_to("orders", "Track it"), call("cannot_finish", why="need_info", message="Which order?")]
        await self.send_message("question", "Where is my order?", script, "needs_input")

        script = [delegate_to("billing", "Credit INV-500"), call("credit_invoice", invoice_id="INV-500")]
        await self.send_message("doubt", "Credit INV-500", script, "escalated")

        script = [call("cancel_order", order_id="A-1002")]
        result = await self.send_message("routed", "Please cancel order A-1002", script, "needs_approval", router=True)
        assert result.handoffs[0].direct

        script = {
            "supervisor": [[delegate_to("orders", "Find the invoice"), delegate_to("billing", "Refund it", after=[1])]],
            "orders": [call("get_order", order_id="A-1003"), "The invoice is INV-77."],
            "billing": [call("refund_invoice", invoice_id="INV-77")],
        }
        await self.send_message("plan", "Refund the invoice of A-1003", script, "needs_approval")

        script = [delegate_to("closure", "Run the exit survey")]
        await self.send_message("flow", "Close my order", script, "needs_input", facts={"order": "A-1004"})

        await self.send_message("guided", "Cancel order A-1005", answer_guided_request, "needs_approval", guided=True)

    async def write_interrupted_turns(self):
        script = [delegate_to("billing", "Credit INV-300"), call("credit_invoice", invoice_id="INV-300")]
        async with self.open_team(script) as team:
            assert await cuts.cut(
                team, lambda team: team.run("Credit INV-300", conversation="crash", user=USER), cuts.at("tool_end")
            )

        async def cancel_turn(request):
            task.cancel()
            await asyncio.Event().wait()

        async with self.open_team([cancel_turn]) as team:
            task = asyncio.create_task(team.run("Where is A-1006?", conversation="cancelled", user=USER))
            with suppress(asyncio.CancelledError):
                await task

    async def write_finished_turns(self):
        await self.send_message("long", "My order is A-1007", ["Noted."], "answered", facts={"account_id": "ACC-42"})
        for index in range(13):
            script = {"supervisor": [f"Answer {index}."], "other": ["The customer asked about gift wrapping."]}
            await self.send_message("long", f"Question {index} about gift wrapping", script, "answered")

        question = "What is your return policy?"
        for conversation in ("cache-miss", "cache-hit"):
            script = [delegate_to("faq", question), "You have 30 days."]
            await self.send_message(conversation, question, script, "answered")

        script = [call("remember", quote="I prefer email"), "Noted."]
        await self.send_message("memory", "I prefer email", script, "answered", review=lambda draft: None)

        script = [delegate_to("billing", "Refund INV-100"), call("refund_invoice", invoice_id="INV-100")]
        result = await self.send_message("approved", "Refund INV-100", script, "needs_approval")
        async with self.open_team(["It is refunded."]) as team:
            await team.approve(result.approvals[0].id, by="sam")

        await self.send_message("escalation", "Get me a person", [delegate_to("human", "Asked for one")], "escalated")
        async with self.open_team([]) as team:
            await team.reply("escalation", "This is Sam. How can I help?", by="sam")

    async def write_service_rows(self):
        async def post_message(client, conversation, text, mode="wait"):
            body = {"text": text, "conversation": conversation, "user": USER}
            headers = {"Idempotency-Key": f"{conversation}-1"}
            response = await client.post("/v1/messages", params={"mode": mode}, json=body, headers=headers)
            response.raise_for_status()

        script = [delegate_to("orders", "Cancel A-1008"), call("cancel_order", order_id="A-1008"), "Hello, Ann."]
        async with self.open_client(script) as client:
            await post_message(client, "job", "Cancel A-1008")
            body = {"messages": [{"role": "user", "content": "Hello"}], "user": USER}
            response = await client.post("/v1/chat/completions", json=body, headers={"X-Conversation-Id": "chat"})
            response.raise_for_status()

        script = ["We open at nine.", delegate_to("orders", "Cancel A-1009"), call("cancel_order", order_id="A-1009")]
        async with self.open_client(script, draft=True) as client:
            await post_message(client, "released", "When do you open?")
            [draft] = [item for item in (await client.get("/v1/inbox")).json() if item["kind"] == "draft"]
            (await client.post(f"/v1/drafts/{draft['id']}/send")).raise_for_status()
            await post_message(client, "draft", "Cancel A-1009")

        async with self.open_client([], dispatcher=IdleDispatcher) as client:
            await post_message(client, "queued", "Where is A-1010?", mode="submit")


async def write_store(store):
    writer = StoreWriter(store)
    await writer.write_paused_turns()
    await writer.write_finished_turns()
    await writer.write_service_rows()
    await writer.write_interrupted_turns()


if __name__ == "__main__":
    logging.disable()
    with tempfile.TemporaryDirectory() as directory:
        store = Path(directory, "store.db")
        asyncio.run(write_store(store))
        STORE_ARCHIVE.write_bytes(gzip.compress(store.read_bytes(), mtime=0))
