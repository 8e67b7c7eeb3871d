"""A worker's prompt: its functions, and its history in the model's own tool format."""

from collections.abc import Container, Sequence
from itertools import pairwise

from multiagent.models.constrained import prompts
from multiagent.models.constrained.session import Session, Step, is_from_user
from multiagent.records.calls import Completion, Message, Request
from multiagent.records.scene import CANNOT_FINISH, HUMAN, READ_MORE, WITHDRAW, Scene, ToolSpec

MAX_LISTED_PEERS = 8  # a larger team is one function, so that the prompt stays short


def get_keyword(name: str, request: Request) -> str:
    """Return `name`, or a variant of it if a tool has that name."""
    return get_keyword(f"{name}_", request) if any(tool.name == name for tool in request.tools) else name


def get_transfers(request: Request, scene: Scene | None) -> dict[str, str]:
    """A small model hands back more reliably if each other worker is a function with its own description."""
    if not scene:
        return {}
    peers = {card.name: card.description for card in scene.workers}
    if len(peers) > MAX_LISTED_PEERS:
        peers = {"other": prompts.OTHER_TEAM_DESCRIPTION}
    has_tools = any(tool.name != CANNOT_FINISH for tool in request.tools)
    if has_tools or peers or scene.handoff.direct:
        peers[HUMAN] = prompts.HUMAN_DESCRIPTION
    return {get_keyword(prompts.TRANSFER_PREFIX + name, request): description for name, description in peers.items()}


def set_worker_prompt(session: Session, tools: Sequence[ToolSpec], transfers: dict[str, str]) -> None:
    request, scene = session.request, session.request.scene
    # These come and go during a conversation, so they stay out of the static prefix.
    transient = [tool for tool in tools if tool.name in (READ_MORE, WITHDRAW)]
    keywords = transfers | {get_keyword(prompts.REPLY, request): prompts.REPLY_DESCRIPTION}
    functions = [tool for tool in tools if tool not in transient]
    functions += [ToolSpec(name, description, {}) for name, description in keywords.items()]
    listing = prompts.TOOLS_PROMPT.format(functions=prompts.format_functions(functions))
    listing = f"{listing}\n{prompts.NULL_RULE}" if tools or transfers else ""
    if scene:
        job = scene.instructions or prompts.JOB.format(description=scene.description)
        is_for_customer = scene.handoff.audience == "customer" and not request.output
        static_groups = [
            [prompts.REPLY_PROMPT * is_for_customer, job, listing],
            [prompts.format_today(session.get_today())],
        ]
        dynamic_parts = [prompts.format_rules(scene.handoff.constraints)]
    else:
        static_groups = [[listing]]
        dynamic_parts = [message.text for message in request.messages if message.role == "system"]
    dynamic_steps: list[Step] = [("system", text) for text in (*dynamic_parts, prompts.format_functions(transient))]
    write_names = {tool.name for tool in tools if tool.writes}
    answered_ids = {id(first) for first, second in pairwise(request.messages) if second.role == "user"}
    session.set_prompt(
        [[("system", text) for text in group] for group in static_groups],
        dynamic_steps + session.render_history(lambda m: _render_message(m, write_names, id(m) in answered_ids)),
    )


def _render_message(message: Message, write_names: Container[str], precedes_customer: bool) -> list[Step]:
    if message.role == "assistant":
        completion = message.completion or Completion(text=message.text)
        texts = [prompts.escape_tool_tags(completion.text), *map(prompts.format_call, completion.tool_calls)]
        return [("assistant", text) for text in texts if text]
    if message.role == "user" or (message.call and message.call.name == CANNOT_FINISH):
        return [("user", prompts.escape_tool_tags(message.text))] if is_from_user(message) else []
    if message.customer_message:
        answer = prompts.escape_tool_tags(f"Customer: {message.customer_message}")
        return [("user", prompts.format_tool_response(prompts.NOT_CONFIRMED)), ("user", answer)]
    if not (message.call and message.call.name in write_names and not message.failed):
        text = prompts.NOTHING_FOUND if message.text in prompts.EMPTY_RESULTS else message.text
        return [("user", prompts.format_tool_response(text))]
    if precedes_customer:  # in one turn with the result, the model would echo the customer's confirmation
        return [("user", prompts.format_tool_response(message.text)), ("assistant", prompts.ACKNOWLEDGEMENT)]
    return [("user", prompts.format_tool_response(prompts.WRITE_DONE.format(result=message.text)))]
