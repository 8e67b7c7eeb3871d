"""Constrained decoding (`guided=True`): an ordinary Request, answered in small steps under a grammar.

The model makes every decision about language. Each step extends the previous prompt, so the server's cache hits.
"""

from multiagent.models.backend import Ask
from multiagent.models.constrained.confirmation import classify_answer
from multiagent.models.constrained.session import Session
from multiagent.models.constrained.supervisor import decode_supervisor_step
from multiagent.models.constrained.worker import decode_worker_step
from multiagent.records.calls import Completion, Request

__all__ = ["decode_request"]


async def decode_request(request: Request, send_request: Ask) -> Completion:
    """Return the completion that a model with native tool calls would give for `request`."""
    session = Session(request, send_request)
    if request.confirmation:
        completion = await classify_answer(session, request.confirmation)
    elif request.scene and request.scene.role == "supervisor":
        completion = await decode_supervisor_step(session, request.scene)
    else:
        completion = await decode_worker_step(session)
    return session.finalize_completion(completion)
