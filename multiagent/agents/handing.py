"""Gives a handoff to an agent and gets its report: the one way in which any agent is run."""

from collections.abc import Awaitable, Sequence

from multiagent import logs
from multiagent.records.errors import ConfigError, MultiagentError, OutOfBudget, StoreError
from multiagent.records.events import HandedOff, Reported
from multiagent.records.handoffs import Handoff, Report
from multiagent.runtime.context import Handler, Turn

URGENCY = ("in_doubt", "escalated", "needs_approval", "needs_input", "out_of_budget")


async def hand_over(turn: Turn, agent: Handler, handoff: Handoff) -> Report:
    """A failure becomes a report, so that it costs no other agent its result."""
    if reported := turn.journal.find(Reported, handoff.id):
        return reported.report
    report = await safely(agent.name, _hooked(turn, agent, handoff))
    if not report.paused:
        await turn.bus.publish(Reported(path=handoff.id, worker=agent.name, report=report))
    return report


async def _hooked(turn: Turn, agent: Handler, handoff: Handoff) -> Report:
    if handed := turn.journal.find(HandedOff, handoff.id):
        handoff = handed.handoff
    else:
        changed = await turn.hook("before_handoff", agent.name, handoff)
        if changed is not handoff:
            handoff = changed.model_copy(update={"id": handoff.id, "worker": handoff.worker})
        await turn.bus.publish(HandedOff(path=handoff.id, handoff=handoff))
    if "before_handoff" in turn.crew.hooks:
        turn.evidence.extend(fact for fact in handoff.facts if fact.source == "caller")
    report = await agent.handle(turn, handoff)
    return report if report.paused else await turn.hook("after_handoff", handoff, report)


async def safely(name: str, work: Awaitable[Report]) -> Report:
    try:
        return await work
    except StoreError, ConfigError:
        raise
    except MultiagentError as error:
        return failure(error)
    except Exception as error:
        logs.fault("agent_failed", error, agent=name)
        return Report(status="failed", reason=f"it raised {type(error).__name__}")


def failure(error: MultiagentError) -> Report:
    return Report(status="out_of_budget" if isinstance(error, OutOfBudget) else "failed", reason=str(error))


def most_urgent(reports: Sequence[Report]) -> Report | None:
    """The report that stops the work, if any does. Its text has every open question."""
    stops = sorted((r for r in reports if r.status in URGENCY), key=lambda report: URGENCY.index(report.status))
    if not stops:
        return None
    return stops[0].model_copy(update={"text": joined(*(report.text for report in stops))})


def joined(*texts: str) -> str:
    return "\n\n".join(dict.fromkeys(filter(None, texts)))
