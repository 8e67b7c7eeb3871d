"""What a real server receives, and what its answers become."""

import asyncio
import gzip
import json
import logging
from base64 import b64encode
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl, quote, unquote

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import SecretStr

from multiagent.records.errors import ToolError
from multiagent.tools.openapi import OpenAPI
from multiagent.tools.remote import InDoubt

SHOP = Path(__file__).with_name("shop.yaml")
TOKEN = "s3cr3t/t0k+en=="
ORDER = {"order_id": "A1"}
REFUND = ORDER | {"amount": 5, "reason": None}
LIST, OBJECT = ["a", "b c"], {"x": 1, "y": True}


@pytest.fixture
def shop(rest):
    return lambda **given: OpenAPI(SHOP, allow=["get_order", "refund"], **{"base_url": rest.url, **given})


@pytest.fixture
def one(rest):
    """A toolset of one operation, named `op`, whose server is given by the file."""

    def make(path="/a", method="post", scheme=None, settings=None, **operation):
        server = {"url": "http://127.0.0.1:{port}/v1/", "variables": {"port": {"default": str(rest.server_port)}}}
        spec = {"openapi": "3.1.0", "servers": [server], "paths": {path: {method: {"operationId": "op", **operation}}}}
        if scheme:
            spec |= {"security": [{"s": []}], "components": {"securitySchemes": {"s": scheme}}}
        Path("api.json").write_text(json.dumps(spec))
        return OpenAPI("api.json", allow=["op"], **settings or {})

    return make


def body(schema, media="application/json", **more):
    return {"content": {media: {"schema": schema, **more}}}


async def test_a_read_and_a_write(shop, rest, use):
    api = shop(credentials="token", headers={"X-App": "desk", "X-User": lambda ctx: ctx.user})
    context = {"user": "u7", "deps": {"token": TOKEN}, "idempotency_key": "k1"}
    assert await use(api, "get_order", {"order_id": "#W1", "country": "no", "X-Note": "hi"}, **context) == {"ok": True}
    await use(api, "refund", REFUND, **context)
    read, write = rest.seen
    assert (read.method, read.target, read.body) == ("GET", "/v1/orders/%23W1?country=no", b"")
    assert [read.headers[name] for name in ("x-note", "x-app", "x-user", "idempotency-key")] == [
        "hi",
        "desk",
        "u7",
        None,
    ]
    assert (write.method, write.target) == ("POST", "/v1/orders/A1/refunds")
    assert json.loads(write.body) == {"amount": 5, "reason": None}
    assert (write.headers["authorization"], write.headers["idempotency-key"]) == (f"Bearer {TOKEN}", "k1")


@pytest.mark.parametrize(
    ("place", "style", "explode", "value", "expected"),
    [
        ("path", None, None, 3.0, "/3"),
        ("path", None, None, 0, "/0"),
        ("path", None, None, LIST, "/a,b%20c"),
        ("path", "simple", False, OBJECT, "/x,1,y,true"),
        ("path", "simple", True, OBJECT, "/x=1,y=true"),
        ("path", "label", False, LIST, "/.a,b%20c"),
        ("path", "label", True, LIST, "/.a.b%20c"),
        ("path", "label", True, OBJECT, "/.x=1.y=true"),
        ("path", "matrix", False, LIST, "/;p=a,b%20c"),
        ("path", "matrix", True, LIST, "/;p=a;p=b%20c"),
        ("path", "matrix", True, OBJECT, "/;x=1;y=true"),
        ("query", None, None, "a&b=#", "?p=a%26b%3D%23"),
        ("query", None, None, None, ""),
        ("query", None, None, LIST, "?p=a&p=b%20c"),
        ("query", None, None, OBJECT, "?x=1&y=true"),
        ("query", "form", False, ["a,b", "c"], "?p=a%2Cb,c"),
        ("query", "spaceDelimited", None, ["a", "b"], "?p=a%20b"),
        ("query", "pipeDelimited", None, ["a", "b"], "?p=a%7Cb"),
        ("query", "deepObject", True, OBJECT, "?p%5Bx%5D=1&p%5By%5D=true"),
    ],
)
async def test_styles(one, rest, use, place, style, explode, value, expected):
    parameter = {"name": "p", "in": place, "style": style, "explode": explode}
    parameters = [{key: given for key, given in parameter.items() if given is not None}]
    await use(one("/a/{p}" if place == "path" else "/a", parameters=parameters), "op", {"p": value})
    assert rest.seen[0].target == f"/v1/a{expected}"


async def test_names_that_clash(one, rest, use):
    parameters = [{"name": "id", "in": "path"}, {"name": "id", "in": "query", **body({})}]
    api = one("/a/{id}", parameters=parameters, requestBody=body({"properties": {"id": {"type": "integer"}}}))
    await use(api, "op", {"id": "p", "query_id": {"q": 1}, "body": {"id": 3}})
    assert (unquote(rest.seen[0].target), rest.seen[0].body) == ('/v1/a/p?id={"q":1}', b'{"id":3}')


