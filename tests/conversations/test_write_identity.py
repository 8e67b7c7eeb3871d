"""Which calls are the same write. The scripted model is a test double."""

import asyncio
import importlib
import sys

import pytest
from pydantic import SecretStr

from multiagent import Flow, ScriptedModel, Step, Team, Worker, tool
from tests.core.desk import DECLINE, ask, call, delegate, solo

C = {"conversation": "c", "user": "ann"}
FREEZE, UNFREEZE = call("freeze", card_id="K100"), call("unfreeze", card_id="K100")


@pytest.fixture
def writes():
    return []


@pytest.fixture
def create_tools(writes):
    def create_tool(name, approval):
        def apply_write(card_id: str):
            writes.append(f"{name} {card_id}")

        return tool.write(apply_write, name=name, approval=approval)

    return lambda approval=False: [create_tool(name, approval) for name in ("freeze", "unfreeze")]


def create_team(script, tools):
    workers = [Worker(name, "Cards", tools=tools) for name in ("first", "second")]
    return Team(workers, model=ScriptedModel(script), store=":memory:")


@pytest.mark.parametrize("ids", [("Vm9r", "Vm9R"), ("-100123456", "100123456"), ("key1.", "key1")])
@pytest.mark.parametrize("approval", [False, "operator"])
async def test_identifiers_that_differ_in_case_or_punctuation_are_two_writes(create_tools, writes, ids, approval):
    team = solo([[call("freeze", card_id=card_id) for card_id in ids], "Frozen."], *create_tools(approval))
    for item in (await team.run(f"Freeze {ids[0]} and {ids[1]} please")).approvals:
        await team.approve(item.id)
        assert writes[-1] == f"freeze {item.arguments['card_id']}"
    assert sorted(writes) == sorted(f"freeze {card_id}" for card_id in ids)


async def test_values_that_serialize_alike_are_two_writes(writes):
    @tool.write(approval=False)
    def set_pin(pin: SecretStr):
        writes.append(pin.get_secret_value())

    await solo([call("set_pin", pin="1111"), call("set_pin", pin="2222"), "Set."], set_pin).run("Set my PIN")
    assert writes == ["1111", "2222"]


async def test_a_write_runs_again_after_the_worker_has_undone_it(create_tools, writes):
    await solo([FREEZE, FREEZE, UNFREEZE, FREEZE, "Frozen."], *create_tools()).run("Reset the lock on K100")
    assert writes == ["freeze K100", "unfreeze K100", "freeze K100"]


@pytest.mark.parametrize("answer", ["Once more for K100", "yes"])
async def test_an_answer_to_a_question_can_ask_for_the_same_write(create_tools, writes, answer):
    team = solo([FREEZE, ask("Again?"), FREEZE, "Frozen."], *create_tools())
    await team.run("Freeze K100", **C)
    await team.run(answer, **C)
    assert writes == ["freeze K100"] * 2


@pytest.mark.parametrize("is_repeated_after_notice", [False, True])
async def test_a_replan_repeats_a_write_only_after_its_model_has_read_the_notice(
    create_tools, writes, is_repeated_after_notice
):
    script = {
        "supervisor": [delegate("first"), delegate("second"), "Finished."],
        "first": [FREEZE, UNFREEZE, DECLINE],
        "second": [[FREEZE, FREEZE], *[FREEZE] * is_repeated_after_notice, "Finished."],
    }
    result = await create_team(script, create_tools()).run("Reset the lock on K100")
    assert writes == ["freeze K100", "unfreeze K100", *["freeze K100"] * is_repeated_after_notice]
    assert "already succeeded once" in result.calls[2].result


async def test_equal_calls_in_one_step_get_a_notice_and_can_then_be_repeated(create_tools, writes):
    result = await solo([[FREEZE, FREEZE], FREEZE, "Frozen twice."], *create_tools()).run("Freeze K100 twice")
    assert [record.outcome for record in result.calls] == ["ok", "repeated", "ok"] and len(writes) == 2


async def test_queued_messages_that_undo_each_other_all_run(create_tools, writes):
    team = solo([FREEZE, "Frozen.", UNFREEZE, "Active.", FREEZE, "Frozen."], *create_tools())
    await asyncio.gather(*(team.run(text, **C) for text in ("Freeze K100", "Undo that", "Freeze K100")))
    assert writes == ["freeze K100", "unfreeze K100", "freeze K100"]


async def test_a_correction_reaches_every_worker_that_shared_the_approval(create_tools):
    script = {
        "supervisor": [[delegate("first"), delegate("second")], "Nothing was changed."],
        "first": [FREEZE, "Left as it is."],
        "second": [FREEZE, "Left as it is."],
    }
    team = create_team(script, create_tools("customer"))
    await team.run("Freeze K100", **C)
    assert (await team.run("Wait, that is my other card", **C)).approvals == []


