"""Detects a reply that says that a write was made. A detection only sends the reply back to its model."""

import re
from collections.abc import Sequence

from multiagent.records.base import leaves
from multiagent.records.handoffs import Fact
from multiagent.records.text import figures, identifiers, sentences

# How each act is asked for or recorded, and how it is said to be finished.
_ACTS = {
    "refund|reimburs|退款|退费": "refunded|reimbursed|退款|退费",
    "cancel|取消|撤销": "cancell?ed|取消|撤销",
    "book|reserv|预订|预约": "(?:re)?booked|reserved|预订|预约",
    "schedul|改签|改期": "(?:re)?scheduled|改签|改期",
    "exchang|换货": "exchanged|换货",
    "return|退货": "returned|退货",
    "reset|重置": "reset|重置",
    "lock|freez|froze|冻结|挂失|解锁": "(?:un)?b?locked|frozen|冻结|挂失|解锁",
    "updat|chang|modif|修改|更改|更新": "updated|changed|modified|修改|更改|更新",
}
_PLAIN = "refunded|reimbursed|cancell?ed|(?:re)?booked|rescheduled|credited|charged|waived"
# These are also done to a draft or a list, so they count only with a thing that a business keeps.
_BROAD = (
    "completed|issued|processed|initiated|submitted|placed|filed|opened|created|raised|sent|applied|arranged|scheduled|reserved"
    "|updated|changed|modified|exchanged|upgraded|renewed|reset|(?:un)?b?locked|frozen|closed|deleted|paid|transferred"
)
_THING = (
    r"\b(?:refund|return|exchange|replacement|cancellation|order|booking|reservation|appointment|ticket|claim|payment"
    r"|credit|voucher|address|account|card|password|subscription|bill|invoice)s?\b|[$€£¥]\d"
)
_ASIDE = r"(?:(?:just|now|already|also|successfully|fully|(?:gone|went) ahead and) )*"
_OWN = (
    rf"(?:^|[,:;—–] ?|\b(?:and|so) )(?:i|we)(?:['’]ve| have)? {_ASIDE}"
    rf"(?:(?:{_PLAIN})\b|(?:{_BROAD}) (?:\S+ ){{0,3}}?(?:{_THING}))"
)
_CHINESE_ACTS = "|".join(word for done in _ACTS.values() for word in done.split("|") if not word.isascii())
_OWN_CHINESE = (
    rf"(?:已经?(?:成功)?[为帮给替][您你]|[为帮给替][您你]已经?|我们?已经?)(?:成功|[把将][^，。]{{1,20}}?)?"
    rf"(?:{_CHINESE_ACTS}|办理|提交|发起|申请|下单|开通|关闭|删除|补发|转账)"
)
_NOT_A_CLAIM = (
    r"[?？]|\b(?:if|once|when|after|until|whether|earlier|previously|nothing|no(?! (?:problem|worries|longer)))\b"
    r"|^we (?:charged|sent|issued|processed) .*\b(?:yesterday|ago|on (?:\d|\w+day\b|\w+ \d\d?\b))"  # from the records
    "|如果|一旦|之前|此前|是否|吗|未|没有|无法"
)
_FINISHED = "processed|issued|initiated|submitted|completed?|confirmed"
# Most replies hold none of these, and then no pattern is even compiled.
_SIGNS = ("I ", "I'", "I’", "We ", "we ", "e've ", "e’ve ", " been ", " now ", "ed!", "已", "成功")


def may_claim_action(text: str) -> bool:
    return any(sign in text for sign in _SIGNS)


def has_action_claim(text: str, request: str, known: Sequence[Fact]) -> bool:
    """Whether the text says "I have done it", or that the requested act is done when nothing `known` speaks of it."""
    told = [each for each in sentences(text.replace("*", "").casefold()) if not re.search(_NOT_A_CLAIM, each)]
    if any(re.search(_OWN if "已" not in each else _OWN_CHINESE, each) for each in told):
        return True
    unproven = [
        act
        for act, done in _ACTS.items()
        if any(word in request.casefold() for word in act.split("|"))
        and any(re.search(_passive(act, done), each) for each in told)
    ]
    if not unproven:
        return False
    # An empty field, such as "cancelled_at": null, tells of nothing.
    given = (fact for fact in known if fact.source != "customer")
    found = {f"{keys} {leaf}" for fact in given for keys, leaf in leaves(fact.value, (fact.name,)) if leaf}
    evidence = "\n".join(found).casefold()
    return not all(any(word in evidence for word in act.split("|")) for act in unproven)


def _passive(act: str, done: str) -> str:
    have = "(?<!that )(?<!which )(?<!must )have"  # "items that have been refunded" states a rule
    been = rf"(?:(?:has|{have}) {_ASIDE}been|(?:is|are) now) {_ASIDE}"
    return (
        rf"{been}(?:{done})\b|(?:{act})\w* (?:\S+ ){{0,5}}?{been}(?:{_FINISHED})\b|^(?:{done})!"
        rf"|已经?(?:成功)?(?:{done})(?!的)|(?:{done})(?:已经?)?(?:成功|完成)(?![后时])"
    )


def is_about_write(sentence: str, request: str, write: str) -> bool:
    """Whether `sentence` has the verb of the earlier `write`, and neither it nor `request` names anything else."""
    sentence, write = sentence.casefold(), write.casefold()
    acts, named = [act for act in _ACTS if re.search(act, sentence)], figures(sentence) or identifiers(request)
    return bool(acts) and named <= figures(write) and all(re.search(act, write) for act in acts)
