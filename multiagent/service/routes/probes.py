"""For load balancers and monitors."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException

from multiagent.service.access import Bearer, Operator, Running, anyone, matches, operator
from multiagent.service.shapes import Health

public, router = APIRouter(tags=["Operations"]), APIRouter(tags=["Operations"])


@public.get("/health")
async def health() -> Health:
    """The process is alive."""
    return Health()


@public.get("/ready")
async def ready(service: Running) -> Health:
    """It can accept work: the store answers, and it is not shutting down."""
    await service.check()
    return Health()


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request, service: Running, bearer: Bearer) -> Response:
    """For an operator, or with the metrics token."""
    if not (bearer and matches(bearer.credentials, service.options.metrics_token)):
        await operator(await anyone(request, bearer))
    if service.metrics is None:
        raise HTTPException(404, "metrics are turned off")
    service.metrics.queue((state, at) for _, _, state, at in await service.jobs.backlog())
    return Response(service.metrics.text(), media_type=CONTENT_TYPE_LATEST)


@router.get("/openapi.json", include_in_schema=False)
async def openapi(request: Request, caller: Operator) -> object:
    return request.app.openapi() | {"servers": [{"url": request.scope.get("root_path") or "/"}]}
