"""One model, with its settings, price, limits and fallbacks."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from math import inf
from typing import Any

from pydantic import ValidationError

from multiagent.models.backend import Backend, OnText
from multiagent.models.endpoint import Endpoint
from multiagent.models.limits import Breaker, Limiter, LocalLimiter
from multiagent.models.prices import FREE, Listing, Price, Tariff, get_listing
from multiagent.models.profiles import PLAIN_CAPS, REASONING_CAPS, reasons
from multiagent.records.base import Json
from multiagent.records.calls import Completion, Message, Request, Settings, Usage
from multiagent.records.errors import ConfigError, ModelError, OutOfBudget
from multiagent.records.scene import ToolSpec

Attempt = Callable[["Model", Request], Awaitable[Completion]]

LONGEST_BACKOFF = 8.0
LONGEST_WAIT = 60.0  # a longer Retry-After is a refusal
COMPLETE_SECONDS = 600.0
SELF_HOSTED_CONTEXT_WINDOW, HOSTED_CONTEXT_WINDOW = 8192, 128_000  # tokens, where the price table has no figure


class Model:
    """A model named as `provider:name`, or `local`. Building one needs no key and does no I/O."""

    def __init__(
        self,
        name: str = "local",
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        api_key_env: str | None = None,
        guided: bool | None = None,
        fallback: str | Model | Sequence[str | Model] = (),
        timeout: float | None = None,
        retries: int = 3,
        backoff: float = 0.5,
        price: Price | Mapping[str, float] | None = None,
        concurrency: int | None = None,
        requests_per_minute: int | None = None,
        tokens_per_minute: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
        max_tokens: int | None = None,
        context_window: int | None = None,
        reasoning_effort: str | None = None,
        extra: Json | None = None,
    ) -> None:
        self.name = name = name.strip()
        limits = {
            "concurrency": concurrency,
            "requests_per_minute": requests_per_minute,
            "tokens_per_minute": tokens_per_minute,
        }
        for option, value in {"timeout": timeout, "context_window": context_window, **limits}.items():
            if value is not None and not value > 0:
                raise ConfigError(f"model {name!r}: {option} must be above 0, got {value!r}.")
        if retries < 0 or backoff < 0:
            raise ConfigError(f"model {name!r}: retries and backoff cannot be negative.")
        try:
            self.settings = Settings(
                temperature=temperature,
                seed=seed,
                max_tokens=max_tokens,
                reasoning_effort=reasoning_effort,
                extra=extra,
            )
            self._price = None if price is None else Price.model_validate(price)
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"])) or "price"
            raise ConfigError(f"model {name!r}: {where}: {problem['msg']}, got {problem['input']!r}.") from None
        embedded = name.partition(":")[0].lower() == "local"
        if embedded and base_url:
            raise ConfigError(f"model {name!r} runs in this process. For a server, name it as llamacpp:NAME.")
        self._endpoint = endpoint = None if embedded else Endpoint(name, base_url, api_key, api_key_env)
        self.origin = endpoint.origin if endpoint else name
        self.guided = embedded if guided is None else guided
        self._reasons = bool(endpoint) and reasons(name, reasoning_effort)
        slow = self._reasons or (endpoint and endpoint.profile.self_hosted)
        self.timeout = timeout or (600.0 if embedded else 180.0 if slow else 60.0)
        self._context_window = context_window
        self.retries = retries
        self.backoff = backoff
        given = [fallback] if isinstance(fallback, str | Model) else fallback
        models = (Model(each) if isinstance(each, str) else each for each in given)
        self.fallback: tuple[Model, ...] = tuple(dict.fromkeys(m for each in models for m in (each, *each.fallback)))
        self.limiter: Limiter | None = None
        if any(limits.values()):
            self.limiter = LocalLimiter(concurrency, requests_per_minute, tokens_per_minute)
        self._breaker = Breaker()
        self._has_settings = self.settings != Settings()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @cached_property
    def _backend(self) -> Backend:
        if self._endpoint:
            from multiagent.models.remote import RemoteBackend

            return RemoteBackend(self._endpoint, self.guided)
        from multiagent.models.local import LocalBackend

        return LocalBackend(self.name.partition(":")[2])

    async def ready(self) -> None:
        """Do slow set-up, also for the fallbacks. A missing key is a ConfigError here."""
        for model in (self, *self.fallback):
            await model._backend.ready()

    async def aclose(self) -> None:
        """Release connections. The model can be used again afterwards."""
        for model in (self, *self.fallback):
            if "_backend" in vars(model):
                await model._backend.aclose()

    def input_bound(self, request: Request) -> int:
        return self._backend.input_bound(request)

    def output_caps(self, request: Request) -> tuple[int, int]:
        """The output cap to ask for, and the least that is worth a call."""
        effort = request.settings.reasoning_effort
        wanted, floor = REASONING_CAPS if (reasons(self.name, effort) if effort else self._reasons) else PLAIN_CAPS
        wanted = request.settings.max_tokens or self.settings.max_tokens or wanted
        return wanted, min(floor, wanted)

    @cached_property
    def _tariff(self) -> Tariff | None:
        if self._price:
            return Tariff.flat(self._price)
        if not self._endpoint or self._endpoint.free:
            return FREE
        return self._listing.tariff

    @cached_property
    def _listing(self) -> Listing:
        endpoint = self._endpoint
        return get_listing(endpoint.profile.prices, endpoint.site, endpoint.model) if endpoint else Listing()

    @cached_property
    def context_window(self) -> int:
        """The tokens that a prompt and its output may have together."""
        if self._context_window:
            return self._context_window
        if not self._endpoint or self._endpoint.profile.self_hosted:
            return SELF_HOSTED_CONTEXT_WINDOW
        return self._listing.context_window or HOSTED_CONTEXT_WINDOW

    @property
    def priced(self) -> bool:
        """Whether its price is known, and that of each fallback."""
        return all(model._tariff for model in (self, *self.fallback))

    def cost(self, usage: Usage) -> float | None:
        return self._tariff.cost(usage) if self._tariff else None

    def cost_bound(self, input_tokens: int, output_tokens: int) -> float | None:
        return self._tariff.bound(input_tokens, output_tokens) if self._tariff else None

    async def send(self, request: Request, on_text: OnText) -> Completion:
        """Make one attempt, within the timeout."""
        granted = request.max_tokens
        if granted is None:
            request = replace(request, max_tokens=self.output_caps(request)[0])
        if self._has_settings:
            request = replace(request, settings=self.settings.under(request.settings))
        try:
            async with asyncio.timeout(self.timeout):
                completion = await self._backend.send(request, on_text)
        except TimeoutError:
            raise ModelError(f"{self.name}: no complete answer in {self.timeout:g} s", "transient") from None
        usage = completion.usage
        if granted is not None and usage.output_tokens > granted:
            message = f"{self.name}: the server wrote {usage.output_tokens} tokens, past its cap of {granted}"
            raise ModelError(message, "overrun", usage=usage)
        return completion if completion.origin == self.origin else completion.model_copy(update={"origin": self.origin})

    async def respond(self, request: Request, attempt: Attempt, deadline: float) -> Completion:
        """Get an answer from this model or a fallback. No wait passes the deadline, which is a time.monotonic()."""
        chain = (self, *self.fallback)
        errors: list[ModelError] = []
        for model in chain:
            ask = partial(model._persist, attempt=attempt, deadline=deadline, last=model is chain[-1])
            try:
                if not model.guided:
                    return await ask(request)
                from multiagent.models.constrained import decode_request

                return await decode_request(request, ask)
            except ModelError as error:
                if error.kind in ("filtered", "overrun") or not self.fallback:
                    raise
                errors.append(error)
        # A prompt that is too long is the one fault that the caller can mend.
        chief = next((error for error in errors if error.kind == "context"), errors[0])
        message = "; then ".join(map(str, errors))
        raise ModelError(message, chief.kind, status=chief.status, retry_after=chief.retry_after, usage=chief.usage)

    async def _persist(self, request: Request, attempt: Attempt, deadline: float, last: bool) -> Completion:
        """Retry what can succeed. With a fallback behind it, give up early enough to leave that time."""
        if not last:
            deadline = (time.monotonic() + deadline) / 2
        patience = LONGEST_WAIT if last else LONGEST_BACKOFF
        failure = None
        for tries in range(self.retries + 1):
            if self._breaker.allows():
                try:
                    return await self._try(request, attempt, deadline)
                except ModelError as error:
                    if error.kind != "transient":
                        raise
                    failure = error
            elif not last:
                break
            asked = failure.retry_after or 0 if failure else 0
            wait = max(asked, min(self.backoff * 2 ** min(tries, 16), LONGEST_BACKOFF) / 2)
            if tries == self.retries or wait > patience or time.monotonic() + wait >= deadline:
                break
            jitter = random.uniform(0, min(wait / 4 if asked else wait, (deadline - time.monotonic() - wait) / 2))
            await asyncio.sleep(wait + jitter)
        raise failure or ModelError(f"{self.name}: paused after repeated failures", "transient", usage=Usage())

    async def _try(self, request: Request, attempt: Attempt, deadline: float) -> Completion:
        release, used = None, 0
        if self.limiter:
            used = self.input_bound(request) + self.output_caps(request)[0]
            try:
                release = await self.limiter.acquire(used, deadline)
            except ModelError as error:
                # Waiting again cannot help, which an endless retry_after says.
                raise ModelError(f"{self.name}: {error}", error.kind, retry_after=inf, usage=Usage()) from None
        try:
            completion = await attempt(self, request)
        except OutOfBudget:
            used = 0
            raise
        except ModelError as error:
            if error.kind in ("transient", "quota", "auth"):
                self._breaker.record(failed=True)
            used = error.usage.tokens if error.usage else used
            raise
        else:
            self._breaker.record(failed=False)
            used = completion.usage.tokens if completion.metered else used
            return completion
        finally:
            if release:
                await release(used)

    async def complete(
        self,
        prompt: str | Sequence[Message],
        *,
        tools: Sequence[Any] = (),
        stream: bool = False,
        output: Json | None = None,
        on_text: OnText = lambda text: None,
    ) -> Completion:
        """Ask once, outside any team or budget, with retries and fallbacks."""
        messages = [Message("user", prompt)] if isinstance(prompt, str) else prompt
        request = Request(messages, [_spec(each) for each in tools], output=output, stream=stream)
        await self.ready()
        deadline = time.monotonic() + COMPLETE_SECONDS
        return await self.respond(request, lambda model, request: model.send(request, on_text), deadline)


def _spec(tool: Any) -> ToolSpec:
    if isinstance(tool, ToolSpec):
        return tool
    if isinstance(tool, Mapping):
        fields = tool.get("function", tool)
        if not fields.get("name"):
            raise ConfigError(f"a tool given as a dict needs name, description and parameters; got {list(fields)}.")
        parameters = fields.get("parameters") or {"type": "object", "properties": {}}
        return ToolSpec(fields["name"], fields.get("description", ""), parameters)
    if not hasattr(tool, "spec"):
        from multiagent.tools import as_tool

        tool = as_tool(tool)
    spec: ToolSpec = tool.spec
    return spec
