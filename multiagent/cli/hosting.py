"""The `serve`, `worker` and `copy-store` commands."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from multiagent.cli.options import Model, Store, TeamFile

Allowed = list[str] | None
KeepPrompts = Annotated[bool, Option(help="Store what each model call saw, for the console.")]
Address = Option(envvar="MULTIAGENT_TEMPORAL", metavar="HOST:PORT", help="The cluster's Temporal server.")


def serve(
    team: TeamFile,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 8000,
    allow_host: Annotated[Allowed, Option(metavar="NAME", help="A name that clients use. Can be repeated.")] = None,
    allow_origin: Annotated[Allowed, Option(metavar="URL", help="A site that may call it. Can be repeated.")] = None,
    draft: Annotated[bool, Option("--draft", help="Hold every reply for an operator.")] = False,
    keep_prompts: KeepPrompts = True,
    model: Model = None,
    store: Store = None,
    temporal: Annotated[str | None, Address] = None,
) -> None:
    """Serve a team over HTTP, with a console for operators.

    Variables such as MULTIAGENT_TOKEN set the other options: see docs/service.md.
    """
    import asyncio

    from multiagent.cli.teams import open_team
    from multiagent.files.code import is_reference
    from multiagent.service import Options, create_app, server, spans
    from multiagent.team import Team

    options = Options.from_environment(hosts=allow_host, origins=allow_origin, draft=draft or None)
    everywhere = host in ("0.0.0.0", "::")
    if not everywhere:
        options = options.model_copy(update={"hosts": (*options.hosts, host)})
    spans.export_from_environment()

    def load() -> Team:
        return open_team(team, model, store=store, keep_prompts=keep_prompts)[0]

    if temporal:
        from multiagent.cluster import create_replica

        app = create_replica(load(), options, temporal=temporal)  # with no reload, which would not reach the workers
    else:
        app = create_app(load(), options, reload=None if is_reference(str(team)) else load)
    with server.listen(host, port) as listener:
        name = "localhost" if everywhere else f"[{host}]" if ":" in host else host
        url = f"http://{name}:{listener.getsockname()[1]}"
        lines = [f"API:     {url}/v1", f"Console: {url}/console/"]
        if not options.token:  # one that was given is a lasting secret, and stays out of logs
            lines[-1] += f"#token={app.state.token}"
            lines.append(f"Token:   {app.state.token}")
        asyncio.run(server.run(app, listener, lambda: print("\n".join(lines), flush=True)))


def worker(
    team: TeamFile,
    temporal: Annotated[str, Address],
    store: Annotated[
        str | None, Option(envvar="MULTIAGENT_STORE", help="A Postgres URL, in place of the team's store.")
    ] = None,
    model: Model = None,
    keep_prompts: KeepPrompts = True,
    metrics_port: Annotated[int | None, Option(min=1, max=65535, help="Serve Prometheus metrics here.")] = None,
    metrics_host: Annotated[str, Option(help="The address for metrics, which need no token.")] = "127.0.0.1",
) -> None:
    """Run the turns that `serve --temporal` accepts.

    SIGTERM lets running turns end first.
    """
    import asyncio
    import signal

    from multiagent.cli.teams import open_team
    from multiagent.cluster import run_worker
    from multiagent.records.errors import ConfigError
    from multiagent.service import Options, process, spans

    options = Options.from_environment()
    spans.export_from_environment()
    loaded, _ = open_team(team, model, store=store, keep_prompts=keep_prompts)
    if metrics_port:
        from prometheus_client import REGISTRY, start_http_server

        from multiagent.service.metrics import Metrics

        Metrics(loaded, REGISTRY)
        try:
            start_http_server(metrics_port, metrics_host)
        except OSError as error:
            raise ConfigError(f"cannot serve metrics on {metrics_host}:{metrics_port}: {error.strerror}.") from None

    def started(concurrency: int) -> None:
        print(f"Working for {loaded.name}, up to {concurrency} turns at once.", flush=True)
        process.tune()

    async def main() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await run_worker(loaded, options, temporal=temporal, stop=stop, started=started)

    asyncio.run(main())


def copy_store(
    source: Annotated[Path, Argument(metavar="FILE", help="A SQLite store that nothing is using.")],
    target: Annotated[str, Argument(metavar="URL", envvar="MULTIAGENT_STORE", help="An empty Postgres database.")],
) -> None:
    """Copy a SQLite store into Postgres, whole or not at all."""
    import asyncio

    from multiagent.records.errors import ConfigError
    from multiagent.store import SQLite, open_database

    if isinstance(open_database(target), SQLite):
        raise ConfigError("the target must be a URL that starts with postgresql://")
    from multiagent.store.postgres.copy import copy_store as copy
    from multiagent.store.postgres.server import Server

    server = Server(target)
    for table, rows in asyncio.run(copy(source, server)).items():
        print(f"{rows:>10,} {table}")
    print(f"Copied to {server.name}.")
