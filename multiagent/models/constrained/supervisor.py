"""The next step of a supervisor: delegate, forward the reports, or reply."""

import json
import re
from collections.abc import Sequence

from multiagent.models.constrained import prompts
from multiagent.models.constrained.calls import build_object_schema, generate_call
from multiagent.models.constrained.grammar import CALL_START_RULE, join_alternatives, quote_literal
from multiagent.models.constrained.replies import write_reply
from multiagent.models.constrained.roster import Route, build_routes
from multiagent.models.constrained.session import Session, Step, parse_json
from multiagent.records.calls import Completion, Message, Request, ToolCall
from multiagent.records.handoffs import Handoff
from multiagent.records.scene import DELEGATE, FORWARD, HUMAN, OTHERS, REMEMBER, WITHDRAW, Scene, ToolSpec
from multiagent.records.text import words

MAX_CALLS = 4  # for one message
MAX_DELEGATIONS = 8  # for one handoff, over all of its plans
MAX_OUTPUT_TOKENS = 512
MAX_SPLIT_PIECES = 120  # each chosen worker gets the whole of a longer message
MESSAGE_PIECE = re.compile(r"(\S+?(?:[。？！，；]|(?!\S)))(\s*)")  # a word, or a clause of a script without spaces
MIN_QUOTED_SHARE = 0.6  # of a request's words; below this, the model invented the request


async def decode_supervisor_step(session: Session, scene: Scene) -> Completion:
    request = session.request
    customer_tools = {tool.name: tool for tool in request.tools if tool.name in (REMEMBER, WITHDRAW)}
    routes = _get_routes(request, scene)
    _set_prompt(session, scene, [route.function for route in routes], customer_tools)

    calls = list(session.iter_handoff_calls())
    delegations = [call for call in calls if call.name == DELEGATE and call.arguments["worker"] != OTHERS]
    declined = _get_declined_handoffs(request, scene)
    was_widened = bool(calls) and calls[-1].arguments.get("worker") == OTHERS
    if calls and not (was_widened or (declined and len(delegations) < MAX_DELEGATIONS)):
        return await _report_results(session, scene, calls, is_complete=not declined)

    # A worker that declined a delegation is not asked again. One that declined a follow-up may have been wrong.
    excluded = {
        handoff.worker
        for handoff, report in scene.reports
        if report.status != "done" and not handoff.direct and handoff.id not in scene.later_messages
    }
    workers = {route.function.name: route.worker for route in routes if route.worker not in excluded}
    if declined and all(h.goal != h.message and h.id not in scene.later_messages for h in declined):
        return Completion(tool_calls=tuple([await _redelegate(session, workers, handoff) for handoff in declined]))
    unused_names = [name for name in customer_tools if all(call.name != name for call in calls)]
    names = await _choose_functions(session, [*workers, *unused_names, prompts.REPLY])
    chosen = {name: workers[name] for name in names if name in workers}
    if OTHERS in chosen.values():
        return Completion(tool_calls=(ToolCall(name=DELEGATE, arguments={"worker": OTHERS, "goal": "list"}),))
    new_calls = []
    for name in filter(customer_tools.__contains__, names):
        choice_step = session.steps.pop()
        new_calls.append((await generate_call(session, [customer_tools[name]], [])).call)
        session.steps[-1] = choice_step
    message = next(reversed(list(scene.later_messages.values())), scene.handoff.goal)
    goals = dict.fromkeys(chosen.values(), message)
    if len(goals) > 1 and (requests := await _split_message(session, chosen, message)):
        goals |= requests if len(requests) > 1 else {}  # a worker without a part gets the whole message
    new_calls += [ToolCall(name=DELEGATE, arguments={"worker": name, "goal": goal}) for name, goal in goals.items()]
    if new_calls:
        return Completion(tool_calls=tuple(new_calls))
    session.steps.clear()
    return await write_reply(session, scene, prompts.WRITE_OWN_REPLY)


def _get_declined_handoffs(request: Request, scene: Scene) -> list[Handoff]:
    """Return the handoffs of the supervisor's last step that were handed back."""
    step = next((message.completion for message in reversed(request.messages) if message.completion), Completion())
    delegation_count = sum(call.name == DELEGATE and call.arguments["worker"] != OTHERS for call in step.tool_calls)
    reports = scene.reports[-delegation_count:] if delegation_count else ()
    return [handoff for handoff, report in reports if report.status == "declined" and not handoff.direct]


async def _redelegate(session: Session, workers: dict[str, str], handoff: Handoff) -> ToolCall:
    """Choose another worker for one request of several."""
    session.steps.append(("user", prompts.escape_tool_tags(handoff.goal)))
    names = await _choose_functions(session, list(workers))
    return ToolCall(name=DELEGATE, arguments={"worker": workers[names[0]] if names else HUMAN, "goal": handoff.goal})


def _get_routes(request: Request, scene: Scene) -> list[Route]:
    descriptions = {OTHERS: prompts.OTHER_TEAM_DESCRIPTION} if _can_list_other_workers(request.tools) else {}
    descriptions[HUMAN] = prompts.HUMAN_DESCRIPTION
    transfers = [Route(ToolSpec(prompts.TRANSFER_PREFIX + name, text, {}), name) for name, text in descriptions.items()]
    reserved_names = [prompts.REPLY, REMEMBER, WITHDRAW, *(route.function.name for route in transfers)]
    return [*build_routes(scene.workers, reserved_names), *transfers]


