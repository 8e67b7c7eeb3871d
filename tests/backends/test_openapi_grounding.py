"""Which arguments of an OpenAPI operation are grounded. The model is a scripted test double."""

import json
from pathlib import Path

import pytest

from multiagent import OpenAPI, ScriptedModel, Team, Worker, tool

STRING = {"type": "string"}
UUID = "3f2b8c1e-7a4d-4e9b-b6c1-0d5e8f7a9b2c"
REFUND_FIELDS = {
    **dict.fromkeys(("charge", "default_charge", "message", "CallSid", "task_gid", "reason"), STRING),
    "categories": {"type": "array", "items": STRING},
    "details": {"type": "object", "properties": {"charge": STRING}},
    "extra_charge": {"type": "integer"},
    **dict.fromkeys(("payer", "idempotency_key"), STRING | {"format": "uuid"}),
}


def create_path_item(**schemas):
    parameters = [{"name": name, "in": "path", "required": True, "schema": schema} for name, schema in schemas.items()]
    return {"parameters": parameters, "get": {}, "post": {}}


def create_body(fields):
    return {"requestBody": {"content": {"application/json": {"schema": {"type": "object", "properties": fields}}}}}


PATHS = {
    "/charges/{charge}": create_path_item(charge=STRING),
    "/messages/{message}": create_path_item(message=STRING),
    "/categories/{name}": create_path_item(name=STRING)
    | {"post": create_body({"child": {"properties": {"name": {}}}})},
    "/alerts/{number}": create_path_item(number={"type": "integer", "readOnly": True}),
    "/weather/{city}/{days}": create_path_item(city=STRING, days={"type": "integer"}),
    "/reports/{day}/{kind}": create_path_item(day=STRING | {"format": "date"}, kind={"enum": ["q100"]}),
    "/refunds": {"post": create_body(REFUND_FIELDS)},
}


def load_api(endpoint, base_url, **options):
    Path("api.json").write_text(json.dumps({"openapi": "3.1.0", "paths": PATHS}))
    options |= {"name": "act"} if endpoint.startswith("GET") else {"name": "act", "approval": False}
    return OpenAPI("api.json", allow=[endpoint], base_url=base_url, options={endpoint: options})


async def run_call(api, arguments, message="Do it for ch_7GivenByMe"):
    model = ScriptedModel([ScriptedModel.call("act", **arguments), "That is all."])
    async with Team([Worker("desk", "Everything", tools=[api])], model=model, store=":memory:") as team:
        return (await team.run(message)).calls[0]


@pytest.mark.parametrize(
    ("endpoint", "arguments", "is_sent"),
    [
        ("POST /charges/{charge}", {"charge": "ch_7GivenByMe"}, True),
        ("POST /charges/{charge}", {"charge": "ch_1Invented"}, False),
        ("POST /categories/{name}", {"name": "lamps"}, False),
        ("POST /categories/{name}", {"name": "ch_7GivenByMe", "child": {"name": "Lamps"}}, True),
        ("POST /reports/{day}/{kind}", {"day": "2030-01-05", "kind": "q100"}, True),
        ("GET /charges/{charge}", {"charge": "ch_NffrFeUf"}, False),
        ("GET /alerts/{number}", {"number": 7}, False),
        ("GET /weather/{city}/{days}", {"city": "new_york", "days": 3}, True),
        ("POST /refunds", {"charge": "ch_7GivenByMe", "extra_charge": 500, "reason": "R2002"}, True),
        ("POST /refunds", {"charge": "ch_1"}, False),
        ("POST /refunds", {"default_charge": "ch_1"}, False),
        ("POST /refunds", {"details": {"charge": "ch_1"}}, False),
        ("POST /refunds", {"categories": ["1204558213"]}, False),
        ("POST /refunds", {"CallSid": "CAabc"}, False),
        ("POST /refunds", {"task_gid": "12"}, False),
        ("POST /refunds", {"payer": UUID}, False),
        ("POST /refunds", {"idempotency_key": UUID, "CallSid": ""}, True),
        *[("POST /refunds", {"message": text}, True) for text in ("Refund 12345 today", "Thanks", "2pm", "2030-01-05")],
    ],
)
async def test_only_grounded_identifiers_reach_the_server(rest, endpoint, arguments, is_sent):
    call = await run_call(load_api(endpoint, rest.url), arguments)
    assert len(rest.seen) == is_sent
    assert is_sent or "nobody gave" in call.result


@pytest.mark.parametrize("endpoint", ["POST /charges/{charge}", "GET /charges/{charge}", "POST /refunds"])
async def test_ungrounded_exempts_a_parameter_from_its_role(rest, endpoint):
    call = await run_call(load_api(endpoint, rest.url, ungrounded=["charge"]), {"charge": "ch_1"})
    assert call.outcome == "ok"


async def test_a_path_parameter_with_a_read_only_schema_is_an_argument(rest):
    await run_call(load_api("POST /alerts/{number}", rest.url), {"number": 7}, "Close alert 7")
    assert [request.target for request in rest.seen] == ["/v1/alerts/7"]


async def test_only_an_operation_has_an_endpoint(rest):
    [operation] = await load_api("POST /charges/{charge}", rest.url).tools()
    assert (operation.endpoint, tool.read(lambda: None, name="act").endpoint) == ("POST /charges/{charge}", "")


@pytest.mark.parametrize(
    ("options", "visible_names"),
    [({}, ["pin", "page_token"]), ({"secret": ["pin"]}, ["page_token"]), ({"secret": []}, None)],
)
async def test_credentials_that_a_server_issues_are_hidden(rest, options, visible_names):
    body = dict.fromkeys(("auth_token", "clientSecret", "pin", "page_token"), "value")
    rest.answer = lambda request: (200, body)
    call = await run_call(load_api("POST /refunds", rest.url, **options), {})
    assert [name for name, value in call.result.items() if value == "value"] == (visible_names or list(body))
