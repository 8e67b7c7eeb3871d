"""The retail tools that change nothing. Names and error messages are tau2-bench's interface."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

from multiagent import Context, Escalate, ToolError
from multiagent.records.base import Json

MAX_EXPRESSION = 500
OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: math.pow,  # overflows at once, where an integer power would run for ever
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


def require(condition: Any, message: str) -> None:
    if not condition:
        raise ToolError(message)


def entry(records: Json, key: str, kind: str) -> Json:
    require(key in records, f"{kind} not found")
    record: Json = records[key]
    return record


def _first_user(ctx: Context, fits: Callable[[Json], bool]) -> str:
    found = next((user_id for user_id, user in ctx.deps.db["users"].items() if fits(user)), "")
    require(found, "User not found")
    return found


def find_user_id_by_email(ctx: Context, email: str) -> str:
    """Authenticate the customer by email address."""
    return _first_user(ctx, lambda user: user["email"].lower() == email.lower())


def find_user_id_by_name_zip(ctx: Context, first_name: str, last_name: str, zip: str) -> str:
    """Authenticate the customer by name and zip code."""

    def fits(user: Json) -> bool:
        known = user["name"]["first_name"].lower(), user["name"]["last_name"].lower(), user["address"]["zip"]
        return known == (first_name.lower(), last_name.lower(), zip)

    return _first_user(ctx, fits)


def get_user_details(ctx: Context, user_id: str) -> Json:
    """A customer's address, payment methods and order ids."""
    return entry(ctx.deps.db["users"], user_id, "User")


def get_order_details(ctx: Context, order_id: str) -> Json:
    """An order's status, items, address and payments. Order ids start with #W."""
    return entry(ctx.deps.db["orders"], order_id, "Order")


def get_product_details(ctx: Context, product_id: str) -> Json:
    """Every variant of a product: its item id, options, price, and whether it is available."""
    return entry(ctx.deps.db["products"], product_id, "Product")


def get_item_details(ctx: Context, item_id: str) -> Json:
    """One variant's options, price and availability."""
    variants = (product["variants"] for product in ctx.deps.db["products"].values())
    return entry(next((each for each in variants if item_id in each), {}), item_id, "Item")


def list_all_product_types(ctx: Context) -> Json:
    """Each product's name and product id."""
    return dict(sorted((product["name"], key) for key, product in ctx.deps.db["products"].items()))


def calculate(ctx: Context, expression: str) -> str:
    """Work out arithmetic made of numbers, brackets and + - * /, to two decimal places."""
    require(set(expression) <= set("0123456789+-*/(). "), "Invalid characters in expression")
    require(len(expression) <= MAX_EXPRESSION, f"An expression has at most {MAX_EXPRESSION} characters")
    try:
        return str(round(float(_value(ast.parse(expression.strip(), mode="eval").body)), 2))
    except (SyntaxError, ArithmeticError, ValueError) as error:
        raise ToolError(str(error)) from None


def _value(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.BinOp():
            return OPERATORS[type(node.op)](_value(node.left), _value(node.right))
        case ast.UnaryOp():
            return OPERATORS[type(node.op)](_value(node.operand))
    raise ValueError("this is not arithmetic")


def transfer_to_human_agents(ctx: Context, summary: str) -> str:
    """Hand the conversation to a person, which ends it."""
    raise Escalate(summary)


LOGINS = (find_user_id_by_email, find_user_id_by_name_zip)
READS = (
    *LOGINS,
    get_user_details,
    get_order_details,
    get_product_details,
    get_item_details,
    list_all_product_types,
    calculate,
    transfer_to_human_agents,
)
