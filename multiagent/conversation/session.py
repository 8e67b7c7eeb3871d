"""All that can happen to a conversation while its lease is held."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from multiagent.agents.handing import safely
from multiagent.agents.writes import close_settled, doubt
from multiagent.budget import Account, Budget, Ledger
from multiagent.bus import Bus
from multiagent.conversation.approvals import apply_message
from multiagent.conversation.deps import DepsProvider
from multiagent.conversation.finalization import GIVEN_UP, finalize_turn
from multiagent.conversation.root_handoff import build_root_handoff
from multiagent.memory import Memory
from multiagent.records.errors import MissingDepsError, StateError, StoreError
from multiagent.records.events import Cancelled, Decided, Done, OperatorSaid, Released, Resumed, Said, Verdict, Waits
from multiagent.records.handoffs import Report
from multiagent.records.results import Approval, Doubt, Escalation, Item
from multiagent.runtime.context import Crew, Handler, Turn
from multiagent.store.spending import Allowance

MAX_MESSAGES = 16  # in one turn, since compaction runs only between turns


@dataclass(frozen=True, slots=True)
class Setup:
    """A team, as its conversations need it."""

    lead: Handler
    crew: Crew
    conversation_budget: Budget | None
    daily_budget: Budget | None
    deps_provider: DepsProvider
    remembers: bool


class Session:
    def __init__(self, setup: Setup, bus: Bus, deps: Any) -> None:
        self.setup, self.bus, self.recap = setup, bus, bus.recap
        self._given_deps = deps  # the caller's, which are only for the turn that it asks for
        self._deps: Any = None  # of the entered turn
        self.hold = False  # whether replies are drafts
        self._waited = self.recap.approvals
        self._preface = ""  # the reply of a turn that was finished on the way, which the customer has yet to see

    async def hear(self, said: Said, sent_at: float) -> Done:
        """Answer a message, after finishing any turn that was cut short."""
        await self._finish_quietly(said.message_id)
        if said.message_id and (seq := await self.bus.store.answer(self.bus.lease.row, said.message_id)):
            return await self._again(seq)
        said.saw_reply, said.version = sent_at >= self.recap.replied_at, self.setup.crew.version
        said.date = self.setup.crew.clock().date().isoformat()
        if not await self._enter_awaiting(said):
            await self.bus.enter(self.recap.turns + 1)
        said.has_caller_deps = await self._resolve_deps(self._given_deps, said)
        await self.bus.publish(said)
        return await self._advance(is_cancellable=True)

    async def _enter_awaiting(self, said: Said) -> bool:
        """Whether the message carries on a turn that waits for the customer."""
        if not self.recap.awaiting or self.recap.with_person:
            return False
        await self.bus.enter(self.recap.awaiting)
        if await self.setup.deps_provider.changes_deps(self.bus, said):
            return False
        message_count, phrases = len(self.bus.journal.messages), self.setup.crew.phrases
        # An answer to a confirmation must reach the turn that asked for it.
        return message_count < MAX_MESSAGES or any(
            message_count < 2 * MAX_MESSAGES or phrases.classify_short_answer(said.text, approval.text)
            for approval in self.recap.approvals
            if approval.approver == "customer"
        )

    async def resume(self) -> Done:
        if not self.recap.running:
            return await self._again(self.recap.last_done)
        await self._reopen(self.recap.running, self._given_deps)
        return await self._advance()

    async def decide(self, id: str, verdict: Verdict, by: str, note: str) -> Done:
        approval = await self._waiting(id)
        if isinstance(approval, Doubt | Escalation):
            raise StateError(f"{id!r} is not an approval. Settle a write in doubt, and hand back an escalation.")
        if approval is None:
            raise StateError(f"approval {id!r} is not pending: it was decided or withdrawn")
        if self.setup.crew.clock().timestamp() >= approval.expires:
            raise StateError(f"approval {id!r} has expired. The customer must ask again.")
        return await self._carry_on(approval.turn, Decided(id=id, verdict=verdict, by=by, note=note))

    async def settle(self, id: str, happened: bool, by: str, note: str) -> Done:
        doubt = await self._waiting(id)
        if not isinstance(doubt, Doubt):
            raise StateError(f"{id!r} is not a write in doubt")
        verdict: Verdict = "approved" if happened else "rejected"
        return await self._carry_on(doubt.turn, Decided(id=id, verdict=verdict, by=by, note=note))

    async def _waiting(self, id: str) -> Item | None:
        if (item := self.recap.waiting.get(id)) and item.turn != self.recap.running:
            await self._finish_quietly()
        return self.recap.waiting.get(id)

    async def _carry_on(self, number: int, decision: Decided) -> Done:
        try:
            await self._reopen(number, self._given_deps)
        except MissingDepsError as error:
            if decision.verdict == "approved" and isinstance(self.recap.waiting[decision.id], Approval):
                raise
            # A rejection or a settlement needs no tool, so it is recorded, and the turn ends there.
            return await self._end_turn(Report(status="failed", reason=str(error)), decision)
        await self.bus.publish(decision)
        return await self._advance()

    async def reply(self, text: str, by: str) -> None:
        """An operator speaks to the customer. If the team had the conversation, this takes it over."""
        await self.take_over(by)
        await self.bus.publish(OperatorSaid(turn=self.recap.turns, text=text, by=by))

    async def take_over(self, by: str) -> None:
        await self._finish_quietly()
        if not self.recap.exchanges:
            raise StateError(f"conversation {self.bus.lease.name!r} has no messages")
        if not self.recap.with_person:
            await self.bus.enter(self.recap.turns)
            item = Escalation(**self._turn().waiting(), reason=f"taken over by {by}", goal=self.recap.exchanges[-1][0])
            await self.bus.publish(Waits(path=item.id, item=item))

    async def hand_back(self, by: str) -> None:
        await self._finish_quietly()
        items = [item for item in self.recap.waiting.values() if not isinstance(item, Approval)]
        if doubts := [item.id for item in items if isinstance(item, Doubt)]:
            raise StateError(f"settle the write in doubt first: {', '.join(doubts)}")
        if not items:
            raise StateError(f"conversation {self.bus.lease.name!r} is not with a person")
        for item in items:
            await self.bus.publish(Decided(turn=item.turn, id=item.id, verdict="approved", by=by))

    async def release(self, seq: int, text: str | None, by: str) -> None:
        """Send a draft: as it is, as `text`, or (if that is empty) not at all."""
        events = await self.bus.store.events(self.bus.lease.row, after=seq - 1, types=("done", "released"))
        draft = events[0] if events else None
        if not (isinstance(draft, Done) and draft.seq == seq and draft.held):
            raise StateError(f"event {seq} of conversation {self.bus.lease.name!r} is not a draft")
        if any(isinstance(event, Released) and event.reply == seq for event in events):
            raise StateError(f"draft {seq} of conversation {self.bus.lease.name!r} was already sent or discarded")
        result = draft.result if text is None else draft.result.model_copy(update={"reply": text})
        await self.bus.publish(Released(turn=draft.turn, reply=seq, result=result, message_id=draft.message_id, by=by))

    async def give_up(self) -> str:
        """End a turn that was cut short without running it. Returns its reply, if that tells of a write."""
        if not self.recap.running:
            return ""
        await self.bus.enter(self.recap.running)
        has_outcome = self.bus.journal.has_unreported_outcome
        done = await self._end_turn(GIVEN_UP)
        return done.result.reply if has_outcome or done.result.doubts else ""

    async def _end_turn(self, report: Report, decision: Decided | None = None) -> Done:
        """End the entered turn with `report`, without a model or a tool."""
        await self.bus.publish(Resumed(version=self.setup.crew.version))
        if decision:
            await self.bus.publish(decision)
        done = await finalize_turn(self._turn(), report, self._waited, self._preface, held=self.hold)
        self.setup.deps_provider.release_turn(self.bus)
        return done

    async def _again(self, seq: int) -> Done:
        events = await self.bus.store.events(self.bus.lease.row, after=seq - 1, limit=1)
        if not events or not isinstance(events[0], Done):
            raise StateError(f"conversation {self.bus.lease.name!r} has no turn to resume")
        self.bus.tell(events[0], again=True)
        return events[0]

    async def _resolve_deps(self, given: Any, message: Said | None = None) -> bool:
        """Call this before anything is stored, so that a failure uses up no message and no approval."""
        self._deps, has_caller_deps = await self.setup.deps_provider.resolve_deps(self.bus, given, message)
        return has_caller_deps

    async def _reopen(self, number: int, given_deps: Any) -> None:
        await self.bus.enter(number)
        has_caller_deps = await self._resolve_deps(given_deps)
        await self.bus.publish(Resumed(version=self.setup.crew.version, has_caller_deps=has_caller_deps))

    async def _finish_quietly(self, message_id: str | None = None) -> None:
        """Finish a turn that was cut short. If its caller cancelled it, or its deps are lost, end it instead."""
        if not (number := self.recap.running):
            return
        listener, self.bus.listener = self.bus.listener, None
        await self.bus.enter(number)
        is_resend = message_id and message_id == self.bus.journal.messages[-1].message_id
        reply = None
        if is_resend or not self.recap.cancelled:
            with suppress(MissingDepsError):
                await self._reopen(number, self._given_deps if is_resend else None)
                reply = (await self._advance(is_cancellable=bool(is_resend))).result.reply
        reply = await self.give_up() if reply is None else reply
        self.bus.listener, self._waited, self._preface = listener, self.recap.approvals, reply

    async def _advance(self, *, is_cancellable: bool = False) -> Done:
        """Run the entered turn from its start, reusing its finished steps, until it ends or pauses.

        Only the sender of its message cancels a turn. Any other cancelled call leaves it to be resumed.
        """
        turn = self._turn()
        try:
            await close_settled(turn)
            report = await apply_message(turn) or await safely("supervisor", self._lead(turn))
            return await finalize_turn(turn, report, self._waited, self._preface, held=self.hold)
        except asyncio.CancelledError:
            with suppress(StoreError):
                if self.recap.running:
                    for intent in list(self.bus.journal.intents.values()):  # the loop's shutdown cut even these short
                        await doubt(turn, intent)
                    if is_cancellable:
                        await self.bus.publish(Cancelled())
            raise
        finally:
            self.setup.deps_provider.release_turn(self.bus)

    async def _lead(self, turn: Turn) -> Report:
        return await self.setup.lead.handle(turn, await build_root_handoff(turn))

    def _turn(self) -> Turn:
        setup, bus, budget = self.setup, self.bus, self.setup.crew.budget
        database, team, user = bus.store.database, bus.store.team, bus.lease.user
        accounts: list[Account] = [Ledger(budget.limits("turn budget"), bus.journal.usage)]
        day = setup.crew.clock().date()
        for name, scope, limit in (
            ("conversation budget", f"conversation {bus.lease.row}", setup.conversation_budget),
            ("daily budget", f"day {day}", setup.daily_budget),
        ):
            if limit:
                accounts.append(Allowance(database, (team, user or "", scope), limit.limits(name, given_only=True)))
        memory = Memory(database, team, user, bus.lease.name) if user and setup.remembers else None
        deadline = time.monotonic() + budget.seconds - bus.journal.seconds
        return Turn(bus, setup.crew, accounts, deadline, self._deps, memory)
