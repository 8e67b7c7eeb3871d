"""One model decision: paid for from the budget, stored in the journal, and never made twice."""

import asyncio
from dataclasses import replace

from multiagent.budget import Account, Need
from multiagent.models import Model
from multiagent.records.base import Json, digest
from multiagent.records.calls import Completion, Request, Usage
from multiagent.records.errors import ModelError, OutOfBudget, Refused
from multiagent.records.events import Thinking, Thought
from multiagent.records.results import NOTHING, Spend
from multiagent.runtime.context import Turn


async def think(turn: Turn, path: str, agent: str, model: Model, request: Request) -> Completion:
    """Raises ModelError or OutOfBudget. A failure is stored too, so that a resumed turn takes the same course."""

    async def attempt(model: Model, part: Request) -> Completion:
        if not model.guided and "after_model" not in turn.crew.hooks:
            return await _attempt(turn, path, agent, model, part)
        # The decision is not yet this call's answer, so the call is stored apart, under a hash of its input.
        where = f"{path}/{digest([message.text for message in part.messages], part.grammar, part.output)}"
        stored = turn.journal.find(Thought, where)
        return stored.completion if stored and stored.completion else await _attempt(turn, where, agent, model, part)

    async def decide() -> Json:
        try:
            asked = await turn.hook(
                "before_model", agent, replace(request, stream=True) if turn.bus.streams else request
            )
            completion = await turn.crew.outside.respond(agent, model, asked, attempt, turn.deadline)
            return {"completion": await turn.hook("after_model", agent, completion)}
        except Refused as refusal:
            return {"error": f"a hook refused: {refusal}", "fault": "filtered"}
        except (ModelError, OutOfBudget) as error:
            return _fault(error)

    if (thought := turn.journal.find(Thought, path)) is None:
        decision = await decide()
        if (thought := turn.journal.find(Thought, path)) is None:  # or else its one attempt was the decision
            await turn.bus.publish(thought := Thought(path=path, agent=agent, total=turn.journal.settled, **decision))
    if thought.completion:
        return thought.completion
    if thought.fault == "budget":
        raise OutOfBudget(thought.error)
    raise ModelError(thought.error, thought.fault or "invalid")


def _fault(error: ModelError | OutOfBudget) -> Json:
    return {"error": str(error), "fault": error.kind if isinstance(error, ModelError) else "budget"}


async def _attempt(turn: Turn, path: str, agent: str, model: Model, request: Request) -> Completion:
    turn.time_left()
    if turn.journal.overrun:
        raise OutOfBudget(turn.journal.overrun)
    need = Need(model.input_bound(request), *model.output_caps(request), model.cost_bound)
    name, spent, reserved = f"{turn.bus.lease.ticket}/{turn.bus.recap.seq}/{path}", NOTHING, None
    holding: list[Account] = []
    try:
        for account in turn.accounts:  # each may shrink the cap
            hold = await account.reserve(name, need, turn.deadline)
            holding.append(account)
            reserved = replace(hold, cost=reserved.cost) if reserved and reserved.cost and hold.cost is None else hold
            need = Need(need.input_tokens, hold.tokens - need.input_tokens, need.floor, need.price)
        assert reserved, "a turn has its own ledger"
        left = turn.time_left()
        prompt = request.shown() if turn.crew.keep_prompts else None
        await turn.bus.publish(Thinking(path=path, agent=agent, model=model.name, reserved=reserved, prompt=prompt))
        spent = reserved
        outcome, usage = await _send(turn, model, replace(request, max_tokens=need.wanted), left)
        if usage is None:  # it may have been billed in full
            spent = Spend(tokens=reserved.tokens, rounds=1, cost=model.cost_bound(need.input_tokens, need.wanted))
        else:
            spent = Spend(tokens=usage.tokens, rounds=1, cost=model.cost(usage))
        ending: Json = (
            {"completion": outcome} if isinstance(outcome, Completion) else _fault(outcome) | {"final": False}
        )
        await turn.bus.publish(
            Thought(path=path, agent=agent, spent=spent, total=turn.journal.settled + spent, **ending)
        )
        if isinstance(outcome, Completion):
            return outcome
        raise outcome
    finally:
        for account in holding:
            await account.settle(name, spent)


async def _send(
    turn: Turn, model: Model, request: Request, seconds: float
) -> tuple[Completion | ModelError | OutOfBudget, Usage | None]:
    """The outcome, and what it was billed if that is known."""
    if request.for_customer:
        turn.bus.show("")
    try:
        async with asyncio.timeout(seconds):
            completion = await model.send(request, turn.bus.say if request.for_customer else lambda _: None)
    except ModelError as error:
        return error, error.usage
    except TimeoutError:
        return OutOfBudget("the turn's time ran out during a model call; raise seconds"), None
    if request.for_customer and completion.tool_calls:
        turn.bus.show("")
    return completion, completion.usage if completion.metered else None
