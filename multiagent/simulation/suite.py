"""Runs many trials of many scenarios, and sums them up."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TypedDict, Unpack, get_args

from multiagent.bus import Listener
from multiagent.concurrency import together
from multiagent.models import Model
from multiagent.records.calls import Request
from multiagent.records.errors import ConfigError, unknown
from multiagent.simulation.metrics import measure
from multiagent.simulation.recording import RecordedTrial, Recorder, Recording, TrialSetup
from multiagent.simulation.recording_loader import load_recorded_trials
from multiagent.simulation.recording_v1 import ReplayerV1, TrialV1
from multiagent.simulation.replay import Replayer, ReplayModel
from multiagent.simulation.results import Failure, Mode, Played, ScenarioResult, SuiteResult, Trial
from multiagent.simulation.runner import Cast, Run
from multiagent.simulation.scenario import Scenario, load_scenario

PARALLEL = 8
NEVER_EXCUSED = {"recording", "outside", "error"}  # not what a known failure is known for


class Options(TypedDict, total=False):
    model: str | Model | None  # in place of every model of the team
    customer_model: str | Model | None
    judge_model: str | Model | None
    mode: Mode
    seed: int  # of faults
    trials: int  # of each scenario
    parallel: int | None  # by default 8, or 1 on the embedded model, which answers one call at a time
    on_event: Listener | None
    on_turn: Callable[[Played], None] | None
    on_trial: Callable[[Trial], None] | None


class Suite:
    """`result()` holds the trials that have finished, even if `run()` was cancelled."""

    def __init__(self, scenarios: Sequence[Scenario], **options: Unpack[Options]) -> None:
        for option in options.keys() - Options.__annotations__:
            raise ConfigError(unknown("option", option, Options.__annotations__))
        self.scenarios, self.options = scenarios, options
        self.mode, self.seed, self.trials = (
            options.get("mode", "live"),
            options.get("seed", 0),
            options.get("trials", 1),
        )
        if self.mode not in get_args(Mode):
            raise ConfigError(unknown("mode", self.mode, get_args(Mode)))
        if self.trials < 1 or (options.get("parallel") or 1) < 1:
            raise ConfigError("trials and parallel must be 1 or more.")
        if self.mode == "replay" and options.get("model"):
            raise ConfigError("a replay calls no model. Leave out either the model or the replay.")
        self._done: dict[str, list[Trial]] = {scenario.name: [] for scenario in scenarios}
        if len(self._done) < len(scenarios) or not scenarios:
            raise ConfigError("a suite needs at least one scenario, and each needs a name of its own.")
        self._models: dict[str | Model, Model] = {}
        self._casts = {scenario: self._cast(scenario) for scenario in scenarios}
        # Both hold a scenario's recorded trials only while it runs.
        self._new_trials: dict[Scenario, dict[int, RecordedTrial]] = {}
        self._loaded_trials: dict[Scenario, list[RecordedTrial | TrialV1]] = {}
        self._started, self._seconds = datetime.now().replace(microsecond=0), 0.0

    def _cast(self, scenario: Scenario) -> Cast:
        options, customer = self.options, scenario.file.customer
        with scenario.document.at("customer", "model"):
            own = self._model(customer.model if customer else None)
        return Cast(
            self._model(options.get("model")),
            self._model(options.get("customer_model")) or own,
            self._model(options.get("judge_model")),
            options.get("on_event"),
            options.get("on_turn"),
        )

    def _model(self, given: str | Model | None) -> Model | None:
        if given and given not in self._models:
            self._models[given] = given if isinstance(given, Model) else Model(str(given))
        return self._models[given] if given else None

    @property
    def planned(self) -> int:
        return len(self.scenarios) * self.trials

    def _parallel(self) -> int:
        own = [] if self.options.get("model") else [m for s in self.scenarios for m in s.subject.models]
        embedded = any(model.name.partition(":")[0] == "local" for model in (*own, *self._models.values()))
        return self.options.get("parallel") or (1 if embedded and self.mode != "replay" else PARALLEL)

    async def run(self) -> SuiteResult:
        jobs = ((scenario, number) for scenario in self.scenarios for number in range(self.trials))
        started = time.monotonic()
        try:
            await together(self._work(jobs) for _ in range(min(self._parallel(), self.planned)))
        finally:
            self._seconds = time.monotonic() - started
            for team in {scenario.subject.team for scenario in self.scenarios}:
                await team.aclose()
            for model in self._models.values():
                await model.aclose()
        return self.result()

    async def _work(self, jobs: Iterator[tuple[Scenario, int]]) -> None:
        for scenario, number in jobs:
            trial = await (self._replay if self.mode == "replay" else self._play)(scenario, number)
            done = self._done[scenario.name]
            done.append(trial)
            if len(done) == self.trials:
                self._loaded_trials.pop(scenario, None)
                if len(recorded := self._new_trials.pop(scenario, {})) == self.trials:
                    trials = [recorded[index] for index in sorted(recorded)]
                    Recording(version=2, trials=trials).save(scenario.recording)
            if on_trial := self.options.get("on_trial"):
                on_trial(trial)

    async def _play(self, scenario: Scenario, number: int) -> Trial:
        now, seed = scenario.file.now or self._started, self.seed * 1_000_000 + number
        recorder = Recorder() if self.mode == "record" else None
        run = Run(scenario, self._casts[scenario], now, seed, recorder)
        trial = await run.trial(number)
        if recorder and not any(failure.key in NEVER_EXCUSED for failure in trial.failures):
            model = run.team.model
            setup = TrialSetup(
                now=now,
                seed=seed,
                guided=model.guided,
                replaced=bool(run.cast.model),
                context_window=model.context_window,
                output_cap=model.output_caps(Request(()))[0],
                max_tokens=model.settings.max_tokens,
            )
            self._new_trials.setdefault(scenario, {})[number] = recorder.build_trial(setup)
        return trial

    async def _replay(self, scenario: Scenario, number: int) -> Trial:
        if scenario not in self._loaded_trials:
            try:
                self._loaded_trials[scenario] = load_recorded_trials(scenario.recording)
            except ConfigError as error:
                where, wanted = scenario.document.problem((), "recording"), "a recording. Make one with --record"
                failure = Failure(where=where, key="recording", expected=wanted, actual=str(error))
                return Trial(scenario=scenario.name, number=number, passed=False, failures=[failure])
        recorded = self._loaded_trials[scenario][number % len(self._loaded_trials[scenario])]
        now = scenario.file.now or recorded.now
        cast = replace(self._casts[scenario], model=ReplayModel(recorded, scenario.subject.team.model))
        replayer = (
            ReplayerV1(recorded, scenario.subject.worker_instructions)
            if isinstance(recorded, TrialV1)
            else Replayer(recorded)
        )
        return await Run(scenario, cast, now, recorded.seed, replayer).trial(number)

    def result(self) -> SuiteResult:
        scenarios = [_summary(s, self._done[s.name]) for s in self.scenarios if self._done[s.name]]
        trials = [trial for done in self._done.values() for trial in sorted(done, key=lambda trial: trial.number)]
        passed, interrupted = sum(trial.passed for trial in trials), len(trials) < self.planned
        return SuiteResult(
            ok=not interrupted and all(scenario.ok for scenario in scenarios),
            passed=passed,
            failed=len(trials) - passed,
            planned=self.planned,
            interrupted=interrupted,
            mode=self.mode,
            models=sorted({model for trial in trials for model in trial.models}),
            seed=self.seed,
            started=self._started,
            seconds=self._seconds,
            metrics=measure(trials),
            scenarios=scenarios,
            trials=trials,
        )


def excused(trial: Trial, known_failure: str) -> bool:
    return bool(known_failure) and not any(failure.key in NEVER_EXCUSED for failure in trial.failures)


def _summary(scenario: Scenario, trials: Sequence[Trial]) -> ScenarioResult:
    """A scenario whose customer broke down every time has shown nothing, so it does not pass."""
    file, judged = scenario.file, [trial for trial in trials if not trial.customer_failed] or trials
    return ScenarioResult(
        name=scenario.name,
        description=file.description,
        tags=file.tags,
        known_failure=file.known_failure,
        ok=all(trial.passed or excused(trial, file.known_failure) for trial in judged),
        metrics=measure(trials),
    )


async def run_suite(scenarios: Sequence[Scenario], **options: Unpack[Options]) -> SuiteResult:
    return await Suite(scenarios, **options).run()


async def run_scenario(scenario: Scenario | str | Path, **options: Unpack[Options]) -> Trial:
    """Run one scenario, and give its first trial."""
    loaded = scenario if isinstance(scenario, Scenario) else load_scenario(scenario)
    return (await run_suite([loaded], **options)).trials[0]