async def test_other_bodies(one, rest, use):
    await use(one(requestBody=body({"type": "array"}, "application/json-patch+json")), "op", {"body": [1]})
    await use(one(requestBody=body({"properties": {"a": {}}})), "op")
    schema, encoding = {"properties": {"a": {}, "b": {}, "c": {}}}, {"b": {"style": "deepObject"}}
    form = one(requestBody=body(schema, "application/x-www-form-urlencoded", encoding=encoding))
    await use(form, "op", {"a": "订 &", "b": {"k": [1]}, "c": {"k": 2}})
    patch, empty, posted = rest.seen
    assert (patch.headers["content-type"], patch.body, empty.body) == ("application/json-patch+json", b"[1]", b"")
    assert empty.headers["content-length"] == "0"
    assert parse_qsl(posted.body.decode()) == [("a", "订 &"), ("b[k][0]", "1"), ("c", '{"k":2}')]


@pytest.mark.parametrize(
    "value",
    [
        *("", " ", ".", "..", "%2e%2e", "%252E%252e", ".%2e", "..;x", "．．", "a/b", "../a", "/", "a\\b", "a%2Fb"),
        *("a\r\nb", "a%0d%0ab", "a\x00", "export", "EXPORT", "x" * 2001),
    ],
    ids=lambda value: ascii(value[:20]),
)
async def test_an_argument_cannot_change_the_path(shop, rest, use, value):
    with pytest.raises(ToolError):
        await use(shop(), "get_order", {"order_id": value})
    assert rest.seen == []


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(st.lists(st.sampled_from([*"./\\?#%;@:&= \t{}aé订", "%2e", "%2F", "%25", "..", "{order_id}"]), max_size=5))
def test_a_path_argument_arrives_whole_or_not_at_all(shop, rest, use, pieces):
    value = "".join(pieces)
    rest.seen.clear()
    try:
        asyncio.run(use(shop(), "refund", REFUND | {"order_id": value}))
    except ToolError:
        assert rest.seen == []
    else:
        assert [unquote(part) for part in rest.seen[0].target.split("/")] == ["", "v1", "orders", value, "refunds"]
        assert not {"?", "#"} & set(rest.seen[0].target)


async def test_a_url_that_is_too_long_is_not_sent(one, rest, use):
    with pytest.raises(ToolError, match="do not fit"):
        await use(one(parameters=[{"name": "q", "in": "query"}]), "op", {"q": "x" * 70_000})
    assert rest.seen == []


async def test_the_model_sets_no_credential_or_routing_field(one, rest, use):
    hidden = ["Authorization", "Host", "X-Forwarded-Host", "X-HTTP-Method-Override", "X-Idempotency-Key", "X-Tenant"]
    parameters = [{"name": name, "in": "header", "required": True} for name in hidden]
    parameters += [{"name": name, "in": "query"} for name in ("api_key", "page_token", "filter")]
    api = one(parameters=parameters, settings={"headers": {"x-tenant": "t1"}, "credentials": lambda ctx: "mine"})
    assert list((await api.tools())[0].spec.parameters["properties"]) == ["page_token", "filter"]
    for key in ("api_key", "_method"):
        with pytest.raises(ToolError, match="cannot be set"):
            await use(api, "op", {"filter": {key: "x"}})
    await use(api, "op", idempotency_key="k1")
    assert [(seen.target, seen.headers["x-idempotency-key"]) for seen in rest.seen] == [("/v1/a?api_key=mine", "k1")]


@pytest.mark.parametrize("value", ["a\r\nX-Admin: 1", "a\n", "订"])
async def test_a_header_argument_is_one_line(shop, rest, use, value):
    with pytest.raises(ToolError, match="one line"):
        await use(shop(), "get_order", ORDER | {"X-Note": value})
    assert rest.seen == []


@pytest.mark.parametrize(
    ("scheme", "credential", "header", "expected"),
    [
        (None, "t0ken", "authorization", "Bearer t0ken"),
        ({"type": "oauth2"}, "Bearer t0ken", "authorization", "Bearer t0ken"),
        ({"type": "oauth2"}, SecretStr("t0ken"), "authorization", "Bearer t0ken"),
        ({"type": "http", "scheme": "basic"}, "u7:t0ken", "authorization", f"Basic {b64encode(b'u7:t0ken').decode()}"),
        ({"type": "apiKey", "in": "header", "name": "X-Key"}, "t0ken", "x-key", "t0ken"),
        ({"type": "apiKey", "in": "cookie", "name": "sid"}, "t0ken", "cookie", "sid=t0ken"),
        (None, {"X-Session": "t0ken"}, "x-session", "t0ken"),
    ],
)
async def test_credentials_follow_the_security_scheme(one, rest, use, scheme, credential, header, expected):
    rest.answer = lambda request: (200, ["hello t0ken"])
    api = one(scheme=scheme, settings={"credentials": "login"})
    assert await use(api, "op", deps=SimpleNamespace(login=credential)) == ["hello [secret]"]
    assert rest.seen[0].headers[header] == expected


