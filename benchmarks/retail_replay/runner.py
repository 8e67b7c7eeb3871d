"""Sends each script's customer messages to the retail team, and measures the HTTP requests that result."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from types import SimpleNamespace

from benchmarks.retail_replay.cost import InputMeter, build_single_agent_bodies, split_segments
from benchmarks.retail_replay.provider import ScriptPlayer, serve_chat_completions
from benchmarks.retail_replay.script import WRITE_OWNERS, CustomerMessage, build_script
from benchmarks.tau_retail.tasks import TABLES, Retail
from benchmarks.tau_retail.team import make_team
from multiagent import Model, Team
from multiagent.records.base import Json
from multiagent.records.events import Event, ToolEnd

PLAIN_YES = "yes"
MAX_MESSAGES = 200  # in one conversation; ends a replay that makes no progress


@dataclass(frozen=True, slots=True)
class Rules:
    """The assumptions that the recordings cannot settle, and the variants of the team."""

    map_confirmations: bool = True
    # Answers a confirmation that the recording lacks. Like most recorded answers, it needs a classification call.
    added_answer: str = "Yes, that is what I asked for. Please go ahead with it."
    first_worker: str | None = None
    supervisor_has_policy: bool = True
    enforces_authentication: bool = True


@dataclass
class Measurements:
    conversation_count: int = 0
    write_count: int = 0
    team: InputMeter = field(default_factory=InputMeter)
    single_agent: InputMeter = field(default_factory=InputMeter)
    requests_by_agent: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)  # causes of extra requests and messages
    # Each of these has one description per occurrence.
    missing_values: list[str] = field(default_factory=list)
    stopped: list[str] = field(default_factory=list)
    ungrounded: list[str] = field(default_factory=list)  # refused calls that succeeded in the recording
    # The team's own checks refused a call that succeeded in the recording. Later calls then lack its result, so
    # they are not counted in `missing_values` and `ungrounded`.
    diverged: list[str] = field(default_factory=list)
    database_mismatches: list[str] = field(default_factory=list)
    rewritten_prompts: list[str] = field(default_factory=list)  # requests that do not extend the agent's previous one


class ConversationReplay:
    def __init__(self, run: Json, rules: Rules, measurements: Measurements) -> None:
        self.name = f"{run['model']} task {run['task_id']} trial {run['trial']}"
        script = build_script(run["messages"], map_confirmations=rules.map_confirmations)
        self.player = ScriptPlayer(script, rules.first_worker)
        self._rules, self._measurements = rules, measurements
        self._was_consent_refused = False
        self._has_diverged = False

    async def send_messages(self, team: Team, db: Json) -> None:
        player, measurements = self.player, self._measurements
        for _ in range(MAX_MESSAGES):
            if (text := self._get_next_message()) is None:
                return
            result = await team.run(text, conversation=self.name, deps=SimpleNamespace(db=db), on_event=self._on_event)
            player.pending_approval_count = len(result.approvals)
            if result.status == "escalated" and any("transfer" in call.name for call in player.last_decision.calls):
                return
            if result.status in ("escalated", "failed", "out_of_budget", "in_doubt"):
                measurements.stopped.append(f"{self.name}: {result.status}: {result.reason}")
                return
        measurements.stopped.append(f"{self.name}: not finished after {MAX_MESSAGES} messages")

    def _get_next_message(self) -> str | None:
        remaining, counts = self.player.remaining, self._measurements.counts
        message = remaining[0] if remaining and isinstance(remaining[0], CustomerMessage) else None
        if self.player.pending_approval_count and not (message and message.answers_confirmation):
            counts["confirmations added"] += 1
            return PLAIN_YES if self._was_consent_refused else self._rules.added_answer
        if message is None:
            if remaining:
                self._measurements.stopped.append(f"{self.name}: the turn ended before its recorded reply")
            return None
        counts["confirmations mapped"] += message.answers_confirmation
        self._was_consent_refused = False
        remaining.popleft()
        return message.text

    def _on_event(self, event: Event) -> None:
        if not isinstance(event, ToolEnd):
            return
        call, measurements = event.call, self._measurements
        recorded_calls = [
            recorded
            for recorded in self.player.last_decision.calls
            if (recorded.name, recorded.arguments) == (call.tool, call.arguments) and recorded.succeeded
        ]
        if recorded_calls and call.outcome == "rejected":
            measurements.counts["consents refused by the runtime"] += 1
            self._was_consent_refused = True
            self.player.repeat_call(recorded_calls[0])
        elif recorded_calls and call.outcome == "refused" and not self._has_diverged:
            self._has_diverged = event.cue != "ask"
            self.player.checks_values = not self._has_diverged
            refusals = measurements.diverged if self._has_diverged else measurements.ungrounded
            refusals.append(f"{self.name}: {call.tool}: {call.result}")


async def replay_runs(retail: Retail, runs: Sequence[Json], rules: Rules, **team_options: object) -> Measurements:
    """`team_options` override the retail team's, which are the defaults."""
    measurements = Measurements()
    schemas = json.loads((retail.folder / "tool_schemas.json").read_bytes())
    async with serve_chat_completions(lambda body: replay.player.create_response(body)) as base_url:
        model = Model("openai-chat:test-double", base_url=base_url, api_key="unused")
        team = make_team(retail.policy, retail.tools, model, supervisor_has_policy=rules.supervisor_has_policy)
        team = team if rules.enforces_authentication else team.copy(hooks=())
        async with team.copy(store=":memory:", **team_options) as team:
            for run in runs:
                replay = ConversationReplay(run, rules, measurements)
                with retail.world.fresh() as db, retail.world.fresh() as expected_db:
                    await replay.send_messages(team, db)
                    for call in (call for message in run["messages"] for call in message.get("tool_calls") or ()):
                        if call["name"] in WRITE_OWNERS:
                            measurements.write_count += 1
                            retail.perform(expected_db, call)
                    actual, expected = retail.world.snapshot(db), retail.world.snapshot(expected_db)
                if any(actual[table] != expected[table] for table in TABLES):
                    measurements.database_mismatches.append(replay.name)
                bodies = build_single_agent_bodies(run["messages"], retail.policy, schemas)
                measurements.single_agent.add_conversation(list(bodies))
                _measure_requests(replay, measurements)
    return measurements


def _measure_requests(replay: ConversationReplay, measurements: Measurements) -> None:
    player = replay.player
    measurements.conversation_count += 1
    measurements.team.add_conversation([body for _, body in player.requests])
    measurements.requests_by_agent.update(agent for agent, _ in player.requests)
    measurements.counts.update({"hand-backs": player.hand_back_count, "unscripted requests": player.unscripted_count})
    measurements.missing_values += [f"{replay.name}: {sorted(values)}" for values in player.missing_values.values()]
    for name in dict.fromkeys(agent for agent, body in player.requests if body.get("tools")):
        prompts = [split_segments(body) for agent, body in player.requests if agent == name]
        measurements.rewritten_prompts += [
            f"{replay.name}: {name}, request {index}"
            for index, (previous, current) in enumerate(pairwise(prompts), 2)
            if current[: len(previous)] != previous
        ]
