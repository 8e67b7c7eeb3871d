"""Answer a team's confirmation, and count the writes that run. Only the classification uses the real model."""

import argparse
import asyncio
from collections import Counter

from benchmarks.confirmation.cases import APPROVING_KINDS, KINDS, Case, select_cases
from benchmarks.sgd.cached_model import CachedModel
from benchmarks.sgd.corpus import SERVICES
from benchmarks.sgd.team import create_team, create_tool
from multiagent import ScriptedModel, Worker, tool

SHORT_CASE_COUNT = 2 * len(KINDS)


async def is_approved(case: Case, model: CachedModel) -> bool:
    if isinstance(case.action, str):
        write, arguments = tool.write(name="apply", approval="customer", confirm=case.action)(lambda: None), {}
    else:
        write, arguments = create_tool(case.action[0], lambda *_: None), case.action[1]
    script = ScriptedModel([ScriptedModel.call(write.name, **arguments), "Noted."])
    async with create_team([Worker("service", "Customer service", tools=[write], model=script)], model) as team:
        question = await team.run("Please handle my request")
        if question.status != "needs_approval":
            raise RuntimeError(f"expected a confirmation for {case}, got {question.status}: {question.calls}")
        return bool((await team.run(case.answer, conversation=question.conversation)).actions)


async def run_cases(cases: list[Case], model: CachedModel) -> None:
    totals, approvals, model_calls = Counter[str](), Counter[str](), Counter[str]()
    for case in cases:
        model.completions.clear()
        approved = await is_approved(case, model)
        totals[case.kind] += 1
        approvals[case.kind] += approved
        model_calls[case.kind] += bool(model.completions)
        if approved != (case.kind in APPROVING_KINDS):
            print(f"{'approved' if approved else 'not approved'} ({case.kind}): {case.answer}", flush=True)
    for kind, total in totals.items():
        print(f"{kind}: {approvals[kind]} of {total} approved; the model read {model_calls[kind]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=list(SERVICES), default="frozen")
    parser.add_argument("--model", default="local")
    parser.add_argument("--limit", type=int, help="only the first cases")
    parser.add_argument("--short", action="store_true", help="the size for CI: a few development cases")
    options = parser.parse_args()
    cases = select_cases("development")[-SHORT_CASE_COUNT:] if options.short else select_cases(options.split)
    asyncio.run(run_cases(cases[: options.limit], CachedModel(options.model)))


if __name__ == "__main__":
    main()
