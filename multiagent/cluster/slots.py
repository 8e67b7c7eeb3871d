"""Stops a worker from polling Temporal for activities while it has no capacity for another conversation."""

import asyncio
from contextlib import suppress

from temporalio.worker import (
    CustomSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
)

from multiagent.service.dispatch import Embedded


class ConversationSlotSupplier(CustomSlotSupplier):
    """An activity ends before its turn does, so the dispatcher's conversations count as well as the permits."""

    def __init__(self, dispatcher: Embedded, concurrency: int) -> None:
        self._dispatcher, self._concurrency = dispatcher, concurrency
        self._permit_count = 0
        self._capacity_freed, self._loop = asyncio.Event(), asyncio.get_running_loop()
        dispatcher.completion_callbacks.append(self._capacity_freed.set)

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        while self._permit_count + len(self._dispatcher.active_conversations) >= self._concurrency:
            self._capacity_freed.clear()
            await self._capacity_freed.wait()
        self._permit_count += 1
        return SlotPermit()

    def try_reserve_slot(self, ctx: SlotReserveContext) -> None:
        """Refuse eager execution, which would give each turn to the worker that ran its workflow task."""

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        pass

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        with suppress(RuntimeError):  # Temporal calls this from its own threads, possibly after the loop has closed
            self._loop.call_soon_threadsafe(self._release_permit)

    def _release_permit(self) -> None:
        self._permit_count -= 1
        self._capacity_freed.set()
