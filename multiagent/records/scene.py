"""A decision in structured form, for guided models, which write their own prompts from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from multiagent.records.base import Json
from multiagent.records.handoffs import Fact, Handoff, Report

# The runtime's own tools, with their arguments.
DELEGATE = "delegate"  # worker, goal; optional: after (1-based positions), facts, constraints, output, review
CANNOT_FINISH = "cannot_finish"  # why (need_info, not_my_job or need_human), message
FORWARD = "forward"  # workers: whose latest reports become the reply; optional: text, which follows them
READ_MORE = "read_more"  # result, start; optional: find
REMEMBER = "remember"  # quote: a lasting preference, in the customer's words
WITHDRAW = "withdraw"  # request: the 1-based position of a pending call that the customer no longer wants
HUMAN = "human"  # the `worker` that hands the conversation to a person
OTHERS = "others"  # the `worker` that widens a shortlist


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str
    parameters: Json
    writes: bool = False
    identifiers: frozenset[str] = frozenset()  # names of the parameters, at any depth, that must be grounded
    source: object = field(default=None, compare=False, repr=False)  # equal for tools that give the same results
    # Returns the values in a call's arguments that must be grounded, each with the keys that lead to it.
    find_identifiers: Callable[[Json], Sequence[tuple[tuple[str, ...], str | float]]] = field(
        default=lambda _: (), compare=False, repr=False
    )


@dataclass(frozen=True, slots=True)
class Card:
    """A worker as its supervisor sees it."""

    name: str
    description: str
    examples: Sequence[str] = ()
    tools: Sequence[ToolSpec] = ()
    converses: bool = True  # it reads earlier turns and hands back what is not its job, unlike a flow or a function
    is_team: bool = False  # its own agents keep histories, so its handoff needs no earlier turns
    has_output: bool = False  # it reports a typed output, not text


type ConfirmationDecision = Literal["approve", "reject", "change", "unsure"]
CONFIRMATION_DECISIONS: tuple[ConfirmationDecision, ...] = ("approve", "reject", "change", "unsure")


@dataclass(frozen=True, slots=True)
class ConfirmationQuestion:
    """The whole input of a confirmation call. The response is `{"decisions": [...]}`, with one for each action."""

    actions: Sequence[str]  # the confirmation texts that the customer saw
    message: str  # the customer's answer


@dataclass(frozen=True, slots=True)
class Scene:
    role: Literal["supervisor", "worker"]
    handoff: Handoff  # a supervisor's own handoff holds the customer's message and what is known
    instructions: str  # the developer's, without the runtime's
    evidence: Callable[[], Sequence[Fact]]  # all that can ground an identifier, oldest first
    phrase: Callable[..., str]  # the runtime's own messages in the customer's language: phrase(key, **values)
    description: str = ""  # worker: its own description
    answers: Sequence[tuple[str, str]] = ()  # worker: its questions so far, with the customer's answers
    workers: Sequence[Card] = ()  # who can take work; for a worker, the others in its team
    reports: Sequence[tuple[Handoff, Report]] = ()  # supervisor: what came back and the customer has yet to hear
    # Supervisor: by the id of a handoff that was handed back, the last message that the customer sent during it.
    later_messages: Mapping[str, str] = field(default_factory=dict)
    pending: Sequence[str] = ()  # calls from earlier turns that wait for an operator
