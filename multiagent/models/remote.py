"""One attempt at a model behind HTTP."""

from collections.abc import Sequence

from pydantic_core import PydanticSerializationError, to_json
from yarl import URL

from multiagent.http.client import Broken, Client, TooLarge, Unsent
from multiagent.models.backend import OnText
from multiagent.models.endpoint import Endpoint
from multiagent.models.history import History, Toolbox
from multiagent.models.profiles import OPEN_THINKER
from multiagent.models.reading import MISSHAPEN, named_calls, parsed_calls, read, unreadable
from multiagent.models.text import Gate, without_calls, without_thoughts
from multiagent.models.wire.anthropic import Anthropic
from multiagent.models.wire.base import Reply, Wire
from multiagent.models.wire.chat import Chat
from multiagent.models.wire.responses import Responses
from multiagent.records.base import Json
from multiagent.records.calls import Completion, Request, Usage
from multiagent.records.errors import ConfigError, ModelError
from multiagent.records.scene import ToolSpec

_WIRES: dict[str, type[Wire]] = {"chat": Chat, "responses": Responses, "anthropic": Anthropic}
# Setting these in `extra` would go round the budget.
_RESERVED = {"messages", "input", "stream", "tools", "n", "max_tokens", "max_completion_tokens", "max_output_tokens"}
_MOST_TOOLBOXES = 512
_MAX_PREFIXES = 4096
_MOST_SURPRISE = 4096
_LONGEST_MESSAGE = 600


