"""Errors as HTTP answers. A customer is told nothing that names the inside of the service."""

from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from multiagent import logs
from multiagent.records.base import clip
from multiagent.records.errors import AccessError, ConfigError, MultiagentError, StateError

NOT_FOUND = "there is no such conversation"


def busy(status: int, message: str, seconds: int = 5) -> HTTPException:
    return HTTPException(status, message, {"Retry-After": str(seconds)})


def answer(problem: HTTPException) -> JSONResponse:
    """In the shape that OpenAI's clients read."""
    message = problem.detail.encode(errors="replace").decode()
    error = {"type": HTTPStatus(problem.status_code).name.lower(), "message": message}
    return JSONResponse({"error": error}, problem.status_code, problem.headers)


def handle_errors(app: FastAPI) -> None:
    for kind in (HTTPException, RequestValidationError, MultiagentError):
        app.add_exception_handler(kind, _handle)


async def _handle(request: Request, error: Exception) -> JSONResponse:
    match error:
        case HTTPException():
            return answer(error)
        case RequestValidationError(body=bytes()):  # it was left unparsed
            return answer(HTTPException(422, "send the body as JSON, with the header Content-Type: application/json"))
        case RequestValidationError():
            faults = (f"{clip('.'.join(map(str, fault['loc'])), 80)}: {fault['msg']}" for fault in error.errors()[:5])
            return answer(HTTPException(422, "; ".join(faults)))
        case ConfigError():
            return answer(HTTPException(422, str(error)))
        case AccessError() | StateError():  # alike, so that a customer cannot tell whose conversations exist
            return answer(HTTPException(404, str(error) if request.state.caller.operator else NOT_FOUND))
    logs.fault("request_failed", error)
    return answer(busy(503, "the service cannot reach its store. Try again."))
