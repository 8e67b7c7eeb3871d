import json
import re
import time
from contextlib import aclosing
from typing import Annotated

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from fastapi import Cookie, FastAPI
from fastapi.routing import iter_route_contexts
from httpx import ASGITransport

from multiagent import ConfigError
from multiagent.service import Caller, Options, access, create_app
from tests.service.conftest import SECRET, TOKEN, Client, signed
from tests.service.shop import CRASH, PROMPT, RESULT

# Every other route, whenever it is added, must refuse customers.
PUBLIC = re.compile(r"/health|/ready|/console(/.*)?|/")
FOR_CUSTOMERS = {
    ("POST", "/v1/messages"): {"json": {"text": "hello", "conversation": "c1"}},
    ("POST", "/v1/chat/completions"): {
        "json": {"messages": [{"role": "user", "content": "hello"}]},
        "headers": {"X-Conversation-Id": "c1"},
    },
    ("GET", "/v1/conversations/{conversation}"): {},
    ("GET", "/v1/conversations/{conversation}/events"): {},
    ("GET", "/v1/conversations/{conversation}/jobs/{id}"): {},
    ("GET", "/v1/conversations/{conversation}/jobs/{id}/events"): {},
    ("POST", "/v1/conversations/{conversation}/cancel"): {},
    ("POST", "/v1/approvals/{id}/confirm"): {},
    ("POST", "/v1/approvals/{id}/decline"): {},
}
LISTS = {("GET", "/v1/conversations"), ("GET", "/v1/models")}


async def try_every_route(served, client, id, skipped_routes=()):
    """By route, the status and (unless it is a stream) the body."""
    answers = {}
    for route in iter_route_contexts(served.app.routes):
        for method in () if PUBLIC.fullmatch(route.path) else route.methods:
            if (method, route.path) in skipped_routes:
                continue
            names = {"conversation": "c1", "user": "ann"}
            path = re.sub(r"\{(\w+).*?\}", lambda match, names=names: names.get(match[1], id), route.path)
            options = FOR_CUSTOMERS.get((method, route.path), {"params": {"user": "ann"}})
            async with client.stream(method, path, **options) as response:
                body = b"" if "event-stream" in response.headers["content-type"] else await response.aread()
            answers[method, route.path] = response.status_code, body
    assert len(answers) >= 24
    return answers


@pytest.fixture
async def waiting(served):
    """The id of both an approval and a job, in Ann's conversation c1."""
    await served.customer("ann").say("refund A1")
    [item] = await served.operator.read("/v1/inbox")
    await served.customer("ann").say("hello", key=item["id"])
    return item["id"]


async def test_every_route_refuses_no_one_and_a_wrong_token(served, waiting):
    for client in (served.client(), served.client(TOKEN + "x")):
        assert {status for status, _ in (await try_every_route(served, client, waiting)).values()} == {401}


async def test_another_customer_finds_nothing_and_changes_nothing(served, waiting):
    before = await served.operator.read("/v1/conversations/c1/journal")
    bob = served.customer("bob")
    for route, (status, body) in (await try_every_route(served, bob, waiting)).items():
        assert status == (404 if route in FOR_CUSTOMERS else 200 if route in LISTS else 403), route
        assert b"c1" not in body and b"ann" not in body, route
    assert (await bob.get("/v1/conversations/c1")).content == (await bob.get("/v1/conversations/none")).content
    assert await served.operator.read("/v1/conversations/c1/journal") == before


async def test_the_owner_is_refused_on_every_operator_route(served, shop, waiting):
    decision_routes = {route for route in FOR_CUSTOMERS if route[1].startswith("/v1/approvals")}
    responses = await try_every_route(served, served.customer("ann"), waiting, skipped_routes=decision_routes)
    for route, (status, _) in responses.items():
        assert status == (200 if route in {*FOR_CUSTOMERS, *LISTS} else 403), route
    assert shop.writes == [] and len(await served.operator.read("/v1/inbox")) == 1


@pytest.mark.parametrize("claim", [{"user": "bob"}, {"facts": {"tier": "gold"}}, {"permissions": ["refund"]}])
async def test_a_customer_cannot_speak_for_the_application(served, claim):
    assert (await served.customer("ann").post("/v1/messages", json={"text": "hi", **claim})).status_code == 403


