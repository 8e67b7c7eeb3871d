"""What a customer may do with their own conversations, and an operator with anyone's."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from starlette.exceptions import HTTPException

from multiagent.service import reading
from multiagent.service.access import Anyone, Caller, Running
from multiagent.service.delivery import ResponseDelivery
from multiagent.service.exchange import ACCEPTS, MAX_SEQ, STREAM, Asking, Exchange, Named, Resume, counted
from multiagent.service.following import EventStream, Follower
from multiagent.service.jobs import Job
from multiagent.service.service import Service
from multiagent.service.shapes import CustomerDecisionBody, Heading, JobView, Name, NewMessage, Transcript
from multiagent.service.views import find_last_reply_seq
from multiagent.service.work import CustomerDecision

router = APIRouter(prefix="/v1", tags=["Conversations"])
After = Annotated[int, Query(ge=0, le=MAX_SEQ, description="Only what follows this seq.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
Acknowledge = Annotated[
    bool, Query(description="With an operator's token: the caller shows these replies to the customer.")
]
EMPTY_DECISION_BODY = CustomerDecisionBody()
STREAMS: dict[str, Any] = {"response_class": Response, "responses": STREAM, "dependencies": [Depends(counted)]}


@router.post("/messages", **ACCEPTS)
async def send_message(body: NewMessage, exchange: Asking) -> Response:
    """Send a message, and wait for its reply, stream it, or come back for it."""
    return await exchange.submit(*exchange.message(body))


@router.post("/approvals/{id}/confirm", **ACCEPTS)
async def confirm_action(id: Named, exchange: Asking, body: CustomerDecisionBody = EMPTY_DECISION_BODY) -> Response:
    """As the conversation's customer, approve one of a reply's `approvals`, and continue its turn."""
    return await _submit_decision(exchange, "confirm", id, body)


@router.post("/approvals/{id}/decline", **ACCEPTS)
async def decline_action(id: Named, exchange: Asking, body: CustomerDecisionBody = EMPTY_DECISION_BODY) -> Response:
    """As the conversation's customer, reject one of a reply's `approvals`, or withdraw it from an operator."""
    return await _submit_decision(exchange, "decline", id, body)


@router.get("/conversations")
async def list_conversations(
    service: Running,
    caller: Anyone,
    user: Name | None = None,
    before: Annotated[float, Query(allow_inf_nan=False, description="The last `updated` of a page.")] = 1e18,
    limit: Limit = 50,
) -> list[Heading]:
    """Newest first. A customer gets only their own."""
    return await reading.headings(service, caller.customer or user, before, limit)


@router.get("/conversations/{conversation}")
async def read_conversation(
    conversation: Named,
    request: Request,
    service: Running,
    caller: Anyone,
    after: After = 0,
    limit: Limit = 200,
    acknowledge: Acknowledge = False,
) -> Transcript:
    row = await service.team.store.row(conversation, caller.customer)
    transcript = await reading.transcript(service, conversation, row, caller, after, limit)
    delivery = ResponseDelivery(request, service.team.store.database, acknowledge or not caller.operator)
    await delivery.record_reply(row, find_last_reply_seq(transcript.messages))
    return transcript


@router.get("/conversations/{conversation}/events", **STREAMS)
async def follow_conversation(
    conversation: Named,
    request: Request,
    service: Running,
    caller: Anyone,
    after: After = 0,
    last: Resume = 0,
    acknowledge: Acknowledge = False,
) -> Response:
    """All that happens, including operators' and late replies. It stays open."""
    row = await service.team.store.row(conversation, caller.customer)
    delivery = ResponseDelivery(request, service.team.store.database, acknowledge or not caller.operator)
    return EventStream(Follower(service, caller, conversation, row, last or after, None, delivery).frames())


@router.get("/conversations/{conversation}/jobs/{id}")
async def read_job(conversation: Named, id: Named, request: Request, service: Running, caller: Anyone) -> JobView:
    job = await _job(service, conversation, id, caller)
    view = await reading.job_view(service, job, caller)
    delivery = ResponseDelivery(request, service.team.store.database, job.request.work.from_customer)
    await delivery.record_reply(job.row, job.answer if view.reply else None)
    return view


@router.get("/conversations/{conversation}/jobs/{id}/events", **STREAMS)
async def follow_job(
    conversation: Named, id: Named, request: Request, service: Running, caller: Anyone, last: Resume = 0
) -> Response:
    """The job's events. The last is the finished job."""
    job = await _job(service, conversation, id, caller)
    delivery = ResponseDelivery(request, service.team.store.database, job.request.work.from_customer)
    return EventStream(Follower(service, caller, conversation, job.row, last, job, delivery).frames())


@router.post("/conversations/{conversation}/cancel")
async def cancel(conversation: Named, service: Running, caller: Anyone) -> list[JobView]:
    """Stop the messages that are not yet answered. A write that has started is finished and reported."""
    await service.team.store.row(conversation, caller.customer)
    return [await reading.job_view(service, job, caller) for job in await service.cancel(conversation)]


async def _submit_decision(
    exchange: Exchange, kind: Literal["confirm", "decline"], approval_id: str, body: CustomerDecisionBody
) -> Response:
    caller = exchange.caller
    if not caller.operator and body.user not in (None, caller.user):
        raise HTTPException(403, "only an operator can give user")
    decision = CustomerDecision(kind=kind, item=approval_id, user=caller.customer or body.user)
    conversation = await _find_decision_conversation(exchange, decision)
    exchange.gate.count("messages", decision.user or f"/{conversation}")
    return await exchange.submit(conversation, decision)


async def _find_decision_conversation(exchange: Exchange, decision: CustomerDecision) -> str:
    """Another user's approval gets the same 404 as an unknown id, so that its existence stays hidden."""
    for item in await exchange.service.team.store.inbox(decision.item):
        if item.kind == "approval" and item.user == decision.user:
            if decision.kind == "confirm" and item.approver != "customer":
                raise HTTPException(409, "this approval waits for an operator, so the customer can only decline it")
            return item.conversation
    job = await exchange.service.jobs.about(exchange.key, decision.item) if exchange.key else None
    if job and isinstance(job.request.work, CustomerDecision) and job.request.work.user == decision.user:
        return job.conversation  # a resend, after the first request closed the approval
    raise HTTPException(404, "this user has no pending approval with this id. It may have been decided or withdrawn.")


async def _job(service: Service, conversation: str, id: str, caller: Caller) -> Job:
    await service.team.store.row(conversation, caller.customer)
    if not reading.visible(job := await service.jobs.get(conversation, id), caller):
        raise HTTPException(404, "there is no such job")
    return job
