"""Write a supervisor's own reply. It has its own prompt, because a small model continues the format of its choices."""

from multiagent.models.constrained import prompts
from multiagent.models.constrained.session import Session, Step
from multiagent.records.base import as_text
from multiagent.records.calls import Completion, Message
from multiagent.records.scene import DELEGATE, FORWARD, Scene


async def write_reply(session: Session, scene: Scene, instruction: str = "") -> Completion:
    if schema := session.request.output:
        instruction = prompts.WRITE_JSON.format(schema=as_text(schema))
    is_for_customer = scene.handoff.audience == "customer" and not schema
    steps: list[Step] = [("system", prompts.format_rules(scene.handoff.constraints))]
    steps += [step for message in session.get_history() for step in _render_message(message)]
    choice_steps = session.steps
    session.set_prompt(
        [[("system", prompts.REPLY_PROMPT * is_for_customer)], [("system", scene.instructions)]],
        [*steps, ("user", instruction)] if instruction else steps,
    )
    completion = await session.generate_text(is_final=True)
    session.steps[:0] = choice_steps
    return completion


def _render_message(message: Message) -> list[Step]:
    if message.role == "assistant":
        return [("assistant", message.text)] if message.text else []
    if not (call := message.call):
        return [("user", message.text)]
    if call.name == FORWARD:
        return []
    source = call.arguments.get("worker") if call.name == DELEGATE else f"{call.name} {as_text(call.arguments)}"
    return [("user", f"[System: {source} → {message.text}]")]