async def test_a_customer_sees_no_internals_in_any_answer(served):
    ann, seen = served.customer("ann"), []
    for text in ("look A1", "refund A1", "break it", "ship A1"):
        seen += [
            e async for e in ann.events("/v1/messages?mode=stream", "POST", json={"text": text, "conversation": "c1"})
        ]
    await served.operator.act("/v1/conversations/c1/reply", text="Sorry", by="OPERATOR-NAME")
    async with aclosing(ann.events("/v1/conversations/c1/events")) as events:
        while seen[-1]["type"] != "operator":
            seen.append(await anext(events))
    seen += [await ann.read("/v1/conversations"), await ann.read("/v1/conversations/c1")]
    journal = json.dumps(await served.operator.read("/v1/conversations/c1/journal"))
    for inside in (PROMPT, RESULT, "OSError", "ValueError", "get_order", "refund_order", "scripted", "OPERATOR-NAME"):
        assert inside in journal and inside not in json.dumps(seen), inside
    assert CRASH not in json.dumps(seen)


@pytest.mark.parametrize(
    "token",
    [
        lambda: signed("ann", exp=time.time() - 100),
        lambda: signed("ann", SECRET + "x"),
        lambda: signed("ann", None, "none"),
        lambda: signed(""),
        lambda: signed("ann", aud="another-service"),
        lambda: signed("ann", facts="text"),
        lambda: jwt.encode({"sub": "ann"}, jwt.Key.load(SECRET, "HS256")),
        lambda: jwt.encode({"exp": time.time() + 100}, jwt.Key.load(SECRET, "HS256")),
    ],
)
async def test_a_bad_jwt_is_refused(served, token):
    assert (await served.client(token()).get("/v1/conversations")).status_code == 401


@pytest.mark.parametrize(
    ("algorithm", "make"),
    [
        ("RS256", lambda: rsa.generate_private_key(65537, 2048)),
        ("ES256", lambda: ec.generate_private_key(ec.SECP256R1())),
        ("EdDSA", ed25519.Ed25519PrivateKey.generate),
    ],
)
async def test_a_public_key_takes_only_its_own_signatures(serve, shop, algorithm, make):
    key = make()
    pem = key.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    served = await serve(shop.team, jwt_key=pem.decode(), jwt_issuer="shop")
    tokens = [signed("ann", k, algorithm, iss=iss) for k, iss in ((key, "shop"), (key, "other"), (make(), "shop"))]
    statuses = [(await served.client(t).get("/v1/models")).status_code for t in (*tokens, signed("ann", iss="shop"))]
    assert statuses == [200, 401, 401, 401]


async def test_keys_come_from_a_jwks_url(serve, shop):
    key = ec.generate_private_key(ec.SECP256R1())
    issuer = await serve(type(shop)(":memory:").team)
    entry = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "1"}
    issuer.app.get("/keys")(lambda: {"keys": [entry]})
    served = await serve(shop.team, jwt_key=None, jwks_url=f"{issuer.url}/keys", jwt_audience="desk")
    tokens = [
        signed("ann", key, "ES256", {"kid": kid}, aud=aud) for kid, aud in (("1", "desk"), ("1", "x"), ("2", "desk"))
    ]
    assert [(await served.client(token).get("/v1/models")).status_code for token in tokens] == [200, 401, 401]


async def test_host_and_origin_are_checked(serve, shop):
    served = await serve(shop.team, hosts=["desk.example"], origins=["https://shop.example"])

    async def status(path="/v1/team", **headers):
        return (await served.operator.get(path, headers=headers)).status_code

    hosts = ("Desk.example:443", "[::1]:80", "other.example", "localhost.other.example", "[")
    assert [await status(host=host) for host in hosts] == [200, 200, 400, 400, 400]
    origins = (served.url, "https://shop.example", "https://other.example", "http://127.0.0.1:1", "null")
    assert [await status(origin=origin) for origin in origins] == [200, 200, 403, 403, 403]
    assert await status("/ready", host="pod.example") == 200
    asking = {"origin": "https://shop.example", "access-control-request-method": "POST"}
    preflight = await served.client().options("/v1/messages", headers=asking)
    assert preflight.headers["access-control-allow-origin"] == "https://shop.example"


