"""Tells API replicas at once what workers are doing. The store is the truth: a lost notice costs only a wait."""

import asyncio
import json
from contextlib import suppress
from typing import NoReturn

import psycopg

from multiagent.records.base import digest
from multiagent.records.errors import StoreError
from multiagent.records.events import Delta, Event, Reset
from multiagent.service.hub import RESTARTS, Hub
from multiagent.store import Conversations
from multiagent.store.postgres.fork import register_connection
from multiagent.store.postgres.server import Server

BATCH = 0.02  # seconds. Postgres commits notices one at a time, so they are gathered.
PIECE = 400  # characters of text, which at 12 bytes each fit with a name in a notice's 8,000 bytes


def _channel(team: str) -> str:
    return f"multiagent_{digest(team)}"


class Sender:
    """A notice is a conversation's name and row, whether its reply restarts, more text, and whether to query."""

    def __init__(self, store: Conversations) -> None:
        self._store = store
        self._news: dict[tuple[str, int | None], tuple[bool, str, bool]] = {}
        self._ready = asyncio.Event()

    def send_change(self, conversation: str) -> None:
        self._add((conversation, None), look=True)

    def send_event(self, conversation: str, row: int, event: Event) -> None:
        text = event.text if event.type == "delta" or event.type == "reset" else ""
        self._add((conversation, row), restart=event.type in RESTARTS, text=text, look=bool(event.seq))

    def _add(self, key: tuple[str, int | None], *, restart: bool = False, text: str = "", look: bool) -> None:
        restarted, before, looking = self._news.get(key, (False, "", False))
        self._news[key] = (restart or restarted, text if restart else before + text, look or looking)
        self._ready.set()

    async def run(self) -> NoReturn:
        while True:
            await self._ready.wait()
            self._ready.clear()
            await self.flush()
            await asyncio.sleep(BATCH)

    async def flush(self) -> None:
        news, self._news = self._news, {}
        notices = [  # `at` keeps equal pieces apart, which Postgres would merge
            json.dumps([name, row, restart and not at, text[at : at + PIECE], look, at])
            for (name, row), (restart, text, look) in news.items()
            for at in range(0, len(text) or 1, PIECE)
        ]
        with suppress(StoreError):
            statement = "SELECT pg_notify(?, notice) FROM unnest(?::text[]) AS notice"
            await self._store.database.execute(statement, _channel(self._store.team), notices)


async def listen(server: Server, team: str, hub: Hub) -> None:
    """Until the connection is lost."""
    streaming_names: dict[int, str] = {}  # by row
    with suppress(psycopg.Error):
        async with await psycopg.AsyncConnection.connect(**server.options) as connection:
            register_connection(connection)
            await connection.execute(f"LISTEN {_channel(team)}")
            async for notice in connection.notifies():
                name, row, restart, text, look, _ = json.loads(notice.payload)
                if look:
                    hub.wake(name)
                if restart or text:
                    hub.publish_event(name, row, Reset(text=text) if restart else Delta(text=text))
                    if hub.get_partial_reply(row):
                        streaming_names[row] = name
                    else:
                        streaming_names.pop(row, None)
    for row, name in streaming_names.items():  # the notices that end these replies may be lost
        hub.publish_event(name, row, Reset())
