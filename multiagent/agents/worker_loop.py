"""A worker's loop over one handoff: ask the model, run its calls, and end in a report."""

from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic_core import from_json

from multiagent.agents.calls import use
from multiagent.agents.handing import joined
from multiagent.agents.review import objection
from multiagent.concurrency import together
from multiagent.records.base import as_text, digest, too_deep
from multiagent.records.calls import Completion, ToolCall
from multiagent.records.errors import ModelError, OutOfBudget
from multiagent.records.events import Asked, HandedOff, ToolEnd
from multiagent.records.handoffs import Handoff, Report, ReportStatus
from multiagent.records.scene import CANNOT_FINISH, REMEMBER, WITHDRAW
from multiagent.records.shorten import readable
from multiagent.records.text import has_figure, unfenced
from multiagent.runtime.builtin_tools import get_builtin_tool, get_customer_tools
from multiagent.runtime.context import Turn
from multiagent.runtime.invocation import Invocation
from multiagent.runtime.message_history import MessageHistory
from multiagent.runtime.reply_checks import format_false_claim_message, has_unsupported_action_claim
from multiagent.tools import Tool
from multiagent.tools.schema import Invalid, Schema

if TYPE_CHECKING:
    from multiagent.agents.worker import Worker

MAX_CORRECTIONS = 2
MAX_IDENTICAL_CALLS = 2  # the second gets a nudge
MAX_CALLS_A_STEP = 64