@pytest.mark.parametrize(
    "credentials", ["token", lambda ctx: "", lambda ctx: {}[TOKEN], lambda ctx: f"{TOKEN}\n", lambda ctx: {"A": None}]
)
async def test_nothing_is_sent_without_usable_credentials(shop, rest, use, credentials):
    with pytest.raises(ToolError) as raised:
        await use(shop(credentials=credentials), "refund", REFUND)
    assert TOKEN not in str(raised.value) and rest.seen == []


@pytest.mark.parametrize("status", [200, 401, 500])
@pytest.mark.parametrize("place", ["header", "query"])
async def test_echoed_credentials_are_hidden(one, rest, use, caplog, status, place):
    caplog.set_level(logging.DEBUG)
    escaped = json.dumps(TOKEN).replace("/", "\\/")
    rest.answer = lambda request: (
        status,
        {
            "at": request.target,
            TOKEN: [str(request.headers), escaped, quote(TOKEN)],
            "long": f"{'x ' * 300}{TOKEN}" * 9,
        },
    )
    given = {"credentials": lambda ctx: TOKEN, "headers": {"X-Service-Key": "s3rvice-key"}}
    try:
        text = str(await use(one(scheme={"type": "apiKey", "in": place, "name": "k"}, settings=given), "op"))
    except (ToolError, InDoubt) as error:
        text = str(error)
    assert "[secret]" in text
    assert "s3" not in text + caplog.text


async def test_cookies_do_not_pass_between_users(shop, rest, use):
    rest.answer = lambda request: (200, {}, {"set-cookie": "session=first"})
    api = shop()
    for user in ("u1", "u2"):
        await use(api, "get_order", ORDER, user=user)
    assert rest.seen[1].headers["cookie"] is None


@pytest.mark.parametrize(
    ("answer", "of_write", "message"),
    [
        ((404, {"error": "no such order"}), ToolError, "HTTP 404: .*no such order"),
        ((429, b""), ToolError, "HTTP 429$"),
        ((422, b"cut", {"content-length": 99}), ToolError, "HTTP 422"),
        ((500, b"oops"), InDoubt, "HTTP 500: oops"),
        ((303, b"", {"location": "/v1/elsewhere"}), InDoubt, "redirects are not followed"),
        ((307, b"", {"location": "/v1/elsewhere"}), InDoubt, "redirects are not followed"),
        (None, InDoubt, "request failed"),
    ],
)
async def test_failures(shop, rest, use, answer, of_write, message):
    rest.answer = lambda request: answer
    with pytest.raises(ToolError, match=message):
        await use(shop(), "get_order", ORDER)
    with pytest.raises(of_write, match=message):
        await use(shop(), "refund", REFUND)
    assert len(rest.seen) == 2


async def test_timeouts_and_a_server_that_is_down(shop, rest, use, closed_port):
    rest.answer = lambda request: rest.ended.wait() and None
    with pytest.raises(ToolError, match="no answer in time"):
        await use(shop(timeout=0.05), "get_order", ORDER)
    with pytest.raises(InDoubt, match="no answer in time"):
        await use(shop(options={"refund": {"timeout": 0.05}}), "refund", REFUND)
    with pytest.raises(ToolError, match="cannot be reached"):
        await use(shop(base_url=f"http://127.0.0.1:{closed_port}"), "refund", REFUND)


@pytest.mark.parametrize("zipped", [False, True])
async def test_a_vast_response_is_not_read(shop, rest, use, zipped):
    vast = b" " * (9 * 2**20)
    rest.answer = lambda request: (200, gzip.compress(vast), {"content-encoding": "gzip"}) if zipped else (200, vast)
    with pytest.raises(ToolError, match="longer than"):
        await use(shop(), "get_order", ORDER)
    assert (await use(shop(), "refund", REFUND))["status"] == 200  # it happened all the same


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ((204, b""), {"status": 204}),
        ((200, []), []),
        ((200, '{"a": 1}'.encode("utf-8-sig")), {"a": 1}),
        ((200, b"{broken"), "{broken"),
        ((200, "已发货".encode("gbk"), {"content-type": "text/plain; charset=gbk"}), "已发货"),
        ((200, b"%PDF", {"content-type": "image/png"}), {"status": 200, "note": "4 bytes of image/png not shown"}),
    ],
)
async def test_kinds_of_response(shop, rest, use, answer, expected):
    rest.answer = lambda request: answer
    assert await use(shop(), "get_order", ORDER) == expected
