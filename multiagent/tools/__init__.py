"""What workers can do in the world."""

from multiagent.tools.schema import Grounded, Ungrounded
from multiagent.tools.signature import Context
from multiagent.tools.tool import Tool, Toolset, as_tool, tool

__all__ = ["Context", "Grounded", "Tool", "Toolset", "Ungrounded", "as_tool", "tool"]
