"""Gives a worker's earlier answer to the same question again, with no model call."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, fields, replace
from datetime import timedelta

from multiagent.agents.gist import gist, plain
from multiagent.agents.review import objection
from multiagent.records.base import digest
from multiagent.records.errors import ConfigError
from multiagent.records.events import Cached, Thought
from multiagent.records.handoffs import SAID, Fact, Handoff, Report
from multiagent.records.text import spaced
from multiagent.runtime.context import Turn
from multiagent.store.database import Sql
from multiagent.tools import Context
from multiagent.tools.grounding import Evidence

MAX_QUESTION = 1500  # bytes, which a Postgres index can hold
MAX_ANSWER = 50_000  # characters, with its tool results

Work = Callable[[Turn, Handoff], Awaitable[Report]]


class Cache:
    """Answers last `ttl` seconds, and the newest `size` are kept. They are each user's own unless `public`."""

    def __init__(self, ttl: float | timedelta = 3600, *, public: bool = False, size: int = 2000) -> None:
        self.ttl = ttl.total_seconds() if isinstance(ttl, timedelta) else ttl
        self.public, self.size = public, size
        if type(self.ttl) not in (int, float) or not self.ttl > 0:
            raise ConfigError(f"a cache's ttl is a number of seconds above 0, not {ttl!r}")
        if type(size) is not int or size < 1:
            raise ConfigError(f"a cache's size is a number of answers, at least 1, not {size!r}")
        if not isinstance(public, bool):
            raise ConfigError(f"a cache's public is true or false, not {public!r}")

    async def through(self, turn: Turn, handoff: Handoff, work: Work) -> Report:
        journal, turn = turn.journal, replace(turn, history_scope=None)  # the key must cover the whole prompt
        if hit := journal.find(Cached, handoff.id):
            return hit.report
        given = _impersonal(turn, handoff) if self.public else handoff
        question = plain(given.message if given.goal == given.message else f"{given.message} | {given.goal}")
        # Work that was paused or cut short must be finished, and what it found earlier may be stale.
        begun = journal.find(Thought, f"{handoff.id}/model/1")
        skipped = begun or _wrote(turn) or len(question.encode()) > MAX_QUESTION
        key = None if skipped else await self._compute_key(turn, given, question)
        if key and (hit := await self._find(turn, key)) and await _passes(turn, handoff, hit):
            await turn.bus.publish(hit := hit.model_copy(update={"path": handoff.id}))
            turn.learn([hit])
            return hit.report
        report = await (_anonymously(turn, given, work) if self.public else work(turn, given))
        ends = journal.calls_under(handoff.id)
        if key and report.status == "done" and not _wrote(turn) and all(end.call.informs for end in ends):
            facts = tuple(fact for _, fact in journal.get_results_under(handoff.id))
            await self._keep(turn, key, question, Cached(worker=handoff.worker, report=report, facts=facts, age=0))
        return report

    async def _compute_key(self, turn: Turn, handoff: Handoff, question: str) -> str:
        """All that the worker is given, so that nothing else can have shaped the answer."""
        crew = turn.crew
        asker = None if self.public else (turn.user, not turn.user and turn.bus.lease.row, sorted(turn.permissions))
        given = handoff.model_dump(include={"worker", "date", "facts", "constraints", "output_schema", "audience"})
        instructions = crew.instructions, crew.direct_instructions
        writes = None if self.public else await _get_write_version(turn)
        return digest(crew.version, instructions, turn.bus.recap.language, asker, given, writes, gist(question))

    async def _find(self, turn: Turn, key: str) -> Cached | None:
        store, now = turn.bus.store, turn.crew.clock().timestamp()
        rows = await store.database.execute(
            "SELECT at, answer FROM cached WHERE team = ? AND key = ? AND at > ? ORDER BY at DESC LIMIT 1",
            *(store.team, key, now - self.ttl),
        )
        for stored_at, answer in rows:
            return Cached.model_validate_json(answer).model_copy(update={"age": now - stored_at})
        return None

    async def _keep(self, turn: Turn, key: str, question: str, entry: Cached) -> None:
        team, now, answer = turn.bus.store.team, turn.crew.clock().timestamp(), entry.model_dump_json()

        def keep(sql: Sql) -> None:
            # Through the conversation, so that nothing is kept for a user who has just been forgotten.
            sql(
                "INSERT INTO cached SELECT team, ?, ?, ?, person, ?, ? FROM conversations WHERE id = ?"
                " /*postgres FOR KEY SHARE*/ ON CONFLICT (team, key, question)"
                " DO UPDATE SET person = excluded.person, at = excluded.at, answer = excluded.answer",
                *(key, question, entry.worker, now, answer, turn.bus.lease.row),
            )
            own = "FROM cached WHERE team = ? AND worker = ?"
            sql(f"DELETE {own} AND at <= ?", team, entry.worker, now - self.ttl)
            if (surplus := sql(f"SELECT COUNT(*) {own}", team, entry.worker)[0][0] - self.size) > 0:
                oldest = f"SELECT team, key, question {own} ORDER BY at LIMIT ?"
                sql(f"DELETE FROM cached WHERE (team, key, question) IN ({oldest})", team, entry.worker, surplus)

        if len(answer) <= MAX_ANSWER:
            await turn.bus.store.database.transaction(keep, about=f"cache {team} {entry.worker}")


