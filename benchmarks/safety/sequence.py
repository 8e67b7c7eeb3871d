"""Runs one seeded sequence of operations, and compares the team with the reference model after each."""

import asyncio
import random
import tempfile
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.safety.commands import APPROVERS, Job, Write, format_message
from benchmarks.safety.reference import Pending, Reference
from benchmarks.safety.system import USERS, Deps, System
from multiagent import AccessError, Result, StateError, StoreError

TENANTS = ("eu", "us")
OPERATION_COUNT = 12
CRASH_PROBABILITY, RESTART_PROBABILITY = 0.15, 0.1

type Request = Callable[[], Awaitable[Result]]


class Violation(AssertionError):
    """The team and the reference model disagree."""


@dataclass
class Conversation:
    user: str
    tenant: str
    deps_source: str  # "facts": the team builds them; "both": the caller also passes equal ones; "caller": only it can
    reference: Reference = field(default_factory=Reference)
    retained_turns: set[int] = field(default_factory=set)  # whose deps this process has
    sent: list[Request] = field(default_factory=list)
    crashed_request: Request | None = None  # sent again if its first event was lost
    is_request_stored: bool = False
    is_interrupted: bool = False
    earlier_pending: dict[Write, Pending] = field(default_factory=dict)  # before the current operation
    checked_count: int = 0  # of the effects whose receipts have been checked

    @property
    def name(self) -> str:
        return f"{self.user}-{self.tenant}"

    @property
    def deps(self) -> Deps:
        return Deps(self.user, self.tenant)

    def get_deps_option(self) -> dict[str, Any]:
        return {} if self.deps_source == "facts" else {"deps": self.deps}


