"""Reaching the server: its URL, a connection's settings, and errors that give no password away."""

import os
from contextlib import ExitStack
from functools import partial
from hashlib import blake2b
from typing import Any

import psycopg
from psycopg.adapt import Buffer, Loader
from psycopg.conninfo import conninfo_to_dict

from multiagent.records.errors import ConfigError, StoreError
from multiagent.store.database import FORMAT, Row, check_format
from multiagent.store.postgres import dialect
from multiagent.store.postgres.fork import open_private_connection

Connection = psycopg.Connection[Row]

# Each side notices within about 10 s that the other's machine has gone.
CLIENT = {
    "application_name": "multiagent",
    "connect_timeout": 5,
    "keepalives_idle": 4,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}
SESSION = """
    SET search_path = multiagent;
    SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '4s';  -- or a frozen process would keep its locks
    SET lock_timeout = '30s';
    SET tcp_keepalives_idle = 4; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3;
    -- With a weaker setting, a crash or a failover could lose the committed intent of a write.
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') NOT IN ('on', 'remote_apply');
"""


class _Sum(Loader):
    """A sum of integers would otherwise be a Decimal."""

    def load(self, data: Buffer) -> int | float:
        text = bytes(data)
        return float(text) if b"." in text else int(text)


class Server:
    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:  # its message quotes the URL
            given = {"port": "unreadable"}
        # A stray @ or / puts part of the password into one of these, which errors quote.
        stray = "@" in f"{given.get('host')}{given.get('dbname')}"
        if stray or str(given.get("port", "")).strip("0123456789,"):
            raise ConfigError(
                "the store's URL must be like postgresql://USER:PASSWORD@HOST:5432/DATABASE. "
                "Percent-encode any @, / or % in the password."
            )
        self.options: dict[str, Any] = CLIENT | given | {"client_encoding": "UTF8", "autocommit": True}
        place = ":".join(str(given[key]) for key in ("host", "port") if key in given)
        self.name = f"postgresql://{place}/{given.get('dbname', '')}"

    def connect(self) -> Connection:
        connection = open_private_connection(
            partial(Connection.connect, **self.options, cursor_factory=psycopg.RawCursor)
        )
        connection.adapters.register_loader("numeric", _Sum)
        with ExitStack() as on_failure:
            on_failure.callback(connection.close)
            connection.execute(SESSION)
            on_failure.pop_all()
        return connection

    def prepare(self, connection: Connection) -> None:
        """Make the tables if this is a new store, and refuse one that is not ours to use."""
        if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
            raise StoreError(f"store {self.name}: its encoding is {encoding}. Create the database with ENCODING UTF8.")
        with connection.transaction():
            connection.execute(f"SELECT pg_advisory_xact_lock({lock_key('schema')})")
            names = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'multiagent'").fetchall()
            if not names:
                if not connection.execute("SELECT FROM pg_namespace WHERE nspname = 'multiagent'").rowcount:
                    connection.execute("CREATE SCHEMA multiagent")  # IF NOT EXISTS would need the right to create it
                stamp = f"CREATE TABLE format AS SELECT {FORMAT} AS version, '{os.urandom(4).hex()}' AS store"
                connection.execute(dialect.tables() + stamp)
            elif ("format",) not in names:
                raise StoreError(f"store {self.name}: another program uses its schema 'multiagent'. Name another.")
            version = connection.execute("SELECT version FROM format").fetchall()[0][0]
            check_format(self.name, version)
            if version < FORMAT:  # an earlier release must refuse the events that this one adds
                connection.execute(f"UPDATE format SET version = {FORMAT}")

    def explain(self, error: psycopg.Error) -> str:
        """Only the first line, since the rest may quote a row."""
        said = (error.diag.message_primary or str(error)).partition("\n")[0].rstrip(".")
        unreachable = isinstance(error, psycopg.OperationalError)
        return f"store {self.name}: {said}." + " Check the URL, and that the server is running." * unreachable


def lock_key(about: str) -> int:
    return int.from_bytes(blake2b(about.encode(errors="replace"), digest_size=8).digest()) >> 1


def dropped(connection: Connection) -> bool:
    """Whether the server has closed an idle connection. It costs no round trip."""
    try:
        connection.pgconn.consume_input()  # its reason, if it gave one
        connection.pgconn.consume_input()
    except psycopg.OperationalError:
        return True
    return False
