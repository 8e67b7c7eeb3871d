"""Supervisor-worker agent teams. The model proposes; code decides."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from multiagent.agents.cache import Cache as Cache
    from multiagent.agents.flows import Flow as Flow
    from multiagent.agents.flows import Step as Step
    from multiagent.agents.function import as_agent as as_agent
    from multiagent.agents.review import Draft as Draft
    from multiagent.agents.review import Reviewer as Reviewer
    from multiagent.agents.review import sourced as sourced
    from multiagent.agents.worker import Worker as Worker
    from multiagent.budget import Budget as Budget
    from multiagent.models import Model as Model
    from multiagent.models import ScriptedModel as ScriptedModel
    from multiagent.records.calls import Settings as Settings
    from multiagent.records.errors import AccessError as AccessError
    from multiagent.records.errors import ConfigError as ConfigError
    from multiagent.records.errors import Escalate as Escalate
    from multiagent.records.errors import MissingDepsError as MissingDepsError
    from multiagent.records.errors import ModelError as ModelError
    from multiagent.records.errors import MultiagentError as MultiagentError
    from multiagent.records.errors import Refused as Refused
    from multiagent.records.errors import StateError as StateError
    from multiagent.records.errors import StoreError as StoreError
    from multiagent.records.errors import ToolError as ToolError
    from multiagent.records.events import Event as Event
    from multiagent.records.handoffs import Fact as Fact
    from multiagent.records.handoffs import Handoff as Handoff
    from multiagent.records.handoffs import Report as Report
    from multiagent.records.results import Approval as Approval
    from multiagent.records.results import Result as Result
    from multiagent.records.results import Status as Status
    from multiagent.team import Team as Team
    from multiagent.text.masking import mask as mask
    from multiagent.tools import Context as Context
    from multiagent.tools import Grounded as Grounded
    from multiagent.tools import Tool as Tool
    from multiagent.tools import Ungrounded as Ungrounded
    from multiagent.tools import tool as tool
    from multiagent.tools.mcp import MCPServer as MCPServer
    from multiagent.tools.openapi import OpenAPI as OpenAPI

# Imported on first use, so that `multiagent --help` does not pay for the runtime.
_MODULES = {
    "agents.cache": "Cache",
    "agents.flows": "Flow Step",
    "agents.function": "as_agent",
    "agents.review": "Draft Reviewer sourced",
    "agents.worker": "Worker",
    "budget": "Budget",
    "models": "Model ScriptedModel",
    "records.calls": "Settings",
    "records.errors": "AccessError ConfigError Escalate MissingDepsError ModelError MultiagentError Refused "
    "StateError StoreError ToolError",
    "records.events": "Event",
    "records.handoffs": "Fact Handoff Report",
    "text.masking": "mask",
    "records.results": "Approval Result Status",
    "team": "Team",
    "tools": "Context Grounded Tool Ungrounded tool",
    "tools.mcp": "MCPServer",
    "tools.openapi": "OpenAPI",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'multiagent' has no attribute {name!r}")
        return getattr(import_module(f"multiagent.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
