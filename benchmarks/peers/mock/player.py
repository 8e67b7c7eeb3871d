"""Plays a competent model in any framework.

It is told which turn of the job is under way, but acts only on what its prompt shows: a framework that withholds an
order number or a tool result gets a wrong answer, or pays for another call.
"""

import json
import re
from dataclasses import dataclass

from benchmarks.peers.jobs import GAVE_UP, Job, Json, Part, Step, Turn

Calls = list[tuple[str, str]]  # each a tool's name and its JSON arguments
SELECTOR = re.compile("member|worker|agent")
NOT_MINE = "That is not something that I handle."
PATIENCE = 300  # calls, after which a looping worker answers after all


@dataclass(frozen=True)
class Prompt:
    """A request, whatever its protocol."""

    tools: dict[str, Json]  # the parameters of each
    messages: list[tuple[str, str]]  # role and text, with any calls written out
    specs: str  # the tools as they were sent

    def text(self, role: str = "") -> str:
        return "\n".join(text for said_by, text in self.messages if role in ("", said_by))


@dataclass
class Player:
    job: Job
    turn: Turn
    fault: str = ""  # loop_one, loop_all, or malformed
    fanout: int = 1  # copies of each delegation
    calls: int = 0

    def role(self, prompt: Prompt) -> str:
        return next((w.name for w in self.job.workers if w.tools[0].__name__ in prompt.tools), "supervisor")

    def reply(self, prompt: Prompt) -> str | Calls:
        self.calls += 1
        if not prompt.tools:  # a summary
            return " ".join(turn.reply for turn in self.job.turns[:3])
        if not self.turn.parts:
            return self.turn.reply
        role = self.role(prompt)
        return self._supervise(prompt) if role == "supervisor" else self._work(prompt, role)

    def _supervise(self, prompt: Prompt) -> str | Calls:
        results, seen = prompt.text("tool"), prompt.text()
        if all(part.answer[:40] in results for part in self.turn.parts):
            return self.turn.reply
        calls: Calls = []
        for part in self.turn.parts:
            if part.task in prompt.text("assistant") or not all(need in seen for need in part.needs):
                return GAVE_UP
            name = next(name for name in prompt.tools if part.worker in name or "delegate" in name)
            schema = prompt.tools[name]
            tasks = [f"{part.task} ({copy})" if copy else part.task for copy in range(self.fanout)]
            calls += [(name, _json(_fill(schema, part.worker, task))) for task in tasks]
        # Control can be transferred to only one agent at a time.
        return calls[:1] if "transfer" in calls[0][0] else calls

    def _work(self, prompt: Prompt, role: str) -> str | Calls:
        seen, parts = prompt.text(), self.turn.parts
        part = next((part for part in parts if part.worker == role), None)
        if any("transfer" in name for name in prompt.tools):
            return self._take_over(prompt, part)
        if part is None or (len(parts) > 1 and part.task not in seen):  # routed here, and not all of it belongs
            return _signal(prompt, "not_my|decline", NOT_MINE)
        if not all(need in seen for need in part.needs):
            return GAVE_UP
        if not part.steps:
            return _signal(prompt, "info|question", part.answer)
        looping = self.fault == "loop_all" or (self.fault == "loop_one" and part is parts[0])
        step = part.steps[0] if looping and self.calls < PATIENCE else _next_step(part, seen)
        if step is None:
            return part.answer
        if self.fault == "malformed" and part is parts[0]:
            self.fault = ""
            return [(step.tool, _json(step.arguments)[:-1])]
        if step.find and step.tool in prompt.text("assistant"):
            return _search(prompt, step.find)
        return [(step.tool, _json(step.arguments))]

    def _take_over(self, prompt: Prompt, mine: Part | None) -> str | Calls:
        """Among agents that share one history: do this one's part, then pass on what is left."""
        seen = prompt.text()
        if mine and (step := _next_step(mine, seen)):
            return [(step.tool, _json(step.arguments))]
        left = [part for part in self.turn.parts if part is not mine and (not part.steps or _next_step(part, seen))]
        return [(f"transfer_to_{left[0].worker}", "{}")] if left else self.turn.reply


def _next_step(part: Part, seen: str) -> Step | None:
    return next((step for step in part.steps if step.evidence not in seen), None)


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _fill(schema: Json, worker: str, task: str) -> Json:
    """The required arguments of a tool that hands a task to a worker."""
    return {key: worker if SELECTOR.search(key) else task for key in schema.get("required") or schema["properties"]}


def _signal(prompt: Prompt, meaning: str, text: str) -> str | Calls:
    """Say it through a tool that has an option for it, if there is one."""
    for name, schema in prompt.tools.items():
        for key, field in schema.get("properties", {}).items():
            if option := next((each for each in field.get("enum", ()) if re.search(meaning, each)), None):
                return [(name, _json(dict.fromkeys(schema["required"], text) | {key: option}))]
    return text


def _search(prompt: Prompt, wanted: str) -> str | Calls:
    """Follow the directions under a shortened result, once."""
    directions = re.search(r"call (\w+) with (\w+)=([\w.]*\w)", prompt.messages[-1][1])
    if not directions or "find" not in prompt.tools.get(directions[1], {}).get("properties", {}):
        return GAVE_UP
    return [(directions[1], _json({directions[2]: directions[3], "find": wanted}))]
