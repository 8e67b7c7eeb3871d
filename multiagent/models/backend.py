"""The seam between `Model` and whatever produces tokens."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from multiagent.records.calls import Completion, Request

OnText = Callable[[str], None]
Ask = Callable[[Request], Awaitable[Completion]]


class Backend(Protocol):
    async def ready(self) -> None:
        """Do slow set-up, such as loading weights. It runs before a turn's clock starts, and is cheap once done."""

    def input_bound(self, request: Request) -> int:
        """No fewer tokens than the request's input will be billed."""

    async def send(self, request: Request, on_text: OnText) -> Completion:
        """Make one attempt, or raise ModelError. Cancellation stops the work."""

    async def aclose(self) -> None:
        """Release connections. The backend can be used again afterwards."""
