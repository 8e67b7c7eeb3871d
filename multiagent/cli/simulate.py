"""The options of `run`, `compare` and `trace`. Each imports its work when it is run, so that --help is fast."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from multiagent.cli.options import AsJson, ExistingStore, Model, TeamFile

Paths = Annotated[list[Path] | None, Argument(metavar="SCENARIO", help="Files or folders. Default: here.")]
Tags = Annotated[list[str] | None, Option("--tag", metavar="TAG", help="Only scenarios with it. Can be repeated.")]
Skip = Annotated[list[str] | None, Option("--skip-tag", metavar="TAG", help="None with it. Can be repeated.")]
Trials = Annotated[int, Option("--trials", "-n", min=1, help="How often to run each scenario.")]
Parallel = Annotated[int | None, Option(min=1, help="Trials at once. Default: 8, or 1 on the embedded model.")]
Seed = Annotated[int, Option(help="The seed of faults that strike by chance.")]
Customer = Annotated[str | None, Option(help="The model that plays customers. Default: the team's.")]
Replay = Annotated[bool, Option("--replay", help="Answer from the recordings, and call no model.")]


def run(
    paths: Paths = None,
    model: Model = None,
    team: Annotated[str | None, Option(help="Use this team file or FILE.py:NAME in place of theirs.")] = None,
    tag: Tags = None,
    skip_tag: Skip = None,
    trials: Trials = 1,
    parallel: Parallel = None,
    seed: Seed = 0,
    record: Annotated[bool, Option("--record", help="Save the models' answers in recordings/.")] = False,
    replay: Replay = False,
    customer_model: Customer = None,
    judge_model: Annotated[str | None, Option(help="The model that judges. Default: the team's.")] = None,
    report: Annotated[Path | None, Option(help="Write the JSON report here. It can serve as a baseline.")] = None,
    junit: Annotated[Path | None, Option(help="Write JUnit XML here.")] = None,
    html: Annotated[Path | None, Option(help="Write a self-contained page here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run scenarios, each on fresh data, and check what they expect."""
    from multiagent.cli import suite

    if record and replay:
        raise typer.BadParameter("give --record or --replay, not both.")
    code = suite.play(
        suite.select(paths, tag, skip_tag, team),
        as_json=as_json,
        report=report,
        junit=junit,
        html=html,
        mode="record" if record else "replay" if replay else "live",
        model=model,
        customer_model=customer_model,
        judge_model=judge_model,
        trials=trials,
        parallel=parallel,
        seed=seed,
    )
    raise typer.Exit(code)


def compare(
    paths: Paths = None,
    model: Annotated[
        list[str] | None, Option("--model", "-m", metavar="NAME", help="Give two to compare them.")
    ] = None,
    team: Annotated[list[str] | None, Option(metavar="FILE", help="Give two to compare them.")] = None,
    flat: Annotated[bool, Option("--flat", help="Compare the team with one agent that has all its tools.")] = False,
    baseline: Annotated[Path | None, Option(help="Compare with this JSON report, and fail on a regression.")] = None,
    rate_drop: Annotated[float, Option(min=0, max=1, help="How far a scenario's success rate may fall.")] = 0,
    token_growth: Annotated[float, Option(min=0, help="The share by which tokens may grow.")] = 0.1,
    tag: Tags = None,
    skip_tag: Skip = None,
    trials: Trials = 1,
    parallel: Parallel = None,
    seed: Seed = 0,
    replay: Replay = False,
    customer_model: Customer = None,
    as_json: AsJson = False,
) -> None:
    """Compare two models, two teams, one agent or a baseline."""
    from multiagent.cli import comparison, suite
    from multiagent.simulation.suite import Options

    models, teams = model or [], team or []
    if sum([len(models) > 1, len(teams) > 1, flat, bool(baseline)]) != 1:
        raise typer.BadParameter("give one of: --model twice, --team twice, --flat or --baseline.")
    if replay and not baseline:
        raise typer.BadParameter("a recording is of one team on one model, so --replay goes only with --baseline.")
    options = Options(trials=trials, parallel=parallel, seed=seed, customer_model=customer_model)
    options["mode"] = "replay" if replay else "live"
    sides = comparison.sides(lambda name: suite.select(paths, tag, skip_tag, name), models, teams, flat, options)
    if baseline:
        raise typer.Exit(comparison.against(baseline, sides[0][1], rate_drop, token_growth, as_json))
    raise typer.Exit(comparison.side_by_side(sides, as_json))


def trace(
    team: TeamFile,
    conversation: Annotated[str | None, Argument(metavar="CONVERSATION", help="Its id. Default: the latest.")] = None,
    export: Annotated[Path | None, Option(help="Write it, masked, as a new scenario file.")] = None,
    store: ExistingStore = None,
    as_json: AsJson = False,
) -> None:
    """Show a stored conversation, or turn it into a scenario."""
    from multiagent.cli.trace import trace

    trace(team, conversation, export, store, as_json)
