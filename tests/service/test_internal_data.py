"""Internal reports and agent histories never reach a customer through the service."""

import json
from contextlib import aclosing

import pytest
from pydantic import BaseModel

from multiagent import ScriptedModel, Team, Worker, tool

call = ScriptedModel.call
INTERNAL_MARKER = "RISK-8841"


class RiskAssessment(BaseModel):
    score: str


@tool.write(approval="customer", confirm="Refund {order_id}")
def refund_order(order_id: str) -> None:
    """Refund an order."""


BILLING_STEPS = {
    "confirmation": call("refund_order", order_id="A1"),
    "question": call("cannot_finish", why="need_info", message="Which card?"),
    "escalation": call("cannot_finish", why="need_human", message="A manager must decide."),
    "failure": ValueError("the model failed"),
    "answer": "That order cannot be refunded.",
}


@pytest.mark.parametrize("is_typed", [False, True])
@pytest.mark.parametrize("billing_step", BILLING_STEPS.values(), ids=BILLING_STEPS)
async def test_an_internal_report_is_in_no_customer_response(serve, store, billing_step, is_typed):
    plan = [call("delegate", worker="fraud", goal="Score A1"), call("delegate", worker="billing", goal="A1", after=[1])]
    script = {
        "supervisor": [plan, "We cannot refund it."],
        "fraud": [json.dumps({"score": INTERNAL_MARKER}) if is_typed else f"The score is {INTERNAL_MARKER}."],
        "billing": [billing_step],
    }
    workers = [
        Worker("fraud", "Scores fraud risk", output=RiskAssessment if is_typed else None),
        Worker("billing", "Refunds orders", tools=[refund_order]),
    ]
    served = await serve(Team(workers, model=ScriptedModel(script), store=store))
    ann, body = served.customer("ann"), {"text": "Refund A1", "conversation": "c1"}

    received = [event async for event in ann.events("/v1/messages?mode=stream", "POST", json=body)]
    job = received[-1]
    assert job["reply"]["text"]
    async with aclosing(ann.events("/v1/conversations/c1/events")) as events:
        while received[-1]["type"] != "reply":
            received.append(await anext(events))
    paths = ("/v1/conversations", "/v1/conversations/c1", f"/v1/conversations/c1/jobs/{job['id']}")
    received += [await ann.read(path) for path in paths]

    journal = await served.operator.read("/v1/conversations/c1/journal")
    assert INTERNAL_MARKER in json.dumps([event for event in journal if event["type"] == "history"])
    assert INTERNAL_MARKER not in json.dumps(received)
