"""The text of constrained decoding's prompts. A slow CPU reads under ten tokens a second, so each is short."""

import json
import re
from collections.abc import Sequence
from datetime import date
from typing import Any

from multiagent.models.constrained.dates import MONTHS
from multiagent.models.constrained.grammar import ISO_DATE_PATTERN, get_string_format
from multiagent.records.base import Json
from multiagent.records.calls import Message, ToolCall
from multiagent.records.scene import ToolSpec
from multiagent.text.dates import WEEKDAYS

# The tool format of SmolLM3, Qwen and Hermes. A small model chooses far better in the format of its training.
CALL_START, CALL_END = "<tool_call>", "</tool_call>"
NAME_PREFIX = '{"name": "'
TOOLS_PROMPT = """\
### Tools

You may call one or more functions to assist with the user query.
You are provided with function signatures within <tools></tools> XML tags:

{functions}

For each function call, return a json object with function name and arguments within <tool_call></tool_call> XML tags:
<tool_call>
{{"name": <function-name>, "arguments": <args-json-object>}}
</tool_call>"""
NULL_RULE = "Write null for each argument that the user has not given."
TRANSFER_PREFIX = "transfer_to_"
REPLY = "reply"
REPLY_DESCRIPTION = "Use when the user only approves, thanks, greets or says goodbye, and requests nothing"
HUMAN_DESCRIPTION = "The customer asks for a person"
OTHER_TEAM_DESCRIPTION = "The request is for another department"
JOB = "Your job: {description}"
REPLY_PROMPT = """\
You work in customer service. Answer the customer in one or two plain sentences, in their language. Use only facts \
from the conversation, and never say that something was done unless a result shows it."""
WRITE_JSON = "[System: answer as JSON: {schema}]"
ASK_FOR_VALUES = "Missing: {names}. In one short, friendly question, ask the user only for: {names}"
FIND_VALUES = "Missing: {names}. Look it up."
WHOLE_MESSAGE = "(That request is part of this message: {message})"
LAST_REPLY = "(I am answering your last message: {reply})"
WRITE_DONE = "{result}\nThe call has run. Tell the user its outcome, in their language."
EMPTY_RESULTS = ("[]", "{}")
NOTHING_FOUND = "No results. Nothing was found."  # shown `[]`, the model invents a record
ACKNOWLEDGEMENT = "Done."
NOT_CONFIRMED = "Not done yet: the user has not confirmed it."

SUPERVISOR_PROMPT = "You work in customer service. Call one function for each request in the user's last message."
NO_WORKER_DESCRIPTION = "Use for greetings, thanks, and requests that fit no other function"
SPLIT_REQUESTS = "For each function, copy only the part of the message that asks for it. Answer as JSON."
WRITE_OWN_REPLY = "[System: return a greeting or thanks, and politely decline anything else]"

# Two simple labels separate "Yes, when does it leave?" from "Yes, for two" better than one label does.
CONFIRMATION_PROMPT = """\
A customer was asked to confirm an action. Label the answer with two words.
First: does the customer agree? yes, no (refuses, no longer needs it, or wants to keep things as they are) or unclear.
Second: what else is in the answer? nothing, question (asks for information) or detail (gives a date, time, number, \
name, option or condition that the action does not have)."""
CONFIRMATION_QUESTION = "Shall I do this? {action}\nAnswer: {answer}"
_EXAMPLE_ACTION = "Book court — club: Riverside, date: 2021-06-14, time: 18:30, players: 4"
CONFIRMATION_EXAMPLES = (
    ("Close account 77", "Go ahead", "yes, nothing"),
    ("Close account 77", "Wait, I still need it", "no, nothing"),
    ("Book table — guests: 2", "That's right. Do they have parking, and what is their address?", "yes, question"),
    ("Book table — guests: 2", "Yes. I would like it at eight in the evening.", "yes, detail"),
    ("Book table — guests: 2", "We will be five.", "no, detail"),
    (_EXAMPLE_ACTION, "Yes, you have it right.", "yes, nothing"),
    (_EXAMPLE_ACTION, "Exactly. could i have their email", "yes, question"),
    ("Remove the extra bag", "It's fine as it is", "no, nothing"),
    ("Pay invoice 12", "Is there a fee?", "unclear, question"),
    ("Pay invoice 12", "Sí, gracias. ¿Cuándo llega?", "yes, question"),
    ("End the subscription", "I'd like to have it", "unclear, nothing"),
    ("Order pizza — size: large", "Yes please, order two", "yes, detail"),
    ("Order pizza — size: large", "Yes, order a large one", "yes, nothing"),
    ("Order pizza — size: large", "Great. When will it get here", "yes, question"),
    ("Remove the extra bag", "It's okay, thank you", "no, nothing"),
    ("Pay invoice 12", "sure ⛔", "unclear, nothing"),
    ("Send a technician", "Danke, das brauche ich nicht mehr", "no, nothing"),
    ("Send a technician", "Ja, wenn es nichts kostet", "yes, detail"),
    ("Send a technician", "谢谢，已经解决了", "no, nothing"),
    ("Print the photos", "Fine. Can you do it with a white border?", "yes, detail"),
    ("Print the photos", "Lovely, that works for me", "yes, nothing"),
    (_EXAMPLE_ACTION, "Excellent, wonderful.", "yes, nothing"),
    ("Rent the van", "No, for Friday", "no, detail"),
    ("Rent the van", "Sounds good. Please tell me what it costs and how many seats it has.", "yes, question"),
)

