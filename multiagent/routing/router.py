"""Sends a message that one worker clearly covers straight to it, and shortlists workers for the supervisor."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from threading import Lock
from typing import TYPE_CHECKING

from multiagent import logs
from multiagent.models import embedding
from multiagent.records.errors import ConfigError, missing_extra
from multiagent.records.handoffs import Handoff
from multiagent.records.scene import Card

if TYPE_CHECKING:
    from multiagent.routing.classifier import Chooser

MANY = 8  # a larger team's supervisor sees a shortlist


@dataclass(frozen=True, slots=True)
class Route:
    worker: str | None = None  # it gets the message with no supervisor call
    shortlist: tuple[str, ...] = ()  # whom the supervisor sees; empty means all


class Router:
    def __init__(self, cards: Sequence[Card], embedder: str, *, required: bool) -> None:
        self._cards, self._embedder, self._required = cards, embedder, required
        self._skips_supervisor = required or any(card.examples for card in cards)
        self._chooser: Chooser | None = None
        self._lock = Lock()

    async def ready(self) -> None:
        if self._chooser is None:
            await asyncio.to_thread(self._prepared)

    async def route(self, brief: Handoff, earlier_messages: Sequence[str] = ()) -> Route:
        # The goal is the customer's message, or a nested team's part of it.
        return await asyncio.to_thread(self._route, brief.goal, earlier_messages)

    def _route(self, text: str, earlier_messages: Sequence[str]) -> Route:
        chooser = self._prepared()
        worker = chooser.worker(text, is_first=not earlier_messages) if self._skips_supervisor else None
        if len(self._cards) <= MANY:
            return Route(worker)
        return Route(worker, chooser.shortlist(text, earlier_messages, single=worker is not None))

    def _prepared(self) -> Chooser:
        with self._lock:
            if self._chooser is None:
                from multiagent.routing.classifier import Chooser

                self._chooser = Chooser(self._cards, self._load())
            return self._chooser

    def _load(self) -> embedding.Embedder | None:
        """A router that nobody asked for must not stop a team that cannot download its model."""
        try:
            return embedding.embedder(self._embedder) if embedding.available() else None
        except ConfigError as error:
            if self._required:
                raise
            logs.fault("router_has_no_embedder", error)
            return None


def make_router(cards: Sequence[Card], option: bool | str | None) -> Router | None:
    """None: on where it can help. False: off. True, or an embedder's name: required."""
    if not isinstance(option, bool | str | None) or option == "":
        raise ConfigError(f"router takes true, false or the name of an embedding model, not {option!r}")
    if option and not embedding.available():
        raise missing_extra("local", "On Python 3.14, which onnxruntime requires, the router")
    helps = len(cards) > MANY or (any(card.examples for card in cards) and embedding.available())
    if option is False or len(cards) < 2 or not (option or helps):
        return None
    return Router(cards, option if isinstance(option, str) else embedding.DEFAULT, required=bool(option))
