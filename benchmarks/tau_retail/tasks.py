"""Reads the data folder, and makes a scenario of each task."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from benchmarks.tau_retail.team import make_team, make_tools
from multiagent import ConfigError, Context, Escalate, Model, ToolError
from multiagent.agents import texts
from multiagent.records.base import Json
from multiagent.records.errors import unknown
from multiagent.simulation import JsonWorld, Observed, Scenario, make_scenario
from multiagent.tools.schema import Invalid

TABLES = ("products", "users", "orders")
OPTIONAL = (
    "cancel_reason",
    "exchange_items",
    "exchange_new_items",
    "exchange_payment_method_id",
    "exchange_price_difference",
    "return_items",
    "return_payment_method_id",
)
MAX_TURNS = 40
CUSTOMER = """\
Follow your goal to the letter, with its conditions and their order, and raise every part of it before you leave.
Use more sentences if the details need them. If you answer no to a confirmation, say what you want instead.
Never leave in the message in which you confirm: wait until support says that it is done."""


@contextmanager
def reading(path: Path) -> Iterator[str]:
    """The file's text. A wrong shape that is met while it is in use is blamed on the file."""
    text = texts.read(path)
    try:
        yield text
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ConfigError(f"{path} is not as in tau2-bench's retail data ({type(error).__name__}: {error}).") from None


class Retail:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with reading(folder / "db.json") as text:
            db = json.loads(text)
            for order in db["orders"].values():
                order |= {field: order.get(field) for field in OPTIONAL}
            self.world = JsonWorld({table: db[table] for table in TABLES} | {"session": {}})
        self.policy = texts.read(folder / "policy.md")
        if (schemas := folder / "tool_schemas.json").exists():
            with reading(schemas) as text:
                self.tools = make_tools(json.loads(text))
        else:
            self.tools = make_tools([])
        with reading(folder / "tasks.json") as text:
            tasks = {task["id"]: task for task in json.loads(text)}
            self.customers = {key: _customer(task["user_scenario"]) for key, task in tasks.items()}
            self.gold = {key: _gold(task["evaluation_criteria"]) for key, task in tasks.items()}

    def perform(self, db: Json, call: Json) -> str:
        """One call without the team's guards, answered in upstream's words."""
        try:
            if (tool := self.tools.get(call["name"])) is None:
                raise ToolError(f"Tool '{call['name']}' not found.")
            result = tool(Context(deps=SimpleNamespace(db=db)), **tool.parse(call["arguments"]))
        except Escalate:
            return "Transfer successful"
        except (ToolError, Invalid) as error:
            return f"Error: {error}"
        return result if isinstance(result, str) else json.dumps(result)

    def scenarios(self, model: str | Model, task_ids: Iterable[str] = ()) -> dict[str, Scenario]:
        team, chosen = make_team(self.policy, self.tools, model), list(task_ids) or self.gold
        for key in set(chosen).difference(self.gold):
            raise ConfigError(f"{self.folder / 'tasks.json'} has {unknown('task', key, self.gold)}")
        return {
            key: make_scenario(
                f"retail-{key}",
                team=team,
                world=self.world,
                customer=self.customers[key],
                expect={"check": [partial(self._same_database, key)]},
            )
            for key in chosen
        }

    def _same_database(self, task_id: str, seen: Observed) -> str | None:
        """Exact, like upstream's comparison of hashes, but it says which fields differ."""
        with self.world.fresh() as db:
            for call in self.gold[task_id]:
                if call["name"] in self.tools and self.tools[call["name"]].writes:
                    self.perform(db, call)
            wanted = self.world.snapshot(db)
        wrong = [
            f"{table}.{key}.{field} is {actual}, and should be {expected}"
            for table in TABLES
            for key, record in wanted[table].items()
            if record != seen.state[table][key]
            for field in record
            if (expected := canonical(record[field])) != (actual := canonical(seen.state[table][key][field]))
        ]
        return "\n".join(wrong) or None


def canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _gold(criteria: Json) -> list[Json]:
    return [{"name": action["name"], "arguments": action["arguments"]} for action in criteria["actions"] or ()]


def _customer(scenario: Json) -> Json:
    told = scenario["instructions"]
    return {
        "goal": told["reason_for_call"],
        "persona": " ".join(filter(None, [scenario.get("persona"), told["task_instructions"]])),
        "facts": [fact for fact in (told["known_info"], told.get("unknown_info")) if fact],
        "instructions": CUSTOMER,
        "max_turns": MAX_TURNS,
    }
