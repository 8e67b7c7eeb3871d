"""The supervisor's loop: answer, or delegate; then merge, replan, or stop."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from multiagent.agents.calls import use
from multiagent.agents.handing import failure, joined, most_urgent
from multiagent.agents.plan import Outcome, Plan, Task, delegate_tool, read_tasks
from multiagent.agents.review import objection
from multiagent.records.base import Json, as_text
from multiagent.records.calls import Completion, ToolCall
from multiagent.records.errors import ModelError, OutOfBudget, unknown
from multiagent.records.events import Briefed, Reported, Thought, ToolEnd
from multiagent.records.handoffs import Handoff, Report
from multiagent.records.scene import DELEGATE, FORWARD, HUMAN, OTHERS, REMEMBER, WITHDRAW
from multiagent.runtime.builtin_tools import get_builtin_tool, get_customer_tools
from multiagent.runtime.context import Turn
from multiagent.runtime.message_history import MessageHistory
from multiagent.runtime.reply_checks import (
    find_only_named_worker,
    format_false_claim_message,
    has_unsupported_action_claim,
    omits_all_figures,
)
from multiagent.tools.schema import Invalid

if TYPE_CHECKING:
    from multiagent.agents.supervisor import Supervisor

MAX_IDLE_ROUNDS = 2


class SupervisorLoop:
    def __init__(self, supervisor: Supervisor, turn: Turn, brief: Handoff, shortlist: Sequence[str]) -> None:
        self.can_decline = turn.crew.has_supervisor or not brief.direct  # an outer team or a flow then answers
        cards = [worker.card for worker in supervisor.workers.values()]
        crew = replace(turn.crew, direct_instructions="", has_supervisor=True, cards=cards)
        self.outer_instructions = turn.crew.direct_instructions
        self.supervisor, self.workers, self.brief, self.shortlist = supervisor, supervisor.workers, brief, shortlist
        self.turn = replace(turn, crew=crew)
        self.plan = Plan(self.turn, brief, self.workers)
        self.customer_tools = get_customer_tools(turn, brief)
        self.kept_text = ""  # written beside `remember` or `withdraw`
        self.fallback: Report | None = None  # the reply, if the call after a send-back fails
        self.was_sent_back = False
        scene = turn.scene("supervisor", brief, supervisor.instructions)
        self.history = MessageHistory(self.turn, supervisor.name, crew.outside.model(crew.model), crew.settings, scene)

    async def run(self, direct_worker: str | None) -> Report:
        """`direct_worker` gets the message first. If it hands the message back or fails, the supervisor takes over."""
        outcomes: list[Outcome] = []
        if direct_worker and direct_worker in self.workers:
            outcomes = await self._run_direct(direct_worker)
            if report := self._get_final_report(outcomes, wants_more=False):
                return report
        await self._start_history(outcomes)
        report = await self._run_steps()
        texts = [*map(self._get_partial_answer, self.plan.outcomes), self.kept_text]
        if missing := [text for text in texts if text not in report.text]:
            report = report.model_copy(update={"text": joined(*missing, report.text)})
        if not report.paused:
            await self.history.save()
        return report

    def _get_partial_answer(self, outcome: Outcome) -> str:
        """What a worker wrote for the customer before it handed the rest back, unless it has been sent."""
        journal = self.turn.journal
        stored = journal.find(Reported, outcome.handoff.id)
        is_due = (
            outcome.report.status == "declined" and outcome.is_for_customer and stored and stored.seq > journal.told
        )
        return outcome.report.text if is_due else ""

    async def _run_direct(self, worker: str) -> list[Outcome]:
        instructions = joined(self.outer_instructions, self.supervisor.instructions)
        self.plan.turn = replace(self.turn, crew=replace(self.turn.crew, direct_instructions=instructions))
        outcomes = await self.plan.run([Task(worker=worker, goal=self.brief.goal)], direct=True)
        self.plan.turn = self.turn
        return outcomes

    async def _start_history(self, direct_outcomes: Sequence[Outcome]) -> None:
        turn, history = self.turn, self.history
        await history.load()
        facts = [fact for fact in self.brief.facts if fact.source != "tool" or not self.brief.direct]
        if turn.history_scope is not None and (root := turn.journal.find(Briefed, f"t{turn.journal.turn}")):
            facts += turn.bus.recap.get_transcript_facts(history.exchange_count, root.exchange_index)
        history.scene = replace(history.scene, handoff=self.brief.model_copy(update={"facts": tuple(facts)}))
        roster = self._offer_workers([name for name in self.shortlist if name in self.workers] or list(self.workers))
        history.add_handoff(
            rules=turn.crew.constraints,
            runtime_prompt=[turn.phrase("supervisor"), roster],
            user_input=[f"{card.name}: {card.description}" for card in self.cards],
            team_instructions=self.outer_instructions,
        )
        for outcome in direct_outcomes:
            text = turn.phrase("routed", worker=outcome.handoff.worker, report=self._format_outcome(outcome))
            history.add_user_message(text, _get_user_input(outcome))

    def _offer_workers(self, names: Sequence[str]) -> str:
        """Let the supervisor choose among these workers. Returns their roster."""
        self.cards = [self.workers[name].card for name in names]
        roster = {card.name: card.description for card in self.cards}
        roster |= {name: self.turn.phrase(name) for name in [OTHERS] * (len(names) < len(self.workers)) + [HUMAN]}
        builtin_tools = [get_builtin_tool(FORWARD), *self.customer_tools.values()]
        self.tools = [delegate_tool(tuple(roster)), *(tool.spec for tool in builtin_tools)]
        return "\n".join(f"{name}: {description}" for name, description in roster.items())

    async def _run_steps(self) -> Report:
        idle_count, history = 0, self.history
        while idle_count < MAX_IDLE_ROUNDS:
            known = self.plan.knowledge
            reports = [(outcome.handoff, outcome.report) for outcome in self.plan.untold]
            history.scene = replace(
                history.scene, workers=self.cards, reports=reports, later_messages=self.plan.get_later_messages()
            )
            try:
                streams = self.brief.sole and self.turn.may_stream
                completion = await history.request_completion(self.tools, for_customer=streams)
            except (ModelError, OutOfBudget) as error:
                return self.fallback or self._add_results(failure(error))
            self.fallback = None
            if report := await (self._run_calls if completion.tool_calls else self._check_reply)(completion):
                return report
            idle_count = 0 if self.plan.knowledge > known else idle_count + (self.fallback is None)
        return self._add_results(Report(status="escalated", reason=f"{MAX_IDLE_ROUNDS} rounds made no progress"))

    async def _check_reply(self, completion: Completion) -> Report | None:
        """The reply, or None if it went back to the model."""
        turn, text = self.turn, completion.text.strip()
        text = text if self.kept_text in text else joined(self.kept_text, text)
        if not text or completion.cut_off:
            problem = turn.phrase("cut_off" if completion.cut_off else "empty")
        elif not (problem := await self._review_text(text)):
            report = self._create_report(text)
            if report.status == "declined" or self.brief.audience == "internal":
                return report
            named_worker = None if self.plan.outcomes else find_only_named_worker(text, [*self.workers, HUMAN])
            if self.was_sent_back:
                note = turn.phrase("not_transferred") if named_worker else ""
                return report.model_copy(update={"text": joined(text, note)})
            results = [outcome.report.text for outcome in self._get_results() if outcome.is_for_customer]
            if await has_unsupported_action_claim(turn, text):
                problem = format_false_claim_message(turn)
            elif omits_all_figures(text, results):
                problem, report = turn.phrase("incomplete_merge"), self._create_report(joined(*results))
            elif named_worker:
                problem = turn.phrase("false_transfer", worker=named_worker)
            elif self.history.get_stored_step(ahead=1):  # an earlier run sent it back, before a write was made
                problem = format_false_claim_message(turn)
            else:
                return report
            self.fallback, self.was_sent_back = report, True
        self.kept_text = ""
        self.history.add_runtime_message(problem)
        return None

    async def _review_text(self, text: str) -> str:
        turn = self.turn
        problem = await objection(turn, self.history.get_path("review"), turn.crew.review, self.brief, text)
        return turn.phrase("sent_back", problem=problem) if problem else ""

    async def _run_calls(self, completion: Completion) -> Report | None:
        """Run one step's calls. A report means that the supervisor is not needed again."""
        calls, history = completion.tool_calls, self.history
        delegations = [call for call in calls if call.name == DELEGATE and call.arguments.get("worker") != OTHERS]
        has_delegate_call, report = any(call.name == DELEGATE for call in calls), None
        texts: dict[int, tuple[str, Sequence[str]]] = {}  # by the id of the call object: its result and user input
        for index, call in enumerate(calls):
            if call.name == FORWARD:
                can_forward = not has_delegate_call and report is None
                result = await self._forward_reports(call) if can_forward else self.turn.phrase("not_run")
                report, result = (
                    (result, self.turn.phrase("handed_back")) if isinstance(result, Report) else (report, result)
                )
                texts[id(call)] = result, ()
            elif call.name != DELEGATE:
                tools = self.customer_tools | history.get_builtin_tools()
                end = await use(self.turn, "supervisor", f"{history.get_path('tool')}.{index}", tools, call)
                texts[id(call)] = as_text(end.call.result) if isinstance(end, ToolEnd) else "", ()
            elif call.arguments.get("worker") == OTHERS:
                texts[id(call)] = self._offer_workers(list(self.workers)), ()
        if all(call.name in (REMEMBER, WITHDRAW) for call in calls) and not history.is_step_delivered:
            self.kept_text = joined(self.kept_text, completion.text.strip())
        try:
            tasks = read_tasks(delegations, self.workers)
        except Invalid as problem:
            texts |= {id(call): (self.turn.phrase("bad_plan", problem=problem), ()) for call in delegations}
        else:
            outcomes = await self.plan.run(tasks)
            is_widened = any(call.arguments.get("worker") == OTHERS for call in calls)
            report = report or self._get_final_report(outcomes, wants_more=is_widened or any(t.review for t in tasks))
            for call, outcome in zip(delegations, outcomes, strict=True):
                texts[id(call)] = self._format_outcome(outcome), _get_user_input(outcome)
        for call in calls:
            history.add_tool_message(call, *texts[id(call)])
        return report

    async def _forward_reports(self, call: ToolCall) -> Report | str:
        """The reply that a `forward` call makes, or the error for the model."""
        try:
            arguments = get_builtin_tool(FORWARD).parse(call.arguments)
            texts = [text for worker in arguments["workers"] for text in self._get_latest_reports(worker)]
            if not texts:
                raise Invalid("workers is empty")
        except Invalid as problem:
            return self.turn.phrase("tool_error", problem=problem)
        text = joined(self.kept_text, *texts, arguments["text"].strip())
        return await self._review_text(text) or self._create_report(text)

    def _get_latest_reports(self, worker: str) -> list[str]:
        """The reports of `worker` that no later handoff of its own has revised."""
        results = self._get_results()
        if not (own := [outcome for outcome in results if outcome.handoff.worker == worker]):
            raise Invalid(unknown("finished worker", worker, dict.fromkeys(o.handoff.worker for o in results)))
        return [outcome.report.text for outcome in own if outcome is own[-1] or outcome.is_for_customer]

    def _get_final_report(self, outcomes: Sequence[Outcome], *, wants_more: bool) -> Report | None:
        if self.history.get_stored_step(ahead=1):  # an earlier run went on from here
            return None
        reports = [
            outcome.report
            if outcome.is_for_customer or outcome.report.paused  # a pause has only text that was written for them
            else outcome.report.model_copy(update={"text": "", "output": None})
            for outcome in outcomes
            if not outcome.told
        ]
        if stop := most_urgent(reports):
            return self._add_results(stop)
        results = self._get_results()
        is_finished = outcomes and all(outcome.report.status == "done" for outcome in outcomes)
        if not is_finished or len(results) != 1 or wants_more or self._has_unread_answer(results[0]):
            return None
        return results[0].report if results[0].is_for_customer or self.brief.audience == "internal" else None

    def _has_unread_answer(self, outcome: Outcome) -> bool:
        """Whether a flow got a confirmation that may hold more than a yes. No step of it reads the rest."""
        journal, worker = self.turn.journal, self.workers.get(outcome.handoff.worker)
        paths = (f"t{journal.turn}/confirmation/{count}" for count in range(2, len(journal.messages) + 1))
        return bool(outcome.heard and worker and not worker.card.converses) and any(
            journal.find(Thought, p) for p in paths
        )

    def _get_results(self) -> list[Outcome]:
        return [outcome for outcome in self.plan.untold if outcome.report.status == "done"]

    def _add_results(self, report: Report) -> Report:
        """Whatever ends the work early, the customer still gets the reports that were written for them."""
        texts = [outcome.report.text for outcome in self._get_results() if outcome.is_for_customer]
        outputs = {} if report.paused else self._collect_outputs()
        return report.model_copy(update={"text": joined(*texts, report.text), **outputs})

    def _create_report(self, text: str) -> Report:
        reports = [outcome.report for outcome in self.plan.outcomes if outcome.ran]
        failures = [report for report in reports if report.status == "failed"]
        if failures and not any(report.status == "done" for report in reports):
            return Report(status="failed", text=text, reason=failures[-1].reason)
        if self.can_decline and all(report.status == "declined" for report in reports):
            return Report(status="declined", reason=text)
        return Report(status="done", text=text, **self._collect_outputs())

    def _collect_outputs(self) -> Json:
        """The `output` and `output_from` fields of this team's report."""
        reports = (outcome.report for outcome in self.plan.outcomes)
        outputs = {report.output_from: report.output for report in reports if report.output_from}
        if len(outputs) == 1:
            ((worker, output),) = outputs.items()
            return {"output": output, "output_from": worker}
        return {"output": outputs} if outputs else {}

    def _format_outcome(self, outcome: Outcome) -> str:
        report, turn = outcome.report, self.turn
        if report.status == "done":
            lines = [as_text(report.content), *[turn.phrase("internal_report")] * (not outcome.is_for_customer)]
        else:
            writes = [end.call for end in turn.journal.calls_under(outcome.handoff.id) if end.call.writes]
            lines = [f"{report.status}: {report.reason} {report.text}".strip()]
            lines += [turn.phrase("done", action=call.text) for call in writes if call.outcome == "ok"]
        lines += ["(The customer has been told this.)"] * outcome.told
        heard = [text for text in outcome.heard if not turn.crew.phrases.classify_short_answer(text, "")]
        return "\n".join([*lines, *(f"The customer then said: {text}" for text in heard)])


def _get_user_input(outcome: Outcome) -> list[str]:
    report = outcome.report
    return [as_text(report.content) if report.status == "done" else report.status, *outcome.heard]
