"""A team on many machines. Postgres holds everything; Temporal decides which worker runs what, and when."""

from importlib.util import find_spec

from multiagent.records.errors import missing_extra

if not all(map(find_spec, ("temporalio", "psycopg", "fastapi"))):
    raise missing_extra("cluster", "Running on many machines")

from multiagent.cluster.replica import create_replica
from multiagent.cluster.worker import run_worker

__all__ = ["create_replica", "run_worker"]
