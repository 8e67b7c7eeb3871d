"""What a job can ask of a team. Each kind can tell from the journal whether it has been done already."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from multiagent.desk import Continuing
from multiagent.records.base import Json, Record
from multiagent.records.events import Decided, Event, OperatorSaid, Released
from multiagent.service.shapes import Mode
from multiagent.team import Team


class Order(Record):
    runs_turn: ClassVar[bool] = False
    from_customer: ClassVar[bool] = False  # the customer may read the job, and its response delivers the reply

    def landed(self, event: Event) -> bool:
        """Whether this event, stored since the job first started, is its doing."""
        return False


class Message(Order):
    runs_turn: ClassVar[bool] = True
    from_customer: ClassVar[bool] = True
    kind: Literal["message"] = "message"
    text: str
    user: str | None
    facts: Json = Field(default_factory=dict)
    permissions: tuple[str, ...] = ()
    seen: int | None = None  # the last event that its sender can have seen, if that is not the latest
    sent_at: float

    async def do(self, team: Team, conversation: str, id: str, options: Continuing) -> None:
        await team.run(
            self.text,
            conversation=conversation,
            user=self.user,
            facts=self.facts,
            permissions=self.permissions,
            message_id=id,
            sent_at=self.sent_at,
            **options,
        )


class CustomerDecision(Order):
    """The customer confirms or declines one pending write by its approval id."""

    runs_turn: ClassVar[bool] = True
    from_customer: ClassVar[bool] = True
    kind: Literal["confirm", "decline"]
    item: str
    user: str | None

    async def do(self, team: Team, conversation: str, id: str, options: Continuing) -> None:
        decide = team.confirm_action if self.kind == "confirm" else team.decline_action
        await decide(self.item, user=self.user, **options)

    def landed(self, event: Event) -> bool:
        verdict = "approved" if self.kind == "confirm" else "rejected"
        return isinstance(event, Decided) and (event.id, event.verdict, event.by) == (self.item, verdict, "customer")


class Decide(Order):
    runs_turn: ClassVar[bool] = True
    kind: Literal["approve", "reject", "settle"]
    item: str
    by: str
    note: str
    happened: bool = False

    async def do(self, team: Team, conversation: str, id: str, options: Continuing) -> None:
        if self.kind == "approve":
            await team.approve(self.item, by=self.by, **options)
        elif self.kind == "reject":
            await team.reject(self.item, by=self.by, note=self.note, **options)
        else:
            await team.settle(self.item, happened=self.happened, by=self.by, note=self.note, **options)

    def landed(self, event: Event) -> bool:
        return isinstance(event, Decided) and (event.id, event.by) == (self.item, self.by)


class Transfer(Order):
    kind: Literal["take_over", "hand_back"]
    by: str

    async def do(self, team: Team, conversation: str, id: str, options: Continuing) -> None:
        await (team.take_over if self.kind == "take_over" else team.hand_back)(conversation, by=self.by)

    def landed(self, event: Event) -> bool:
        return self.kind == "hand_back" and isinstance(event, Decided) and event.by == self.by


class Say(Order):
    kind: Literal["reply"] = "reply"
    text: str
    by: str

    async def do(self, team: Team, conversation: str, id: str, options: Continuing) -> None:
        await team.reply(conversation, self.text, by=self.by)

    def landed(self, event: Event) -> bool:
        return isinstance(event, OperatorSaid) and (event.text, event.by) == (self.text, self.by)


class Release(Order):
    kind: Literal["release"] = "release"
    item: str
    seq: int
    text: str | None  # None sends the draft as it is, and "" discards it
    by: str

    async def do(self, team: Team, conversation: str, id: str, options: Continuing) -> None:
        await team.release(conversation, self.seq, text=self.text, by=self.by)

    def landed(self, event: Event) -> bool:
        return isinstance(event, Released) and event.reply == self.seq


Work = Annotated[Message | CustomerDecision | Decide | Transfer | Say | Release, Field(discriminator="kind")]


class Request(Record):
    """A piece of work, and how it was asked for."""

    work: Work
    mode: Mode
    hold: bool  # its reply is a draft
    announce: bool = False  # by webhook, whatever the settings of the process that runs it
    has_caller_deps: bool = False  # only the accepting process has them, and the team cannot rebuild them
    trace: dict[str, str]  # W3C trace context

    def repeats(self, other: Request) -> bool:
        varying = {"sent_at", "seen", "seq", "facts", "permissions"}  # the service fills these in
        return self.work.model_dump(exclude=varying) == other.work.model_dump(exclude=varying)
