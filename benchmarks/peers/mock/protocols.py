"""Just enough of Chat Completions, Responses and Anthropic Messages: each reads a prompt and writes an answer."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from pydantic_core import from_json, to_json

from benchmarks.peers.jobs import MODEL, Json
from benchmarks.peers.mock.player import Prompt

TEXT_CHUNKS, ARGUMENT_CHUNKS = 60, 4


@dataclass(frozen=True)
class Answer:
    id: str
    text: str
    calls: list[tuple[str, str, str]]  # id, name, arguments
    input_tokens: int
    output_tokens: int

    @property
    def usage(self) -> Json:
        return {"input_tokens": self.input_tokens, "output_tokens": self.output_tokens}


def _pieces(text: str, count: int) -> list[str]:
    cuts = [len(text) * i // count for i in range(count + 1)]
    return [text[a:b] for a, b in pairwise(cuts) if a < b]


def _text(content: str | list[Json] | None) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


def _prompt(request: Json, tools: dict[str, Json], messages: list[tuple[str, str]]) -> Prompt:
    return Prompt(tools, messages, to_json(request.get("tools") or []).decode())


class Chat:
    def read(self, request: Json) -> Prompt:
        tools = {tool["function"]["name"]: tool["function"].get("parameters", {}) for tool in request.get("tools", ())}
        messages = []
        for message in request["messages"]:
            calls = (
                call["function"]["name"] + call["function"]["arguments"] for call in message.get("tool_calls") or ()
            )
            messages.append((message["role"], _text(message.get("content")) + "".join(calls)))
        return _prompt(request, tools, messages)

    def _envelope(self, answer: Answer, kind: str, choices: list[Json]) -> Json:
        return {"id": answer.id, "created": 1, "model": MODEL, "object": kind, "choices": choices}

    def _usage(self, answer: Answer) -> Json:
        prompt, completion = answer.input_tokens, answer.output_tokens
        return {
            "usage": {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
        }

    def body(self, answer: Answer) -> Json:
        message: Json = {"role": "assistant", "content": answer.text or None}
        if answer.calls:
            message["tool_calls"] = [
                {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
                for id, name, arguments in answer.calls
            ]
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if answer.calls else "stop"}
        return self._envelope(answer, "chat.completion", [choice]) | self._usage(answer)

    def events(self, answer: Answer) -> Iterator[bytes]:
        deltas: list[Json] = [{"role": "assistant", "content": None if answer.calls else ""}]
        deltas += [{"content": piece} for piece in _pieces(answer.text, TEXT_CHUNKS)]
        for index, (id, name, arguments) in enumerate(answer.calls):
            parts: list[Json] = [{"id": id, "type": "function", "function": {"name": name, "arguments": ""}}]
            parts += [{"function": {"arguments": piece}} for piece in _pieces(arguments, ARGUMENT_CHUNKS)]
            deltas += [{"tool_calls": [{"index": index, **part}]} for part in parts]
        choices: list[Json] = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
        choices.append({"index": 0, "delta": {}, "finish_reason": "tool_calls" if answer.calls else "stop"})
        chunks = [self._envelope(answer, "chat.completion.chunk", [choice]) for choice in choices]
        chunks.append(self._envelope(answer, "chat.completion.chunk", []) | self._usage(answer))
        yield from (b"data: " + to_json(chunk) for chunk in chunks)
        yield b"data: [DONE]"


def _event(kind: str, **fields: object) -> bytes:
    return b"event: %b\ndata: %b" % (kind.encode(), to_json({"type": kind, **fields}))


class Responses:
    def read(self, request: Json) -> Prompt:
        messages = [("system", request["instructions"])] if request.get("instructions") else []
        for item in request["input"]:
            if item.get("type") == "function_call":
                messages.append(("assistant", item["name"] + item["arguments"]))
            else:
                messages.append((item.get("role", "tool"), _text(item.get("content") or item.get("output"))))
        return _prompt(request, {tool["name"]: tool["parameters"] for tool in request.get("tools", ())}, messages)

    def body(self, answer: Answer) -> Json:
        output: list[Json] = [
            {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}
            for id, name, arguments in answer.calls
        ] or [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": answer.text}]}]
        return {"id": answer.id, "object": "response", "status": "completed", "output": output, "usage": answer.usage}

    def events(self, answer: Answer) -> Iterator[bytes]:
        body = self.body(answer)
        for index, item in enumerate(body["output"]):
            for piece in _pieces(item.get("arguments", ""), ARGUMENT_CHUNKS):
                yield _event("response.function_call_arguments.delta", output_index=index, delta=piece)
            for piece in _pieces(answer.text, TEXT_CHUNKS):
                yield _event("response.output_text.delta", output_index=index, content_index=0, delta=piece)
            yield _event("response.output_item.done", output_index=index, item=item)
        yield _event("response.completed", response=body)


class Anthropic:
    def read(self, request: Json) -> Prompt:
        messages = [("system", _text(request.get("system")))]
        for message in request["messages"]:
            content = message["content"]
            for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                if block["type"] == "tool_use":
                    messages.append(("assistant", block["name"] + to_json(block["input"]).decode()))
                elif block["type"] == "tool_result":
                    messages.append(("tool", _text(block["content"])))
                else:
                    messages.append((message["role"], block["text"]))
        return _prompt(request, {tool["name"]: tool["input_schema"] for tool in request.get("tools", ())}, messages)

    def body(self, answer: Answer) -> Json:
        content: list[Json] = [
            {"type": "tool_use", "id": id, "name": name, "input": from_json(arguments)}
            for id, name, arguments in answer.calls
        ] or [{"type": "text", "text": answer.text}]
        stop = "tool_use" if answer.calls else "end_turn"
        return {"id": answer.id, "type": "message", "content": content, "stop_reason": stop, "usage": answer.usage}

    def events(self, answer: Answer) -> Iterator[bytes]:
        body = self.body(answer)
        yield _event("message_start", message=body | {"content": [], "stop_reason": None})
        for index, block in enumerate(body["content"]):
            empty: Json = {"input": {}} if answer.calls else {"text": ""}
            yield _event("content_block_start", index=index, content_block=block | empty)
            arguments = _pieces(answer.calls[index][2], ARGUMENT_CHUNKS) if answer.calls else []
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in arguments]
            deltas += [{"type": "text_delta", "text": piece} for piece in _pieces(answer.text, TEXT_CHUNKS)]
            yield from (_event("content_block_delta", index=index, delta=delta) for delta in deltas)
            yield _event("content_block_stop", index=index)
        yield _event("message_delta", delta={"stop_reason": body["stop_reason"]}, usage=answer.usage)
        yield _event("message_stop")


PROTOCOLS: dict[bytes, Chat | Responses | Anthropic] = {
    b"/v1/chat/completions": Chat(),
    b"/v1/responses": Responses(),
    b"/v1/messages": Anthropic(),
}
