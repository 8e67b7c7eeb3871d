"""From a file to tools."""

import json
from pathlib import Path

import pytest

from multiagent.records.errors import ConfigError
from multiagent.tools.openapi import OpenAPI
from multiagent.tools.schema import Invalid

SHOP = Path(__file__).with_name("shop.yaml")
TEXT = SHOP.read_text(encoding="utf-8")
URL = "http://127.0.0.1/v1"  # never called


async def specs(path, *allow):
    return [tool.spec for tool in await OpenAPI(path, allow=allow, base_url=URL).tools()]


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


async def body_tool(schema, **schemas):
    operation = {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}
    spec = {"openapi": "3.1.0", "paths": {"/a": {"post": operation}}, "components": {"schemas": schemas}}
    Path("api.json").write_text(json.dumps(spec))
    return (await OpenAPI("api.json", allow=["POST /a"], base_url=URL).tools())[0]


async def test_operations_become_tools():
    get, refund, delete = await specs(SHOP, "get_order", "refund", "DELETE /orders/{order_id}")
    assert [(s.name, s.writes) for s in (get, refund, delete)] == [
        ("get_order", False),
        ("refund", True),
        ("delete_orders_by_order_id", True),
    ]
    assert get.description == "Delivery status of one order (订单状态)."
    assert get.parameters["properties"]["country"]["enum"] == ["no", "se"]
    assert get.parameters["properties"]["since"]["default"] == "2026-01-31"
    assert refund.identifiers == {"order_id"}
    assert refund.parameters == {
        "type": "object",
        "required": ["order_id", "reason", "amount"],
        "properties": {
            "order_id": {"type": "string", "description": "As on the receipt."},
            "reason": {"type": ["string", "null"], "enum": ["late", "broken", None]},
            "amount": {"type": "number", "exclusiveMinimum": 0},
        },
    }


async def test_each_worker_gets_its_part():
    api = OpenAPI(SHOP, allow=["get_order", "refund"], base_url=URL, options={"refund": {"name": "pay_back"}})
    assert [tool.name for tool in await api.only("refund").tools()] == ["pay_back"]
    with pytest.raises(ConfigError, match="no allowed tool named 'export_orders'"):
        api.only("export_orders")


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        f"---\n{TEXT}...\n".encode(),
        TEXT.replace("3.0.3", "3.1").encode(),
        ("x-a: &a {type: string}\n" + TEXT.replace("{type: string}}", "{<<: *a}}")).encode(),
        (TEXT + "    Unused: {$ref: 'other.yaml#/Broken'}\n").encode(),
        ("x-a: [{url: https://a.example/v1, summary: Why?}]\n" + TEXT).encode(),
    ],
    ids=["bom", "utf-16", "crlf", "markers", "bare version", "merge key", "unused broken ref", "YAML 1.2"],
)
async def test_a_file_as_people_save_it(data):
    Path("API.YML").write_bytes(data)
    assert await specs("API.YML", "get_order", "refund") == await specs(SHOP, "get_order", "refund")


async def test_recursive_schemas_are_validated_at_any_depth():
    node = {
        "type": "object",
        "properties": {"n": {"type": "integer"}, "next": {"allOf": [ref("Node")], "nullable": True}},
    }
    tool = await body_tool(ref("Node"), Node=node)
    tool.parse({"n": 1, "next": {"next": {"n": 3, "next": None}}})
    with pytest.raises(Invalid):
        tool.parse({"next": {"next": {"n": "three"}}})


async def test_schemas_that_all_refer_to_each_other_stay_small():
    names = [f"S{n}" for n in range(30)]
    schemas = {name: {"properties": {other: ref(other) for other in names}} for name in names}
    tool = await body_tool(ref("S0"), **schemas)
    assert len(json.dumps(tool.spec.parameters)) < 2 * len(json.dumps(schemas))


async def test_all_of_keeps_both_parts_of_a_property():
    parts = [{"properties": {"n": {"type": "integer"}}}, {"properties": {"n": {"maximum": 5}}}]
    tool = await body_tool({"allOf": parts})
    tool.parse({"n": 5})
    for bad in ({"n": 6}, {"n": "1"}, {"other": 1}):
        with pytest.raises(Invalid):
            tool.parse(bad)


