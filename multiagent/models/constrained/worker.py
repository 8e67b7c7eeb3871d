"""The next step of a worker, or of a request from outside a team: a call, a question, a hand-back or a reply."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from multiagent.models.constrained import prompts
from multiagent.models.constrained.calls import DecodedCall, generate_call
from multiagent.models.constrained.session import Session, get_state, is_from_user
from multiagent.models.constrained.worker_prompt import get_keyword, get_transfers, set_worker_prompt
from multiagent.records.base import as_text
from multiagent.records.calls import Completion, Message, Request, ToolCall
from multiagent.records.scene import CANNOT_FINISH, READ_MORE, REMEMBER, WITHDRAW, Scene, ToolSpec

BUILTIN_TOOLS = (READ_MORE, REMEMBER, WITHDRAW)
MIN_FIRST_REPLY_PROBABILITY = 0.5  # for answering a delegation without any call
MIN_NEXT_CALL_PROBABILITY = 0.25  # for another call after a result
MAX_REPLY_PROBABILITY = 0.05  # for proposing a write that an earlier turn has made
MIN_REMEMBER_PROBABILITY = 0.6  # made to call, an unsure model stores the message as a preference
MIN_ESCALATION_PROBABILITY = 0.55
MIN_ASKED_WRITE_PROBABILITY = 0.1  # for continuing a write after the answer to its question


async def decode_worker_step(session: Session) -> Completion:
    request, scene = session.request, session.request.scene
    tools = [tool for tool in request.tools if not scene or tool.name != CANNOT_FINISH]
    transfers = get_transfers(request, scene)
    is_new_delegation = bool(scene and not scene.handoff.direct and _get_last_handoff_id(request) != scene.handoff.id)
    set_worker_prompt(session, tools, transfers)
    if scene and not _can_hand_back(session, scene):
        transfers = {}
    reply_name = get_keyword(prompts.REPLY, request)
    requires_tool = bool(request.require_tool and tools)
    if not (tools or transfers) or not (requires_tool or await _may_need_call(session)):
        return await _write_reply(session)

    reply_names = [reply_name] * (not requires_tool)
    decoded = await generate_call(session, tools, [*transfers, *reply_names])
    own_tools = [tool for tool in tools if tool.name not in BUILTIN_TOOLS]
    is_reply = decoded.call.name == reply_name
    # `reply` also wins when the model is merely unsure.
    if is_new_delegation and own_tools and is_reply and session.get_choice_probability() < MIN_FIRST_REPLY_PROBABILITY:
        session.steps.clear()
        decoded = await generate_call(session, own_tools, list(transfers))
    elif _is_unlikely_escalation(session, transfers.get(decoded.call.name)):
        session.steps.pop()
        decoded = await generate_call(session, tools, reply_names)
    elif asked_tool := _find_abandoned_write(session, decoded.call):
        session.steps.pop()
        decoded = await generate_call(session, [asked_tool], [])
    call = decoded.call
    if call.name in transfers:
        session.steps.clear()  # the supervisor may return the message, and the model must not repeat this choice
        description = transfers[call.name]
        return _create_stop("need_human" if description == prompts.HUMAN_DESCRIPTION else "not_my_job", description)
    is_unlikely_memory = (
        call.name == REMEMBER and 0 < session.get_token_probability(REMEMBER) < MIN_REMEMBER_PROBABILITY
    )
    tool = next((tool for tool in tools if tool.name == call.name and not is_unlikely_memory), None)
    if tool and call.malformed is not None:
        return Completion(tool_calls=(call,), cut_off=decoded.cut_off)
    if tool and _add_context(session, decoded):
        decoded = await generate_call(session, [tool], [])
        call = decoded.call
    if tool and decoded.missing_names:
        if lookup := await _find_lookup(session, tools, tool, decoded.missing_names):
            return Completion(tool_calls=(lookup,))
        return await _write_question(session, call, decoded.missing_names)
    if tool and not _is_repeated(session, call, tool):
        return Completion(text=await _write_answer(session, call), tool_calls=(call,))
    session.steps.clear()
    return await _write_reply(session)


def _is_unlikely_escalation(session: Session, description: str | None) -> bool:
    """A person keeps the conversation, and an unsure model also chooses one for a question that no tool answers."""
    return description == prompts.HUMAN_DESCRIPTION and session.get_choice_probability() < MIN_ESCALATION_PROBABILITY


def _find_abandoned_write(session: Session, call: ToolCall) -> ToolSpec | None:
    """Return the write whose question the customer has just answered, if the model chose a read over it narrowly.

    Given the last value for a booking, a small model tends to search with it instead.
    """
    tools, asked_call = {tool.name: tool for tool in session.request.tools}, session.get_asked_call()
    asked_tool = tools.get(asked_call.name) if asked_call else None
    if not (asked_tool and asked_tool.writes) or call.name not in tools or tools[call.name].writes:
        return None
    return asked_tool if session.get_name_probability(asked_tool.name) >= MIN_ASKED_WRITE_PROBABILITY else None


def _add_context(session: Session, decoded: DecodedCall) -> bool:
    """Replace the last step with text that may settle a missing or ambiguous argument, and return whether it did."""
    if decoded.missing_names:
        return _reveal_message(session)
    return decoded.is_ambiguous and _repeat_reply(session)


def _repeat_reply(session: Session) -> bool:
    """Replace the last step with the reply that the customer's message answers, and return whether there is one."""
    history = session.get_history()
    if len(history) < 2 or history[-1].role != "user" or history[-2].role != "assistant":
        return False
    session.steps[-1] = ("user", prompts.escape_tool_tags(prompts.LAST_REPLY.format(reply=history[-2].text)))
    return True


