"""Microsoft Agent Framework, with agents as tools. A person cannot approve a call inside one, so it has no chat."""

from typing import Any

from agent_framework import Agent, tool
from agent_framework.openai import OpenAIChatCompletionClient

from benchmarks.peers.frameworks import sdk
from benchmarks.peers.jobs import MODEL, Job, Say, Setup, Specialist


async def build(job: Job, setup: Setup) -> Say:
    client = OpenAIChatCompletionClient(MODEL, async_client=sdk.client(setup))

    def as_tool(worker: Specialist) -> Any:
        agent = Agent(client, worker.instructions, name=worker.name, tools=[tool(t) for t in worker.tools])
        if setup.stream:
            return agent.as_tool(description=worker.description)

        # `as_tool` always streams the worker, which costs more.
        async def delegate(task: str) -> str:
            return str((await agent.run(task)).text)

        return tool(delegate, name=worker.name, description=worker.description)

    supervisor = Agent(client, job.supervisor, name="supervisor", tools=[as_tool(w) for w in job.workers])

    async def say(conversation: str, text: str) -> str:
        if setup.stream:
            return "".join([update.text async for update in supervisor.run(text, stream=True)])
        return str((await supervisor.run(text)).text)

    return say