class RemoteBackend:
    def __init__(self, endpoint: Endpoint, guided: bool) -> None:
        self._endpoint = endpoint
        self._wire = _WIRES[endpoint.profile.protocol](endpoint.model, endpoint.profile, guided)
        self._client = Client()
        self._target: tuple[URL, dict[str, str]] | None = None
        self._toolboxes: dict[tuple[int, ...], Toolbox] = {}
        self._bounded: History | None = None  # a request is usually sent right after its bound is taken
        # Learnt from the server's answers:
        self._prefix_tokens: dict[int, int] = {}
        self._surprise = 0  # the most by which a prompt has passed its bound
        self._opens_thought = bool(OPEN_THINKER.search(endpoint.model))

    async def ready(self) -> None:
        self._prepare()

    def _prepare(self) -> tuple[URL, dict[str, str]]:
        if self._target is None:
            headers = {"content-type": "application/json", **self._wire.headers, **self._endpoint.headers()}
            try:
                self._target = URL(self._endpoint.url), headers
            except ValueError as error:
                raise ConfigError(f"model {self._endpoint.name!r}: bad base URL: {error}") from None
        return self._target

    async def aclose(self) -> None:
        self._target = None
        await self._client.aclose()

    def input_bound(self, request: Request) -> int:
        self._bounded = history = self._history(request)
        return history.tokens + self._surprise

    def _history(self, request: Request) -> History:
        history, self._bounded = self._bounded, None
        if history and history.fits(request):
            history.request = request
            return history
        endpoint = self._endpoint
        return History(request, self._toolbox(request.tools), endpoint.profile, endpoint.origin, self._prefix_tokens)

    def _toolbox(self, specs: Sequence[ToolSpec]) -> Toolbox:
        key = tuple(map(id, specs))  # a toolbox keeps its specs alive, so their ids are not reused
        if (toolbox := self._toolboxes.get(key)) is None:
            if len(self._toolboxes) >= _MOST_TOOLBOXES:
                self._toolboxes.clear()
            toolbox = self._toolboxes[key] = Toolbox(specs, self._wire.tool)
        return toolbox

    async def send(self, request: Request, on_text: OnText) -> Completion:
        try:
            history = self._history(request)
            gate = Gate(on_text, self._opens_thought and not (request.grammar or request.output))
            reply = await self._exchange(self._encode(history), gate if request.stream else None)
            completion = self._completion(reply, history)
        except ModelError as error:
            failure = error
        except PydanticSerializationError as error:
            failure = ModelError(f"the request cannot be written as JSON: {error}", usage=Usage())
        except Unsent as error:
            message = f"cannot connect to {self._endpoint.host}: {error}"
            failure = ModelError(message, "invalid" if "certificate" in str(error) else "transient", usage=Usage())
        except Broken as error:
            failure = ModelError(
                f"the answer broke off: {error}", "invalid" if type(error) is TooLarge else "transient"
            )
        else:
            if request.stream:
                gate.finish(completion.text)
            return completion
        raise self._presentable(failure)  # outside the handlers, so that it carries no unredacted context

    def _presentable(self, error: ModelError) -> ModelError:
        words = "".join(c if c.isprintable() else " " for c in self._endpoint.redact(str(error))[:_LONGEST_MESSAGE])
        hint = f" ({self._endpoint.key_hint()})" if error.kind == "auth" else ""
        message = f"{self._endpoint.name}: {' '.join(words.split())}{hint}"
        return ModelError(message, error.kind, status=error.status, retry_after=error.retry_after, usage=error.usage)

    def _encode(self, history: History) -> bytes:
        body = self._wire.body(history)
        if extra := history.request.settings.extra:
            if reserved := _RESERVED & extra.keys():
                raise ModelError(f"extra cannot set {min(reserved)!r}. For the cap, use max_tokens", usage=Usage())
            body = _merged(body, extra)
        tools = history.toolbox.encoded
        return b'%b,"tools":%b}' % (to_json(body)[:-1], tools) if tools else to_json(body)

    async def _exchange(self, content: bytes, gate: Gate | None) -> Reply:
        url, headers = self._prepare()
        response = await self._client.send("POST", url, headers, content)
        reply = self._wire.reply()
        await read(response, reply, gate)
        if response.headers.get("server") == "llama.cpp" and "connection" not in headers:
            # It drops the connection just after a stream, unannounced, which would fail the next call.
            headers["connection"] = "close"
            await self._client.aclose()
        return reply

    def _completion(self, reply: Reply, history: History) -> Completion:
        request = history.request
        try:
            usage, reasoning, text = reply.usage(), reply.reasoning(self._endpoint.profile), "".join(reply.text)
            at_cap = usage.output_tokens == request.max_tokens
            calls = parsed_calls(reply, at_cap)
        except MISSHAPEN as error:
            raise unreadable(error) from None
        metered = usage.input_tokens > 0 and (usage.output_tokens > 0 or not (text or calls))
        if reply.refusal:
            kind, message = reply.refusal
            raise ModelError(message, kind, status=200, usage=usage if metered else None)
        self._surprise = min(max(self._surprise, usage.input_tokens - history.tokens), _MOST_SURPRISE)
        if metered and history.prefix_digest is not None:
            if len(self._prefix_tokens) >= _MAX_PREFIXES:
                self._prefix_tokens.clear()
            known = self._prefix_tokens.get(history.prefix_digest, usage.input_tokens)
            self._prefix_tokens[history.prefix_digest] = min(known, usage.input_tokens)
        if not request.grammar:
            text, leaked = without_calls(self._answer(text, reply, request), request, history.toolbox.real_names)
            if leaked and request.tools and not calls:
                calls = [leaked]
        return Completion(
            text=text,
            tool_calls=named_calls(calls, history),
            usage=usage,
            metered=metered,
            logprobs=tuple(reply.logprobs) if request.logprobs else (),
            cut_off=reply.cut_off or (at_cap and any(call.malformed for call in calls)),
            origin=self._endpoint.origin,
            state={"prompt": history.digest, "reasoning": reasoning} if reasoning else {"prompt": history.digest},
        )

    def _answer(self, text: str, reply: Reply, request: Request) -> str:
        """The text without reasoning. A whole answer also shows whether the chat template opens `<think>`."""
        answer, unopened = without_thoughts(text)
        if request.output or not text:
            return answer
        if not reply.cut_off:
            self._opens_thought = unopened
        elif self._opens_thought and answer == text and not reply.thought_apart:
            return ""  # cut off while still thinking
        return answer


def _merged(body: Json, extra: Json) -> Json:
    nested = {key: _merged(body[key], each) for key, each in extra.items() if type(each) is type(body.get(key)) is dict}
    return body | extra | nested
