"""What only an operator may do."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response
from pydantic import Field
from starlette.exceptions import HTTPException

from multiagent.records.events import Event
from multiagent.records.results import Approval, Doubt, Escalation
from multiagent.service import drafts
from multiagent.service.access import Operator, Running, operator
from multiagent.service.exchange import ACCEPTS, Asking, Exchange, Named
from multiagent.service.routes.customers import After, Limit
from multiagent.service.shapes import (
    Decision,
    Draft,
    Edit,
    Forgotten,
    OperatorReply,
    Settlement,
    Signed,
    TeamView,
    WorkerView,
)
from multiagent.service.work import Decide, Release, Say, Transfer

router = APIRouter(prefix="/v1", tags=["Operators"], dependencies=[Depends(operator)])
Entry = Annotated[Approval | Doubt | Escalation | Draft, Field(discriminator="kind")]
NO_NOTE, NO_EDIT, UNSIGNED = Decision(), Edit(), Signed()


@router.get("/inbox")
async def inbox(service: Running) -> list[Entry]:
    """All that waits for a person, oldest first."""
    items: list[Entry] = [*await service.team.inbox(), *await drafts.waiting(service.team.store)]
    return sorted(items, key=lambda item: item.at)


@router.post("/approvals/{id}/approve", **ACCEPTS)
async def approve(id: Named, exchange: Asking, body: Decision = NO_NOTE) -> Response:
    return await _decide(exchange, "approval", Decide(kind="approve", item=id, by=_by(exchange, body), note=body.note))


@router.post("/approvals/{id}/reject", **ACCEPTS)
async def reject(id: Named, exchange: Asking, body: Decision = NO_NOTE) -> Response:
    return await _decide(exchange, "approval", Decide(kind="reject", item=id, by=_by(exchange, body), note=body.note))


@router.post("/doubts/{id}/settle", **ACCEPTS)
async def settle(id: Named, exchange: Asking, body: Settlement) -> Response:
    """Say whether a write in doubt happened."""
    work = Decide(kind="settle", item=id, by=_by(exchange, body), note=body.note, happened=body.happened)
    return await _decide(exchange, "doubt", work)


@router.post("/drafts/{id}/send", **ACCEPTS)
async def send_draft(id: Named, exchange: Asking, body: Edit = NO_EDIT) -> Response:
    return await _release(exchange, id, body.text, body)


@router.post("/drafts/{id}/discard", **ACCEPTS)
async def discard_draft(id: Named, exchange: Asking, body: Signed = UNSIGNED) -> Response:
    return await _release(exchange, id, "", body)


@router.post("/conversations/{conversation}/take-over", **ACCEPTS)
async def take_over(conversation: Named, exchange: Asking, body: Signed = UNSIGNED) -> Response:
    """The team stays silent until the conversation is handed back."""
    return await exchange.submit(conversation, Transfer(kind="take_over", by=_by(exchange, body)))


@router.post("/conversations/{conversation}/reply", **ACCEPTS)
async def reply(conversation: Named, exchange: Asking, body: OperatorReply) -> Response:
    """Write to the customer. This takes the conversation over."""
    return await exchange.submit(conversation, Say(text=body.text, by=_by(exchange, body)))


@router.post("/conversations/{conversation}/hand-back", **ACCEPTS)
async def hand_back(conversation: Named, exchange: Asking, body: Signed = UNSIGNED) -> Response:
    return await exchange.submit(conversation, Transfer(kind="hand_back", by=_by(exchange, body)))


@router.get("/conversations/{conversation}/journal")
async def read_journal(conversation: Named, service: Running, after: After = 0, limit: Limit = 1000) -> list[Event]:
    """Every stored step, with prompts and tool results."""
    store = service.team.store
    return await store.events(await store.row(conversation), after=after, limit=limit)


@router.get("/team")
async def read_team(service: Running, caller: Operator) -> TeamView:
    team = service.team
    return TeamView(
        name=team.name,
        version=team.version,
        model=team.model.name,
        draft=service.options.draft,
        budget=team.budget,
        workers=[WorkerView(name=name, description=worker.card.description) for name, worker in team.workers.items()],
        operator=caller.user,
    )


@router.post("/reload")
async def reload(service: Running, caller: Operator) -> TeamView:
    """Read the team's file and prompts again. Turns that are running end on the old ones."""
    await service.reload()
    return await read_team(service, caller)


@router.delete("/users/{user:path}")
async def forget(user: Named, service: Running) -> Forgotten:
    """Delete a customer's conversations and memories for good."""
    return Forgotten(conversations=await service.team.forget(user))


def _by(exchange: Exchange, body: Signed) -> str:
    return exchange.caller.user or body.by or "operator"


async def _decide(exchange: Exchange, kind: str, work: Decide) -> Response:
    for item in await exchange.service.team.store.inbox(work.item):
        if item.kind == kind:
            return await exchange.submit(item.conversation, work)
    return await _resent(exchange, work)


async def _release(exchange: Exchange, id: str, text: str | None, body: Signed) -> Response:
    work = Release(item=id, seq=0, text=text, by=_by(exchange, body))
    for draft in await drafts.waiting(exchange.service.team.store, id):
        return await exchange.submit(draft.conversation, work.model_copy(update={"seq": draft.seq}))
    return await _resent(exchange, work)


async def _resent(exchange: Exchange, work: Decide | Release) -> Response:
    if exchange.key and (job := await exchange.service.jobs.about(exchange.key, work.item)):
        return await exchange.submit(job.conversation, work)
    raise HTTPException(404, "nothing of this kind and id is waiting. It may have been decided or withdrawn.")
