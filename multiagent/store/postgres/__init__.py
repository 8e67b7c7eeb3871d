"""The store on a PostgreSQL server."""

from multiagent.store.postgres.database import Postgres

__all__ = ["Postgres"]
