"""Checks what a caller passes in, before anything is stored or paid for."""

import uuid
from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json, to_json

from multiagent.records.base import MAX_DEPTH, digest, too_deep
from multiagent.records.errors import ConfigError, unknown
from multiagent.records.events import Said
from multiagent.records.handoffs import Fact

MAX_TEXT = 100_000
MAX_ID = 256
UNGUESSABLE = 16
OPTIONS = ("conversation", "user", "facts", "permissions", "message_id", "sent_at", "deps", "on_event", "hold")


def message(text: str, options: Mapping[str, Any]) -> tuple[str, str | None, Said]:
    """The conversation's name, its user, and the event."""
    for option in options:
        if option not in OPTIONS:
            raise ConfigError(unknown("option", option, OPTIONS))
    name, user, message_id = (
        None if options.get(key) is None else checked_id(key, options[key])
        for key in ("conversation", "user", "message_id")
    )
    check_unguessable("message_id", message_id, name, user)
    # Without a name, a message that is sent again must still find its conversation.
    name = name or (digest(user, message_id, text) if message_id else uuid.uuid4().hex)
    permissions = options.get("permissions") or ()
    said = Said(
        text=checked_text(text),
        message_id=message_id,
        facts=_facts(options.get("facts") or ()),
        permissions=(permissions,) if isinstance(permissions, str) else tuple(permissions),
    )
    return name, user, said


def check_unguessable(what: str, message_id: str | None, conversation: str | None, user: str | None) -> None:
    """With no conversation and no user, `message_id` alone finds the conversation."""
    if message_id and not (conversation or user) and len(message_id) < UNGUESSABLE:
        raise ConfigError(
            f"{what} {message_id!r} could be another visitor's too. Pass a conversation or a user, or use a UUID."
        )


def checked_id(what: str, value: Any) -> str:
    text = str(value) if type(value) is int or isinstance(value, uuid.UUID) else value
    if not isinstance(text, str) or not 0 < len(text) <= MAX_ID or not text.isprintable():
        raise ConfigError(f"{what} must be 1 to {MAX_ID} printable characters, not {value!r:.80}")
    return text


def checked_text(text: str) -> str:
    if not isinstance(text, str) or not text.strip():
        raise ConfigError(f"the message must be text that is not empty, not {text!r:.80}")
    if len(text) > MAX_TEXT:
        raise ConfigError(f"the message has {len(text):,} characters, and the limit is {MAX_TEXT:,}")
    return text.encode(errors="replace").decode()  # half a surrogate pair could be neither stored nor sent


def _facts(facts: Any) -> tuple[Fact, ...]:
    if isinstance(facts, Mapping):
        pairs = list(facts.items())
    else:
        listed = [facts] if isinstance(facts, str) else facts
        pairs = [(f.name, f.value) if isinstance(f, Fact) else (f"fact {digest(f)[:6]}", f) for f in listed]
    if any(too_deep(value) for _, value in pairs):
        raise ConfigError(f"facts may be nested up to {MAX_DEPTH} levels deep")
    try:
        encoded = to_json(pairs, inf_nan_mode="null")
    except ValueError as error:
        raise ConfigError(f"facts must be JSON values; pass clients and credentials as deps. {error}") from None
    if len(encoded) > MAX_TEXT:
        raise ConfigError(f"the facts take {len(encoded):,} bytes, and the limit is {MAX_TEXT:,}")
    return tuple(Fact(name=str(name), value=value, source="caller") for name, value in from_json(encoded))
