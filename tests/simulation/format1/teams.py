"""The teams of the scenarios in this directory. The recordings were made at commit cfabfd0 with a ScriptedModel."""

from pydantic import BaseModel

from multiagent import Context, Reviewer, Team, ToolError, Worker, tool


class Statement(BaseModel):
    total: int


@tool.read
def get_balance(ctx: Context, account_id: str):
    """Get an account's balance."""
    if account_id not in ctx.deps.db["accounts"]:
        raise ToolError("No such account.")
    return ctx.deps.db["accounts"][account_id]


@tool.write(approval="customer", confirm="Close account {account_id}")
def close_account(ctx: Context, account_id: str):
    """Close an account."""
    ctx.deps.db["accounts"][account_id]["closed"] = True
    return {"closed": account_id}


def make_workers(instructions="Give the balance in dollars.", **reader_options):
    reader = Worker("reader", "Balances", tools=[get_balance], instructions=instructions, **reader_options)
    return [reader, Worker("writer", "Closes accounts", tools=[close_account])]


bank = Team(make_workers(), instructions="Be polite.")
reviewed = Team(make_workers(review=Reviewer("It names the account.")))
typed = Team(make_workers(output=Statement))
nested = Team([Team(make_workers(), name="accounts", description="Accounts"), Worker("greeter", "Greetings")])
