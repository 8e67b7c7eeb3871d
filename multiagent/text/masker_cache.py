"""Keeps a Masker for each recent conversation, for outputs that receive events one at a time."""

from collections import OrderedDict
from collections.abc import Hashable
from threading import Lock

from multiagent.text.masking import Masker

MAX_CONVERSATION_COUNT = 1024


class MaskerCache:
    def __init__(self) -> None:
        self._maskers: OrderedDict[Hashable, Masker] = OrderedDict()
        self._lock = Lock()  # teams may run in several threads

    def get_masker(self, conversation: Hashable, seq: int) -> Masker:
        """Return the Masker for event `seq` of `conversation`. Event 1 gets a new one, since a name can be reused."""
        with self._lock:
            masker = self._maskers.pop(conversation, None)
            self._maskers[conversation] = masker = Masker() if masker is None or seq == 1 else masker
            if len(self._maskers) > MAX_CONVERSATION_COUNT:
                self._maskers.popitem(last=False)
            return masker