def _reveal_message(session: Session) -> bool:
    """Replace the last step with the whole message, if the worker has seen only its own request of several.

    Return whether it did. Another request may have a value that they share, such as the date.
    """
    scene = session.request.scene
    if not scene or scene.handoff.goal == scene.handoff.message or any(session.iter_handoff_calls()):
        return False
    if (message := scene.handoff.message).casefold() in session.get_conversation_text():
        return False
    session.steps[-1] = ("user", prompts.escape_tool_tags(prompts.WHOLE_MESSAGE.format(message=message)))
    return True


async def _may_need_call(session: Session) -> bool:
    """After a message, a small model describes an action sooner than call it, so only a result leaves it the choice."""
    messages = session.request.messages
    if is_from_user(messages[-1]):
        return True
    if len(messages) > 1 and get_state(messages[-2]).get("is_looking_up"):
        # Unless the request follows the records, the model takes the first record.
        asked = next(filter(is_from_user, reversed(messages)), Message("user"))
        session.steps.append(("user", prompts.escape_tool_tags(asked.customer_message or asked.text)))
        return True
    return await session.predict_call() >= MIN_NEXT_CALL_PROBABILITY


async def _write_reply(session: Session) -> Completion:
    if schema := session.request.output:
        session.steps.append(("user", prompts.WRITE_JSON.format(schema=as_text(schema))))
    return await session.generate_text(is_final=True)


async def _write_question(session: Session, call: ToolCall, names: Sequence[str]) -> Completion:
    """Ask for the arguments `names`. In a team, the runtime delivers the question, so it is not streamed."""
    first_index = len(session.steps) - 1
    text = prompts.ASK_FOR_VALUES.format(names=", ".join(name.replace("_", " ") for name in names))
    session.steps.append(("user", prompts.format_tool_response(text)))
    question = await session.generate_text(is_final=not (session.request.scene or session.request.output))
    del session.steps[first_index:-1]  # a later step would copy the incomplete call
    session.asked_call, session.asked_names = call, names
    return (
        _create_stop("need_info", question.text.removeprefix("Customer:").strip())
        if session.request.scene
        else question
    )


async def _write_answer(session: Session, call: ToolCall) -> str:
    """If the customer's answer to a confirmation left `call` as it was, they asked something. Return the answer."""
    last = session.request.messages[-1]
    if not (last.customer_message and _is_same_call(last.call, call)):
        return ""
    call_step = session.steps.pop()
    answer = await session.generate_text(is_final=False)
    session.steps.append(call_step)
    return "" if answer.cut_off else answer.text


def _get_last_handoff_id(request: Request) -> str:
    return next((str(state["handoff"]) for state in map(get_state, reversed(request.messages)) if state), "")


def _can_hand_back(session: Session, scene: Scene) -> bool:
    """A delegation can be handed back at its first step, unless it has come back once."""
    handoff = scene.handoff
    if handoff.direct or scene.answers:
        return True
    last_handoff_id = _get_last_handoff_id(session.request)
    has_acted_in_turn = last_handoff_id.partition("/")[0] == handoff.id.partition("/")[0]
    return bool(scene.workers) and not has_acted_in_turn


def _is_same_call(first: ToolCall | None, second: ToolCall) -> bool:
    return first is not None and (first.name, first.arguments) == (second.name, second.arguments)


def _iter_new_calls(request: Request) -> Iterator[ToolCall]:
    """Yield the calls that were made since the customer's last message, newest first."""
    for message in takewhile(lambda message: not is_from_user(message), reversed(request.messages)):
        if message.call:
            yield message.call


def _is_repeated(session: Session, call: ToolCall, tool: ToolSpec) -> bool:
    """Whether `call` has its result already. Made to call after "Thanks", a model repeats the last write."""
    request = session.request
    write_names = {tool.name for tool in request.tools if tool.writes}
    results = [message for message in request.messages if message.call]
    for result in reversed(results):
        if _is_same_call(result.call, call):
            break
        if result.call and result.call.name in write_names and not result.failed:
            return False  # that write may have changed the result
    else:
        return False
    if any(_is_same_call(made, call) for made in _iter_new_calls(request)):
        return True
    if not tool.writes or result.customer_message:
        return False
    if any(_is_same_call(made, call) for made in session.iter_handoff_calls()):
        return True
    reply_probability = session.get_token_probability(prompts.REPLY)
    return not result.failed and reply_probability > MAX_REPLY_PROBABILITY


async def _find_lookup(
    session: Session, tools: Sequence[ToolSpec], tool: ToolSpec, missing_names: Sequence[str]
) -> ToolCall | None:
    """Return a read that may give a missing identifier, so that the customer need not be asked for it."""
    identifier_names = [name for name in missing_names if name in tool.identifiers]
    called_names = {call.name for call in _iter_new_calls(session.request)} | set(BUILTIN_TOOLS)
    reads = [
        read
        for read in tools
        if not read.writes
        and read.name not in called_names
        and set(identifier_names).isdisjoint(read.parameters.get("required", ()))
    ]
    if not identifier_names or not reads:
        return None
    step_count = len(session.steps)
    instruction = prompts.format_tool_response(prompts.FIND_VALUES.format(names=", ".join(identifier_names)))
    decoded = await generate_call(session, reads, [get_keyword(prompts.REPLY, session.request)], instruction)
    call = decoded.call
    if any(read.name == call.name for read in reads) and call.malformed is None and not decoded.missing_names:
        session.is_looking_up = True
        return call
    del session.steps[step_count:]
    return None


def _create_stop(why: str, message: str) -> Completion:
    return Completion(tool_calls=(ToolCall(name=CANNOT_FINISH, arguments={"why": why, "message": message}),))
