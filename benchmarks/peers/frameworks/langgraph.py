"""LangGraph through `create_agent`, with subagents as tools. A chat has a checkpointer and interrupts for writes."""

from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.types import Command

from benchmarks.peers.frameworks import sdk
from benchmarks.peers.jobs import API_KEY, MODEL, Job, Say, Setup, Specialist, confirmation


async def build(job: Job, setup: Setup) -> Say:
    model = ChatOpenAI(
        model=MODEL,
        base_url=setup.base_url,
        api_key=API_KEY,
        use_responses_api=False,
        stream_usage=True,
        http_async_client=sdk.http_client(setup),
    )
    middleware = [HumanInTheLoopMiddleware(dict.fromkeys(job.writes, True))] if job.is_chat else []
    saver = None
    if setup.stored:
        import aiosqlite
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        saver = AsyncSqliteSaver(await aiosqlite.connect("langgraph.db"))

    def as_tool(worker: Specialist) -> Any:
        agent = create_agent(model, worker.tools, system_prompt=worker.instructions, middleware=middleware)

        @tool(worker.name, description=worker.description)
        async def delegate(task: str) -> str:
            return str((await agent.ainvoke({"messages": [("user", task)]}))["messages"][-1].text)

        return delegate

    supervisor = create_agent(model, [*map(as_tool, job.workers)], system_prompt=job.supervisor, checkpointer=saver)
    paused: dict[str, Any] = {}

    async def say(conversation: str, text: str) -> str:
        request = paused.pop(conversation, None) or {"messages": [("user", text)]}
        options = {"configurable": {"thread_id": conversation}} if saver else None
        if setup.stream:
            events = supervisor.astream(request, options, stream_mode="messages", subgraphs=True)
            return "".join([chunk.text async for namespace, (chunk, _) in events if not namespace])
        state = await supervisor.ainvoke(request, options)
        if "__interrupt__" not in state:
            return str(state["messages"][-1].text)
        paused[conversation] = Command(resume={"decisions": [{"type": "approve"}]})
        call = state["__interrupt__"][0].value["action_requests"][0]
        return confirmation(call["name"], call["args"])

    return say
