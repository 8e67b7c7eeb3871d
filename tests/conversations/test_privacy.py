import asyncio
import json
import logging
import stat

import pytest

from multiagent import Budget, StateError, mask, tool

C = {"conversation": "c", "user": "ann"}
PERSONAL = {
    "phone": [
        *(
            "13812345678",
            "138 1234 5678",
            "+86 138-1234-5678",
            "8613812345678",
            "１３８１２３４５６７８",
            "010-12345678",
        ),
        *("(415) 555-2671", "415.555.2671", "4155552671", "555-123-4567", "+44 20 7946 0958", "07700 900123"),
        *("345-899-3560x4587", "001-518-640-0854", "+46 (0)8 123 456 78", "0490 75 40 81", "(99) 645-791", "9472 7916"),
    ],
    "email": ["ann.lee+shop@mail.example.co.uk", "12345678@qq.com", "ann＠example.com", "josé@bücher.de", "a%40b.com"],
    "card": [
        "4111111111111111",
        "4111-1111-1111-1111",
        "3782 822463 10005",
        "6222021234567890123",
        "4111.1111.1111.1111",
        "4111–1111–1111–1111",
        "gb82west12345698765432",
    ],
    "id": [
        "11010519491231002X",
        "110105 19491231 002x",
        "110105491231002",
        "123-45-6789",
        "AB 12 34 56 C",
        "390.533.447-05",
    ],
    "key": ["sk-" + "a1B2" * 8, "Bearer " + "x" * 20, "-----BEGIN PRIVATE KEY-----\nMIIE\n-----END PRIVATE KEY-----"],
}
HARMLESS = [
    *("A1001", "#W2378156", "ORD-2027-000123", "112-1234567-1234567", "SF1234567890123", "1Z999AA10123456784"),
    *("order 4155552671", "订单号：4155552671123456789", "2027010212345678", "202701021234567890", "1008292230"),
    *("2027-01-02", "2027-01-02 16:25:01", "02.01.2027", "20270102", "2027年1月2日", "1798907101", "1798907101123"),
    *("$1,299.00", "1 000 000.50", "¥13800.00", "0.13812345678", "192.168.100.200", "httpx@0.28.1", "max_tokens=2000"),
    *("4820193756", "4111111111111112", "94105-1234", "2019-2020", "1000-2000", "12 500 000", "my password is wrong"),
    *("36 38 40 42 44 46 48", "1234567.89", "25-12-2027"),
    "550e8400-e29b-41d4-a716-446655440000",
]


@pytest.mark.parametrize("frame", ["{}", "It is {} today", "是{}，谢谢", '"line\\n{}"', "Tel.{};"])
def test_personal_values_are_masked_and_others_are_not(frame):
    for kind, values in PERSONAL.items():
        framed = frame.replace("Tel.", "Tel: ").replace("\\n", " ") if kind == "email" else frame
        assert [mask(framed.format(value)) for value in values] == [framed.format(f"[{kind}]")] * len(values)
    assert [value for value in HARMLESS if mask(frame.format(value)) != frame.format(value)] == []


def test_json_is_masked_at_any_depth():
    given = {"a@b.co": [{"phone": 13812345678, "Api-Key": "x", "item_ids": ["7706410293"], "tokens": 12}]}
    assert mask(given) == {
        "[email]": [{"phone": "[phone]", "Api-Key": "[key]", "item_ids": ["7706410293"], "tokens": 12}]
    }
    assert mask("order 12, call 13812345678; order: 138 1234 5678") == "order 12, call [phone]; order: [phone]"


@pytest.mark.parametrize("piece", ["1", "1 ", "a", "a.", "a@", "a@b-", "eyJ-", "+1", "order", "token ", "://a", "AB12"])
def test_a_long_run_of_near_matches_is_scanned_once(piece):
    """At this length, a pattern that started again at each piece would not finish."""
    assert mask(piece * 100_000 + " 13812345678").endswith("[phone]")


async def test_logs_are_masked(start, caplog):
    @tool.read
    def look(order_id: str):
        raise OSError("no customer ann@example.com")

    caplog.set_level(logging.DEBUG, "multiagent")
    await start(look).run("look A1001; 手机13812345678", conversation="ann@example.com", user="ann@example.com")
    assert all(text in caplog.text for text in ("A1001", "[phone]", "no customer [email]"))
    assert "13812345678" not in caplog.text and "ann@" not in caplog.text


@pytest.mark.parametrize("way", ["plain", "as text", "through a view"])
async def test_secret_fields_reach_neither_model_nor_store(start, desk, way):
    @tool.read(secret=["pin"], **({"view": str} if way == "through a view" else {}))
    def look(order_id: str):
        result = {"status": "packed", "cards": [{"PIN": "hush-7731"}]}
        return json.dumps(result) if way == "as text" else result

    team = start(look, keep_prompts=True)
    assert "packed" in (await team.run("look A1", **C)).reply
    assert "hush" not in str([request.shown() for request in desk.model.requests]) + str(await team.events("c"))


def holds(file, text):
    return any(text.encode() in path.read_bytes() for path in file.parent.rglob("*") if path.is_file())


async def test_the_store_is_private_to_its_owner(start, sqlite_file):
    await start().run("refund A1 20", **C)
    paths = [sqlite_file.parent, *sqlite_file.parent.rglob("*")]
    assert len(paths) > 3 and [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


async def fill(team, user):
    await team.run(f"I prefer {user}berries " + "and more " * 2000, conversation=f"{user}-1", user=user)
    await team.run(f"refund {user}1 20; refund {user}2 500; human", user=user, message_id=f"{user}-message")
    await team.remember(user, f"{user} likes tea")


async def test_forget_deletes_all_of_one_user(start):
    team = start()
    await fill(team, "zelda")
    await fill(team, "bob")
    assert await start().forget("zelda") == 2
    assert await team.recall("zelda", "tea") == [] and await team.recall("bob", "tea")
    assert {item.user for item in await team.inbox()} == {"bob"}
    with pytest.raises(StateError):
        await team.events("zelda-1")


@pytest.mark.parametrize("by", ["forget", "retention"])
async def test_deleted_data_leaves_no_bytes(start, sqlite_file, clock, by):
    team = start(daily_budget=Budget(rounds=100))
    await fill(team, "zelda")
    assert holds(sqlite_file, "zeldaberries")
    if by == "forget":
        await start().forget("zelda")
    else:
        clock.skip(days=32)
        await start(retention_days=30).run("hello")
    assert not holds(sqlite_file, "zelda")


async def test_retention_keeps_what_is_recent_or_in_doubt(start, clock):
    await start().run("hello", conversation="plain")
    await start().run("credit A1", conversation="doubt")
    clock.skip(days=29)
    await start(retention_days=30).purge()
    assert await start().events("plain")
    clock.skip(days=2)
    await start(retention_days=30).purge()
    assert await start().events("doubt")
    with pytest.raises(StateError):
        await start().events("plain")


async def test_a_turn_under_way_leaves_nothing_behind_a_forget(start, desk):
    desk.latency, team, written = 0.02, start(), asyncio.Event()
    task = asyncio.create_task(team.run("refund A1 20", **C, on_event=lambda e: e.type == "report" and written.set()))
    await written.wait()
    await team.forget("ann")
    await asyncio.gather(task, return_exceptions=True)
    assert await team.recall("ann", "refund A1 20") == []