def _set_prompt(session: Session, scene: Scene, functions: list[ToolSpec], customer_tools: dict[str, ToolSpec]) -> None:
    # `withdraw` comes and goes during a conversation, so it stays out of the static prefix.
    transient = [tool for tool in customer_tools.values() if tool.name == WITHDRAW]
    functions = [*functions, *(tool for tool in customer_tools.values() if tool not in transient)]
    functions.append(ToolSpec(prompts.REPLY, prompts.NO_WORKER_DESCRIPTION, {}))
    listing = prompts.TOOLS_PROMPT.format(functions=prompts.format_functions(functions))
    session.set_prompt(
        [[("system", text) for text in (prompts.SUPERVISOR_PROMPT, scene.instructions, listing)]],
        [
            ("system", prompts.format_functions(transient)),
            ("system", prompts.format_rules(scene.handoff.constraints)),
            *session.render_history(_render_message),
        ],
    )


def _can_list_other_workers(tools: Sequence[ToolSpec]) -> bool:
    return any(OTHERS in tool.parameters["properties"]["worker"]["enum"] for tool in tools if tool.name == DELEGATE)


def _render_message(message: Message) -> list[Step]:
    if message.role == "tool":
        is_forward = message.call and message.call.name == FORWARD
        return [] if is_forward else [("user", prompts.format_tool_response(message.text))]
    text = prompts.escape_tool_tags(message.text)
    return [("assistant" if message.role == "assistant" else "user", text)] if text else []


async def _choose_functions(session: Session, names: Sequence[str]) -> list[str]:
    """Have the model make one or more calls without arguments, and return their names."""
    bodies = {json.dumps({"name": name, "arguments": {}}, ensure_ascii=False): name for name in names}
    call = rf'call-start "\n" {join_alternatives(map(quote_literal, bodies))} "\n" {quote_literal(prompts.CALL_END)}'
    grammar = rf'root ::= call ("\n" call){{0,{MAX_CALLS - 1}}}' + f"\ncall ::= {call}\n{CALL_START_RULE}"
    schema = {"type": "array", "items": {"enum": list(names)}, "minItems": 1, "maxItems": MAX_CALLS}
    completion = await session.generate_choice(grammar, schema, MAX_OUTPUT_TOKENS, logprobs=True)
    value = parse_json(completion.text)
    chosen = value if isinstance(value, list) else map(bodies.get, completion.text.split("\n"))
    return list(dict.fromkeys(str(name) for name in chosen if name in names))


async def _split_message(session: Session, workers: dict[str, str], message: str) -> dict[str, str]:
    """Have the model copy `message` and choose where each request ends, so that it can neither invent nor omit one."""
    pieces = MESSAGE_PIECE.findall(message)
    if not 1 < len(pieces) <= MAX_SPLIT_PIECES:
        return {}
    rules = ['root ::= "[" start first0']  # `first` rules cannot end the list, so it has at least two requests
    for index, (word, space) in enumerate(pieces):
        literal, separator = quote_literal(json.dumps(word, ensure_ascii=False)[1:-1]), quote_literal(space and " ")
        split = f'end ", " start later{index + 1}'
        if index + 1 == len(pieces):
            rules.append(f'later{index} ::= {literal} end "]"')
            continue
        first_continuation = f"{separator} first{index + 1} | " if index + 2 < len(pieces) else ""
        rules.append(f"first{index} ::= {literal} ({first_continuation}{split})")
        rules.append(f"later{index} ::= {literal} ({separator} later{index + 1} | {split})")
    return await _request_goals(session, workers, "\n".join(rules))


async def _request_goals(session: Session, workers: dict[str, str], rules: str) -> dict[str, str]:
    """Return each worker's goal. `workers` maps the names of the chosen functions to their workers."""
    properties = {"function": {"enum": list(workers)}, "request": {"type": "string"}}
    schema = {"type": "array", "items": build_object_schema(properties, list(properties)), "maxItems": MAX_CALLS}
    starts = (f'{{"function": {json.dumps(name, ensure_ascii=False)}, "request": "' for name in workers)
    grammar = f"{rules}\nstart ::= {join_alternatives(map(quote_literal, starts))}\nend ::= {quote_literal('"}')}"
    items = parse_json((await session.generate_choice(grammar, schema, MAX_OUTPUT_TOKENS, prompts.SPLIT_REQUESTS)).text)
    del session.steps[-2:]  # the reports must follow the calls
    # A server that takes no GBNF lets the model write anything.
    known_words = {word for message in session.get_history() for word in words(message.text)}
    goals: dict[str, str] = {}
    for item in items if isinstance(items, list) else ():
        if isinstance(item, dict) and (worker := workers.get(str(item.get("function")))):
            request = str(item.get("request", ""))
            if sum(word in known_words for word in words(request)) > MIN_QUOTED_SHARE * len(words(request)):
                goals[worker] = f"{goals.get(worker, '')} {request}".strip()
    return goals


async def _report_results(
    session: Session, scene: Scene, calls: Sequence[ToolCall], *, is_complete: bool
) -> Completion:
    """Forward reports that were written for the customer. Anything else needs a reply in the supervisor's words.

    `is_complete` means that every request that was handed back has gone to another worker.
    """
    reports = [
        (handoff, report)
        for handoff, report in scene.reports
        if report.status == "done" or not (handoff.direct or (is_complete and report.status == "declined"))
    ]
    can_forward = all(report.status == "done" and handoff.audience == "customer" for handoff, report in reports)
    if reports and can_forward and calls[-1].name != FORWARD:  # a second forward would be refused like the first
        workers = list(dict.fromkeys(handoff.worker for handoff, _ in reports))
        return Completion(tool_calls=(ToolCall(name=FORWARD, arguments={"workers": workers}),))
    return await write_reply(session, scene)