class WorkerLoop:
    def __init__(self, worker: Worker, turn: Turn, handoff: Handoff, tools: dict[str, Tool]) -> None:
        self.worker, self.turn, self.handoff = worker, turn, handoff
        self.is_for_customer = handoff.audience == "customer"
        expects_follow_up = turn.crew.has_supervisor and turn.crew.gets_follow_ups and turn.history_scope is not None
        self.tools = tools | {CANNOT_FINISH: get_builtin_tool(CANNOT_FINISH)}
        self.tools |= get_customer_tools(turn, handoff, expects_follow_up=expects_follow_up)
        asked_for = Schema(handoff.output_schema, "output") if handoff.output_schema and not worker.output else None
        self.output = worker.output or asked_for
        self.review = (*worker.review, *(turn.crew.review if handoff.sole else ()))
        self.owes_tool = worker.require_tool
        self.lacks_value = False  # its last call was refused for an identifier that nobody gave
        self.has_called = False
        self.call_counts: Counter[str] = Counter()
        self.succeeded: set[str] = set()
        self.kept_text = ""  # written beside `remember` or `withdraw`, and not yet sent
        self.confirmation_texts: list[str] = []
        self.seen_seqs: set[int] = set()  # of the customer's messages during this handoff
        self.quoted_seqs: set[int] = set()  # of those that a tool result quotes

        peers = [card for card in turn.crew.cards if card.name != worker.name and turn.history_scope is not None]
        scene = turn.scene("worker", handoff, worker.instructions)
        scene = replace(scene, description=worker.description, workers=peers)
        model = turn.crew.outside.model(worker.model or turn.crew.model)
        settings = turn.crew.settings.under(worker.settings)
        self.history = MessageHistory(turn, worker.name, model, settings, scene)

    async def run(self) -> Report:
        await self.history.load()
        self._add_handoff()
        report = await self._run_steps()
        if not report.paused:
            await self.history.save()
        return report

    def _add_handoff(self) -> None:
        turn, worker = self.turn, self.worker
        prompt = [turn.phrase("job", description=worker.description), turn.phrase("worker")]
        if names := [n for n, tool in self.tools.items() if tool.writes and tool.options.get("approval") is not False]:
            prompt.append(turn.phrase("approval", tools=" or ".join(names)))
        schema = as_text(self.output.json) if self.output else ""
        prompt += [turn.phrase("output", schema=schema)] if worker.output else []
        self.history.add_handoff(
            rules=(*turn.crew.constraints, *worker.constraints),
            runtime_prompt=prompt,
            user_input=[worker.description],
            team_instructions=turn.crew.direct_instructions if self.handoff.direct else "",
            has_typed_output=worker.output is not None,
            output_schema="" if worker.output else schema,
        )

    async def _run_steps(self) -> Report:
        correction_count = 0
        disputed: Report | None = None  # a reply that went back because it seemed to claim a write
        was_disputed = False
        streams = self.handoff.sole and self.turn.may_stream and not self.review and not self.output
        while True:
            self._add_customer_messages()
            try:
                completion = await self.history.request_completion(
                    [tool.spec for tool in self.tools.values()],
                    require_tool=self.owes_tool,
                    output=self.output and self.output.json,
                    for_customer=streams and not self.owes_tool,
                )
            except ModelError, OutOfBudget:
                if disputed:  # the end of the turn adds a note to it
                    return disputed
                raise
            disputed = None
            if completion.tool_calls:
                report = await self._run_calls(completion)
            elif self._is_question(completion):
                report = await self._ask_customer(completion.text.strip(), None)
            else:
                try:
                    report = await self._review_report(self._parse_report(completion))
                except Invalid as problem:
                    correction_count += 1
                    self.history.add_runtime_message(str(problem))
                    report = (
                        Report(status="failed", reason=str(problem)) if correction_count > MAX_CORRECTIONS else None
                    )
                else:
                    if not was_disputed and await self._is_false_claim(report):
                        self.history.add_runtime_message(format_false_claim_message(self.turn))
                        disputed, was_disputed, report = report, True, None
            if report:
                return report

    def _add_customer_messages(self) -> None:
        """Append what the customer said while this handoff was paused, unless it was only a listed yes or no."""
        journal, phrases = self.turn.journal, self.turn.crew.phrases
        start, next_step = journal.find(HandedOff, self.handoff.id), self.history.get_stored_step(ahead=1)
        for event in journal.messages[1:]:
            is_due = start and start.seq < event.seq and (next_step is None or event.seq < next_step.seq)
            if not is_due or event.seq in self.seen_seqs:
                continue
            self.seen_seqs.add(event.seq)
            is_listed = any(phrases.classify_short_answer(event.text, text) for text in self.confirmation_texts)
            if is_listed or event.seq in self.quoted_seqs:
                self.history.add_context_of(event, is_quoted=not is_listed)
            else:
                self.history.add_customer_message(event)
                self._forget_calls()

    async def _is_false_claim(self, report: Report) -> bool:
        if self.history.get_stored_step(ahead=1):  # an earlier run sent it back
            return True
        return self.is_for_customer and not self.output and await has_unsupported_action_claim(self.turn, report.text)

    def _is_question(self, completion: Completion) -> bool:
        """Models often ask in plain text: after a refused identifier, or instead of starting a delegated task."""
        text = completion.text.strip()
        if self.history.get_path("question") in self.turn.journal.answers:
            return True
        if not text or completion.cut_off or not self.is_for_customer:
            return False
        has_question_mark = text.endswith(("?", "？"))
        if self.lacks_value:
            return has_question_mark or not self.output
        is_delegated = not self.handoff.direct and not self.output and bool(self.worker.tools or self.worker.toolsets)
        return is_delegated and not self.has_called and has_question_mark

    def _parse_report(self, completion: Completion) -> Report:
        text = completion.text.strip()
        if completion.cut_off or not (text or self.kept_text):
            raise Invalid(self.turn.phrase("cut_off" if completion.cut_off else "empty"))
        if self.lacks_value and text.endswith(("?", "？")):  # an internal worker's text must not reach the customer
            self.lacks_value = False
            raise Invalid(self.turn.phrase("internal_question"))
        if self.owes_tool:
            raise Invalid(self.turn.phrase("tool_required"))
        if not self.output:
            return Report(status="done", text=self._add_kept_text(text))
        try:
            output = from_json(unfenced(text), allow_inf_nan=False)
            if too_deep(output):
                raise Invalid("it is nested too deeply")
            self.output.parse(output)
        except (ValueError, Invalid) as problem:
            raise Invalid(self.turn.phrase("bad_output", problem=problem)) from None
        return Report(status="done", text=readable(output), output=output, output_from=self.worker.name)

    def _add_kept_text(self, text: str) -> str:
        return text if self.kept_text in text else joined(self.kept_text, text)

    async def _review_report(self, report: Report) -> Report:
        path, handoff = self.history.get_path("review"), self.history.scene.handoff
        if problem := await objection(self.turn, path, self.review, handoff, report.text, report.output):
            self.kept_text = ""
            raise Invalid(self.turn.phrase("sent_back", problem=problem))
        return report

    async def _run_calls(self, completion: Completion) -> Report | None:
        """Run one step's calls. A report means that the work stops here."""
        calls = completion.tool_calls
        keys = [digest(call.name, call.arguments, call.malformed) for call in calls]
        self.call_counts.update(set(keys))
        if len(calls) > MAX_CALLS_A_STEP:
            return Report(status="failed", reason=f"it made more than {MAX_CALLS_A_STEP} calls at once")
        if any(self.call_counts[key] > MAX_IDENTICAL_CALLS for key in keys):
            return Report(status="failed", reason="it kept repeating the same call")
        stop = next(filter(_is_valid_stop, calls), None)
        path = self.history.get_path("tool")
        jobs = [(f"{path}.{index}", call, keys[index]) for index, call in enumerate(calls) if call is not stop]
        if any(call.name in self.tools and self.tools[call.name].writes for call in calls):
            ends = [await self._run_call(*job) for job in jobs]  # the model's order may matter
        else:
            ends = await together(self._run_call(*job) for job in jobs)
        if pauses := [end for end in ends if isinstance(end, Report)]:
            pause = min(pauses, key=lambda pause: pause.status != "in_doubt")
            text = await self._get_text_beside_calls(completion) if pause.status == "needs_approval" else ""
            return pause.model_copy(update={"text": self._add_kept_text(text)})

        self.lacks_value, self.has_called = False, self.has_called or bool(jobs)
        escalation = None
        for (_, call, key), end in zip(jobs, ends, strict=True):
            assert isinstance(end, ToolEnd)
            self._add_result(call, key, end)
            if end.cue == "escalate":
                escalation = escalation or Report(status="escalated", reason=f"{call.name}: {end.call.result}")
        if escalation:
            return escalation
        if all(call.name in (REMEMBER, WITHDRAW) for call in calls):  # they bring nothing that changes the answer
            self.kept_text = self._add_kept_text(await self._get_text_beside_calls(completion))
        if stop is None:
            return None
        why, message = stop.arguments["why"], stop.arguments["message"]
        if why == "need_info":
            text = await self._get_text_beside_calls(completion)
            question = text if message in text else message if text in message else joined(text, message)
            return await self._ask_customer(question or self.turn.phrase("more"), stop)
        self.history.add_tool_message(stop, self.turn.phrase("handed_back"))
        # With no call and no figure behind it, text beside a hand-back is a preamble. Only the supervisor reads that.
        is_answer = self.has_called or has_figure(completion.text)
        text = await self._get_text_beside_calls(completion) if is_answer else ""
        reason = message if text else joined(completion.text.strip(), message)
        status: ReportStatus = "declined" if why == "not_my_job" else "escalated"
        return Report(status=status, text=self._add_kept_text(text), reason=reason)

    async def _get_text_beside_calls(self, completion: Completion) -> str:
        """The step's text, if the customer may have it and has not had it yet."""
        text = completion.text.strip()
        if not text or self.history.is_step_delivered or not self.is_for_customer or self.output:
            return ""
        path, handoff = self.history.get_path("review"), self.history.scene.handoff
        is_false = await has_unsupported_action_claim(self.turn, text)
        return "" if is_false or await objection(self.turn, path, self.review, handoff, text) else text

    async def _run_call(self, path: str, call: ToolCall, key: str) -> ToolEnd | Report:
        is_write = call.name in self.tools and self.tools[call.name].writes  # another worker may have undone it
        if key in self.succeeded and not is_write and not self.turn.journal.find(ToolEnd, path):
            return await Invocation(self.turn, self.worker.name, path, call).end("repeated", "")
        return await use(self.turn, self.worker.name, path, self.tools | self.history.get_builtin_tools(), call)

    def _add_result(self, call: ToolCall, key: str, end: ToolEnd) -> None:
        record, note = end.call, ""
        if record.text:
            self.confirmation_texts.append(record.text)
        event = self.turn.journal.get_message_before(end.seq)
        was_cancelled = (record.outcome, end.cue) == ("rejected", "retry")
        quotes_customer = was_cancelled and event.text.strip() in as_text(record.result)
        if quotes_customer:
            self.quoted_seqs.add(event.seq)
        if end.cue == "retry" or (record.writes and record.outcome == "ok"):
            self._forget_calls()
        elif self.call_counts[key] > 1 and (record.outcome != "ok" or key in self.succeeded):
            note = self.turn.phrase("repeated")
        if record.outcome == "ok":
            self.succeeded.add(key)
            self.call_counts[key] = max(self.call_counts[key], 1)
        self.lacks_value |= end.cue == "ask"
        self.owes_tool &= not (record.informs or record.outcome in ("error", "rejected") or record.key)
        self.history.add_tool_result(call, end, note, event.text if quotes_customer else "")

    def _forget_calls(self) -> None:
        """A write or a customer message may give the same call a new result."""
        self.call_counts.clear()
        self.succeeded.clear()

    async def _ask_customer(self, question: str, call: ToolCall | None) -> Report | None:
        journal, path = self.turn.journal, self.history.get_path("question")
        if (asked := journal.find(Asked, path)) is None:
            asked = Asked(path=path, worker=self.worker.name, text=self._add_kept_text(question))
            await self.turn.bus.publish(asked)
        answer = next((event for event in journal.messages if event.seq > asked.seq), None)
        if answer is None:
            return Report(status="needs_input", text=asked.text)
        self.history.add_customer_message(answer, call)
        self.seen_seqs.add(answer.seq)
        scene = self.history.scene
        self.history.scene = replace(scene, answers=[*scene.answers, (question, answer.text)])
        self.lacks_value = False
        self._forget_calls()
        return None


def _is_valid_stop(call: ToolCall) -> bool:
    """A valid `cannot_finish` ends the step. An invalid one is refused like any other call."""
    try:
        return call.name == CANNOT_FINISH and bool(get_builtin_tool(CANNOT_FINISH).parse(call.arguments))
    except Invalid:
        return False
