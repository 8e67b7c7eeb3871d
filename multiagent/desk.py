"""What customers and operators can do with a team. Each call takes its conversation's lease."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from typing import Any, Self, TypedDict, Unpack

from multiagent import logs
from multiagent.agents.worker import Worker
from multiagent.bus import Bus, Feed, Listener, Subscriber
from multiagent.concurrency import bridge_iterator, bridge_to_asyncio, wait_for
from multiagent.conversation.intake import checked_id, checked_text, message
from multiagent.conversation.session import Session, Setup
from multiagent.crowding import admitted
from multiagent.memory import Memory
from multiagent.models import Model
from multiagent.records.errors import AccessError, StateError, StoreError, ToolError
from multiagent.records.events import Done, Event, ToolEnd, Verdict
from multiagent.records.handoffs import Fact
from multiagent.records.results import Item, Result
from multiagent.routing.router import Router
from multiagent.store import Conversations, SQLite, erasure
from multiagent.store.default_store import list_other_stores, read_team_names, record_team_name
from multiagent.store.unfinished import find_interrupted
from multiagent.tools import Toolset
from multiagent.tools.schema import Invalid

DAY = 86_400
LEASE_MARGIN = 120  # seconds, for a write that starts just before the turn's deadline
PURGE_INTERVAL = 3600


class Continuing(TypedDict, total=False):
    deps: Any  # the application's clients and credentials, for `Context`; never stored
    on_event: Listener | None  # called on the event loop, so it must be quick
    hold: bool  # make the reply a draft, which waits for `release`


class Asking(Continuing, total=False):
    conversation: str | None
    user: str | None
    facts: Mapping[str, Any] | Iterable[str | Fact] | None
    permissions: Iterable[str]
    message_id: str | None  # a message sent again with the same id gets the first answer
    sent_at: float  # for a queued message: it cannot confirm what was asked after this time.time()


class Desk:
    """The running side of `Team`. `parts` are its models, workers, routers and toolsets, at any depth."""

    def __init__(self, setup: Setup, parts: Sequence[Any], store: Conversations, retention_days: float | None) -> None:
        self.store = store
        self.subscribers: list[Subscriber] = []
        self._setup, self.components, self.deps_provider = setup, parts, setup.deps_provider
        self.tracks_names = False
        self._sessions: set[object] = set()
        self._context_count = 0  # of open `async with` blocks
        self._is_close_pending = self._needs_scrub = False
        self._retention_days, self._purged = retention_days, -float("inf")
        self._loaded = [part for part in parts if isinstance(part, Model | Router)]
        self._unlisted = [part for part in parts if isinstance(part, Worker) and part.toolsets]

    @bridge_to_asyncio
    async def ready(self) -> None:
        """Load models and list tool servers, so that a wrong set-up shows before anything is paid for."""
        for part in self._loaded:
            await self._setup.crew.outside.ready(part)
        while self._unlisted:
            with suppress(ToolError):  # a server that is down fails only its own worker
                await self._unlisted[0].all_tools()
            del self._unlisted[:1]

    # Customers

    @bridge_to_asyncio
    async def run(self, text: str, **options: Unpack[Asking]) -> Result:
        """Answer one customer message. Only a bad call or a failing store raises; all else is a status."""
        name, user, said = message(text, options)
        sent_at = options.get("sent_at", time.time())
        async with self._session(name, user, options, create=True) as session:
            return self._typed(await session.hear(said, sent_at))

    def run_sync(self, text: str, **options: Unpack[Asking]) -> Result:
        return wait_for(self.run(text, **options))

    def stream(self, text: str, **options: Unpack[Asking]) -> AsyncIterator[Event]:
        """The turn's events, ending in `done`. Closing the stream early cancels the turn."""
        return bridge_iterator(self._stream_events(text, options))

    async def _stream_events(self, text: str, options: Asking) -> AsyncIterator[Event]:
        feed = Feed()
        options["on_event"] = feed
        task = asyncio.create_task(self.run(text, **options))
        task.add_done_callback(lambda _: feed.close())
        try:
            async for event in feed:
                yield event.model_copy(update={"result": await task}) if isinstance(event, Done) else event
            await task
        finally:
            task.cancel()
            await asyncio.wait([task])

    @bridge_to_asyncio
    async def resume(self, conversation: str, *, user: str | None = None, **options: Unpack[Continuing]) -> Result:
        """Finish a turn that was cut short, or else give the last result again."""
        async with self._session(conversation, user, options) as session:
            return self._typed(await session.resume())

    @bridge_to_asyncio
    async def confirm_action(
        self, approval_id: str, *, user: str | None = None, **options: Unpack[Continuing]
    ) -> Result:
        """Approve one pending write as the conversation's customer, and continue its turn.

        Raises:
            AccessError: `user` is not the conversation's user. None matches only an anonymous conversation.
            StateError: the approval is not pending, it waits for an operator, or an operator has the conversation.
        """
        return await self._decide_as_customer(approval_id, user, "approved", options)

    @bridge_to_asyncio
    async def decline_action(
        self, approval_id: str, *, user: str | None = None, **options: Unpack[Continuing]
    ) -> Result:
        """Reject one pending write as the customer, or withdraw one that waits for an operator.

        Raises:
            AccessError: `user` is not the conversation's user.
            StateError: the approval is not pending, or an operator has the conversation.
        """
        return await self._decide_as_customer(approval_id, user, "rejected", options)

    async def _decide_as_customer(
        self, approval_id: str, user: str | None, verdict: Verdict, options: Continuing
    ) -> Result:
        user = None if user is None else checked_id("user", user)
        item = await self._get_inbox_item(approval_id)
        if item.user != user:
            raise AccessError(f"approval {approval_id!r} belongs to another user's conversation")
        if verdict == "approved" and item.kind == "approval" and item.approver != "customer":
            raise StateError(f"approval {approval_id!r} waits for an operator, so the customer cannot confirm it")
        async with self._session(item.conversation, user, options) as session:
            if session.recap.with_person:
                raise StateError(f"an operator has conversation {item.conversation!r}, and decides {approval_id!r}")
            return self._typed(await session.decide(approval_id, verdict, "customer", ""))

    # Operators

    @bridge_to_asyncio
    async def inbox(self) -> list[Item]:
        """Approvals, writes in doubt and escalations, oldest first."""
        now = self._setup.crew.clock().timestamp()
        return [item for item in await self.store.inbox() if item.kind != "approval" or item.expires > now]

    @bridge_to_asyncio
    async def interrupted(self) -> list[str]:
        """Conversations with an unfinished turn that nothing is running. `resume` finishes each one."""
        return await find_interrupted(self.store.database, self.store.team)

    @bridge_to_asyncio
    async def approve(self, id: str, *, by: str = "operator", **options: Unpack[Continuing]) -> Result:
        async with self._session(await self._conversation_of(id), None, options) as session:
            return self._typed(await session.decide(id, "approved", by, ""))

    @bridge_to_asyncio
    async def reject(self, id: str, *, by: str = "operator", note: str = "", **options: Unpack[Continuing]) -> Result:
        async with self._session(await self._conversation_of(id), None, options) as session:
            return self._typed(await session.decide(id, "rejected", by, note))

    @bridge_to_asyncio
    async def settle(
        self, id: str, *, happened: bool, by: str = "operator", note: str = "", **options: Unpack[Continuing]
    ) -> Result:
        """Say whether a write in doubt really happened, and carry its turn on."""
        async with self._session(await self._conversation_of(id), None, options) as session:
            return self._typed(await session.settle(id, happened, by, note))

    @bridge_to_asyncio
    async def reply(self, conversation: str, text: str, *, by: str = "operator") -> None:
        """Speak to the customer. The team stays silent from here until `hand_back`."""
        async with self._session(conversation, None, None) as session:
            await session.reply(checked_text(text), by)

    @bridge_to_asyncio
    async def take_over(self, conversation: str, *, by: str = "operator") -> None:
        async with self._session(conversation, None, None) as session:
            await session.take_over(by)

    @bridge_to_asyncio
    async def release(self, conversation: str, seq: int, text: str | None = None, *, by: str = "operator") -> None:
        """Send a reply that was made with `hold=True`: as it is, as `text`, or (if that is empty) not at all."""
        async with self._session(conversation, None, None) as session:
            await session.release(seq, text, by)

    @bridge_to_asyncio
    async def give_up(self, conversation: str, *, hold: bool = False) -> None:
        """End a turn that was cut short as `failed`, instead of finishing it."""
        async with self._session(conversation, None, None) as session:
            session.hold = hold
            await session.give_up()

    @bridge_to_asyncio
    async def hand_back(self, conversation: str, *, by: str = "operator") -> None:
        async with self._session(conversation, None, None) as session:
            await session.hand_back(by)

    @bridge_to_asyncio
    async def events(self, conversation: str, *, user: str | None = None, after: int = 0) -> list[Event]:
        return await self.store.events(await self.store.row(conversation, user), after=after)

    @bridge_to_asyncio
    async def audit(self, conversation: str) -> list[ToolEnd]:
        """Every tool call: who, what, approved by whom, and the result."""
        events = await self.store.events(await self.store.row(conversation), types=["tool_end"])
        return [event for event in events if isinstance(event, ToolEnd)]

    # Personal data

    @bridge_to_asyncio
    async def remember(self, user: str, preference: str) -> None:
        memory = Memory(self.store.database, self.store.team, checked_id("user", user))
        await memory.prefers(checked_text(preference), self._setup.crew.clock().timestamp())

    @bridge_to_asyncio
    async def recall(self, user: str, query: str) -> list[Fact]:
        memory = Memory(self.store.database, self.store.team, checked_id("user", user))
        return await memory.recall(query, self._setup.crew.clock().timestamp())

    @bridge_to_asyncio
    async def forget(self, user: str, *, all_teams: bool = False) -> int:
        """Delete the user's conversations, memories and spending for good. Returns how many conversations.

        Args:
            all_teams: Also delete the user's data under the store's other team names. For an unnamed team's default
                store, this includes the stores of the directory's other unnamed teams.
        """
        user, database = checked_id("user", user), self.store.database
        self.store.clear_cache()
        stored_names = await erasure.list_teams(database, user)
        path = database.path if isinstance(database, SQLite) else None
        count = await erasure.forget(database, stored_names if all_teams else self._get_own_names(), user)
        for other_path in list_other_stores(path) if path and all_teams else ():
            async with aclosing(SQLite(str(other_path))) as other:
                count += await erasure.forget(other, await erasure.list_teams(other, user), user)
        return count

    def _get_own_names(self) -> set[str]:
        database = self.store.database
        path = database.path if self.tracks_names and isinstance(database, SQLite) else None
        return {self.store.team, *(read_team_names(path) if path else ())}

    def track_names(self) -> None:
        """Record this team's name beside its SQLite store on first use, so that deletion covers it after a rename."""
        if isinstance(database := self.store.database, SQLite):
            database.select_path, self.tracks_names = partial(record_team_name, self.store.team), True

    @bridge_to_asyncio
    async def purge(self) -> None:
        """Delete what is older than `retention_days`. A team in use does this by itself every hour."""
        await self._purge_expired(wait=True)

    async def _purge_expired(self, *, wait: bool) -> None:
        if self._retention_days:
            self._purged, database = time.monotonic(), self.store.database
            before = self._setup.crew.clock().timestamp() - self._retention_days * DAY
            self.store.clear_cache()
            for name in self._get_own_names():
                self._needs_scrub |= await erasure.expire(database, name, before)
            if self._needs_scrub:
                await database.scrub(wait=wait)
                self._needs_scrub = False

    @bridge_to_asyncio
    async def aclose(self) -> None:
        """Close connections and tool servers, once no call is using them. They open again on the next use."""
        self._is_close_pending = True
        for part in (*(part for part in self.components if isinstance(part, Model | Toolset)), self.store.database):
            if self._sessions:  # the last one to end calls this again
                return
            await part.aclose()
        self._is_close_pending = False

    async def __aenter__(self) -> Self:
        self._context_count += 1
        return self

    async def __aexit__(self, *_: object) -> None:
        self._context_count -= 1
        if not self._context_count:
            await self.aclose()

    @asynccontextmanager
    async def _keep_open(self) -> AsyncIterator[None]:
        self._sessions.add(token := object())
        try:
            yield
        finally:
            self._sessions.remove(token)
            if self._is_close_pending and not self._sessions and not self._context_count:
                await self.aclose()

    @asynccontextmanager
    async def _session(
        self, name: str, user: str | None, options: Continuing | None, *, create: bool = False
    ) -> AsyncIterator[Session]:
        """No `options` means that no turn is asked for, so models need not be loaded."""
        # Every call is admitted, or an operator's would overtake the messages sent before it.
        async with self._keep_open(), admitted():
            if options is not None:
                await self.ready()
            options = options or {}
            if time.monotonic() - self._purged > PURGE_INTERVAL:
                try:
                    await self._purge_expired(wait=False)
                except StoreError as error:  # such as a backup that is reading. The next purge tries again.
                    logs.fault("purge_incomplete", error)
            seconds = 2 * (self._setup.crew.budget.seconds + LEASE_MARGIN)  # a turn that was cut short, then this one
            async with self.store.lease(name, user, seconds, create=create) as lease:
                bus = Bus(self.store, lease, options.get("on_event"), self.subscribers)
                await bus.catch_up()
                session = Session(self._setup, bus, options.get("deps"))
                session.hold = options.get("hold", False)
                try:
                    yield session
                finally:
                    await bus.aclose()

    async def _conversation_of(self, id: str) -> str:
        return (await self._get_inbox_item(id)).conversation

    async def _get_inbox_item(self, id: str) -> Item:
        if items := await self.store.inbox(id):
            return items[0]
        raise StateError(f"nothing with the id {id!r} is waiting. It may have been decided, withdrawn or expired.")

    def _typed(self, done: Done) -> Result:
        """The journal holds output as JSON, and the caller gets the worker's own type."""
        for part in self.components if done.output_from else ():
            if isinstance(part, Worker) and part.name == done.output_from and part.output:
                with suppress(Invalid):  # stored under an older type
                    return done.result.model_copy(update={"output": part.output.parse(done.result.output)})
        return done.result
