"""Makes the store that every later release must open: `python -m tests.conversations.fixture`.

Once a format is released, its file is never made again. The next format adds a file of its own.
"""

import asyncio
import gzip
import logging
import tempfile
from pathlib import Path

from benchmarks.desk import Desk
from tests.conversations.cuts import at, cut

FILE = Path(__file__).with_name("format-1.db.gz")
MESSAGES = {
    "approval": "refund A1 500",
    "confirm": "cancel B2",
    "doubt": "credit C3",
    "escalation": "human",
    "question": "look",
}


async def make(folder):
    async with Desk(folder / "ledger").team(folder / "desk.db") as team:
        for name, text in MESSAGES.items():
            await team.run(text, conversation=name, user="ann")
        await team.run("I prefer email", conversation="memories", user="ann")
        await team.run("refund H8008 30", conversation="memories", user="ann", message_id="1")
        await cut(team, lambda team: team.run("refund G7 20", conversation="crashed", user="ann"), at("tool_end"))
    FILE.write_bytes(gzip.compress((folder / "desk.db").read_bytes(), mtime=0))


if __name__ == "__main__":
    logging.disable()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(make(Path(folder)))
