"""Checks the tools and the grader against what upstream's own environment gave."""

import hashlib
import json
from dataclasses import dataclass, field

from benchmarks.tau_retail.tasks import TABLES, Retail, canonical, reading
from multiagent import ScriptedModel
from multiagent.records.base import Json
from multiagent.records.results import Result, Status
from multiagent.simulation import Observed, Scenario
from multiagent.simulation.grading import misses

REFERENCES = ("expected.json", "conversations.jsonl")


@dataclass
class Verified:
    tasks: int = 0
    actions: int = 0
    verdicts: list[bool] = field(default_factory=list)  # ours, of each recorded conversation
    disagreements: list[str] = field(default_factory=list)


def database_hash(state: Json) -> str:
    return hashlib.sha256(canonical({table: state[table] for table in TABLES}).encode()).hexdigest()


async def _passes(retail: Retail, scenario: Scenario, db: Json) -> bool:
    ended = Result(status=Status.ANSWERED, reply="", conversation=scenario.name)
    return not await misses(scenario.file.expect, Observed([ended], [], db, {}, retail.world))


async def verify(retail: Retail) -> Verified:
    found, world = Verified(), retail.world
    scenarios = retail.scenarios(ScriptedModel([]))  # a test double that is never called
    with reading(retail.folder / "expected.json") as text:
        expected = json.loads(text)["tasks"]
        for key, calls in retail.gold.items():
            with world.fresh() as db:
                for call, upstream in zip(calls, expected[key]["actions"], strict=True):
                    found.actions += 1
                    if retail.perform(db, call) != upstream["content"]:
                        found.disagreements.append(f"task {key}: the result of action {upstream['action_id']}")
                if database_hash(world.snapshot(db)) != expected[key]["db_hash"]:
                    found.disagreements.append(f"task {key}: the database's hash")
                if not await _passes(retail, scenarios[key], db):
                    found.disagreements.append(f"task {key}: its gold actions do not pass")
            found.tasks += 1
    with reading(retail.folder / "conversations.jsonl") as text:
        for number, recorded in enumerate(map(json.loads, text.split("\n")), 1):
            with world.fresh() as db:
                for message in recorded["messages"]:
                    for call in message.get("tool_calls") or ():
                        retail.perform(db, call)
                found.verdicts.append(await _passes(retail, scenarios[recorded["task_id"]], db))
            if found.verdicts[-1] != recorded["db_match"]:
                found.disagreements.append(f"conversation {number}: upstream's verdict is {recorded['db_match']}")
    return found
