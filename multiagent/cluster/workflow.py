"""What Temporal runs for each conversation: it assigns its jobs to a worker. Only numbers pass through here."""

from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

DISPATCH_TIMEOUT = timedelta(seconds=4)  # the longest that a dead worker can delay one attempt
RETRY = RetryPolicy(initial_interval=timedelta(seconds=0.2), maximum_interval=timedelta(seconds=2))
TURNS_PER_RUN = 100
EVENTS_PER_RUN = 2000


@dataclass(frozen=True, slots=True)
class Dispatch:
    row: int  # the conversation's; its name may be personal
    number: int = 0  # counts the workflow's dispatches


@workflow.defn(name="conversation", sandboxed=False)
class Conversation:
    """It ends once a worker owns the conversation, so a turn's duration costs no Temporal actions."""

    def __init__(self) -> None:
        self._woken = True

    @workflow.signal
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, dispatch: Dispatch) -> None:
        for _ in range(TURNS_PER_RUN):
            self._woken = False
            dispatch = Dispatch(dispatch.row, dispatch.number + 1)
            if not await self._turn(dispatch) and not self._woken:
                return
            if _long():
                break
        workflow.continue_as_new(dispatch)

    async def _turn(self, dispatch: Dispatch) -> bool:
        """Return whether the conversation must be dispatched again."""
        more: bool = await workflow.execute_activity(
            "turn",
            dispatch,
            start_to_close_timeout=DISPATCH_TIMEOUT,
            retry_policy=RETRY,
        )
        return more


def _long() -> bool:
    return workflow.info().get_current_history_length() > EVENTS_PER_RUN
