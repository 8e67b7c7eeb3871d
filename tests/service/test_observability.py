import json
import re
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client.parser import text_string_to_metric_families

from multiagent import ConfigError, Team, Worker
from multiagent.models import ScriptedModel
from multiagent.service import Metrics, Spans
from multiagent.service.spans import export_from_environment, tracing

ALERTS = Path(__file__).parents[2] / "docs/alerts.yaml"


def recording(team, **options):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    Spans(team, provider, **options)
    return exporter.get_finished_spans


def samples(text):
    found = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {(s.name.removeprefix("multiagent_"), *s.labels.values()): s.value for s in found}


async def test_spans_nest_and_hold_no_content(shop):
    spans = recording(shop.team)
    await shop.team.run("look A1001")
    names = {span.context.span_id: span.name for span in spans()}
    assert [(span.name, span.parent and names[span.parent.span_id]) for span in spans()] == [
        ("chat scripted", "invoke_agent orders"),
        ("execute_tool get_order", "invoke_agent orders"),
        ("chat scripted", "invoke_agent orders"),
        ("invoke_agent orders", "invoke_workflow team"),
        ("invoke_workflow team", None),
    ]
    assert "A1001" not in "".join(span.to_json() for span in spans())


async def test_content_is_masked(shop):
    spans = recording(shop.team, content=True)
    await shop.team.run("look for bob@example.com A1001")
    tool = spans()[1].attributes
    assert json.loads(tool["gen_ai.tool.call.arguments"]) == {"order_id": "A1001"}
    assert json.loads(tool["gen_ai.tool.call.result"])["email"] == "[email_2]"  # [email] is bob's
    assert "look for [email]" in spans()[0].attributes["gen_ai.input.messages"]
    assert "@example.com" not in "".join(span.to_json() for span in spans())


async def test_a_pause_ends_its_spans_and_a_failure_is_marked(shop):
    spans = recording(shop.team)
    await shop.team.approve((await shop.team.run("refund A1")).approvals[0].id)
    await shop.team.run("break it")
    turns = [span.attributes for span in spans() if span.parent is None]
    assert [turn["multiagent.status"] for turn in turns] == ["needs_approval", "answered", "failed"]
    assert [turn.get("error.type") for turn in turns] == [None, None, "failed"]
    assert "execute_tool refund_order" in [span.name for span in spans()]


async def test_metrics_agree_with_the_results_and_cover_the_alert_rules(serve, shop):
    served = await serve(shop.team, concurrency=1, metrics_token="only-for-the-metrics")
    usage = [(await served.operator.say(text, None))["result"]["usage"] for text in ("look A1", "refund A1", "hi")]
    for text in ("one SLOW", "two", "three"):
        await served.operator.say(text, None, "submit")
    monitor = served.client("only-for-the-metrics")
    assert (await monitor.get("/v1/inbox")).status_code == 401
    text = (await monitor.get("/metrics")).text
    got = samples(text)
    assert (got["turns_total", "answered"], got["turns_total", "needs_approval"]) == (2, 1)
    tokens = sum(used["tokens"] for used in usage)
    assert got["tokens_total", "input", "scripted"] + got["tokens_total", "output", "scripted"] == tokens
    assert (got["turn_tokens_sum",], got["turn_rounds_sum",]) == (tokens, sum(used["rounds"] for used in usage))
    assert (got["queue_depth",], got["jobs_running",], got["first_token_seconds_count",]) == (2, 1, 3)
    assert got["tool_calls_total", "ok", "get_order", "orders"] == 1
    used = set(re.findall(r"multiagent_(\w+)", ALERTS.read_text()))
    assert used and used <= {name for name, *_ in got}


async def test_a_tool_name_that_a_model_made_up_is_no_label():
    team = Team([Worker("w", "Work")], model=ScriptedModel([ScriptedModel.call("invented"), "Sorry"]), store=":memory:")
    metrics, spans = Metrics(team), recording(team)
    await team.run("hello")
    assert samples(metrics.text().decode())["tool_calls_total", "refused", "", "w"] == 1
    assert b"queue_depth" not in metrics.text()  # only a service knows the queue
    assert "invented" not in "".join(span.to_json() for span in spans())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ENDPOINT", "127.0.0.1:1"),
        ("TRACES_ENDPOINT", "127.0.0.1:1"),
        ("PROTOCOL", "grpc"),
        ("TRACES_PROTOCOL", "grpc"),
    ],
)
def test_an_export_that_cannot_work_is_refused_unless_it_is_turned_off(monkeypatch, name, value):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1")
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)
    with pytest.raises(ConfigError, match=f"OTEL_EXPORTER_OTLP_{name} "):
        export_from_environment()
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "none")
    export_from_environment()
    assert not tracing()
