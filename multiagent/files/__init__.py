"""Team files and role folders. They build the same objects as the Python API."""

from multiagent.files.database import Database, Deps
from multiagent.files.documents import search_documents
from multiagent.files.roles import load_role
from multiagent.files.teams import load_team

__all__ = ["Database", "Deps", "load_role", "load_team", "search_documents"]
