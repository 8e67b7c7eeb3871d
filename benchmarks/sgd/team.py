"""A team with one worker for each service, and no instructions."""

from collections.abc import Callable
from datetime import datetime

from benchmarks.sgd.cached_model import TIMEOUT_SECONDS, CachedModel
from benchmarks.sgd.corpus import SERVICES, TODAY, Json, Split, load_schemas
from benchmarks.sgd.replay import replay_dialogue
from benchmarks.sgd.services import RecordedBackend, ToolDefinition, build_tool_definitions
from multiagent import Budget, Model, Team, Tool, Worker, tool


def create_tool(definition: ToolDefinition, call_tool: Callable[[ToolDefinition, Json], object]) -> Tool:
    async def run_tool(**arguments: object) -> object:
        return call_tool(definition, arguments)

    name, description, parameters = definition.name, definition.description, definition.parameters
    if definition.writes:
        return tool.write(name=name, description=description, parameters=parameters, approval="customer")(run_tool)
    return tool.read(name=name, description=description, parameters=parameters)(run_tool)


def create_team(workers: list[Worker], model: Model) -> Team:
    return Team(
        workers,
        model=model,
        store=":memory:",
        budget=Budget(seconds=TIMEOUT_SECONDS),
        clock=lambda: datetime.fromisoformat(f"{TODAY}T09:00"),
    )


async def run_team(dialogue: Json, split: Split, model: CachedModel) -> Json:
    backend = RecordedBackend(dialogue)
    workers = [
        Worker(
            service.lower(),
            load_schemas()[service]["description"],
            tools=[create_tool(definition, backend.call_tool) for definition in build_tool_definitions(service)],
        )
        for service in SERVICES[split]
    ]
    uncached_token_counts: list[int] = []
    async with create_team(workers, model) as team:

        async def send_message(message: str) -> str:
            model.completions.clear()
            result = await team.run(message, conversation="replay")
            usages = [completion.usage for completion in model.completions]
            uncached_token_counts.append(sum(usage.input_tokens - usage.cache_read_tokens for usage in usages))
            return result.reply

        outcome = await replay_dialogue(backend, send_message)
    return outcome | {"uncached_token_counts": uncached_token_counts}
