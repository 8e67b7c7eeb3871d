"""The runtime's own tools, offered only when they can be of use."""

from collections.abc import Callable
from functools import cache
from typing import Any, Literal

from multiagent.records.errors import ToolError
from multiagent.records.events import Decided
from multiagent.records.handoffs import Handoff
from multiagent.records.scene import CANNOT_FINISH, DELEGATE, FORWARD, READ_MORE, REMEMBER, WITHDRAW
from multiagent.records.shorten import RESULT_LIMIT, page
from multiagent.records.text import spaced
from multiagent.runtime.context import Turn
from multiagent.runtime.invocation import Invocation
from multiagent.tools import Context, Tool

# `forward` is not here: only the supervisor has it, so a worker's own tool may use that name.
RESERVED = frozenset({CANNOT_FINISH, DELEGATE, READ_MORE, REMEMBER, WITHDRAW})


class BuiltinTool(Tool):
    """Its `ctx.deps` is the Invocation."""


def cannot_finish(why: Literal["need_info", "not_my_job", "need_human"], message: str) -> None:
    """need_info: ask the customer for all missing values. not_my_job: hand back to the supervisor; write any answer \
for the customer beside this call. need_human: pass to a person."""


def forward(workers: list[str], text: str = "") -> None:
    """Reply with these workers' latest reports, unchanged, and then `text`."""


async def read_more(ctx: Context, result: str, start: int = 0, find: str = "") -> str:
    """Read a shortened result in full from entry `start`, or only its entries that contain `find`."""
    job: Invocation = ctx.deps
    value = await job.turn.readers[job.path.rpartition("/tool/")[0]](result)
    text, stop, total = page(value, RESULT_LIMIT - 200, max(start, 0), find)
    return f"{text}\n{job.turn.phrase('page', start=start, end=stop, total=total)}"


async def remember(ctx: Context, quote: str) -> str:
    """Keep a lasting preference, in the customer's exact words."""
    turn: Turn = ctx.deps.turn
    # Checked, so that a tool result cannot plant a memory.
    if not spaced(quote) or not any(f" {spaced(quote)} " in f" {spaced(said.text)} " for said in turn.journal.messages):
        raise ToolError("quote the customer's message exactly")
    if turn.memory:
        await turn.memory.prefers(quote, ctx.now.timestamp())
    return "Kept."


async def withdraw(ctx: Context, request: int) -> str:
    """Cancel a pending request, by its number, if the customer no longer wants it."""
    turn: Turn = ctx.deps.turn
    approvals = turn.journal.pending
    if not 1 <= request <= len(approvals):
        raise ToolError(f"there is no pending request {request}")
    approval = approvals[request - 1]
    if approval.id in turn.bus.recap.waiting:
        await turn.bus.publish(Decided(turn=approval.turn, id=approval.id, verdict="cancelled", by="customer"))
    return "Withdrawn."


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    CANNOT_FINISH: cannot_finish,
    FORWARD: forward,
    READ_MORE: read_more,
    REMEMBER: remember,
    WITHDRAW: withdraw,
}


@cache
def get_builtin_tool(name: str) -> BuiltinTool:
    return BuiltinTool(_FUNCTIONS[name], writes=False)


def get_customer_tools(turn: Turn, handoff: Handoff, *, expects_follow_up: bool = False) -> dict[str, Tool]:
    """The tools of an agent that hears the customer directly.

    With `expects_follow_up`, it gets `remember` early, since a change of tools would miss the prompt cache.
    """
    names = [REMEMBER] * bool(turn.memory and (handoff.direct or expects_follow_up))
    names += [WITHDRAW] * bool(turn.journal.pending and handoff.direct)
    return {name: get_builtin_tool(name) for name in names}