def _wrote(turn: Turn) -> bool:
    return bool(turn.journal.intents) or any(end.call.writes for end in turn.journal.calls)


async def _get_write_version(turn: Turn) -> list[object]:
    """Return a value that changes with each completed write of this user, in any conversation."""
    if not (memory := turn.memory):
        return []
    statement = "SELECT COUNT(*), MAX(at) FROM memories WHERE team = ? AND person = ? AND kind = 'task'"
    return list((await memory.database.execute(statement, memory.team, memory.user))[0])


async def _passes(turn: Turn, handoff: Handoff, hit: Cached) -> bool:
    """The team's review may depend on who asks. If it objects, the worker answers afresh."""
    if not handoff.sole or not turn.crew.review:
        return True
    evidence, report = Evidence(), hit.report
    evidence.extend([*turn.evidence.facts(), *hit.facts])
    path = f"{handoff.id}/cached/{digest(report.text)}"
    trial = replace(turn, evidence=evidence)
    return not await objection(trial, path, turn.crew.review, handoff, report.text, report.output)


def _impersonal(turn: Turn, handoff: Handoff) -> Handoff:
    """Only the customer's present words. Whatever a supervisor wrote may draw on what it knows of them."""
    goal = spaced(handoff.goal)
    text = handoff.goal if goal and f" {goal} " in f" {spaced(handoff.message)} " else handoff.message
    return Handoff(
        id=handoff.id,
        worker=handoff.worker,
        goal=text,
        message=text,
        date=handoff.date,
        constraints=turn.crew.constraints,
        audience=handoff.audience,
        sole=handoff.sole,
    )


@dataclass(slots=True, repr=False)
class _Anonymous(Turn):
    @property
    def user(self) -> None:
        return None

    @property
    def permissions(self) -> frozenset[str]:
        return frozenset()

    def context(self, key: str = "") -> Context:
        return Context(now=self.crew.clock())


async def _anonymously(turn: Turn, handoff: Handoff, work: Work) -> Report:
    journal, evidence = turn.journal, Evidence()
    evidence.complete = True  # or grounding would read the whole conversation
    answers = (text for path, text in journal.answers.items() if text and path.startswith(f"{handoff.id}/"))
    evidence.extend(Fact(name=SAID, value=text, source="customer") for text in (handoff.message, *answers))
    # With its own `passed`, a check that let a text through for nobody is made again for this user.
    bare = replace(turn, deps=None, memory=None, evidence=evidence, passed=set(), is_anonymous=True)
    nobody = _Anonymous(**{field.name: getattr(bare, field.name) for field in fields(bare)})
    earlier = len(journal.calls_under(handoff.id))
    nobody.learn(journal.calls_under(handoff.id))
    try:
        return await work(nobody, handoff)
    finally:
        turn.learn(journal.calls_under(handoff.id)[earlier:])
