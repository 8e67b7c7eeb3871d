"""Puts the app together."""

import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware

from multiagent.service import console
from multiagent.service.access import Authenticate, Gate, hosted_by
from multiagent.service.dispatch import Dispatcher, Embedded
from multiagent.service.guard import Guard
from multiagent.service.options import Options
from multiagent.service.problems import handle_errors
from multiagent.service.routes import chat, customers, operators, probes
from multiagent.service.runner import Runner
from multiagent.service.service import Service
from multiagent.service.shapes import Problem
from multiagent.team import Team


def create_app(
    team: Team,
    options: Options | None = None,
    *,
    authenticate: Authenticate | None = None,
    reload: Callable[[], Team] | None = None,
    dispatcher: Callable[[Runner], Dispatcher] = Embedded,
) -> FastAPI:
    """An app to run or to mount. `app.state.lifespan` is for the host app's, and `app.state.token` the operator's.

    `authenticate` is a FastAPI dependency that gives a `Caller`, or None to leave it to the bearer token.
    """
    options = options or Options()
    service = Service(team, options, dispatcher, reload)

    @asynccontextmanager
    async def lifespan(_: object = None) -> AsyncIterator[None]:
        async with service:
            yield

    app = FastAPI(
        title="multiagent",
        version="1",
        lifespan=lifespan,
        max_body_size=options.max_body,
        openapi_url=None,
        responses={"default": {"model": Problem, "description": "Refused, or unavailable"}},
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        # FastAPI's own logs would export a rejected body, and its inner spans would outnumber the team's.
        # Only a POST starts work. The other requests' URLs hold users' ids and the words that operators search for.
        telemetry={"logs": False, "operation_spans": False, "exclude": lambda scope: scope.get("method") != "POST"},
    )
    token = options.token or (None if authenticate else secrets.token_urlsafe(24))
    app.state.service, app.state.lifespan, app.state.token = service, lifespan, token
    app.state.gate = Gate(options, token)
    signing_in = [hosted_by(authenticate)] if authenticate else []
    handle_errors(app)
    app.include_router(probes.public)
    for routes in (customers, chat, operators, probes, console):
        app.include_router(routes.router, dependencies=signing_in)
    if options.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=options.origins,
            allow_methods=["*"],
            allow_headers=["*"],
            allow_credentials=True,
            expose_headers=["Retry-After", "X-Conversation-Id"],
        )
    # A host that signs callers in has its own address, and its own say over it.
    app.add_middleware(Guard, service=service, any_host=bool(authenticate) and not options.hosts)
    return app
