"""What the API takes and gives."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from multiagent.budget import Budget
from multiagent.conversation.intake import MAX_ID, MAX_TEXT, checked_id, checked_text
from multiagent.records.results import Approver, Result, Status, Waiting

Name = Annotated[str, Field(min_length=1, max_length=MAX_ID), AfterValidator(lambda name: checked_id("it", name))]
# It has to stand in a URL's path, where a slash or a lone dot would lead elsewhere.
Id = Annotated[Name, Field(pattern=r"^[^/]*[^/.][^/]*$")]
Text = Annotated[str, Field(min_length=1, max_length=MAX_TEXT), AfterValidator(checked_text)]
Mode = Literal["wait", "stream", "submit"]
State = Literal["queued", "running", "cancelling", "done", "cancelled", "failed"]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class NewMessage(Body):
    text: Text
    conversation: Id | None = Field(default=None, description="Without it, a new conversation starts.")
    user: Name | None = Field(default=None, description="Operators only: the customer who says this.")
    facts: dict[str, Any] = Field(default={}, description="Operators only: what the application knows.")
    permissions: list[Name] = Field(default=[], description="Operators only: what the customer may do.")


class CustomerDecisionBody(Body):
    user: Name | None = Field(default=None, description="Operators only: the customer who decides.")


class Signed(Body):
    by: Name | None = Field(default=None, description="For the record, if the caller's token names nobody.")


class Decision(Signed):
    note: str = Field(default="", max_length=2000)


class Settlement(Decision):
    happened: bool = Field(strict=True)


class OperatorReply(Signed):
    text: Text


class Edit(Signed):
    text: Text | None = Field(default=None, description="Sent in place of the draft.")


class PendingApproval(BaseModel):
    """A write that a reply asks about. The customer can decline any, and confirm one whose approver is `customer`."""

    id: str
    text: str
    approver: Approver
    expires: float = Field(description="Unix time.")


class Reply(BaseModel):
    text: str
    status: Status
    confirm: list[str] = Field(description="The actions that the customer's next yes would approve.")
    approvals: list[PendingApproval] = Field(description="The pending writes that `text` names, with their ids.")


class JobView(BaseModel):
    """A message or a decision that has been accepted."""

    type: Literal["job"] = "job"
    id: str
    conversation: str
    kind: str
    state: State
    position: int | None = Field(default=None, description="While it is queued: 1 is next.")
    held: bool = Field(default=False, description="Its reply waits for an operator.")
    reply: Reply | None = None
    result: Result | None = Field(default=None, description="Operators only.")
    error: str = ""


class Line(BaseModel):
    seq: int
    at: float
    role: Literal["customer", "team", "operator"]
    text: str
    status: Status | None = None
    confirm: list[str] = []
    approvals: list[PendingApproval] = []
    held: bool = Field(default=False, description="Operators only: a draft, which the customer has not had.")
    by: str | None = Field(default=None, description="Operators only.")


class Heading(BaseModel):
    id: str
    user: str | None
    updated: float
    with_person: bool
    opening: str


class Transcript(Heading):
    messages: list[Line]
    jobs: list[JobView] = Field(description="Those that are not finished.")
    seq: int = Field(description="Pass it as `after` to read on, or to follow the events.")
    more: bool


class Draft(Waiting):
    """A reply that is held for an operator."""

    kind: Literal["draft"] = "draft"
    seq: int
    text: str
    status: Status


class WorkerView(BaseModel):
    name: str
    description: str


class TeamView(BaseModel):
    name: str
    version: str
    model: str
    draft: bool
    budget: Budget
    workers: list[WorkerView]
    operator: str | None


class Forgotten(BaseModel):
    conversations: int


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Fault(BaseModel):
    type: str
    message: str


class Problem(BaseModel):
    error: Fault