async def test_limits(serve, shop, monkeypatch):
    served = await serve(shop.team, rate=2, max_body=1000)
    monkeypatch.setattr(access, "time", type("Stopped", (), {"time": lambda: 45}))
    monkeypatch.setattr(access, "MAX_FOLLOWING", 1)
    ann, bob = served.customer("ann"), served.customer("bob")

    async def endless():
        for _ in range(100):
            yield b" " * 100

    for content in (b" " * 1001, endless()):
        response = await ann.post("/v1/messages", content=content, headers={"content-type": "application/json"})
        assert response.status_code == 413
    answers = [await ann.post("/v1/messages", json={"text": "hi"}) for _ in range(3)]
    assert [a.status_code for a in answers] == [200, 200, 429] and answers[-1].headers["retry-after"] == "15"
    assert [(await ann.get("/v1/models")).status_code for _ in range(20)][-1] == 429
    await bob.say("hello")
    async with aclosing(bob.events("/v1/conversations/c1/events")) as events:
        await anext(events)
        assert (await bob.get("/v1/conversations/c1/events")).status_code == 429


@pytest.mark.parametrize(
    ("body", "says"),
    [
        (b'{"text": " "}', "not empty"),
        (b'{"txt": "hi"}', "body.txt"),
        (b'{"text": "hi", "conversation": "a/b"}', "body.conversation"),
        (b'{"text": "hi", "conversation": ".."}', "body.conversation"),
        (b'{"text": "hi", "\\ud800": 1}', "body"),
        (b'{"text": "hi", "facts": {"a": "\\ud800"}}', "facts"),
        (b'{"text": "hi", "facts": {"a": ' + b"[" * 230 + b"]" * 230 + b"}}", "facts"),
        (b'{"text": "hi", "facts": {"a": "' + b"x" * 100_001 + b'"}}', "limit"),
        (b"{", "JSON"),
    ],
    ids=range(9),
)
async def test_bad_input_names_its_cause_and_stores_nothing(served, body, says):
    response = await served.operator.post("/v1/messages", content=body, headers={"content-type": "application/json"})
    assert response.status_code == 422 and says in response.json()["error"]["message"]
    assert await served.operator.read("/v1/conversations") == []


async def test_json_sent_as_a_form_is_told_of_the_header(served):
    form = {"content-type": "application/x-www-form-urlencoded"}
    response = await served.operator.post("/v1/messages", content=b'{"text": "hi"}', headers=form)
    assert response.status_code == 422 and "Content-Type: application/json" in response.json()["error"]["message"]


async def test_mounted_in_a_host_app_with_its_own_sign_in_and_no_lifespan(shop, sqlite_file):
    def signed_in(session: Annotated[str | None, Cookie()] = None):
        return Caller(session, facts={"tier": "gold"}, deps={"key": "CREDENTIAL"}) if session else None

    desk, host = create_app(shop.team, authenticate=signed_in), FastAPI()
    host.mount("/support", desk)
    async with Client(transport=ASGITransport(host), base_url="http://shop.example/support") as client:
        assert (await client.get("/v1/conversations")).status_code == 401
        client.cookies.set("session", "ann")
        assert (await client.say("look A1"))["state"] == "done"
        assert (await client.get("/metrics")).status_code == 403
        assert (await client.post("/v1/messages", headers={"origin": "https://other.example"})).status_code == 403
    assert shop.deps == [{"key": "CREDENTIAL"}] and "gold" in str(shop.model.requests[0].shown())
    assert b"CREDENTIAL" not in sqlite_file()
    await desk.state.service.drain()


def test_wrong_settings_are_named_and_secrets_are_not_echoed(monkeypatch):
    with pytest.raises(ConfigError, match="user"):
        Caller()
    monkeypatch.setenv("MULTIAGENT_HOSTS", "a.example, b.example")
    assert Options.from_environment(draft=None).hosts == ("a.example", "b.example")
    monkeypatch.setenv("MULTIAGENT_TOKEN", "hunter2")
    with pytest.raises(ConfigError, match=r"MULTIAGENT_TOKEN.*at least 16") as error:
        Options.from_environment()
    assert "hunter2" not in str(error.value)
