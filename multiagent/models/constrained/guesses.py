"""Find the arguments of a decoded call that nobody gave."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile
from typing import Any, Literal

from multiagent.models.constrained.dates import ISO_DATE
from multiagent.models.constrained.grammar import get_argument_format
from multiagent.models.constrained.session import Session, is_from_user
from multiagent.records.base import as_text
from multiagent.records.calls import Completion, TokenLogprobs, ToolCall
from multiagent.records.scene import ToolSpec
from multiagent.records.text import folded, has_figure, occurs, words
from multiagent.tools.grounding import Evidence

type Support = Literal["given", "doubtful", "guessed"]

MAX_NULL_PROBABILITY = 0.3  # above this, the model doubts that the value was given
# For a value that repeats no word of the conversation. Between the two, it is doubtful.
MIN_GIVEN_PROBABILITY, MAX_GUESSED_PROBABILITY = 0.75, 0.4
MIN_RIVAL_PROBABILITY = 0.2
DATE_PART = re.compile(r"[a-z]{3,}|\d+")
WORD = re.compile(r"[^\W\d_]{3,}|\d[\d:-]+\d")


def find_unsupported_names(session: Session, call: ToolCall, tool: ToolSpec, completion: Completion) -> dict[str, bool]:
    """Map the name of each argument that must not be used to whether the customer must be asked for it.

    Omitting an optional argument can widen a write, as from one item to the whole order, so a doubt becomes a question.
    """
    asked_names, required_names = session.get_asked_names(), tool.parameters.get("required", ())
    names: dict[str, bool] = {}
    for name, value in call.arguments.items():
        tokens = _get_value_tokens(completion, name, value)
        support = _get_support(session, name, value, get_argument_format(tool.parameters, name), tokens)
        if support == "guessed" or value == "":  # the model writes "" as often as null
            names[name] = False
        elif support == "doubtful" and name not in asked_names:
            names[name] = tool.writes
        elif support == "doubtful" and name not in required_names and not _is_stated(session, value):
            names[name] = False
    return names | dict.fromkeys(_iter_ungrounded_names(session, call, tool), tool.writes)


def _get_support(session: Session, name: str, value: Any, string_format: str, tokens: list[TokenLogprobs]) -> Support:
    """A small model invents a value sooner than write null, but its token probabilities show that it did."""
    if not tokens or value is None:
        return "given"
    if is_null_likely(tokens[0]):
        return "doubtful" if _is_stated(session, value) else "guessed"
    if _has_date_source(session, value) if string_format == "date" else has_source(session, value, name):
        return "given"
    probability = _get_probability(tokens, string_format)
    if probability < MAX_GUESSED_PROBABILITY:
        return "guessed"
    # The two spellings of a time share its probability.
    return "given" if probability >= MIN_GIVEN_PROBABILITY or string_format == "time" else "doubtful"


def is_null_likely(first_token: TokenLogprobs) -> bool:
    alternatives = first_token.alternatives.items()
    probability = sum(math.exp(p) for text, p in alternatives if text.lstrip().startswith(("null", '""')))
    return probability > MAX_NULL_PROBABILITY


def _get_probability(tokens: list[TokenLogprobs], string_format: str) -> float:
    if string_format.startswith("date"):  # the year has its own check
        tokens = list(dropwhile(lambda token: "-" not in token.text, tokens)) or tokens
    return math.exp(min((token.logprob for token in tokens), default=0))


def find_unlikely_names(call: ToolCall, tool: ToolSpec, completion: Completion) -> set[str]:
    """Return the names of the arguments, other than identifiers, for which another value was nearly as likely."""
    return {
        name
        for name, value in call.arguments.items()
        if value is not None
        and name not in tool.identifiers
        and _get_probability(_get_value_tokens(completion, name, value), get_argument_format(tool.parameters, name))
        < MIN_GIVEN_PROBABILITY
    }


def has_source(session: Session, value: Any, name: str) -> bool:
    """Whether `value` was stated, or a word of it starts a word of a message or a result. Replies do not count.

    Nor do the words of the argument's `name`, which a placeholder such as "Your city" repeats.
    """
    text, value_words = _get_source_text(session), set(WORD.findall(as_text(value).casefold()))
    value_words -= set(WORD.findall(name.casefold()))
    return _is_stated(session, value) or any(_starts_word(word, text) for word in value_words)


def has_rival_value(session: Session, call: ToolCall, completion: Completion) -> bool:
    """Whether an argument is from an earlier result, and the model nearly wrote a value of the latest one instead."""
    results = [message.text for message in session.get_history() if message.call and not is_from_user(message)]
    for name, value in call.arguments.items():
        text = as_text(value)
        if len(results) < 2 or text in results[-1] or not any(text in result for result in results):
            continue
        start = ""
        for token in _get_value_tokens(completion, name, value):
            rivals = [
                other for other, logprob in token.alternatives.items() if math.exp(logprob) >= MIN_RIVAL_PROBABILITY
            ]
            if any((start + rival).lstrip() in results[-1] for rival in rivals if rival != token.text):
                return True
            start += token.text
    return False


def _has_date_source(session: Session, value: Any) -> bool:
    """Every part must have been said, since "March 5" is no source for "March 6". A result must have it whole."""
    text = as_text(value).casefold()
    if ISO_DATE.fullmatch(text):
        return text in _get_source_text(session)
    messages = filter(is_from_user, session.get_history())
    parts = set(DATE_PART.findall(text)) - {str(session.get_today().year)}
    return _is_stated(session, value) or any(
        parts <= set(DATE_PART.findall(m.text.casefold())) for m in messages if parts
    )


def _get_source_text(session: Session) -> str:
    return "\n".join(message.text for message in session.get_history() if message.role != "assistant").casefold()


def _starts_word(start: str, text: str) -> bool:
    """Digits may follow letters, as in A1001."""
    return re.search("(?<![a-z])" * start.isalpha() + re.escape(start), text) is not None


def _is_stated(session: Session, value: Any) -> bool:
    """Whether a message to the agent has the whole of `value`."""
    return _occurs_in(value, [m.customer_message or m.text for m in session.get_history() if is_from_user(m)])


def _occurs_in(value: Any, texts: Sequence[str]) -> bool:
    phrase = words(as_text(value))
    return bool(phrase) and any(occurs(phrase, folded(text)) for text in texts)


def _iter_ungrounded_names(session: Session, call: ToolCall, tool: ToolSpec) -> Iterator[str]:
    if not (scene := session.request.scene) or not (identifiers := tool.find_identifiers(call.arguments)):
        return
    evidence = Evidence()
    evidence.extend(scene.evidence())
    texts = [message.text for message in session.get_history() if message.role != "assistant" and not message.failed]
    for keys, value in identifiers:
        standing = evidence.standing(keys[-1], value, writes=tool.writes)
        # A compaction or a later result can displace the source. The runtime then checks the whole journal.
        is_in_prompt = standing == "unknown" and has_figure(str(value)) and _occurs_in(value, texts)
        if standing != "grounded" and not is_in_prompt:
            yield keys[0]


def _get_value_tokens(completion: Completion, name: str, value: Any) -> list[TokenLogprobs]:
    """Return the tokens that begin within the argument's value, or none if they cannot be aligned with the text."""
    key, value_text = f"{json.dumps(name, ensure_ascii=False)}:", f" {json.dumps(value, ensure_ascii=False)}"
    start = "".join(token.text for token in completion.logprobs).find(key + value_text) + len(key)
    if start < len(key):
        return []
    end = start + len(value_text.rstrip('"]}'))  # a closing token also holds the choice of what follows
    tokens, offset = [], 0
    for token in completion.logprobs:
        if start <= offset < end:
            tokens.append(token)
        offset += len(token.text)
    return tokens