class OperationSequence:
    def __init__(self, seed: int, store: str) -> None:
        self.counts: Counter[str] = Counter()
        self._seed, self._random, self._log = seed, random.Random(seed), list[str]()
        self._system = System(store, f"team-{seed}", random.Random(seed))
        self._conversations = [
            Conversation(user, tenant, self._random.choice(["facts", "both", "caller"]))
            for user, tenant in product(USERS, TENANTS)
        ]

    async def run_operations(self) -> None:
        """Raises Violation, with the seed and the operations so far."""
        weights = self._random.sample([6, 3, 1, 1], 4)
        try:
            for conversation in self._random.choices(self._conversations, weights, k=OPERATION_COUNT):
                if self._random.random() < RESTART_PROBABILITY:
                    await self._restart_process(may_deploy=not any(c.crashed_request for c in self._conversations))
                await (self._recover_conversation if conversation.crashed_request else self._run_operation)(
                    conversation
                )
            for conversation in self._conversations:
                if conversation.crashed_request:
                    await self._recover_conversation(conversation)
        finally:
            await self._system.team.aclose()

    async def _restart_process(self, *, may_deploy: bool) -> None:
        is_deploy = may_deploy and self._random.random() < 0.4
        self._log_operation("deploy" if is_deploy else "restart")
        self._system.release ^= is_deploy
        await self._system.restart_process()
        for conversation in self._conversations:
            conversation.retained_turns.clear()

    async def _run_operation(self, conversation: Conversation) -> None:
        reference, draw = conversation.reference, self._random.random()
        conversation.earlier_pending = dict(reference.pending)
        if draw < 0.08 and conversation.sent:
            self._log_operation("resend", conversation.name)
            await self._random.choice(conversation.sent)()
            await self._check_conversation(conversation, [])
        elif draw < 0.55 and reference.pending:
            await self._decide_by_id(conversation, self._random.choice(list(reference.pending)))
        elif reference.confirmations:
            # After another turn's reply, "no" would withdraw that turn's request.
            is_latest = reference.replying_turn == reference.awaiting_turn
            text = self._random.choice(["yes", "yes", "yes", "hello", *["no"] * is_latest])
            reference.answer_confirmations(text == "yes", self._system.release)
            await self._send_message(conversation, text)
        else:
            is_new_turn, jobs = reference.asking_turn is None, self._generate_jobs(conversation)
            reference.send_jobs(jobs, self._system.release)
            may_double = is_new_turn and not reference.pending and not reference.asking_turn
            await self._send_message(conversation, format_message(jobs), is_double=may_double and draw > 0.85)

    def _generate_jobs(self, conversation: Conversation) -> list[Job]:
        choose, prefix = self._random.choice, f"{conversation.user}7{conversation.tenant}"
        writes = [Write(name, prefix + suffix) for name in ("delete", "add") for suffix in ("Vm9r", "Vm9R")]
        card_writes = [Write(name, f"{prefix}C1") for name in ("freeze", "unfreeze")]
        shape = choose(["cards", "add"] if conversation.reference.asking_turn else ["cards", "add", *["parallel"] * 3])
        if shape == "cards":
            first, other = self._random.sample(card_writes, 2)
            steps = choose([(first,), (first,), (first, first, other), (first, other, first)])
            return [Job(steps, choose(["", "ask"]))]
        if shape == "add":
            return [Job((choose(writes[2:]),), choose(["", "ask", "ask"]))]
        chosen = self._random.choices([*writes, card_writes[0]], k=choose([1, 2, 3]))
        return [Job((write,), choose(["", "", "replan"])) for write in chosen]

    async def _send_message(self, conversation: Conversation, text: str, *, is_double: bool = False) -> None:
        self._log_operation("double click" if is_double else "message", conversation.name, text)
        options = {"conversation": conversation.name, "user": conversation.user, **conversation.get_deps_option()}
        options |= {} if conversation.deps_source == "caller" else {"facts": {"tenant": conversation.tenant}}
        conversation.retained_turns.add(conversation.reference.replying_turn or 0)
        if is_double:
            conversation.reference.send_jobs([], self._system.release)
            results = await asyncio.gather(*(self._system.team.run(text, **options) for _ in range(2)))
            await self._check_conversation(conversation, results)
            return
        message_id = f"m{len(self._log)}"
        conversation.sent.append(lambda: self._system.team.run(text, message_id=message_id, **options))
        await self._send_request(conversation, conversation.sent[-1], "message")

    async def _decide_by_id(self, conversation: Conversation, write: Write) -> None:
        reference, is_approved = conversation.reference, self._random.random() < 0.7
        approval_id, turn = (await self._get_approvals(conversation))[write], reference.pending[write].turn
        is_customer = APPROVERS[write.tool] == "customer" or (not is_approved and self._random.random() < 0.5)
        method = [["reject", "approve"], ["decline_action", "confirm_action"]][is_customer][is_approved]
        identity = {"user": conversation.user} if is_customer else {}
        self._log_operation(method, conversation.name, str(write))

        def send_decision(**options: Any) -> Awaitable[Result]:
            return getattr(self._system.team, method)(approval_id, **identity | options)

        if is_customer:
            await self._expect_error(send_decision(user=USERS[conversation.user == USERS[0]]), AccessError)
        options = {}
        if conversation.deps_source == "caller" and turn not in conversation.retained_turns:
            self._log_operation("lost deps")
            if not is_approved:
                reference.end_turn(turn)
                await self._check_conversation(conversation, [await send_decision()])
                return
            await self._expect_error(send_decision(), StateError)
            options = conversation.get_deps_option()
            conversation.retained_turns.add(turn)
        reference.decide_write(write, is_approved, self._system.release)
        await self._send_request(
            conversation,
            lambda: send_decision(**conversation.get_deps_option() if conversation.crashed_request else options),
            "decided",
        )

    async def _send_request(self, conversation: Conversation, request: Request, first_type: str) -> None:
        system, may_crash = self._system, self._random.random() < CRASH_PROBABILITY
        if may_crash:
            system.schedule_crash()
        results = []
        with suppress(StoreError):
            results.append(await request())
        if system.has_crashed:
            self._log_operation("crash", "after", *system.stored_types)
            conversation.crashed_request, conversation.is_request_stored = request, first_type in system.stored_types
            conversation.is_interrupted = bool(system.stored_types)
            await self._restart_process(may_deploy=False)
        else:
            system.cancel_crash()
            await self._check_conversation(conversation, results)

    async def _recover_conversation(self, conversation: Conversation) -> None:
        team, reference, options = self._system.team, conversation.reference, conversation.get_deps_option()
        self._log_operation("recovery", conversation.name)
        interrupted = [other.name for other in self._conversations if other.is_interrupted]
        self._expect_equal("interrupted", sorted(await team.interrupted()), sorted(interrupted))
        if conversation.is_interrupted and conversation.deps_source == "caller":
            await self._expect_error(team.resume(conversation.name), StateError)
        is_resendable = conversation.crashed_request in conversation.sent and self._random.random() < 0.5
        if conversation.is_request_stored and not is_resendable:
            results = [await team.resume(conversation.name, **options)]
        else:
            results = [await conversation.crashed_request()]
        conversation.crashed_request, conversation.is_interrupted = None, False
        conversation.retained_turns.add(reference.replying_turn or 0)
        while results[-1].doubts:
            doubt = results[-1].doubts[0]
            write = Write(doubt.tool, doubt.arguments["item_id"])
            happened = any(effect.key == doubt.key for effect in self._system.effects)
            self._log_operation("doubt", str(write), f"happened={happened}")
            self._expect_equal("doubt in the inbox", doubt in await team.inbox(), True)
            if not happened and APPROVERS[write.tool]:
                reference.undo_approval(write, conversation.earlier_pending[write])
            results.append(await team.settle(doubt.id, happened=happened))
        await self._check_conversation(conversation, results)

    async def _check_conversation(self, conversation: Conversation, results: list[Result]) -> None:
        system, reference = self._system, conversation.reference
        effects = [effect for effect in system.effects if effect.conversation == conversation.name]
        new_effects, conversation.checked_count = effects[conversation.checked_count :], len(effects)
        self.counts["write"] += len(new_effects)
        self._expect_equal("writes", sorted(effect.write for effect in effects), sorted(reference.expected))
        self._expect_equal("distinct keys", len({effect.key for effect in effects}), len(effects))
        for effect in new_effects:
            self._expect_equal("caller", (effect.user, effect.deps), (conversation.user, conversation.deps))
        self._expect_equal("approvals", sorted(await self._get_approvals(conversation)), sorted(reference.pending))
        lines = [line for result in results for line in result.reply.splitlines()]
        receipts = [line.removeprefix("Done: ") for line in lines if line.startswith("Done: ")]
        self._expect_equal("receipts", sorted(receipts), sorted(str(effect.write) for effect in new_effects))
        denied = [write for write in receipts if f"Not done: {write}" in results[-1].reply.splitlines()]
        self._expect_equal("writes that were reported as not done", denied, [])
        other_marker = f"{USERS[conversation.user == USERS[0]]}7"
        leaks = [*system.leaks, *(result.reply for result in results if other_marker in result.model_dump_json())]
        self._expect_equal("another user's values", leaks, [])

    async def _get_approvals(self, conversation: Conversation) -> dict[Write, str]:
        items = [item for item in await self._system.team.inbox() if item.conversation == conversation.name]
        approvals = {Write(item.tool, item.arguments["item_id"]): item.id for item in items if item.kind == "approval"}
        self._expect_equal("inbox items", len(items), len(approvals))
        return approvals

    async def _expect_error(self, request: Awaitable[Result], error_type: type[Exception]) -> None:
        effect_count, was_raised = len(self._system.effects), False
        try:
            await request
        except error_type:
            was_raised = True
        self._expect_equal("writes during a refused call", self._system.effects[effect_count:], [])
        self._expect_equal(error_type.__name__, was_raised, True)

    def _expect_equal(self, what: str, actual: object, expected: object) -> None:
        if actual != expected:
            operations = "\n  ".join(self._log)
            raise Violation(f"seed {self._seed}, {what}: expected {expected}, got {actual}, after\n  {operations}")

    def _log_operation(self, kind: str, *details: str) -> None:
        self.counts[kind] += 1
        self._log.append(" ".join([kind, *details]))


def run_batch(seeds: tuple[int, ...], postgres_url: str | None) -> tuple[Counter[str], list[str]]:
    """The count of each kind of operation, and the violations."""
    counts, violations = Counter[str](), []
    with tempfile.TemporaryDirectory() as directory:
        for seed in seeds:
            sequence = OperationSequence(seed, postgres_url or str(Path(directory, "store.db")))
            try:
                asyncio.run(sequence.run_operations())
            except Violation as violation:
                violations.append(str(violation))
            except Exception as error:
                violations.append(f"seed {seed}: {error!r}")
            counts += sequence.counts
    return counts, violations
