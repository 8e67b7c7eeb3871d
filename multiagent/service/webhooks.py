"""Webhooks: stored with the end of the job that caused them, and sent until they are acknowledged.

They are signed as the Standard Webhooks specification says.
"""

import asyncio
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from pydantic_core import from_json, to_json

from multiagent import logs
from multiagent.records.base import digest
from multiagent.records.errors import StoreError
from multiagent.records.events import Event, Waits
from multiagent.service.delivery import record_delivery
from multiagent.service.jobs import Job
from multiagent.service.options import Options
from multiagent.service.shapes import Draft
from multiagent.service.views import line
from multiagent.store import Conversations
from multiagent.store.database import Sql

PAUSES = (1, 5, 30, 300, 1800, 7200, 18_000, 36_000, 50_400, 72_000, 86_400)  # seconds: three days in all
TIMEOUT = 15
BATCH = 50
HANDOVER = 10  # seconds for a waiting request to pass its reply on, and so call the webhook off
DELETE = "DELETE FROM deliveries WHERE id = ?"
TYPES = {
    "approval": "approval.requested",
    "doubt": "write.in_doubt",
    "escalation": "conversation.escalated",
    "draft": "reply.held",
}


def announce(
    sql: Sql, team: str, job: Job, user: str | None, events: Sequence[Event], held: Sequence[Draft], answer: int | None
) -> None:
    def add(kind: str, data: object, awaited: bool = False) -> None:
        body = to_json({"type": kind, "timestamp": datetime.now(UTC), "data": data}).decode()
        id, due = (_reply_id(job), time.time() + HANDOVER) if awaited else (f"msg_{secrets.token_hex(12)}", time.time())
        sql("INSERT INTO deliveries VALUES (?, ?, ?, ?, 0, ?)", id, job.row, team, body, due)

    for event in events:
        if isinstance(event, Waits):
            if event.item.kind != "approval" or event.item.approver == "operator":
                add(TYPES[event.item.kind], event.item)
        elif said := line(event, operator=False):
            where = {"conversation": job.conversation, "user": user, "job": job.id}
            awaited = job.request.work.from_customer and job.request.mode != "submit" and event.seq == answer
            add("reply.sent", where | said.model_dump(exclude={"held", "by"}), awaited)
    for draft in held:
        add(TYPES[draft.kind], draft)


def _reply_id(job: Job) -> str:
    return f"msg_{digest(job.number, job.at)}"


class Webhooks:
    def __init__(self, store: Conversations, options: Options) -> None:
        import httpx
        from standardwebhooks.webhooks import Webhook

        from multiagent.http.transport import Transport

        self._database, self._team = store.database, store.team
        self._url, self._signer = str(options.webhook_url), Webhook(options.webhook_secret or "")
        self._client = httpx.AsyncClient(transport=Transport())

    async def call_off(self, job: Job) -> None:
        with suppress(StoreError):  # the reply then arrives twice, which is better than not at all
            await self._database.execute(DELETE, _reply_id(job))

    async def send_due(self) -> None:
        """Taking a delivery puts off its next attempt, so that another process leaves it alone."""
        while due := await self._database.execute(
            "UPDATE deliveries SET attempts = attempts + 1, due = ? WHERE due <= ? AND id IN"
            " (SELECT id FROM deliveries WHERE team = ? AND due <= ? ORDER BY due LIMIT ?)"
            " RETURNING id, body, attempts, conversation",
            *(time.time() + 2 * TIMEOUT, time.time(), self._team, time.time(), BATCH),
        ):
            await asyncio.gather(*(self._deliver(*delivery) for delivery in due))

    async def _deliver(self, id: str, body: str, attempts: int, conversation_row: int) -> None:
        import httpx

        now = datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(id, now, body),
        }
        try:
            async with asyncio.timeout(TIMEOUT):
                response = await self._client.post(self._url, content=body, headers=headers)
            if not response.is_success:  # not raise_for_status(), which quotes the URL and any secret in it
                raise httpx.HTTPError(f"the receiver answered {response.status_code}")
        except (httpx.HTTPError, TimeoutError) as error:
            retrying = attempts <= len(PAUSES)
            logs.fault("webhook_failed" if retrying else "webhook_dropped", error, id=id)
            if retrying:
                due = time.time() + PAUSES[attempts - 1]
                await self._database.execute("UPDATE deliveries SET due = ? WHERE id = ?", due, id)
                return
        else:
            payload = from_json(body)
            if payload["type"] == "reply.sent" and payload["data"]["role"] == "team":
                await record_delivery(self._database, conversation_row, payload["data"]["seq"])
        await self._database.execute(DELETE, id)
