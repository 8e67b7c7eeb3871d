"""The checks that every tool call passes, and the running of reads."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from multiagent.agents.writes import recover, write
from multiagent.records.base import Json, as_text, clip
from multiagent.records.calls import ToolCall
from multiagent.records.errors import unknown
from multiagent.records.events import ToolEnd, ToolStart
from multiagent.records.handoffs import Report
from multiagent.runtime.builtin_tools import BuiltinTool
from multiagent.runtime.context import Turn
from multiagent.runtime.invocation import Invocation
from multiagent.tools import Tool
from multiagent.tools.schema import Invalid


async def use(
    turn: Turn,
    worker: str,
    path: str,
    tools: Mapping[str, Tool],
    call: ToolCall,
    vouched: Collection[str] = (),
    flow_id: str = "",
) -> ToolEnd | Report:
    """The call's record, or a pause if it waits for a person. `vouched` arguments are from code, not a model."""
    if stored := turn.journal.find(ToolEnd, path):
        return stored
    tool = tools.get(call.name)
    if tool and not isinstance(tool, BuiltinTool):
        tool = turn.crew.outside.tool(tool)
    job = Invocation(turn, worker, path, call, writes=bool(tool and tool.writes), flow_id=flow_id)
    if (intent := turn.journal.find(ToolStart, path)) and intent.key:
        return await recover(job, tool, intent)
    if call.malformed is not None:
        return await job.refuse("malformed")
    if tool is None:
        return await job.refuse("unknown_tool", problem=unknown("tool", clip(call.name, 80), tools))
    try:
        values = tool.parse(call.arguments)
        if refusal := await _ground(job, tool, vouched):
            return refusal
        # After grounding, since what a hook puts in is the application's word; before approval, which binds to it.
        changed = await turn.hook("before_tool", worker, call)
        if changed is not call:
            job.call, values = call.model_copy(update={"arguments": changed.arguments}), tool.parse(changed.arguments)
    except Invalid as problem:
        return await job.refuse("invalid", problem=problem)
    except Exception as error:  # from a hook, or a validator in the tool's own types
        return await job.fail("refused", error)
    return await (write if tool.writes else _read)(job, tool, values)


async def _ground(job: Invocation, tool: Tool, vouched: Collection[str]) -> ToolEnd | None:
    turn = job.turn
    identifiers = [found for found in tool.identifiers(job.call.arguments) if found[0][0] not in vouched]

    def doubtful() -> dict[str, str]:
        return {
            f"{keys[-1]} {clip(as_text(value), 80)!r}": standing
            for keys, value in identifiers
            if (standing := turn.evidence.standing(keys[-1], value, writes=tool.writes)) != "grounded"
        }

    if not doubtful():
        return None
    await turn.load_earlier_evidence()
    if not doubtful():
        return None
    # A compaction or a later result may have displaced the source, so read the whole journal before refusing.
    async with turn.locks["history"]:
        if not turn.evidence.complete and turn.journal.turn > 1:
            turn.learn(await turn.bus.store.events(turn.bus.lease.row, types=("message", "tool_end", "cached")))
            turn.evidence.complete = True
    if found := doubtful():
        return await job.refuse("ungrounded" if "unknown" in found.values() else "other_kind", values=", ".join(found))
    return None


async def _read(job: Invocation, tool: Tool, values: Json) -> ToolEnd:
    turn = job.turn
    if not await job.admitted(tool):
        return await job.refuse("rate_limited")
    seconds = min(tool.timeout, turn.time_left())
    await turn.bus.publish(ToolStart(path=job.path, worker=job.worker, tool=tool.name, arguments=job.call.arguments))
    context = replace(turn.context(), deps=job) if isinstance(tool, BuiltinTool) else turn.context()
    try:
        result = await job.run(tool, context, values, seconds)
    except Exception as error:
        return await job.fail("error", error)
    return await job.end("ok", result)
