"""Scenario files as pytest items."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest

from multiagent.records.errors import ConfigError
from multiagent.records.text import visible
from multiagent.simulation.scenario import Loader, Scenario
from multiagent.simulation.suite import run_suite

LOADER = pytest.StashKey[Loader]()


class ScenarioFile(pytest.File):
    def collect(self) -> Iterator[ScenarioItem]:
        try:
            scenarios = self.config.stash.setdefault(LOADER, Loader()).load(self.path)
        except ConfigError as error:
            raise self.CollectError(visible(str(error))) from None
        for scenario in scenarios:
            yield ScenarioItem.from_parent(self, name=visible(scenario.case or self.path.stem), scenario=scenario)


class ScenarioItem(pytest.Item):
    def __init__(self, *, scenario: Scenario, **options: Any) -> None:
        super().__init__(**options)
        self.scenario = scenario
        self.add_marker("scenario")
        self.extra_keyword_matches.update(scenario.file.tags)

    def runtest(self) -> None:
        given = self.config.option
        suite = run_suite(
            [self.scenario], mode=given.scenarios, model=given.scenario_model, trials=given.scenario_trials
        )
        with ThreadPoolExecutor(1) as thread:  # on this one, asyncio.run would unset pytest-asyncio's loop
            result = thread.submit(asyncio.run, suite).result()
        if not result.ok:
            stories = dict.fromkeys(trial.story() for trial in result.trials if not trial.passed)
            pytest.fail(visible("\n\n".join(stories)), pytrace=False)
        if result.failed and self.scenario.file.known_failure:
            pytest.xfail(visible(self.scenario.file.known_failure))

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        return visible(str(excinfo.value)) if excinfo.errisinstance(ConfigError) else super().repr_failure(excinfo)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
