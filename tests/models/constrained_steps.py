"""Tools, and scripted steps of constrained decoding."""

import json
import math
from datetime import date, datetime, time

from multiagent import ScriptedModel, Team, Worker, tool
from multiagent.records.calls import Completion, TokenLogprobs


@tool.read
def get_order(order_id: str) -> dict:
    """Get one order."""
    return {"order_id": order_id, "status": "shipped"}


@tool.read
def list_orders() -> list:
    """List the customer's orders."""
    return [{"order_id": "A1001", "item": "kettle"}]


@tool.write(approval="customer")
def refund_order(order_id: str) -> None:
    """Refund an order."""


@tool.write(approval=False)
def book_visit(city: str, day: date, start: time, note: str = "") -> None:
    """Book a visit."""


def create_team(steps, *tools, **options):
    """Return a team and its model. Without `tools`, the team has two workers."""
    model = ScriptedModel(steps, guided=True)
    workers = [Worker("orders", "Order status", tools=tools or [get_order])]
    workers += [] if tools else [Worker("billing", "Refunds", tools=[refund_order])]
    options = {"store": ":memory:", "router": False, "clock": lambda: datetime(2019, 3, 1)} | options
    return Team(workers, model=model, **options), model


def create_completion(*tokens):
    """Each token is its text, or its text, its probability and the probabilities of its alternatives."""
    logprobs = [
        TokenLogprobs(text=text, logprob=math.log(p), alternatives={k: math.log(v) for k, v in others.items()})
        for text, p, others in ((token, 1, {}) if isinstance(token, str) else token for token in tokens)
    ]
    return Completion(text="".join(token.text for token in logprobs), logprobs=tuple(logprobs))


def format_call_step(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n"


def format_keyword_step(keyword):
    return f'<tool_call>\n{{"name": "{keyword}",'


def format_routing_step(*names):
    return "\n".join(f"{format_call_step(name)}</tool_call>" for name in names)


REPLY = format_keyword_step("reply")
NO_CALL, NEXT_CALL = "The", "<tool_call>"  # the first token after a result


def get_prompt_text(request):
    return "\n".join(f"{message.role}: {message.text}" for message in request.messages)


def create_call_step(name, key, probability, alternatives=None, /, **arguments):
    """Return a call in which the value of `key` has `probability`, and every other token has 1."""
    value = f" {json.dumps(arguments[key], ensure_ascii=False)}"
    start, _, end = format_call_step(name, **arguments).partition(f'"{key}":{value}')
    return create_completion(f'{start}"{key}":', (value, probability, alternatives or {}), end)


def create_script(steps_by_prompt):
    """Return a script that takes the next step from the list whose key is in the system prompt."""

    def get_next_step(request):
        step = next(steps for text, steps in steps_by_prompt.items() if text in request.messages[0].text).pop(0)
        return step(request) if callable(step) else step

    return get_next_step
