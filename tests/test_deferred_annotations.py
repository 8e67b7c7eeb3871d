"""User functions may have unquoted annotations whose types are imported only for a type checker."""

import inspect
from typing import TYPE_CHECKING

import pytest

import multiagent
from multiagent import ConfigError, ScriptedModel, Team, Worker, tool

if TYPE_CHECKING:
    from decimal import Decimal

    from multiagent import Context, Handoff


async def test_a_tool_and_its_approval_function_get_their_context():
    def choose_approver(ctx: Context) -> Decimal:
        return False if ctx.user == "ann" else "operator"

    @tool.write(approval=choose_approver)
    def renew_loan(ctx: Context, days: int) -> Decimal:
        """Renew the loan."""
        return f"{ctx.user}: {days}"

    model = ScriptedModel([ScriptedModel.call("renew_loan", days=7), "Renewed."])
    async with Team([Worker("loans", "Loans", tools=[renew_loan])], model=model, store=":memory:") as team:
        result = await team.run("Renew it for 7 days", user="ann")
    assert [action.result for action in result.actions] == ["ann: 7"]


async def test_a_function_worker_gets_its_handoff():
    def echo_message(handoff: Handoff) -> Decimal:
        """Repeats the message."""
        return handoff.message

    async with Team([echo_message], model=ScriptedModel([]), store=":memory:") as team:
        assert (await team.run("Hello")).reply == "Hello"


def test_an_unresolved_type_of_a_model_argument_is_reported():
    def pay_invoice(amount: Decimal) -> None:
        """Pay the invoice."""

    with pytest.raises(ConfigError, match="import amount's type at module level"):
        Worker("billing", "Billing", tools=[tool.write(pay_invoice)])


@pytest.mark.parametrize("name", ["Team", "Worker", "Model", "ScriptedModel", "Flow", "Step", "Tool", "Reviewer"])
def test_the_signatures_of_public_classes_can_be_inspected(name):
    assert inspect.signature(getattr(multiagent, name)).parameters
