"""Suites' figures in the terminal, one suite a column."""

from collections.abc import Iterable, Mapping, Sequence

from rich.cells import cell_len, set_cell_size

from multiagent.cli.output import Output, one_line
from multiagent.records.text import visible
from multiagent.simulation.results import Metrics, ScenarioResult

SHOWN_K = (2, 3, 4, 8, 16)


def show_scenarios(out: Output, sides: Mapping[str, Sequence[ScenarioResult]]) -> None:
    _show(out, {title: {s.name: str(s.metrics.success) for s in side} for title, side in sides.items()})


def show_metrics(out: Output, sides: Mapping[str, Metrics]) -> None:
    _show(out, {title: _figures(metrics) for title, metrics in sides.items()})


def _figures(metrics: Metrics) -> dict[str, str]:
    def number(value: float | None, pattern: str) -> str:
        return "-" if value is None else pattern.format(value)

    success = metrics.success
    figures = {
        "success": str(success),
        "95% interval": f"{success.low:.0%} to {success.high:.0%}" if success.total else "-",
        **{
            f"pass^{k}": f"{value:.0%}"
            for k, value in metrics.pass_k.items()
            if k in SHOWN_K or k == len(metrics.pass_k) > 1
        },
        "right workers": str(metrics.worker_accuracy),
        "right tools": str(metrics.tool_accuracy),
        "rounds a trial": number(metrics.rounds, "{:.1f}"),
        "tokens a trial": number(metrics.tokens, "{:,.0f}"),
        "cost a trial": number(metrics.cost, "${:.4f}"),
        "first token, median": number(metrics.first_token, "{:.2f} s"),
        "turn, p95": number(metrics.p95_seconds, "{:.2f} s"),
    }
    if metrics.customer_tokens or metrics.customer_failures:
        figures["customer's tokens"] = f"{metrics.customer_tokens:,}"
        figures["customer's failures"] = f"{metrics.customer_failures:,}"
    if metrics.judge_tokens:
        figures |= {"judged criteria met": str(metrics.judged), "judge's tokens": f"{metrics.judge_tokens:,}"}
    return figures


def _show(out: Output, columns: Mapping[str, Mapping[str, str]]) -> None:
    names = dict.fromkeys(name for column in columns.values() for name in column)
    rows: Iterable[list[str]] = [["", *columns], *([n, *(c.get(n, "-") for c in columns.values())] for n in names)]
    rows = [[visible(one_line(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    out.print("")
    for number, row in enumerate(rows):
        out.print(("  ".join(map(set_cell_size, row, widths, strict=False)).rstrip(), "" if number else "bold"))
