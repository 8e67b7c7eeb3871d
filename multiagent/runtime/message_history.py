"""An agent's append-only messages for one conversation. Each request extends the last, so prompt caches hit."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from multiagent.models import Model
from multiagent.records.base import as_text, digest
from multiagent.records.calls import Completion, Message, Request, Settings, ToolCall
from multiagent.records.errors import ModelError, OutOfBudget
from multiagent.records.events import Briefed, HandedOff, HistoryEvent, Said, Thought, ToolEnd
from multiagent.records.scene import READ_MORE, Scene, ToolSpec
from multiagent.records.shorten import RESULT_LIMIT, condense, matching
from multiagent.runtime.builtin_tools import get_builtin_tool
from multiagent.runtime.context import Turn
from multiagent.runtime.context_limits import (
    MIN_HISTORY_BYTES,
    MIN_MESSAGE_BYTES,
    count_bytes,
    get_history_limit,
    get_message_limit,
    measure_message,
)
from multiagent.runtime.handoff_prompt import HandoffPrompt, format_bullets, format_date_line
from multiagent.runtime.model_calls import think
from multiagent.runtime.overflow import OVERFLOW_LIMITS, shorten_history
from multiagent.runtime.references import References
from multiagent.state.conversation import hash_result
from multiagent.tools import Tool

OVERFLOW_FILL = 2.0  # makes the next turn compact
OUTPUT_CAP_FACTOR, MAX_OUTPUT_CAP = 4, 65_536


class MessageHistory:
    """Call `load`, `add_handoff`, then `request_completion` and the `add_` methods, and `save` when it is finished."""

    def __init__(self, turn: Turn, agent: str, model: Model, settings: Settings, scene: Scene) -> None:
        self.turn, self.agent, self.model, self.settings, self.scene = turn, agent, model, settings, scene
        self.references = References(turn, agent)
        self.exchange_count = 0  # how many customer messages the loaded history covers
        self._key = turn.get_history_key(agent)
        self._system = Message("system")
        self._earlier: list[Message] = []  # from finished handoffs
        self._messages: list[Message] = []
        self._notes: dict[str, str] = {}
        self._stored_notes: dict[str, str] = {}
        self._stored_references: set[str] = set()
        self._result_keys: list[str] = []
        self._standing_blocks: Sequence[str] = ()
        self._tools: Sequence[ToolSpec] = ()
        self._step_count = self._earlier_step_count = self._earlier_size = self._fixed_size = self._overflow_count = 0
        self._output_cap: int | None = None
        self._can_raise_cap = not (settings.max_tokens or model.settings.max_tokens)
        turn.readers[scene.handoff.id] = self.references.read_value

    async def load(self) -> None:
        if self._key and (index := self.turn.bus.recap.histories.get(self._key)):
            seqs = index.get_seqs(excluded_id=self.scene.handoff.id)  # its own exists after a crash just before the end
            events = await self.turn.load_events(seqs)
            for seq in seqs:
                segment = events[seq]
                assert isinstance(segment, HistoryEvent)
                self._earlier += segment.messages
                self._earlier_size += segment.size
                self._notes |= segment.notes
                self.references.seqs |= segment.references
                self.exchange_count = max(self.exchange_count, segment.exchange_count)
            self._stored_notes, self._stored_references = dict(self._notes), set(self.references.seqs)
            self._earlier_step_count = sum(message.role == "assistant" for message in self._earlier)
        elif self._key and self.scene.role == "worker":
            self._restore_compacted_context()
        if any(model.guided for model in (self.model, *self.model.fallback)):  # it chooses among grounded values
            await self.turn.load_earlier_evidence()

    def _restore_compacted_context(self) -> None:
        """A handoff that waited for an operator through a compaction has lost the history that its facts extend."""
        state, handoff = self.turn.bus.recap, self.scene.handoff
        if (event := self.turn.journal.find(HandedOff, handoff.id)) and event.seq < state.compaction_seq:
            facts = [fact for fact in handoff.facts if not fact.is_transcript]
            facts += state.get_transcript_facts(0, state.exchange_count)
            self.scene = replace(self.scene, handoff=handoff.model_copy(update={"facts": tuple(facts)}))

    def add_handoff(
        self,
        *,
        rules: Sequence[str],
        runtime_prompt: Sequence[str],
        user_input: Sequence[str],
        team_instructions: str = "",
        output_schema: str = "",
        has_typed_output: bool = False,
    ) -> None:
        """Set the system prompt and append the handoff. `user_input` is the application's part of `runtime_prompt`."""
        turn, handoff = self.turn, self.scene.handoff
        if unlisted := [rule for rule in rules if rule not in handoff.constraints]:
            handoff = handoff.model_copy(update={"constraints": (*unlisted, *handoff.constraints)})
            self.scene = replace(self.scene, handoff=handoff)
        parts = [self.scene.instructions, f"Always obey:\n{format_bullets(rules)}" if rules else "", *runtime_prompt]
        given = tuple(filter(None, [self.scene.instructions, *rules, *user_input]))
        self._system = Message("system", "\n".join(filter(None, parts)), user_input=given)

        trailing = takewhile(lambda message: message.role == "tool", reversed(self._earlier))
        own_texts = [message.text for message in list(trailing) or self._earlier[-1:] if message.role != "user"]
        has_text_report = self.scene.role == "worker" and not has_typed_output and bool(self._earlier)
        last_report = self._earlier[-1].text.strip() if has_text_report and self._earlier[-1].completion else ""
        prompt = HandoffPrompt(turn, self.scene, self._notes, self.references)
        message = prompt.render_message(
            rules=rules,
            own_texts=own_texts,
            last_report=last_report,
            team_instructions=team_instructions,
            output_schema=output_schema,
            is_guided=self._is_guided,
        )
        self._standing_blocks = prompt.standing_blocks
        if team_instructions in message.text:  # like the system prompt, compaction cannot shrink them
            self._fixed_size = count_bytes(team_instructions)
        if limit := self._find_exceeded_limit(message.text):
            event = turn.journal.find(HandedOff, handoff.id) or turn.journal.find(Briefed, handoff.id)
            assert event, "a handoff is published before its agent runs"
            message = prompt.shorten_message(message, limit, event.seq)
        self._messages.append(message)
        self._result_keys += [hash_result(fact) for fact in handoff.facts if fact.source == "tool"]

    def _find_exceeded_limit(self, text: str) -> int | None:
        if (size := count_bytes(text)) <= MIN_MESSAGE_BYTES:  # the usual case needs no look-up of the window
            return None
        limit = get_message_limit(self.model, self.turn.crew.budget)
        return limit if size > limit else None

    def get_path(self, kind: str, ahead: int = 0) -> str:
        return f"{self.scene.handoff.id}/{kind}/{self._step_count + ahead}"

    def get_stored_step(self, ahead: int = 0) -> Thought | None:
        return self.turn.journal.find(Thought, self.get_path("model", ahead))

    @property
    def is_step_delivered(self) -> bool:
        """Whether the customer has had a reply since the current step was made."""
        step = self.get_stored_step()
        return step is not None and step.seq < self.turn.journal.told

    def get_builtin_tools(self) -> dict[str, Tool]:
        return {READ_MORE: get_builtin_tool(READ_MORE)} if self.references else {}

    async def request_completion(self, tools: Sequence[ToolSpec], **options: Any) -> Completion:
        """The model's next decision. It is requested again after a context overflow or at the output cap."""
        truncated: Completion | None = None
        while True:
            self._step_count += 1
            request = self._build_request(tools, options)
            try:
                completion = await think(self.turn, self.get_path("model"), self.agent, self.model, request)
            except (ModelError, OutOfBudget) as error:
                if truncated:  # the provider or the budget refused the larger cap
                    completion, self._output_cap, self._can_raise_cap = truncated, None, False
                elif isinstance(error, ModelError) and error.kind == "context" and self._can_shorten:
                    self._overflow_count += 1
                    continue
                else:
                    raise
            else:
                has_valid_call = any(call.malformed is None for call in completion.tool_calls)
                if completion.cut_off and self._raise_output_cap(request, completion) and not has_valid_call:
                    truncated = completion
                    continue
            if completion.text.strip() or completion.tool_calls:  # providers refuse an empty assistant message
                self._messages.append(Message("assistant", completion.text, completion, user_input=()))
            return completion

    @property
    def _can_shorten(self) -> bool:
        return self._overflow_count < len(OVERFLOW_LIMITS)

    def _raise_output_cap(self, request: Request, completion: Completion) -> bool:
        """False if the application set the cap, or if the budget granted less than the cap."""
        cap = self.model.output_caps(request)[0]
        reached_cap = not completion.metered or completion.usage.output_tokens >= cap
        if not (self._can_raise_cap and reached_cap and cap < MAX_OUTPUT_CAP):
            return False
        self._output_cap = min(cap * OUTPUT_CAP_FACTOR, MAX_OUTPUT_CAP)
        return True

    def _build_request(self, tools: Sequence[ToolSpec], options: dict[str, Any]) -> Request:
        messages = [self._system, *self._earlier, *self._messages]
        if self._overflow_count:
            limit = OVERFLOW_LIMITS[self._overflow_count - 1]
            shortened = shorten_history(self._earlier, self._messages, self._standing_blocks, self.references, limit)
            messages = [self._system, *shortened]
        self._tools = [*tools, *(tool.spec for tool in self.get_builtin_tools().values())]
        settings = self.settings
        if self._output_cap:
            settings = settings.model_copy(update={"max_tokens": self._output_cap})
        user_input = [
            text
            for message in messages
            for text in ((message.text,) if message.user_input is None else message.user_input)
        ]
        return Request(messages, self._tools, settings, scene=self.scene, user_input=user_input, **options)

    def add_runtime_message(self, text: str) -> None:
        self._messages.append(Message("user", text, user_input=()))

    def add_user_message(self, text: str, user_input: Sequence[str]) -> None:
        self._messages.append(Message("user", text, user_input=tuple(user_input)))

    def add_customer_message(self, event: Said, call: ToolCall | None = None) -> None:
        """Append a message that arrived during the handoff, as the result of `call` if that asked for it."""
        text = event.text
        date_lines = self._update_date(event)
        if limit := self._find_exceeded_limit(text):
            shortened = condense(text, limit * len(text) // count_bytes(text))
            text = f"{shortened}\n{self.references.add_event(event.seq, len(text))}"
        context = self._get_context_of(event)
        text = "\n".join([*date_lines, *context, f"Customer: {text}"]) if call or context or date_lines else text
        if call:
            self.add_tool_message(call, text, [*context, event.text])
        else:
            self.add_user_message(text, [*context, event.text])

    def add_context_of(self, event: Said, *, is_quoted: bool) -> None:
        """Append only what came with a message that a result quotes, or whose own text the agent does not need."""
        context = self._get_context_of(event)
        if lines := [*(self._update_date(event) if is_quoted else ()), *context]:
            self.add_user_message("\n".join(lines), context)

    def _update_date(self, event: Said) -> list[str]:
        """If `event` is from a later day than the handoff, change its date and return the line that tells the agent."""
        handoff, new_date = self.scene.handoff, self.turn.journal.get_new_date(event)
        if new_date in ("", handoff.date):
            return []
        self.scene = replace(self.scene, handoff=handoff.model_copy(update={"date": new_date}))
        return [] if self._is_guided else [format_date_line(new_date)]

    @property
    def _is_guided(self) -> bool:
        return all(model.guided for model in (self.model, *self.model.fallback))

    def _get_context_of(self, event: Said) -> list[str]:
        """What operators told the customer since their previous message, and the caller's new facts."""
        if self.turn.is_anonymous:
            return []
        journal = self.turn.journal
        previous = journal.get_message_before(event.seq)
        lines = [f"Operator: {text}" for seq, text in journal.staff_messages if previous.seq < seq < event.seq]
        return [*lines, *(str(fact) for fact in event.facts if fact not in previous.facts)]

    def add_tool_message(self, call: ToolCall, text: str, user_input: Sequence[str] = ()) -> None:
        self._messages.append(Message("tool", text, call=call, user_input=tuple(user_input)))

    def add_tool_result(self, call: ToolCall, end: ToolEnd, note: str = "", customer_message: str = "") -> None:
        """Append a call's result, which may quote `customer_message`, and then `note`. A long result is shortened."""
        record = end.call
        text = as_text(record.result)
        user_input: tuple[str, ...] | None = None
        if record.outcome == "error":
            user_input = (text.removeprefix(self.turn.phrase("tool_error", problem="")).strip(),)
        elif not record.informs:
            user_input = (record.outcome, *[self.turn.journal.get_message_before(end.seq).text] * (end.cue == "retry"))
        else:
            self._result_keys.append(hash_result(record.fact))
        if len(text) > RESULT_LIMIT:
            text, user_input = self._shorten_result(end, text), (f"{text[:200]} #{digest(text)[:8]}",)
        if note:
            text, user_input = f"{text}\n{note}".strip(), user_input or (text,)
        failed = record.outcome not in ("ok", "repeated")
        self._messages.append(
            Message("tool", text, call=call, failed=failed, user_input=user_input, customer_message=customer_message)
        )

    def _shorten_result(self, end: ToolEnd, text: str) -> str:
        # The label comes from the path, so that a prompt does not depend on the order in which parallel calls ended.
        label = f"r{self._earlier_step_count + self._step_count}.{end.path.rpartition('.')[2]}"
        handoff, result = self.scene.handoff, end.call.result
        # With entries that bear on the request, less of the opening is needed.
        entries = matching(result, text, f"{handoff.goal} {handoff.message}", RESULT_LIMIT // 6)
        opening = condense(result, RESULT_LIMIT // (6 if entries else 2))
        matches = [self.turn.phrase("matching"), *entries] if entries else []
        return "\n".join([opening, *matches, self.references.add_event(end.seq, len(text), label)])

    async def save(self) -> None:
        """Store this handoff's messages, so that the agent's next handoff extends them."""
        if self._key is None:
            return
        self._close_open_calls()
        state, journal = self.turn.bus.recap, self.turn.journal
        size = sum(map(measure_message, self._messages)) - self._fixed_size
        event = HistoryEvent(
            path=self.scene.handoff.id,
            agent=self._key,
            messages=tuple(self._messages),
            # A turn that waited for an operator has not heard the messages of later turns.
            exchange_count=state.exchange_count if journal.turn == state.turns else 0,
            result_keys=tuple(self._result_keys),
            notes={name: value for name, value in self._notes.items() if self._stored_notes.get(name) != value},
            references={key: seq for key, seq in self.references.seqs.items() if key not in self._stored_references},
            size=size,
            fill=OVERFLOW_FILL if self._overflow_count else self._measure_fill(self._earlier_size + size),
        )
        await self.turn.bus.publish(event)

    def _close_open_calls(self) -> None:
        """Providers refuse a history in which a call has no result."""
        results = list(takewhile(lambda message: message.role == "tool", reversed(self._messages)))
        if completion := self._messages[-len(results) - 1].completion:
            for call in completion.tool_calls:
                if not any(result.call is call for result in results):
                    self.add_tool_message(call, self.turn.phrase("not_run"))

    def _measure_fill(self, size: int) -> float:
        if size < MIN_HISTORY_BYTES:
            return 0
        schemas = (as_text([tool.description, tool.parameters]) for tool in self._tools)
        limit = get_history_limit(self.model, self.turn.crew.budget, count_bytes(self._system.text, *schemas))
        # A compaction may not shrink the first message, as with large caller facts, so it alone must not cause one.
        return size / max(limit, count_bytes((self._earlier or self._messages)[0].text) + limit // 2)
