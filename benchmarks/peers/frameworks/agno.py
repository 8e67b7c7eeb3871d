"""Agno: a Team in its coordinate mode. A chat has its session's history (by default three runs) and confirmations."""

from typing import Any

from agno.agent import Agent
from agno.models.openai import OpenAIChat
from agno.team import Team
from agno.tools import tool

from benchmarks.peers.frameworks import sdk
from benchmarks.peers.jobs import MODEL, Job, Say, Setup, confirmation


async def build(job: Job, setup: Setup) -> Say:
    shared = {"model": OpenAIChat(id=MODEL, async_client=sdk.client(setup)), "telemetry": False}
    db = None
    if setup.stored:
        from agno.db.sqlite import SqliteDb

        db = SqliteDb(db_file="agno.db")

    def declared(function: Any) -> Any:
        return (
            tool(requires_confirmation=True)(function) if job.is_chat and function.__name__ in job.writes else function
        )

    members = [
        Agent(
            id=w.name,
            name=w.name,
            role=w.description,
            instructions=w.instructions,
            tools=[*map(declared, w.tools)],
            **shared,
        )
        for w in job.workers
    ]
    team = Team(
        name="desk", members=members, instructions=job.supervisor, db=db, add_history_to_context=job.is_chat, **shared
    )
    paused: dict[str, Any] = {}

    async def say(conversation: str, text: str) -> str:
        if setup.stream:
            events = team.arun(text, session_id=conversation, stream=True)
            return "".join([event.content or "" async for event in events if event.event == "TeamRunContent"])
        if run := paused.pop(conversation, None):
            for requirement in run.active_requirements:
                requirement.confirm()
            run = await team.acontinue_run(run)
        else:
            run = await team.arun(text, session_id=conversation, user_id=job.user)
        if not run.is_paused:
            return str(run.content)
        paused[conversation] = run
        call = run.active_requirements[0].tool_execution
        return confirmation(call.tool_name, call.tool_args)

    return say
