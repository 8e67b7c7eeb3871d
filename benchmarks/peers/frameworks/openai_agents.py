"""OpenAI Agents, with agents as tools or with handoffs. A chat has a session, and approvals for writes."""

from typing import Any

from agents import Agent, ModelSettings, OpenAIChatCompletionsModel, Runner, SQLiteSession, function_tool

from benchmarks.peers.frameworks import sdk
from benchmarks.peers.jobs import MODEL, Job, Say, Setup, confirmation


async def ignore(event: object) -> None:
    pass


async def build(job: Job, setup: Setup) -> Say:
    model = OpenAIChatCompletionsModel(MODEL, sdk.client(setup))
    shared = {"model": model, "model_settings": ModelSettings(include_usage=True)}
    workers = [
        Agent(
            name=w.name,
            handoff_description=w.description,
            instructions=w.instructions,
            tools=[function_tool(t, needs_approval=t.__name__ in job.writes) for t in w.tools],
            **shared,
        )
        for w in job.workers
    ]
    supervisor = Agent(name="supervisor", instructions=job.supervisor, **shared)
    if setup.variant == "handoffs":
        for agent in (supervisor, *workers):
            agent.handoffs = [worker for worker in workers if worker is not agent]
    else:
        on_stream = ignore if setup.stream else None
        supervisor.tools = [w.as_tool(w.name, w.handoff_description, on_stream=on_stream) for w in workers]
    paused: dict[str, Any] = {}
    speaking: dict[str, Any] = {}

    async def say(conversation: str, text: str) -> str:
        session = SQLiteSession(conversation, "agents.db") if setup.stored else None
        agent, request = speaking.get(conversation, supervisor), paused.pop(conversation, text)
        if setup.stream:
            result = Runner.run_streamed(agent, request, session=session)
            async for _ in result.stream_events():
                pass
        else:
            result = await Runner.run(agent, request, session=session)
        if session:
            session.close()
        if job.is_chat:
            speaking[conversation] = result.last_agent
        if not result.interruptions:
            return str(result.final_output)
        call, paused[conversation] = result.interruptions[0], result.to_state()
        paused[conversation].approve(call)
        return confirmation(call.name, call.arguments)

    return say
