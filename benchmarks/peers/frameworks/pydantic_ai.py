"""Pydantic AI, with agent delegation. A chat has its message history, and approvals for writes.

A delegate's approval does not reach the caller by itself. As its maintainers advise, the delegating tool keeps the
paused run and asks for approval in its turn.
"""

from collections.abc import AsyncIterable
from typing import Any

from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests, RunContext, Tool
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.peers.frameworks import sdk
from benchmarks.peers.jobs import MODEL, Job, Say, Setup, Specialist, confirmation


async def drain(context: RunContext[None], events: AsyncIterable[object]) -> None:
    async for _ in events:
        pass


async def build(job: Job, setup: Setup) -> Say:
    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=sdk.client(setup)))
    output = [str, DeferredToolRequests] if job.is_chat else str

    async def run(agent: Any, text: str, earlier: Any, **options: Any) -> Any:
        """Go on from an earlier run. If that is waiting, the customer has approved."""
        options |= {"message_history": earlier and earlier.all_messages()}
        if earlier and isinstance(earlier.output, DeferredToolRequests):
            return await agent.run(deferred_tool_results=earlier.output.build_results(approve_all=True), **options)
        return await agent.run(text, event_stream_handler=drain if setup.stream else None, **options)

    def as_tool(worker: Specialist) -> Tool[None]:
        tools = [Tool(t, requires_approval=job.is_chat and t.__name__ in job.writes) for t in worker.tools]
        agent = Agent(model, name=worker.name, instructions=worker.instructions, tools=tools, output_type=output)
        paused: dict[str, Any] = {}

        async def delegate(context: RunContext[None], task: str) -> str:
            result = await run(agent, task, paused.pop(context.tool_call_id, None), usage=context.usage)
            if isinstance(result.output, str):
                return result.output
            paused[context.tool_call_id], call = result, result.output.approvals[0]
            raise ApprovalRequired({"question": confirmation(call.tool_name, call.args)})

        return Tool(delegate, name=worker.name, description=worker.description)

    tools = [as_tool(worker) for worker in job.workers]
    supervisor = Agent(model, name="supervisor", instructions=job.supervisor, tools=tools, output_type=output)
    latest: dict[str, Any] = {}

    async def say(conversation: str, text: str) -> str:
        result = await run(supervisor, text, latest.get(conversation))
        if job.is_chat:
            latest[conversation] = result
        if isinstance(result.output, str):
            return result.output
        return str(next(iter(result.output.metadata.values()))["question"])

    return say
