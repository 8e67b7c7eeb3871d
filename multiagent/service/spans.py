"""OpenTelemetry spans in the GenAI conventions, from a team's events."""

import os
from dataclasses import dataclass, field
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider

from multiagent.records import events
from multiagent.records.base import Json, as_text
from multiagent.records.errors import ConfigError
from multiagent.store import Lease
from multiagent.team import Team
from multiagent.text.masker_cache import MaskerCache
from multiagent.text.masking import Masker

PROVIDERS = {"openai-chat": "openai", "gemini": "gcp.gemini", "azure": "azure.ai.openai", "mistral": "mistral_ai"}
FAILURES = ("failed", "out_of_budget")


def export_from_environment() -> None:
    """Send spans over OTLP/HTTP, but only if the standard variables name a receiver."""
    name, endpoint = _setting("ENDPOINT")
    if not endpoint or os.environ.get("OTEL_TRACES_EXPORTER", "").lower() == "none":
        return
    # The exporter would take either of these, and then fail each time that it sends.
    if not endpoint.lower().startswith(("http://", "https://")):
        raise ConfigError(f"{name} must be a URL, such as http://localhost:4318")
    name, protocol = _setting("PROTOCOL")
    if protocol not in ("", "http/protobuf"):
        raise ConfigError(
            f"{name} is {protocol!r}, but spans are sent as http/protobuf. Use that, usually on port 4318."
        )

    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"service.name": "multiagent"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


def _setting(option: str) -> tuple[str, str]:
    own = f"OTEL_EXPORTER_OTLP_TRACES_{option}"
    name = own if os.environ.get(own) else f"OTEL_EXPORTER_OTLP_{option}"
    return name, os.environ.get(name, "")


def tracing() -> bool:
    """Whether the process has a tracer provider."""
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


@dataclass(slots=True)
class _Turn:
    conversation: str
    root: Span
    masker: Masker
    agents: dict[str, Span] = field(default_factory=dict)  # by path
    calls: dict[str, Span] = field(default_factory=dict)
    # Content is masked when the turn ends, because a later tool call can show that a number is an identifier.
    pending_content: list[tuple[Span, str, Any]] = field(default_factory=list)
    pending_ends: list[tuple[Span, int]] = field(default_factory=list)