EXTRACTION_PROMPT = """\
Find one value in the customer's messages. If they changed it, give the last one. Copy a date in their words. Write \
null if they have not given it."""
# For each conversation: its messages, then each argument's name, description and value.
EXTRACTION_EXAMPLES = (
    (
        (
            "I need a moving van from Leeds.",
            "Make it Tuesday, at half past 4 in the afternoon.",
            "Hm, what about the 21st?",
        ),
        ("move_date", "Date of the move", "the 21st"),
        ("to_city", "City to move to", None),
        ("start_time", "Time to start", "4:30 PM"),
        ("return_date", "Date to return the van", None),
    ),
    (
        ("Can I get a table in Oslo on June 9th?", "My parents come too, so we need it tomorrow.", "How much is it?"),
        ("time", "Time of the reservation", None),
        ("seats", "Number of seats", 3),
        ("date", "Date of the reservation", "tomorrow"),
        ("restaurant_name", "Name of the restaurant", None),
        ("where", "Location of the restaurant", "Oslo"),
    ),
    (
        ("Is there any storage?", "I need it until May 2nd."),
        ("start_date", "First day of storage", None),
        ("end_date", "Last day of storage", "May 2nd"),
        ("item_name", "Name of the item", None),
    ),
)

DATE_PROMPT = "Rewrite each date in English, in the style of the examples. Do not calculate it."
DATE_EXAMPLES = (
    ("le 2 juin", "June 2"),
    ("on Fri of the coming week", "Friday next week"),
    ("domani", "tomorrow"),
    ("8月21日", "August 21"),
    ("two weeks from now", "in 14 days"),
    ("el 17", "the 17th"),
    ("sometime soon", "unknown"),
    ("am Dienstag", "Tuesday"),
    ("Nov. 3rd '26", "November 3, 2026"),
    ("后天", "day after tomorrow"),
    ("tonight", "today"),
    ("on the sixth of this month", "6th of this month"),
)
FORMAT_HINTS = {"date": "in the user's words, not converted", "time": "h:mm AM/PM", "date-time": "YYYY-MM-DDTHH:MM"}
SPECIAL_TOKEN_START = re.compile(r"<(?=[^<>\s@]{1,60}>)|\[(?=/?[A-Z_]{3,30}\])")
ESCAPED_TOKEN = re.compile(r"< [^<>\s]+>|\[ /?[A-Z_]+\]")
TOOL_TAG = re.compile(r"</?(?:tools|tool_call|tool_response|function-name|args-json-object)>")


def escape_special_tokens(text: str) -> str:
    """Break what could be a chat template's special token, such as <|im_end|> or [INST], but not a tool tag."""
    return SPECIAL_TOKEN_START.sub(lambda match: match[0] + " " * (not TOOL_TAG.match(text, match.start())), text)


def escape_tool_tags(text: str) -> str:
    """Keep a customer's or a tool's text from passing for a call or a result."""
    return TOOL_TAG.sub(lambda match: f"< {match[0][1:]}", text)


def unescape_value(value: Any, messages: Sequence[Message]) -> Any:
    """Reverse the escapes in the strings of an argument that the model copied from `messages`."""
    if isinstance(value, dict):
        return {key: unescape_value(item, messages) for key, item in value.items()}
    if isinstance(value, list):
        return [unescape_value(item, messages) for item in value]
    if not isinstance(value, str):
        return value
    for escaped in ESCAPED_TOKEN.findall(value):
        original = escaped.replace(" ", "")
        if any(original in message.text for message in messages):
            value = value.replace(escaped, original)
    return value


def format_functions(tools: Sequence[ToolSpec]) -> str:
    lines = [json.dumps(_describe_function(tool), ensure_ascii=False) for tool in tools]
    return "\n".join(["<tools>", *map(escape_tool_tags, lines), "</tools>"]) if tools else ""


def _describe_function(tool: ToolSpec) -> Json:
    """`required` is left out, because the model invents a value for a required argument sooner than write null."""
    properties = {name: _add_format_hint(schema) for name, schema in tool.parameters.get("properties", {}).items()}
    definitions = {"$defs": tool.parameters["$defs"]} if "$defs" in tool.parameters else {}
    return {"name": tool.name, "description": tool.description, "parameters": properties} | definitions


def _add_format_hint(schema: Any) -> Any:
    if not (hint := FORMAT_HINTS.get(get_string_format(schema))):
        return schema
    description = schema.get("description", "").replace(ISO_DATE_PATTERN, "date")
    return {"type": "string", "description": f"{description} ({hint})".strip()}


def format_extraction(messages: Sequence[str], name: str, description: str) -> str:
    conversation = "".join(f"Customer: {message}\n" for message in messages)
    return f"{conversation}\n{name.replace('_', ' ')}: {description.rstrip('.')}?".lstrip()


def format_call(call: ToolCall) -> str:
    body = json.dumps({"name": call.name, "arguments": call.arguments}, ensure_ascii=False)
    return f"{CALL_START}\n{escape_tool_tags(body)}\n{CALL_END}"


def format_tool_response(text: str) -> str:
    return f"<tool_response>\n{escape_tool_tags(text)}\n</tool_response>"


def format_today(today: date) -> str:
    return f"Today is {WEEKDAYS[today.weekday()]}, {today.day} {MONTHS[today.month - 1]} {today.year}."


def format_rules(constraints: Sequence[str]) -> str:
    return "\n".join(["Always obey:", *(f"- {rule}" for rule in constraints)]) if constraints else ""
