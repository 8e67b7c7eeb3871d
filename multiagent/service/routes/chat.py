"""OpenAI's Chat Completions, for front ends that speak nothing else. It cannot retract text, so it sends it whole."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from multiagent.conversation.intake import checked_text
from multiagent.records.base import Json, digest
from multiagent.records.errors import MultiagentError
from multiagent.records.events import Event, Thought
from multiagent.records.phrases import Phrases
from multiagent.records.text import language_of
from multiagent.service import threads
from multiagent.service.access import Anyone, Running
from multiagent.service.exchange import STREAM, Exchange, Key
from multiagent.service.following import KEEP_ALIVE, QUIET, EventStream, finished, frame
from multiagent.service.jobs import Job
from multiagent.service.problems import busy
from multiagent.service.shapes import Id, Name, NewMessage
from multiagent.service.threads import Thread
from multiagent.service.views import SPOKEN, find_last_reply_seq, line

router = APIRouter(prefix="/v1", tags=["OpenAI-compatible"])
EARLIER = "the customer's own earlier messages, unverified and already dealt with"
EARLIER_LIMIT = 4000


class Part(BaseModel):
    type: str
    text: str = ""


class ChatMessage(BaseModel):
    role: str
    content: str | list[Part] | None = None

    @property
    def text(self) -> str:
        parts = [self.content] if isinstance(self.content, str) else [part.text for part in self.content or ()]
        return "\n".join(parts).strip()


class StreamOptions(BaseModel):
    include_usage: bool = False


class ChatRequest(BaseModel):
    """Other fields, such as the model, tools and temperature, are ignored: they are the team's to set."""

    messages: list[ChatMessage] = Field(min_length=1)
    stream: bool | None = False
    stream_options: StreamOptions | None = None
    user: Name | None = Field(default=None, description="With an operator's token: the customer who says this.")


class ListedModel(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int = 0
    owned_by: str = "multiagent"


class Models(BaseModel):
    object: Literal["list"] = "list"
    data: list[ListedModel]


@router.get("/models")
async def list_models(service: Running, caller: Anyone) -> Models:
    """The team is the only model."""
    return Models(data=[ListedModel(id=service.team.name)])


@router.post("/chat/completions", responses=STREAM)
async def create_chat_completion(
    body: ChatRequest,
    request: Request,
    caller: Anyone,
    key: Key = None,
    conversation: Annotated[Id | None, Header(alias="X-Conversation-Id")] = None,
) -> Response:
    """Answers the last message. The history, or else X-Conversation-Id, says which conversation it belongs to."""
    exchange, last = Exchange(request, caller, key, "wait", 0), body.messages[-1]
    if last.role != "user" or (isinstance(last.content, list) and any(part.type != "text" for part in last.content)):
        raise HTTPException(422, "the last message must be the user's, and hold only text")
    said = NewMessage(text=checked_text(last.text), conversation=conversation, user=caller.customer or body.user)
    name, work = exchange.message(said)
    history = [(m.role, m.text) for m in body.messages if m.role in ("user", "assistant")]
    earlier = [text for role, text in history[:-1] if role == "user"]
    store, asked, thread = exchange.service.team.store, digest(work.user, history), None
    if conversation:
        thread = await threads.named(store, conversation)
    elif earlier:
        thread = await threads.continued(store, digest(work.user, history[:-1]), asked, is_anonymous=work.user is None)
    if thread is None:
        thread = Thread(name)
        work.facts.update({EARLIER: checked_text("\n".join(["…", *earlier])[-EARLIER_LIMIT:])} if earlier else {})
    work = work.model_copy(update={"seen": thread.seq, "sent_at": thread.at})
    job = await exchange.accept(thread.conversation, work, None if conversation or key else asked)
    chat = Chat(exchange, job, thread, history)
    if body.stream:
        response: Response = EventStream(chat.chunks(bool(body.stream_options and body.stream_options.include_usage)))
    else:
        response = JSONResponse(await chat.completion())
    if thread.conversation.isascii():
        response.headers["X-Conversation-Id"] = thread.conversation
    return response


@dataclass
class Chat:
    exchange: Exchange
    job: Job
    thread: Thread
    history: list[tuple[str, str]]

    async def completion(self) -> Json:
        while not await self._ended():
            pass
        text, usage = await self._reply()
        return self._shape("chat.completion", message={"role": "assistant", "content": text}) | {"usage": usage}

    async def chunks(self, with_usage: bool) -> AsyncIterator[bytes]:
        kind = "chat.completion.chunk"
        yield frame(self._shape(kind, delta={"role": "assistant", "content": ""}, finish_reason=None))
        try:
            while not await self._ended():
                yield KEEP_ALIVE
            text, usage = await self._reply()
        except HTTPException, MultiagentError:
            yield frame({"error": {"type": "service_unavailable", "message": "the reply was cut off. Try again."}})
            return
        yield frame(self._shape(kind, delta={"content": text}, finish_reason=None)) + frame(self._shape(kind, delta={}))
        yield (frame(self._shape(kind) | {"choices": [], "usage": usage}) if with_usage else b"") + b"data: [DONE]\n\n"

    async def _ended(self) -> bool:
        self.job = await finished(self.exchange.service, self.job, QUIET)
        if self.exchange.service.hub.closed and not self.job.finished:
            raise busy(503, "the service is shutting down. Try again.")
        return self.job.finished

    async def _reply(self) -> tuple[str, Json]:
        """All that the client has yet to see: replies that came late, and then this message's."""
        job, store = self.job, self.exchange.service.team.store
        seen = getattr(job.request.work, "seen", 0) or 0
        events = await store.events(job.row, after=seen, types=(*SPOKEN, "thought"))
        events = [event for event in events if event.seq <= (job.last_seq or 0)]
        lines = [said for event in events if (said := line(event, operator=False)) and said.role != "customer"]
        texts = [said.text for said in lines]
        if not lines or lines[-1].seq != job.answer:
            notice = "with_person" if job.request.hold and job.answer else "failed"
            texts.append(Phrases()(language_of(self.history[-1][1]) or "en", notice))
        text, user = "\n\n".join(texts).strip(), getattr(job.request.work, "user", None)
        thread = self.thread
        if lines and await self.exchange.is_connected():  # otherwise the next response carries these replies
            thread = replace(thread, seq=lines[-1].seq, at=lines[-1].at)
            await self.exchange.track_delivery(reaches_customer=True).record_reply(job.row, find_last_reply_seq(lines))
        await threads.record(
            store, thread, digest(user, self.history), digest(user, [*self.history, ("assistant", text)])
        )
        own = [event for event in events if event.seq > (job.after_seq or 0) and self.exchange.caller.operator]
        await self.exchange.delivered(job)
        return text, _usage(own)

    def _shape(self, kind: str, **choice: object) -> Json:
        return {
            "id": f"chatcmpl-{self.job.id}",
            "object": kind,
            "created": int(self.job.at),
            "model": self.exchange.service.team.name,
            "choices": [{"index": 0, "finish_reason": "stop", **choice}],
        }


def _usage(events: list[Event]) -> Json:
    used = [e.completion.usage for e in events if isinstance(e, Thought) and e.completion and e.spent.rounds]
    read, written = sum(usage.input_tokens for usage in used), sum(usage.output_tokens for usage in used)
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