class Spans:
    """Subscribes itself to the team. `content` adds messages, arguments and results, with personal data masked."""

    def __init__(self, team: Team, provider: TracerProvider | None = None, *, content: bool = False) -> None:
        self._tracer, self._team, self._content = trace.get_tracer("multiagent", None, provider), team.name, content
        self._turns: dict[int, _Turn] = {}
        self._maskers = MaskerCache()
        team.subscribers.append(self._hear)

    def _hear(self, lease: Lease, event: events.Event) -> None:
        if isinstance(event, events.Said | events.Resumed):
            self._close(lease, event)
            self._begin(lease, event)
        elif event.seq and (turn := self._turns.get(lease.row)):
            if self._content:
                turn.masker.index_event(event)
            self._step(turn, event)
            if isinstance(event, events.Done | events.Cancelled):
                self._close(lease, event)

    def _begin(self, lease: Lease, event: events.Said | events.Resumed) -> None:
        attributes = {
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.workflow.name": self._team,
            "gen_ai.conversation.id": lease.name,
            "multiagent.turn": str(event.turn),
            "multiagent.team.version": event.version,
        }
        root = self._tracer.start_span(f"invoke_workflow {self._team}", attributes=attributes, start_time=_ns(event))
        masker = self._maskers.get_masker(lease.row, event.seq)
        self._turns[lease.row] = turn = _Turn(lease.name, root, masker)
        if self._content:
            masker.index_event(event)
        if isinstance(event, events.Said):
            self._add_content(turn, root, "input.messages", [_message("user", event.text)])

    def _step(self, turn: _Turn, event: events.Event) -> None:
        match event:
            case events.HandedOff(handoff=handoff):
                turn.agents[event.path] = span = self._start(turn, event, "invoke_agent", handoff.worker)
                span.set_attribute("gen_ai.agent.name", handoff.worker)
                self._add_content(turn, span, "input.messages", [_message("user", handoff.goal)])
            case events.Reported(report=report) if event.path in turn.agents:
                _ended(span := turn.agents.pop(event.path), report.status)
                self._add_content(
                    turn, span, "output.messages", [_message("assistant", report.text, finish_reason="stop")]
                )
                self._end_span(turn, span, event)
            case events.Thinking():
                self._thinking(turn, event)
            case events.Thought() if event.path in turn.calls:
                self._thought(turn, turn.calls.pop(event.path), event)
            case events.ToolStart() if event.path not in turn.calls:  # an idempotent write may start twice
                turn.calls[event.path] = self._tool(turn, event, event.tool, event.arguments)
            case events.ToolEnd(call=call):
                # A refused call never started, and its name may be a model's invention.
                name = "(refused)" if call.outcome == "refused" else call.tool
                started = turn.calls.pop(event.path, None)
                span = started or self._tool(turn, event, name, call.arguments)
                span.set_attribute("multiagent.outcome", call.outcome)
                if call.outcome in ("error", "refused"):
                    _failed(span, call.outcome)
                self._add_content(turn, span, "tool.call.result", call.result)
                self._end_span(turn, span, event)
            case events.Waits(item=item):
                turn.root.add_event("multiagent.waiting", {"multiagent.kind": item.kind}, _ns(event))
                if item.kind == "doubt":
                    _failed(turn.root, "in_doubt")
            case events.Cancelled():
                turn.root.set_attribute("multiagent.status", "cancelled")
            case events.Done(result=result):
                _ended(turn.root, result.status.value)
                self._add_content(
                    turn, turn.root, "output.messages", [_message("assistant", result.reply, finish_reason="stop")]
                )

    def _thinking(self, turn: _Turn, event: events.Thinking) -> None:
        provider, _, model = event.model.partition(":")
        turn.calls[event.path] = span = self._start(turn, event, "chat", model or provider, SpanKind.CLIENT)
        span.set_attribute("gen_ai.provider.name", PROVIDERS.get(provider, provider))
        span.set_attributes({"gen_ai.request.model": model or provider, "gen_ai.agent.name": event.agent})
        if event.prompt and self._content:
            shown = [_message(m["role"], m["text"], m.get("calls", ())) for m in event.prompt["messages"]]
            self._add_content(turn, span, "input.messages", shown)

    def _thought(self, turn: _Turn, span: Span, event: events.Thought) -> None:
        if completion := event.completion:
            usage = completion.usage
            reason = "length" if completion.cut_off else "tool_call" if completion.tool_calls else "stop"
            span.set_attribute("gen_ai.response.finish_reasons", [reason])
            counts = {
                "input_tokens": usage.input_tokens,
                "output_tokens": usage.output_tokens,
                "reasoning.output_tokens": usage.reasoning_tokens,
                "cache_read.input_tokens": usage.cache_read_tokens,
                "cache_write.input_tokens": usage.cache_write_tokens,
            }
            span.set_attributes({f"gen_ai.usage.{name}": n for name, n in counts.items() if completion.metered})
            if self._content:
                calls = [call.model_dump(include={"id", "name", "arguments"}) for call in completion.tool_calls]
                self._add_content(
                    turn, span, "output.messages", [_message("assistant", completion.text, calls, finish_reason=reason)]
                )
        else:
            _failed(span, event.fault or "_OTHER")
        self._end_span(turn, span, event)

    def _tool(self, turn: _Turn, event: events.Event, name: str, arguments: Json) -> Span:
        span = self._start(turn, event, "execute_tool", name)
        span.set_attributes({"gen_ai.tool.name": name, "gen_ai.tool.type": "function"})
        self._add_content(turn, span, "tool.call.arguments", arguments)
        return span

    def _start(
        self, turn: _Turn, event: events.Event, operation: str, name: str, kind: SpanKind = SpanKind.INTERNAL
    ) -> Span:
        path = event.path
        while path and path not in turn.agents:
            path = path.rpartition("/")[0]
        parent = trace.set_span_in_context(turn.agents.get(path, turn.root))
        attributes = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": turn.conversation}
        return self._tracer.start_span(f"{operation} {name}", parent, kind, attributes, start_time=_ns(event))

    def _add_content(self, turn: _Turn, span: Span, name: str, value: Any) -> None:
        if self._content:
            turn.pending_content.append((span, f"gen_ai.{name}", value))

    def _end_span(self, turn: _Turn, span: Span, event: events.Event) -> None:
        if self._content:
            turn.pending_ends.append((span, _ns(event)))
        else:
            span.end(_ns(event))

    def _close(self, lease: Lease, event: events.Event) -> None:
        """Add the masked content, and end all spans, including those that a pause or a cancellation left open."""
        if turn := self._turns.pop(lease.row, None):
            for span, attribute, value in turn.pending_content:
                span.set_attribute(attribute, as_text(turn.masker.mask(value)))
            for span, end_time in turn.pending_ends:
                span.end(end_time)
            for span in (*turn.calls.values(), *turn.agents.values(), turn.root):
                span.end(_ns(event))


def _ns(event: events.Event) -> int:
    return int(event.at * 1e9)


def _message(role: str, text: str, calls: Any = (), **more: str) -> Json:
    parts = [{"type": "text", "content": text}] if text else []
    return {"role": role, "parts": [*parts, *({"type": "tool_call", **call} for call in calls)], **more}


def _ended(span: Span, status: str) -> None:
    span.set_attribute("multiagent.status", status)
    if status in FAILURES:
        _failed(span, status)


def _failed(span: Span, kind: str) -> None:
    """Without the error's text, which may quote a customer."""
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)
