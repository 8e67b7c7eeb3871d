"""The Backend for `local`."""

import asyncio
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from importlib.util import find_spec
from threading import Event, Thread

from multiagent.models.backend import OnText
from multiagent.models.constrained.grammar import CALL_START_RULE, CALL_TOKEN_RULE
from multiagent.models.constrained.prompts import escape_special_tokens
from multiagent.models.local.engine import Engine, load_engine
from multiagent.models.local.weights import resolve_gguf_path
from multiagent.models.wire.chat import TOP_LOGPROBS, parse_logprobs
from multiagent.records.base import Json
from multiagent.records.calls import Completion, Message, Request, TokenLogprobs, Usage
from multiagent.records.errors import ConfigError, ModelError, missing_extra

REQUIRED_MODULES = ("gguf", "huggingface_hub", "platformdirs", "xllamacpp")
TEMPLATE_TOKENS = 64  # more than a chat template adds for one message


class LocalBackend:
    def __init__(self, name: str = "") -> None:
        self._name = name
        self._engine: Engine | None = None

    async def ready(self) -> None:
        await self._get_engine()

    def input_bound(self, request: Request) -> int:
        messages = _encode_messages(request.messages)
        if self._engine:
            with suppress(OSError, KeyError):  # a template that refuses the messages reports that in send()
                return len(self._engine.tokenize_messages(messages))
        return sum(len(message["content"].encode()) + TEMPLATE_TOKENS for message in messages) + TEMPLATE_TOKENS

    async def send(self, request: Request, on_text: OnText) -> Completion:
        if request.tools:
            raise ModelError("the local model has no native tool calls; leave `guided` on", usage=Usage())
        engine, loop, cancelled = await self._get_engine(), asyncio.get_running_loop(), Event()
        chunks: asyncio.Queue[Json | None] = asyncio.Queue()

        def enqueue_chunk(chunk: Json | None) -> None:
            try:
                loop.call_soon_threadsafe(chunks.put_nowait, chunk)
            except RuntimeError:  # the caller's loop has closed
                cancelled.set()

        prefixes = list(map(_encode_messages, request.static_prefixes))
        job = engine.submit_completion(_encode_body(request, engine), prefixes, enqueue_chunk, cancelled)
        job.add_done_callback(lambda _: enqueue_chunk(None))
        text, finish_reason, usage = "", None, Usage()
        logprobs: list[TokenLogprobs] = []
        try:
            while (chunk := await chunks.get()) is not None:
                if error := chunk.get("error", chunk if "message" in chunk else None):
                    is_overflow = error.get("type") == "exceed_context_size_error"
                    raise ModelError(
                        f"local model: {error['message']}", "context" if is_overflow else "invalid", usage=Usage()
                    )
                for choice in chunk["choices"]:
                    finish_reason = choice["finish_reason"] or finish_reason
                    logprobs += parse_logprobs(choice)
                    if delta := choice["delta"].get("content"):
                        text += delta
                        if request.stream:
                            on_text(delta)
                if counts := chunk.get("usage"):
                    usage = Usage(
                        input_tokens=counts["prompt_tokens"],
                        output_tokens=counts["completion_tokens"],
                        cache_read_tokens=counts["prompt_tokens_details"]["cached_tokens"],
                    )
        finally:
            cancelled.set()
            job.cancel()
        if finish_reason is None:
            raise ModelError(f"the local model stopped early: {job.exception() or 'no reason given'}")
        return Completion(text=text, usage=usage, cut_off=finish_reason == "length", logprobs=tuple(logprobs))

    async def aclose(self) -> None:
        """The model stays loaded for the process's other users."""

    async def _get_engine(self) -> Engine:
        if self._engine is None:
            if not all(map(find_spec, REQUIRED_MODULES)):
                raise missing_extra("local", "Name a model as provider:name, or use the embedded one, which")
            self._engine = await _run_in_daemon_thread(lambda: load_engine(resolve_gguf_path(self._name)))
        if self._engine.process_id != os.getpid():  # its threads, and OpenMP's, do not exist in a forked child
            raise ConfigError(
                "the embedded model was loaded before this process was forked, and cannot run in it. "
                "Run no turn and do not call ready() in the parent process."
            )
        return self._engine


async def _run_in_daemon_thread[T](function: Callable[[], T]) -> T:
    """Unlike asyncio.to_thread, this lets Ctrl-C end the process during a long download."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run_function() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    Thread(target=run_function, daemon=True).start()
    return await asyncio.wrap_future(future)


def _encode_messages(messages: Sequence[Message]) -> list[Json]:
    return [
        {
            "role": message.role,
            "content": escape_special_tokens(message.text or (message.completion.text if message.completion else "")),
        }
        for message in messages
    ]


def _encode_body(request: Request, engine: Engine) -> Json:
    settings = request.settings
    body: Json = {
        "messages": _encode_messages(request.messages),
        "temperature": settings.temperature or 0,
        "max_tokens": request.max_tokens or settings.max_tokens or -1,
    }
    if settings.seed is not None:
        body["seed"] = settings.seed
    if request.logprobs:
        body |= {"logprobs": True, "top_logprobs": TOP_LOGPROBS}
    if request.grammar:
        body["grammar"] = request.grammar.replace(CALL_START_RULE, CALL_TOKEN_RULE, int(engine.is_smollm3))
    elif request.output:
        body["response_format"] = {"type": "json_schema", "json_schema": {"schema": request.output}}
    # Always streamed, with progress, since only a chunk's callback can stop the work.
    streaming = {"stream": True, "return_progress": True, "stream_options": {"include_usage": True}}
    return body | (settings.extra or {}) | streaming
