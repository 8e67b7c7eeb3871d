"""Structured logs on the standard `multiagent` logger. The host's logging and structlog set-up are left alone."""

import logging
import traceback
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from multiagent.records.events import Event

if TYPE_CHECKING:
    from multiagent.text.masker_cache import MaskerCache

_standard = logging.getLogger("multiagent")


@cache
def _logger() -> Any:
    import structlog

    return structlog.stdlib.BoundLogger(_standard, [structlog.processors.JSONRenderer(ensure_ascii=False)], {})


@cache
def _get_masker_cache() -> MaskerCache:
    from multiagent.text.masker_cache import MaskerCache

    return MaskerCache()


@lru_cache(1024)  # it is the only text in an INFO record that the application supplies
def _mask_conversation_name(conversation: str) -> str:
    from multiagent.text.masking import mask

    return str(mask(conversation))


def step(conversation: str, event: Event) -> None:
    """INFO says what happened; DEBUG adds the content."""
    if _standard.isEnabledFor(logging.DEBUG):
        fields = {"conversation": conversation, **event.model_dump(mode="json", exclude={"type"})}
        masker = _get_masker_cache().get_masker(conversation, event.seq)
        masker.index_value(fields)
        _logger().debug(event.type, **masker.mask(fields))
    elif _standard.isEnabledFor(logging.INFO):
        masked_name = _mask_conversation_name(conversation)
        _logger().info(event.type, conversation=masked_name, turn=event.turn, seq=event.seq, path=event.path)


def fault(what: str, error: BaseException, **fields: str) -> None:
    """An exception from the application's code. Not passed as exc_info, since that would bypass the masking."""
    from multiagent.text.masking import mask

    frames = [f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)[-3:]]
    _logger().error(what, **mask({"error": f"{type(error).__name__}: {error}", "at": frames, **fields}))
