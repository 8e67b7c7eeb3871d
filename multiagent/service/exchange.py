"""What the routes share: accepting work, and answering in the way that the caller chose."""

import time
import uuid
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import Depends, Header, Path, Request, Response
from starlette.exceptions import HTTPException

from multiagent.conversation import intake
from multiagent.records.base import digest
from multiagent.service.access import Anyone, Gate
from multiagent.service.delivery import ResponseDelivery
from multiagent.service.following import EventStream, Follower, finished
from multiagent.service.jobs import Job
from multiagent.service.reading import job_view
from multiagent.service.service import Service
from multiagent.service.shapes import Id, JobView, Mode, Name, NewMessage
from multiagent.service.work import Message, Work

MAX_SEQ = 2**31 - 1
DECISION_FAILED = "the decision was not applied. The approval may have been decided, withdrawn or expired."
Named = Annotated[Name, Path()]
Key = Annotated[Id | None, Header(alias="Idempotency-Key", description="A resend with the same key is done once.")]
Resume = Annotated[int, Header(alias="Last-Event-ID", ge=0, le=MAX_SEQ, description="The last `id` of a stream.")]
EVENT = {
    "description": "One event. `data` is JSON whose `type` is the event's name. Only stored events have an `id`.",
    "type": "object",
    "properties": {name: {"type": "string"} for name in ("event", "id", "data")},
}
STREAM: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {"schema": EVENT}}}}
ACCEPTS: dict[str, Any] = {
    "response_model": JobView,
    "responses": STREAM | {202: {"model": JobView, "description": "Accepted, and not yet finished"}},
}


class Exchange:
    def __init__(self, request: Request, caller: Anyone, key: str | None, mode: Mode, after: int) -> None:
        self.service: Service = request.app.state.service
        self.gate: Gate = request.app.state.gate
        self.caller, self.key, self.mode, self._after, self._request = caller, key, mode, after, request

    def message(self, body: NewMessage) -> tuple[str, Message]:
        """The conversation and the work, checked as far as they can be before they are stored."""
        caller = self.caller
        if not caller.operator and (body.facts or body.permissions or body.user not in (None, caller.user)):
            raise HTTPException(403, "only an operator can give user, facts or permissions")
        user = body.user if caller.operator else caller.user
        given = body if caller.operator else caller
        _, _, said = intake.message(body.text, {"facts": given.facts, "permissions": given.permissions})
        intake.check_unguessable("Idempotency-Key", self.key, body.conversation, user)
        conversation = body.conversation or (digest(user, self.key) if self.key else uuid.uuid4().hex)
        self.gate.count("messages", user or f"/{conversation}")
        facts = {fact.name: fact.value for fact in said.facts}
        return conversation, Message(
            text=said.text, user=user, facts=facts, permissions=said.permissions, sent_at=time.time()
        )

    async def accept(self, conversation: str, work: Work, id: str | None = None) -> Job:
        deps = None if self.caller.operator else self.caller.deps  # tools act for the customer, never the operator
        return await self.service.accept(conversation, work, id or self.key, self.mode, deps)

    async def submit(self, conversation: str, work: Work) -> Response:
        job = await self.accept(conversation, work)
        delivery = self.track_delivery(reaches_customer=work.from_customer)
        if self.mode == "stream":
            follower = Follower(self.service, self.caller, conversation, job.row, self._after, job, delivery)
            return EventStream(follower.frames(), follower.delivered)
        if self.mode == "wait":
            job = await finished(self.service, job, self.service.options.wait)
        if job.state == "failed" and job.kind != "message" and job.answer is None:
            raise HTTPException(409, job.error if self.caller.operator else DECISION_FAILED)
        view = await job_view(self.service, job, self.caller)
        await delivery.record_reply(job.row, job.answer if view.reply else None)
        await self.delivered(job)
        return Response(view.model_dump_json(), 200 if job.finished else 202, media_type="application/json")

    def track_delivery(self, *, reaches_customer: bool) -> ResponseDelivery:
        return ResponseDelivery(self._request, self.service.team.store.database, reaches_customer)

    async def is_connected(self) -> bool:
        return not await self._request.is_disconnected()

    async def delivered(self, job: Job) -> None:
        if job.request.announce and await self.is_connected():
            await self.service.delivered(job)


async def _exchange(
    request: Request, caller: Anyone, key: Key = None, mode: Mode = "wait", after: Resume = 0
) -> Exchange:
    return Exchange(request, caller, key, mode, after)


async def counted(request: Request, caller: Anyone) -> AsyncIterator[None]:
    """Counts a stream against its customer until the response has ended."""
    with request.app.state.gate.following(caller):
        yield


Asking = Annotated[Exchange, Depends(_exchange)]