async def test_a_flow_repeats_a_write_in_another_step_but_not_for_an_equal_item(create_tools, writes):
    freeze, unfreeze = create_tools()
    steps = [
        Step("first", freeze, args={"card_id": "{{item}}"}, each="['K1', 'K2', 'K1']", at_once=1),
        Step("second", unfreeze, args={"card_id": "K1"}),
        Step("third", freeze, args={"card_id": "K1"}),
    ]
    await Team([Flow("cards", "Cards", steps)], model=ScriptedModel([]), store=":memory:").run("Go")
    assert writes == ["freeze K1", "freeze K2", "unfreeze K1", "freeze K1"]


CHANGED_SOURCES = {
    "tuple": "def pay(): return ('EUR', VALUE)",
    "set": "def pay(): return 1 in {0, VALUE}",
    "lambda": "def pay(): return (lambda: VALUE)()",
    "helper": "def pay(): return get_fee()\ndef get_fee(): return VALUE",
    "helper's default": "def get_fee(*, fee=VALUE): return fee\ndef pay(): return get_fee()",
    "cached helper": "import functools\n@functools.cache\ndef get_fee(): return VALUE\ndef pay(): return get_fee()",
    "constant": "FEE = VALUE\ndef pay(): return FEE",
    "table": "base = VALUE\nfees = {'eu': base}\ndef pay(): return fees['eu']",
    "client": "class Bank:\n def send(self): return VALUE\nbank = Bank()\ndef pay(): return bank.send()",
    "method": "class Api:\n def pay(self): return self.fee\n @property\n def fee(self): return VALUE\npay = Api().pay",
    "callable object": "class Pay:\n FEE = VALUE\n def __call__(self): return self.FEE\npay = Pay()",
    "partial": "import functools\npay = functools.partial(lambda fee: fee, fee=VALUE)",
    "imported table": "from billing_helpers import FEES\ndef pay(): return FEES['eu']",
    "import in the function": "def pay():\n import billing_helpers\n return billing_helpers.get_client().send()",
    "from-import in the function": "def pay():\n from billing_helpers import get_client\n return get_client().send()",
    "model's default": "from pydantic import BaseModel\nclass Fee(BaseModel):\n cents: int = VALUE\n"
    "def pay(): return Fee()",
    "decorator's argument": "import functools\ndef add(fee):\n return lambda f: functools.wraps(f)(lambda: f() + fee)\n"
    "@add(VALUE)\ndef pay(): return 1",
    "decorator": "import functools\ndef add_fee(f):\n return functools.wraps(f)(lambda: f() + VALUE)\n"
    "@add_fee\ndef pay(): return 1",
}
HELPER_SOURCE = """
import time
STARTED = time.time_ns()
FEES = {"eu": VALUE}
class Client:
    def send(self): return VALUE
def get_client(): return Client()
"""
UNCHANGED_SOURCES = {
    "comment and docstring": "# VALUE\ndef get_fee():\n 'VALUE'\n return 1\ndef pay():\n 'VALUE'\n return get_fee()",
    "unrelated function": "def other(): return VALUE\ndef pay(): return 1",
    "imported value": "from billing_helpers import STARTED\ndef pay(): return STARTED",
    "lazy proxy": "def make():\n proxy = type('Proxy', (), {'__class__': property(lambda _: 1 / 0)})()\n"
    " return lambda: bool(proxy)\npay = make()",
    "value computed at import": "import time\nSTARTED = time.time_ns()\ndef pay(): return STARTED",
}


@pytest.mark.parametrize("name", CHANGED_SOURCES | UNCHANGED_SOURCES)
async def test_an_approval_is_asked_for_again_only_if_the_code_changed(tmp_path, monkeypatch, name):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def deploy_team(value, script):
        source = (CHANGED_SOURCES | UNCHANGED_SOURCES)[name].replace("VALUE", str(value))
        (tmp_path / "billing_tools.py").write_text(source)
        (tmp_path / "billing_helpers.py").write_text(HELPER_SOURCE.replace("VALUE", str(value)))
        sys.modules.pop("billing_helpers", None)
        importlib.invalidate_caches()
        pay = tool.write(importlib.import_module("billing_tools").pay, name="pay")
        del sys.modules["billing_tools"]
        return Team([Worker("billing", "Pays", tools=[pay])], model=ScriptedModel(script), store="store.db")

    (approval,) = (await deploy_team(1000, [call("pay")]).run("Pay")).approvals
    result = await deploy_team(90000, ["Paid."]).approve(approval.id)
    assert (len(result.approvals), len(result.actions)) == ((1, 0) if name in CHANGED_SOURCES else (0, 1))
