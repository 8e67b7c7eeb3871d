"""Convert an argument between the model's spelling and the value that its tool takes."""

from typing import Any

from multiagent.models.constrained import dates
from multiagent.models.constrained.grammar import get_argument_format
from multiagent.models.constrained.guesses import has_source
from multiagent.models.constrained.prompts import DATE_EXAMPLES, DATE_PROMPT, unescape_value
from multiagent.models.constrained.session import Session, Step
from multiagent.records.base import as_text
from multiagent.records.scene import ToolSpec

MAX_DATE_TOKENS = 16


async def convert_value(session: Session, tool: ToolSpec, name: str, value: Any) -> Any:
    """Return None if `value` should be a date, and names no single day."""
    value, today = unescape_value(value, session.get_history()), session.get_today()
    if not isinstance(value, str):
        return value
    string_format = get_argument_format(tool.parameters, name)
    if string_format == "time":
        return dates.convert_time(value)
    value = dates.correct_year(value, today, session.get_conversation_text())
    if string_format != "date":
        return value
    if (converted := dates.convert_date(value, today)) or not has_source(session, value, name):
        return converted  # asked to rewrite a placeholder, the model would invent a date
    return dates.convert_date(await _rewrite_date(session, value), today)


def spell_value(tool: ToolSpec, name: str, value: Any) -> Any:
    """Return `value` as the model should write it. Shown an ISO date of its own, it computes the next one."""
    match = dates.ISO_DATE.fullmatch(as_text(value))
    if not match or get_argument_format(tool.parameters, name) != "date":
        return value
    return f"{dates.MONTHS[int(match[2]) - 1]} {int(match[3])}, {match[1]}"


async def _rewrite_date(session: Session, text: str) -> str:
    examples: list[Step] = [("system", DATE_PROMPT)]
    for example, spelling in DATE_EXAMPLES:
        examples += [("user", example), ("assistant", spelling)]
    return (await session.generate_isolated(examples, text, MAX_DATE_TOKENS)).text.strip().rstrip(".")
