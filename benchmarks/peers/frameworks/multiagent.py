"""multiagent with its defaults: the SQLite journal, the budget, grounding, masking and memory are all on."""

from typing import Any

from benchmarks.peers.jobs import API_KEY, MODEL, Job, Say, Setup
from multiagent import Budget, Model, Team, Worker, tool

PROVIDERS = {"responses": "openai", "anthropic": "anthropic"}


async def build(job: Job, setup: Setup) -> Say:
    def declared(function: Any) -> Any:
        return tool.write(function, approval="customer") if function.__name__ in job.writes else tool.read(function)

    examples = job.examples if setup.variant == "router" else {}
    workers = [
        Worker(
            w.name,
            w.description,
            instructions=w.instructions,
            tools=map(declared, w.tools),
            examples=examples.get(w.name, ()),
        )
        for w in job.workers
    ]
    model = Model(f"{PROVIDERS.get(setup.variant, 'openai-chat')}:{MODEL}", base_url=setup.base_url, api_key=API_KEY)
    budget = Budget(tokens=setup.tokens) if setup.tokens else None
    team = Team(workers, model=model, instructions=job.supervisor, budget=budget, router=True if examples else None)

    async def say(conversation: str, text: str) -> str:
        if not setup.stream:
            return (await team.run(text, conversation=conversation, user=job.user)).reply
        events = [event async for event in team.stream(text, conversation=conversation, user=job.user)]
        return str(events[-1].result.reply)

    return say
