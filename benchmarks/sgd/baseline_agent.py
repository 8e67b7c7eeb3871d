"""One Pydantic AI agent with every tool. It runs in its own environment: SPLIT BASE_URL DIALOGUE_ID."""

import asyncio
import json
import sys
from datetime import date
from typing import Any, cast

from openai import AsyncOpenAI
from pydantic_ai import Agent, AgentRunError, ApprovalRequired, DeferredToolRequests, RunContext, Tool, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.sgd.corpus import SERVICES, TODAY, Json, Split, get_acts, load_dialogues
from benchmarks.sgd.replay import FINAL_ANSWER, replay_dialogue
from benchmarks.sgd.services import RecordedBackend, ToolDefinition, build_tool_definitions

# Told to ask for missing values and for confirmation, the model also asks before a read, and seldom calls a tool.
INSTRUCTIONS = (
    f"You work in customer service. Today is {date.fromisoformat(TODAY):%A}, {TODAY}. Call the tools to do what the "
    "customer asks. Reply briefly."
)
MAX_REQUESTS_PER_MESSAGE = 8
MAX_OUTPUT_TOKENS = 512
TIMEOUT_SECONDS = 3600


def create_tool(definition: ToolDefinition, backend: RecordedBackend) -> Tool[None]:
    async def run_tool(context: RunContext[None], /, **arguments: object) -> object:
        # Tool.from_schema validates nothing, and a real back end would refuse these calls.
        if missing := set(definition.parameters["required"]) - {k for k, v in arguments.items() if v is not None}:
            return f"Error: missing arguments: {sorted(missing)}"
        if unknown := arguments.keys() - definition.parameters["properties"].keys():
            return f"Error: unknown arguments: {sorted(unknown)}"
        if definition.writes and not context.tool_call_approved:
            raise ApprovalRequired
        return backend.call_tool(definition, arguments)

    name = f"{definition.service.lower()}_{definition.name}"  # services share intent names
    return Tool.from_schema(run_tool, name, definition.description, definition.parameters, takes_ctx=True)


def is_approval(backend: RecordedBackend, message: str) -> bool:
    """Pydantic AI leaves the decision to the application, so the baseline gets the corpus's label, which never errs."""
    return message == FINAL_ANSWER or "AFFIRM" in get_acts(backend.dialogue["turns"][backend.turn_index])


async def run_agent(split: Split, base_url: str, dialogue_id: str) -> Json:
    backend = RecordedBackend(next(d for d in load_dialogues(split) if d["dialogue_id"] == dialogue_id))
    tools = [create_tool(d, backend) for service in SERVICES[split] for d in build_tool_definitions(service)]
    history: list[Any] = []
    pending: DeferredToolRequests | None = None
    async with AsyncOpenAI(base_url=base_url, api_key="unused", timeout=TIMEOUT_SECONDS) as client:
        model = OpenAIChatModel("local", provider=OpenAIProvider(openai_client=client))
        agent = Agent(model, instructions=INSTRUCTIONS, tools=tools, output_type=[str, DeferredToolRequests])

        async def send_message(message: str) -> str:
            nonlocal pending
            approvals = (
                {call.tool_call_id: is_approval(backend, message) for call in pending.approvals} if pending else {}
            )
            try:
                result = await agent.run(
                    message,
                    message_history=history,
                    deferred_tool_results=pending and pending.build_results(approvals=approvals),
                    model_settings={"temperature": 0, "max_tokens": MAX_OUTPUT_TOKENS},
                    usage_limits=UsageLimits(request_limit=MAX_REQUESTS_PER_MESSAGE),
                )
            except AgentRunError as error:
                return f"({error})"
            history[:] = result.all_messages()
            pending = result.output if isinstance(result.output, DeferredToolRequests) else None
            return f"(Confirm {[(c.tool_name, c.args) for c in pending.approvals]})" if pending else str(result.output)

        return await replay_dialogue(backend, send_message)


if __name__ == "__main__":
    print(json.dumps(asyncio.run(run_agent(cast(Split, sys.argv[1]), sys.argv[2], sys.argv[3]))))
