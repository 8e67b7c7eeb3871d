"""Constrained decoding applies the runtime's grounding rules. The model is scripted."""

import json
from pathlib import Path

import pytest

from multiagent import OpenAPI, tool

from .constrained_steps import NO_CALL, create_team, format_call_step


@tool.write(approval=False)
def move_account(account_id: str, region_id: int) -> None:
    """Move an account.

    Args:
        account_id: Such as 'A0000'.
        region_id: 1 for the north, 2 for the south.
    """


async def test_a_value_that_the_description_offers_is_kept():
    arguments = {"account_id": "6Vm9r", "region_id": 2}
    team, _ = create_team([format_call_step("move_account", **arguments), NO_CALL, "OK."], move_account)
    assert [action.arguments for action in (await team.run("Move 6Vm9r south")).actions] == [arguments]


@pytest.mark.parametrize("account_id", ["6Vm9R", "A0000"])
async def test_another_spelling_or_an_example_becomes_a_question(account_id):
    team, _ = create_team(
        [format_call_step("move_account", account_id=account_id, region_id=2), "Which?"], move_account
    )
    result = await team.run("Move 6Vm9r south")
    assert (result.status, result.calls) == ("needs_input", [])


@pytest.mark.parametrize(("charge", "status"), [("ch_1", "needs_approval"), ("ch_2", "needs_input")])
async def test_a_reference_to_a_resource_must_be_grounded(charge, status):
    refund = {"operationId": "refund", "parameters": [{"name": "charge", "in": "query", "schema": {"type": "string"}}]}
    paths = {"/refunds": {"post": refund}, "/charges/{charge}": {"get": {}}}
    Path("api.json").write_text(json.dumps({"openapi": "3.1.0", "paths": paths}))
    api = OpenAPI("api.json", allow=["refund"], base_url="http://127.0.0.1")  # no write is approved, so none is sent
    team, _ = create_team([format_call_step("refund", charge=charge), "Which charge?"], api)
    result = await team.run("Refund ch_1")
    assert (result.status, result.calls) == (status, [])
