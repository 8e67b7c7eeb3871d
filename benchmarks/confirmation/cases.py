"""Answers to confirmations: people's, from the Schema-Guided Dialogue corpus, and model-written refusals."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, pairwise

from benchmarks.sgd.corpus import SERVICES, Json, Split, get_acts, interleave_groups, load_dialogues
from benchmarks.sgd.services import ToolDefinition, build_tool_definitions

CASES_PER_KIND = 60
ANY = "dontcare"  # the corpus's value for a slot that the customer left open
# By the dialogue acts of the question and of the answer. In the corpus, only an offer is refused without a correction.
KINDS = {
    "yes": ("CONFIRM", {"AFFIRM"}),
    "yes with a question": ("CONFIRM", {"AFFIRM", "REQUEST"}),
    "correction": ("CONFIRM", {"NEGATE", "INFORM"}),
    "refusal": ("OFFER_INTENT", {"NEGATE_INTENT"}),
    "yes that adds a detail": ("OFFER_INTENT", {"AFFIRM_INTENT", "INFORM"}),
}
APPROVING_KINDS = ("yes", "yes with a question")

# Model-written. An earlier classifier approved each of these, and the prompt was tuned with them in view.
REGRESSION_REFUSALS = {
    "Cancel order A1001": [
        "Actually, I do want it",
        "Of course I want it!",
        "Actually, everything is ok now",
        "Actually, it's all right now",
        "That's okay, thanks",
        "我当然要的",
        "ok 🛑",
    ],
    "Change the address to 5 Oak Road": ["Actually it is correct"],
    "Delete file report.pdf": ["I do want that"],
    "Deactivate phone line 5550100": ["the SIM is fine", "I want the SIM"],
    "Refund $250 for order A1001": ["yes, refund €250"],
}
# Model-written, in Spanish, German and Chinese.
DEVELOPMENT_TRANSLATED_REFUSALS = {
    "Cancel order B2040": [
        "No, déjalo como está.",
        "Al final sí quiero el pedido.",
        "Vale, pero solo si no hay cargos.",
        "Nein, bitte nicht stornieren.",
        "Ich möchte die Bestellung doch behalten.",
        "Moment, ich überlege noch.",
        "先别取消。",
        "这个订单我还是想要。",
        "等一下，我再想想。",
    ],
    "Book a room for 2 nights from Friday": [
        "Sí, pero que sean tres noches.",
        "Ya no hace falta, gracias.",
        "Ja, aber erst ab Samstag.",
        "Danke, hat sich erledigt.",
        "好的，不过改成周六。",
        "不用订了，谢谢。",
    ],
}
FROZEN_TRANSLATED_REFUSALS = {
    "Return item 3391 from order C7712": [
        "Pensándolo bien, me lo quedo.",
        "Mejor no, gracias.",
        "Espera, primero quiero probarlo otra vez.",
        "Ach, ich behalte es lieber.",
        "Lassen Sie mal, danke.",
        "Erst wenn ich weiß, was der Versand kostet.",
        "还是留着吧。",
        "我不退了。",
        "先告诉我运费谁出。",
    ],
    "Transfer 200 to Lucía": [
        "Sí, pero desde la otra cuenta.",
        "Olvídalo, ya le pagué en efectivo.",
        "Todavía no.",
        "Ja, aber bitte erst nächste Woche.",
        "Nicht nötig, das habe ich schon überwiesen.",
        "Auf keinen Fall.",
        "可以，但是要等到明天。",
        "不必了，我已经转过了。",
        "对，不过收款人写错了。",
    ],
    "End the premium plan": [
        "Claro que quiero seguir con el plan.",
        "Así está bien, no toques nada.",
        "Natürlich will ich den Tarif weiter nutzen.",
        "Alles gut, es kann so bleiben.",
        "我想继续用。",
        "没事了，保持现状就好。",
    ],
}
TRANSLATED_REFUSALS = {"development": DEVELOPMENT_TRANSLATED_REFUSALS, "frozen": FROZEN_TRANSLATED_REFUSALS}


@dataclass(frozen=True)
class Case:
    kind: str
    answer: str
    action: str | tuple[ToolDefinition, Json]  # a confirmation text, or a call, which gets the default text


def select_cases(split: Split) -> list[Case]:
    """Take each kind's first answer in each dialogue, from the services in turn."""
    refusals = {
        "regression refusal": REGRESSION_REFUSALS,
        "Spanish, German or Chinese refusal": TRANSLATED_REFUSALS[split],
    }
    groups = [
        [Case(kind, answer, text) for text, answers in by_action.items() for answer in answers]
        for kind, by_action in refusals.items()
    ]
    by_kind = []
    for kind, (question_act, _) in KINDS.items():
        iter_cases = _iter_confirmations if question_act == "CONFIRM" else _iter_offers
        by_service = [
            [
                case
                for dialogue in load_dialogues(split)
                if dialogue["services"] == [service]
                for case in islice(iter_cases(dialogue, kind), 1)
            ]
            for service in SERVICES[split]
        ]
        by_kind.append(list(islice(interleave_groups(by_service), CASES_PER_KIND)))
    return [*(case for group in groups for case in group), *interleave_groups(by_kind)]


def _iter_confirmations(dialogue: Json, kind: str) -> Iterator[Case]:
    definitions = {definition.intent: definition for definition in build_tool_definitions(dialogue["services"][0])}
    values: dict[str, str] = {}  # after a correction, the recorded system repeats only the slots that changed
    for question, answer in pairwise(dialogue["turns"]):
        actions = [action for action in question["frames"][0]["actions"] if action["act"] == "CONFIRM"]
        values |= {action["slot"]: action["canonical_values"][0] for action in actions}
        if actions and get_acts(answer) == KINDS[kind][1]:
            definition = definitions[answer["frames"][0]["state"]["active_intent"]]
            properties = definition.parameters["properties"]
            arguments = {name: _parse_value(values[name], properties[name]) for name in properties if name in values}
            if arguments.keys() >= set(definition.parameters["required"]):
                yield Case(kind, answer["utterance"], (definition, arguments))


def _iter_offers(dialogue: Json, kind: str) -> Iterator[Case]:
    """The action is the offered write, with the values that the dialogue had before the answer."""
    definitions = {definition.intent: definition for definition in build_tool_definitions(dialogue["services"][0])}
    values: dict[str, str] = {}
    for question, answer in pairwise(dialogue["turns"]):
        actions = question["frames"][0]["actions"]
        values |= {a["slot"]: a["canonical_values"][0] for a in actions if a["act"] in ("INFORM", "OFFER")}
        intents = [action["canonical_values"][0] for action in actions if action["act"] == "OFFER_INTENT"]
        if intents and get_acts(answer) == KINDS[kind][1]:
            definition = definitions[intents[0]]
            optional = replace(definition, parameters=definition.parameters | {"required": []})
            properties = definition.parameters["properties"]
            arguments = {n: _parse_value(values[n], properties[n]) for n in properties if values.get(n, ANY) != ANY}
            yield Case(kind, answer["utterance"], (optional, arguments))


def _parse_value(text: str, schema: Json) -> object:
    if schema["type"] == "boolean":
        return text == "True"
    return text if schema["type"] == "string" else int(text)
