"""The `run` command."""

import asyncio
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Unpack

from multiagent.cli.output import FAILED, Output, one_line
from multiagent.cli.tables import show_metrics, show_scenarios
from multiagent.records.errors import ConfigError, unknown
from multiagent.simulation import Played, Scenario, SuiteResult, Trial, load_scenarios
from multiagent.simulation.junit import to_junit
from multiagent.simulation.suite import Options, Suite, excused

if TYPE_CHECKING:
    from multiagent.cli.progress import Progress

INTERRUPTED = 130


def select(
    paths: list[Path] | None, tags: list[str] | None, skip: list[str] | None, team: str | None
) -> list[Scenario]:
    with redirect_stdout(sys.stderr):
        scenarios = load_scenarios(*paths or [Path()], team=team)
    known = sorted({tag for scenario in scenarios for tag in scenario.file.tags})
    for tag in {*(tags or ()), *(skip or ())}.difference(known):
        raise ConfigError(f"these scenarios have {unknown('tag', tag, known)}")
    return [s for s in scenarios if (not tags or {*tags} & {*s.file.tags}) and not {*(skip or ())} & {*s.file.tags}]


def play(
    scenarios: Sequence[Scenario],
    *,
    as_json: bool = False,
    report: Path | None = None,
    junit: Path | None = None,
    html: Path | None = None,
    **options: Unpack[Options],
) -> int:
    """Run a suite, show it, write its reports, and give the exit code."""
    out = Output(as_json)
    kinds: list[tuple[Path | None, Callable[[SuiteResult], str]]]
    kinds = [(report, SuiteResult.model_dump_json), (junit, to_junit), (html, _to_html)]
    files = [(_writable(path), render) for path, render in kinds if path]
    result = watch(scenarios, out, options, quiet=as_json)
    for path, render in files:
        path.write_text(render(result), encoding="utf-8")
    if as_json:
        out.json(result)
    else:
        _sum_up(out, result)
    return INTERRUPTED if result.interrupted else 0 if result.ok else FAILED


def _writable(path: Path) -> Path:
    """Found out before the run is paid for."""
    if path.suffix.lower() in (".yaml", ".yml") or path.is_dir():  # `run --html *.yaml` must not replace a scenario
        raise ConfigError(f"{path} cannot be a report. Give the name of the file to write, as in --html report.html.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        existed = path.exists()
        path.open("a").close()
        if not existed:
            path.unlink()
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}.") from None
    return path


def _to_html(result: SuiteResult) -> str:
    from multiagent.views.report import render

    return render(result)


def watch(scenarios: Sequence[Scenario], out: Output, options: Options, *, quiet: bool) -> SuiteResult:
    """A lone trial is shown as it happens, and more under a progress bar. Ctrl-C keeps those that finished."""
    planned = len(scenarios) * options.get("trials", 1)
    narrate, bar = planned == 1 and not quiet, None
    known = {scenario.name: scenario.file.known_failure for scenario in scenarios}
    shown: set[tuple[str, bool]] = set()

    def finished(trial: Trial) -> None:
        if bar:
            bar.advance(bar.task_ids[0])
        repeated = planned > len(scenarios) and (trial.passed or (trial.scenario, False) in shown)
        if not quiet and not repeated:
            shown.add((trial.scenario, trial.passed))
            if bar:
                bar.stop()
            _show_trial(out, trial, known[trial.scenario], narrated=narrate)
            if bar:
                bar.start()

    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # a print() in a tool must not pass for a result
        if narrate:
            if description := scenarios[0].file.description:
                out.print((description, "italic"))
            progress = stack.enter_context(out.watching(scenarios[0].budget))
            options = options | Options(on_event=progress, on_turn=partial(_show_turn, out, progress))
        elif out.notes.console:
            from rich.progress import BarColumn, MofNCompleteColumn, TimeRemainingColumn
            from rich.progress import Progress as Bar

            columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
            bar = stack.enter_context(Bar(*columns, console=out.notes.console, transient=True))
            bar.add_task("", total=planned)
        suite = Suite(scenarios, **options | Options(on_trial=finished))
        with suppress(KeyboardInterrupt, asyncio.CancelledError):
            return asyncio.run(_run_until_terminated(suite))
    return suite.result()


async def _run_until_terminated(suite: Suite) -> SuiteResult:
    """CI ends a job with SIGTERM. It cannot be turned into SIGINT, which a background process ignores."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    with ExitStack() as stack:
        if task and threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(task.cancel))
            stack.callback(signal.signal, signal.SIGTERM, previous)
        return await suite.run()


def _show_turn(out: Output, progress: Progress | None, played: Played) -> None:
    out.print((f"  {played.speaker}> ", "cyan"), indent(played.text, " " * 8).lstrip())
    if progress:
        progress.leave_plan()
    out.print(("  team> ", "green"), indent(played.result.reply, " " * 8).lstrip())


def _show_trial(out: Output, trial: Trial, known_failure: str, *, narrated: bool) -> None:
    verdict = ("PASS", "bold green") if trial.passed else ("FAIL", "bold red")
    details = "\n".join(map(str, trial.failures)) if narrated or trial.passed else trial.story()
    if trial.customer_failed:
        verdict = ("VOID", "bold yellow")
    elif not trial.passed and excused(trial, known_failure):
        verdict, details = ("KNOWN", "bold yellow"), details if narrated else known_failure
    out.print(verdict, f" {one_line(trial.scenario)} ", (f"({trial.seconds:.1f} s)", "dim"))
    if details:
        out.print(indent(details, "  "))
    for judgement in trial.judgements:
        opinion = {True: "met", False: "not met", None: "unknown"}[judgement.passed]
        out.print((one_line(f"judged {opinion}: {judgement.criterion} ({judgement.reason})"), "dim"))


def _sum_up(out: Output, result: SuiteResult) -> None:
    if len(result.trials) > len(result.scenarios):
        show_scenarios(out, {"passed": result.scenarios})
    if len(result.trials) > 1:
        show_metrics(out, {f"{result.mode}: {', '.join(result.models)}": result.metrics})
    known = sum(not t.passed for s, trials in result.by_scenario() if s.known_failure and s.ok for t in trials)
    notes = f" ({known} known)" if known else ""
    notes += f"; interrupted, with {result.planned - len(result.trials)} not run" if result.interrupted else ""
    out.print((f"{result.passed} passed, {result.failed} failed{notes}", "bold"))
