"""Renders a handoff as one user message that repeats nothing from the agent's history."""

from collections.abc import Iterable, Sequence
from datetime import date

from multiagent.records.base import as_text, digest
from multiagent.records.calls import Message
from multiagent.records.handoffs import REPLIED, REPLIED_EARLIER, SAID, Fact
from multiagent.records.scene import Scene
from multiagent.records.shorten import condense
from multiagent.records.text import identifiers
from multiagent.runtime.context import Turn
from multiagent.runtime.context_limits import count_bytes
from multiagent.runtime.references import References
from multiagent.text.dates import WEEKDAYS

MIN_PART_LIMIT = 200  # characters


def format_bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


class HandoffPrompt:
    """`notes` holds a hash of each standing statement in the history. Rendering adds to it and to `references`."""

    def __init__(self, turn: Turn, scene: Scene, notes: dict[str, str], references: References) -> None:
        self._turn, self._scene, self._notes, self._references = turn, scene, notes, references
        self._blocks: list[str] = []
        self._user_input: list[str] = []
        self.standing_blocks: list[str] = []  # what still holds, whether this message or an earlier one says it

    def render_message(
        self,
        *,
        rules: Sequence[str],
        own_texts: Sequence[str],
        last_report: str,
        team_instructions: str,
        output_schema: str,
        is_guided: bool,
    ) -> Message:
        """`rules` are in the system prompt already. `own_texts` end the history, so a reply is shown without them.

        `last_report` is the agent's last message, if that was text for the customer. If `is_guided`, the message omits
        what misleads a small model: the date, which it takes for the customer's, and other workers' requests.
        """
        turn, handoff = self._turn, self._scene.handoff
        is_new_message = self._is_new("message", [handoff.id.partition("/")[0], handoff.message])
        if self._scene.role == "worker" and not is_guided:
            self._add_standing_block("date", format_date_line(handoff.date))
        if team_instructions:
            text = turn.phrase("team_instructions", instructions=team_instructions)
            self._add_standing_block("instructions", text, team_instructions)
        self.standing_blocks += [str(fact) for fact in handoff.facts if fact.source in ("caller", "memory")]
        if is_new_message and last_report and not self._was_sent(last_report):
            self._blocks.append(turn.phrase("not_sent"))
        if turn.history_scope is not None and turn.bus.recap.is_compacted and self._is_new("compacted", True):
            self._blocks.append(self._references.add_conversation())
        self._add_facts()
        self._add_transcript(own_texts)
        if constraints := [constraint for constraint in handoff.constraints if constraint not in rules]:
            self._add_block(f"Constraints:\n{format_bullets(constraints)}", *constraints)
        for number, text in enumerate(self._scene.pending, 1):
            self._add_block(f"pending request {number}: {text}", text)
        if output_schema:
            self._add_block(turn.phrase("output", schema=output_schema), output_schema)
        has_goal = handoff.goal != handoff.message
        # A goal without an identifier may refer to another request's record.
        is_goal_enough = bool(identifiers(handoff.goal)) or not identifiers(handoff.message)
        hides_message = is_guided and handoff.merged and has_goal and is_goal_enough
        self._add_audience(hides_other_requests=hides_message)
        if not self._blocks and not has_goal:
            return Message("user", handoff.message)
        if hides_message:  # `user_input` stays the same, because it is the key of a recorded step
            self._add_block(f"Customer: {handoff.goal}", *[handoff.message] * is_new_message, handoff.goal)
        else:
            if is_new_message or not has_goal:
                self._add_block(f"Customer: {handoff.message}", handoff.message)
            if has_goal:
                self._add_block(f"Task: {handoff.goal}", handoff.goal)
        return Message("user", "\n".join(self._blocks), user_input=tuple(self._user_input))

    def shorten_message(self, message: Message, byte_limit: int, seq: int) -> Message:
        """Shorten the long blocks of the rendered `message`. Event `seq` holds the whole handoff."""
        blocks = self._blocks or [message.text]
        remaining = byte_limit * len(message.text) // count_bytes(message.text)
        shortened = list(blocks)
        for count, index in enumerate(sorted(range(len(blocks)), key=lambda index: len(blocks[index]))):
            shortened[index] = condense(blocks[index], max(remaining // (len(blocks) - count), MIN_PART_LIMIT))
            remaining -= len(shortened[index])
        notes = [self._references.add_event(seq, len(message.text))]
        if self._turn.history_scope is not None and self._turn.bus.recap.exchange_count > 1:
            notes.append(self._references.add_conversation())
        return Message("user", "\n".join([*shortened, *notes]), user_input=message.user_input or (message.text,))

    def _is_new(self, name: str, value: object) -> bool:
        previous, self._notes[name] = self._notes.get(name), digest(value)[:8]
        return previous != self._notes[name]

    def _add_block(self, text: str, *user_input: str) -> None:
        self._blocks.append(text)
        self._user_input += user_input

    def _add_standing_block(self, name: str, text: str, *user_input: str) -> None:
        self.standing_blocks.append(text)
        if self._is_new(name, user_input or text):
            self._add_block(text, *user_input)

    def _was_sent(self, report: str) -> bool:
        """False after an operator discarded or edited the draft."""
        replies = (
            as_text(fact.value) for fact in self._scene.handoff.facts if fact.is_transcript and fact.name == REPLIED
        )
        return self._notes.get("audience", "customer") != "customer" or any(report in reply for reply in replies)

    def _add_facts(self) -> None:
        facts = [fact for fact in self._scene.handoff.facts if not fact.is_transcript and self._is_new_fact(fact)]
        may_be_outdated = self._turn.bus.recap.recent_writes and any(fact.source == "tool" for fact in facts)
        self._blocks += [self._turn.phrase("earlier_results") if may_be_outdated else "Known:"] * bool(facts)
        for fact in facts:
            text = str(fact)
            note = f" {self._references.add_event(fact.seq, len(text))}" if fact.seq else ""
            user_input = [] if fact.name == REPLIED_EARLIER else [f"{fact.name}: {as_text(fact.value)}"]
            self._add_block(f"- {text}{note}", *user_input)

    def _is_new_fact(self, fact: Fact) -> bool:
        if fact.source in ("tool", "assumption"):  # selected for this handoff
            return True
        # A caller's fact can change and change back, whereas several memories or reports share one name.
        name = fact.name if fact.source == "caller" else digest(fact.name, fact.value)[:8]
        return self._is_new(f"fact {name}", fact.value)

    def _add_transcript(self, own_texts: Sequence[str]) -> None:
        lines = [(fact.name, as_text(fact.value)) for fact in self._scene.handoff.facts if fact.is_transcript]
        if lines and lines[0][0] == REPLIED:
            reply = f"\n{lines[0][1]}\n"
            for text in own_texts:
                reply = reply.replace(f"\n{text.strip()}\n", "\n", 1)
            lines[0] = REPLIED, reply.strip()
        for name, text in lines:
            if name == SAID:
                self._add_block(f"Customer: {text}", text)
            elif text:  # it can hold receipts, so it is not user input
                self._add_block(f"Team: {text}")

    def _add_audience(self, *, hides_other_requests: bool) -> None:
        """The system prompt names the customer as the default reader."""
        handoff = self._scene.handoff
        is_shared = handoff.audience == "customer" and handoff.merged and not hides_other_requests
        audience = "shared" if is_shared else handoff.audience
        if audience != self._notes.get("audience", "customer") or audience != "customer":
            self._notes["audience"] = audience
            self._blocks.append(self._turn.phrase(f"{audience}_audience"))


def format_date_line(text: str) -> str:
    try:
        return f"Date: {text} ({WEEKDAYS[date.fromisoformat(text).weekday()]})"
    except ValueError:  # a hook can replace the date with any text
        return f"Date: {text}"
