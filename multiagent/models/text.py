"""Keeps a model's reasoning, and tool calls that it wrote as text, out of what a customer reads."""

import re
from collections.abc import Container

from multiagent.models.backend import OnText
from multiagent.records.calls import Request, ToolCall

_THINK = "(?:think|thinking|thought)"
_OPENS = re.compile(f"<{_THINK}>")
_CLOSES = re.compile(rf"</{_THINK}>\s*")
_THOUGHT = re.compile(rf"<{_THINK}>.*?(?:</{_THINK}>\s*|\Z)", re.S)
_CALL_TAG = re.compile(
    r"<tool_calls?>|<function[= ]|<function_calls>|<invoke name=|<minimax:tool_call>|\[TOOL_CALLS\]"
    r"|<[|｜](?:python_tag|tool.call|DSML)"
)
_CALL_JSON = re.compile(
    r'(?:```\w*\s{0,8})?(?:\[\s{0,8})?\{\s*"(?:name|arguments|parameters|type|id|function|tool\w*)"'
)
_NAME = re.compile(r'(?:"(?:name|tool|tool_name)"\s*:\s*"|<function=|name=")([^"<>\n]{1,128})')
_ARGUMENTS = re.compile(r'"(?:arguments|parameters|args)"\s*:')
_MARK = re.compile(rf"\{{|</?{_THINK}>|{_CALL_TAG.pattern}")
_MAY_START_MARK = re.compile(r"[<\[`{]")
_LOOKBACK = 32  # longer than any mark, and than what may precede a call's brace


def without_thoughts(text: str) -> tuple[str, bool]:
    """The text without reasoning, and whether that began with no opening tag."""
    if "<" not in text:
        return text, False
    *before, answer = _CLOSES.split(_THOUGHT.sub("", text))
    return answer, bool(before)


def without_calls(text: str, request: Request, offered: Container[str]) -> tuple[str, ToolCall | None]:
    """The text up to a call written in it, and that call. It never runs, since quoted text can look the same."""
    starts = []
    unwanted = bool(request.tools or request.for_customer) and not request.output
    if unwanted and (tag := _CALL_TAG.search(text)):
        starts.append(tag.start())
    if (request.tools or unwanted) and (opening := _CALL_JSON.search(text)):
        named = _NAME.search(text, opening.start())
        signs = unwanted, bool(named and named[1] in offered), bool(_ARGUMENTS.search(text, opening.start()))
        if named and sum(signs) >= 2:
            starts.append(opening.start())
    if not starts:
        return text, None
    start = min(starts)
    named = _NAME.search(text, start)
    return text[:start], ToolCall(name=named[1] if named else "unknown", malformed=text[start:])


class Gate:
    """Passes streamed text on at once, but skips reasoning and holds back whatever follows a possible call."""

    def __init__(self, on_text: OnText, thinking: bool) -> None:
        self._on_text = on_text
        self._thinking = thinking
        self._presumed = thinking  # no tag was seen
        self._after_thought = False
        self._holding = False
        self._pending = ""
        self._sent: list[str] = []

    def feed(self, piece: str, thought_apart: bool) -> None:
        if self._presumed:
            self._presumed = False
            self._thinking = not thought_apart
        if self._holding:
            return
        text = self._pending + piece
        while True:
            if self._thinking:
                if not (close := _CLOSES.search(text)):
                    self._pending = text[-_LOOKBACK:]
                    return
                text, self._thinking, self._after_thought = text[close.end() :], False, True
            if self._after_thought:
                text = text.lstrip()
                self._after_thought = not text
            if not _MAY_START_MARK.search(text):
                end = len(text)
                break
            mark = _MARK.search(text)
            if mark and _OPENS.match(mark[0]):
                self._send(text[: mark.start()])
                text, self._thinking = text[mark.end() :], True
                continue
            end = mark.start() if mark else len(text)
            if doubt := _MAY_START_MARK.search(text, max(0, end - _LOOKBACK), end):
                end = doubt.start()
            if mark and _CLOSES.match(mark[0]):
                end = 0
            self._holding = bool(mark)
            break
        self._pending = text[end:]
        self._send(text[:end])

    def finish(self, text: str) -> None:
        """Send what is left of the final text."""
        sent = "".join(self._sent)
        if text.startswith(sent):
            self._send(text[len(sent) :])

    def _send(self, text: str) -> None:
        if text:
            self._sent.append(text)
            self._on_text(text)