async def test_properties_may_be_named_like_keywords():
    fields = {name: {"type": "string"} for name in ("title", "example", "nullable", "properties", "$ref", "ctx")}
    tool = await body_tool({"properties": fields | {"anything": True}})
    assert tool.spec.parameters["properties"] == fields | {"anything": True}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("openapi: 3.0.3", "swagger: '2.0'", "version 2.0 is not supported. Convert"),
        ("openapi: 3.0.3", "", "not an OpenAPI file"),
        ("operationId: refund", "operationId: refunds", "Did you mean 'refunds'"),
        ("operationId: get_order", "operationId: refund", "Allow 'GET /orders/{order_id}' or 'POST"),
        ("schemas/Money", "schemas/Cash", "refund: .*there is no 'Cash'"),
        ("#/components/schemas/Money", "money.yaml", "Bundle"),
        ("application/json", "multipart/form-data", "only JSON and forms"),
        ("name: order_id,", "", "'name' is missing"),
        ("name: order_id,", "name: id,", "'id' is not in the path"),
        ("in: path,", "in: body,", "`in` must be"),
        ("in: path,", "in: path, style: form,", "style 'form' must be one of"),
        ("type: number", "type: float", "not a usable schema"),
        ("OrderId: {", "OrderId: {$ref: '#/components/parameters/OrderId', ", "leads only to itself"),
        ("  /orders/export:", "\t/orders/export:", ":6: not valid YAML"),
        ("    delete:", "    get:", ":19: 'get' is given twice"),
        ("example: 9.5", "example: " + "[" * 200 + "]" * 200, "nested deeper"),
    ],
    ids=lambda value: value[:25],
)
def test_a_bad_file_is_named_with_the_fix(old, new, message):
    Path("api.yaml").write_text(TEXT.replace(old, new), encoding="utf-8")
    with pytest.raises(ConfigError, match=rf"^api.yaml.*{message}"):
        OpenAPI("api.yaml", allow=["refund"], base_url=URL)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.json", b'{\n"openapi": }', "a.json:2: not valid JSON"),
        ("a.json", b"[" * 100_000, "nested too deeply"),
        ("a.json", '{"a": "订单"}'.encode("gbk"), "Save the file as UTF-8"),
        ("a.yaml", TEXT.encode("gbk"), "Save the file as UTF-8"),
        ("a.yaml", b"", "not an OpenAPI file"),
    ],
    ids=["syntax", "depth", "gbk json", "gbk yaml", "empty"],
)
def test_unreadable_files(name, data, message):
    Path(name).write_bytes(data)
    with pytest.raises(ConfigError, match=message):
        OpenAPI(name, allow=["refund"], base_url=URL)


def test_limits_of_size():
    aliases = "x-0: &a0 [1, 1]\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
    Path("a.yaml").write_text(aliases + TEXT.replace("[late, broken]", "*a39"), encoding="utf-8")
    with pytest.raises(ConfigError, match="more than 100,000 parts"):
        OpenAPI("a.yaml", allow=["refund"], base_url=URL)
    with Path("a.yaml").open("wb") as file:
        file.truncate(65 * 2**20)
    with pytest.raises(ConfigError, match="larger than the limit"):
        OpenAPI("a.yaml", allow=["refund"], base_url=URL)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path": "missing.yaml"}, "cannot read missing.yaml"),
        ({"base_url": None}, "pass base_url"),
        ({"base_url": f"{URL}?key=1"}, "must not hold a query"),
        ({"allow": []}, "allow is empty"),
        ({"allow": ["refund", "POST /orders/{order_id}/refunds"]}, "two tools would be named refund"),
        ({"options": {"refnd": {}}}, "Did you mean 'refund'"),
        ({"options": {"refund": {"confirm": "{amont}"}}}, "Did you mean 'amount'"),
        ({"headers": {"X-Key": "a\nb"}}, "one line"),
        ({"credentials": {"Authorization": "x"}}, "name of an entry"),
    ],
)
def test_bad_settings_are_refused_at_once(arguments, message):
    with pytest.raises(ConfigError, match=message):
        OpenAPI(**{"path": SHOP, "allow": ["refund"], "base_url": URL, **arguments})
