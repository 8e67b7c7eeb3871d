"""English function words, which belong to no domain, and the stems of all other words."""

import re

from multiagent.records.text import HAN

WH = "what|whats|when|where|wheres|which|who|whose|why|how"
AUXILIARY = "is|are|am|was|were|do|does|did|has|have|had|will|should|must|isn|aren|wasn|hasn|haven|didn|doesn|won"
MODAL = "can|could|would|may|might|shall"
PRONOUN = "i|we|you|he|she|it|they|me|us|him|them|there|here|someone|somebody|something|nothing|nobody|everything|im"
DETERMINER = "a|an|the|my|our|your|his|her|its|their|this|that|these|those|some|any|each|every|all|both|one|no"
PREPOSITION = "of|to|in|on|at|for|from|with|by|about|as|into|under|around|since|after|before|until|regarding|off|up|out"
COURTESY = (
    "hi|hello|hey|dear|good (?:morning|afternoon|evening)|thanks|thank you|thx|cheers|bye|goodbye|sorry|ok|okay|great"
    "|perfect|yes|oh|well|"
    "(?:quick|one more|another|two|a few) (?:questions?|things?)|excuse me"
)
LINK = "and|also|but|plus|then|so|now|actually|just|first|second|finally|lastly|btw|by the way|additionally|or"
FUNCTION = frozenset(
    f"{WH}|{AUXILIARY}|{MODAL}|{PRONOUN}|{DETERMINER}|{PREPOSITION}|{LINK}|hi|hello|hey|thanks|thank|thx|ok|okay|yes|"
    "please|pls|kindly|be|been|being"
    "|not|if|whether|because|yet|still|too|very|again|instead|many|much|more|want|need|like|get|got|tell|know|let"
    "|s|t|d|m|ll|ve|re|don|asap|today|right|currently".split("|")
)


def stem(word: str) -> str:
    word = re.sub(
        r"(?<=\w{3})(?:ations?|ments?|ing|ed|(?<!s)s|al)$", "", re.sub(r"(?<=\w\w)ie[sd]$", "y", word.lower())
    )
    return re.sub(r"(?<=\w\ws)se$|(?<=\w{3})e$|(?<=\w\w(\w))\1$", "", word)


def tokens(text: str) -> list[str]:
    """Words in lower case; snake_case and camelCase names come apart."""
    return re.findall(rf"[{HAN}]|[^\W_{HAN}]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())


def stems(text: str) -> set[str]:
    return {stem(word) for word in tokens(text) if word not in FUNCTION}
