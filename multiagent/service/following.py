"""Following a job or a conversation, from whichever process does the work."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

from fastapi.responses import StreamingResponse
from pydantic_core import to_json
from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException

from multiagent.records.errors import MultiagentError, StateError
from multiagent.records.events import Event
from multiagent.service.access import Caller
from multiagent.service.delivery import ResponseDelivery
from multiagent.service.hub import Reader
from multiagent.service.jobs import Job
from multiagent.service.reading import job_view
from multiagent.service.service import Service
from multiagent.service.shapes import JobView
from multiagent.service.views import for_customer

PAGE = 200
QUIET = 15  # seconds without a byte, after which a proxy may take the stream for dead
KEEP_ALIVE = b":\n"  # with no blank line, which some clients would take for an empty event


class EventStream(StreamingResponse):
    media_type = "text/event-stream"

    def __init__(self, content: AsyncIterator[bytes], then: Callable[[], Awaitable[None]] | None = None) -> None:
        super().__init__(content, headers={"x-accel-buffering": "no"}, background=then and BackgroundTask(then))


def frame(data: object, kind: str = "", id: int = 0) -> bytes:
    """Compact JSON has no line break, so nothing in it can start another field."""
    head = (f"id: {id}\n" if id else "") + (f"event: {kind}\n" if kind else "")
    return b"%sdata: %s\n\n" % (head.encode(), to_json(data))


async def _reload_job(service: Service, job: Job) -> Job:
    """Raise 404 if `job` was deleted, even if a new conversation has the same name and job id."""
    reloaded = await service.jobs.get(job.conversation, job.id)
    if reloaded.row != job.row:
        raise HTTPException(404, "there is no such job")
    return reloaded


async def finished(service: Service, job: Job, seconds: float) -> Job:
    """The job once it has ended, or as it is when the time is up or the service stops."""
    conversation, row = job.conversation, job.row
    with service.hub.reader(conversation, row, live=False, awaits_job=True) as reader, suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not (job := await _reload_job(service, job)).finished and not service.hub.closed:
                await reader.wait()
    return job


class Follower:
    """One stream: stored events in order of seq, and between them the reply as it is written."""

    def __init__(
        self,
        service: Service,
        caller: Caller,
        conversation: str,
        row: int,
        after: int,
        job: Job | None,
        delivery: ResponseDelivery,
    ) -> None:
        self._service, self._caller, self._conversation, self._row = service, caller, conversation, row
        self._after, self._job, self._delivery = after, job, delivery
        self._queued_reply_seq = 0  # the latest reply among the frames in `_out`
        self._view: JobView | None = None
        self._text: str | None = None if after else ""  # what the client has of the reply; unknown if it reconnected
        self._replied = False  # the store can show a reply before the hub drops its text, which must not come again
        self._out: list[bytes] = []

    async def frames(self) -> AsyncIterator[bytes]:
        hub, sent = self._service.hub, 0.0
        reading = hub.reader(self._conversation, self._row, live=True, awaits_job=bool(self._job))
        # If the store fails or the conversation is deleted, the stream ends, and reconnecting gets the reason.
        with reading as reader, suppress(MultiagentError, HTTPException):
            if self._job and not self._job.finished:
                await self._tell_job(self._job)
            while True:
                closed, behind = hub.closed, await self._step(reader)
                if self._out or time.monotonic() - sent > QUIET:
                    await self._delivery.record_reply(self._row, self._queued_reply_seq)
                    data, self._out, self._queued_reply_seq, sent = b"".join(self._out), [], 0, time.monotonic()
                    yield data or KEEP_ALIVE
                if behind:
                    reader.stale = True
                    await asyncio.sleep(0)
                elif closed or (self._job and self._job.finished):
                    return
                else:
                    await reader.wait()

    async def delivered(self) -> None:
        if self._job and self._view and self._view.reply:
            await self._service.delivered(self._job)

    async def _step(self, reader: Reader) -> bool:
        """Queue what is new. True if the store may hold more."""
        job, asked_store = self._job, reader.stale
        events = [event for event in reader.recent if event.seq > self._after]
        reader.recent.clear()
        reader.stale = False
        if not (started := not job or job.after_seq is not None):
            events = []  # an earlier job's
        elif asked_store or [event.seq for event in events] != [*range(self._after + 1, self._after + len(events) + 1)]:
            self._after, asked_store = max(self._after, (job and job.after_seq) or 0), True
            events = await self._service.team.store.events(self._row, after=self._after, limit=PAGE)
        behind = len(events) == PAGE
        if asked_store:
            job = await self._refresh()  # after the events: if the job has not ended even now, they are all its own
        for event in events:
            if not job or job.last_seq is None or event.seq <= job.last_seq:
                self._tell(event)
        if job and job.after_seq is not None:
            behind |= not started or max(self._after, job.after_seq) < (job.last_seq or 0)
        if not (behind or reader.recent or self._replied or (job and (job.finished or job.after_seq is None))):
            text = self._service.hub.get_partial_reply(self._row)
            if text or self._text:
                self._show(text)
        if job and asked_store and not (behind and job.finished):
            await self._tell_job(job)
        return behind

    async def _refresh(self) -> Job | None:
        if self._job:
            self._job = await self._service.jobs.get(self._conversation, self._job.id)
        if self._row != (self._job.row if self._job else await self._service.team.store.row(self._conversation)):
            raise StateError("the conversation was deleted, and its name is now another's")
        return self._job

    def _tell(self, event: Event) -> None:
        self._after, self._replied = event.seq, event.type == "done"
        if event.type == "done" or event.type == "released":
            if event.type == "released" or not event.held:
                self._show(event.result.reply)
                if event.result.reply:
                    self._queued_reply_seq = event.seq
            self._text = ""
        if self._caller.operator:
            self._out.append(frame(event, event.type, event.seq))
        elif shown := for_customer(event):
            self._out.append(frame(shown, shown["type"], event.seq))

    def _show(self, text: str) -> None:
        if self._text is None or not text.startswith(self._text):
            self._out.append(frame({"type": "reset", "text": text}, "reset"))
        elif text != self._text:
            self._out.append(frame({"type": "delta", "text": text[len(self._text) :]}, "delta"))
        self._text = text

    async def _tell_job(self, job: Job) -> None:
        if (view := await job_view(self._service, job, self._caller)) != self._view:
            self._view = view
            self._out.append(frame(view, "job"))
            if view.reply and job.answer:
                self._queued_reply_seq = max(self._queued_reply_seq, job.answer)
