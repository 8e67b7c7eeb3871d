"""What differs between providers, and between families of models, as data."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal

from multiagent.records.base import Json


@dataclass(frozen=True, slots=True)
class Profile:
    url: str = ""
    key_variable: str = ""
    url_variable: str = ""
    protocol: Literal["chat", "responses", "anthropic"] = "chat"
    hosts: str = ""  # a pattern for the provider's other hosts, which may have its key too
    path: str = "/v1"  # for a URL that has none
    self_hosted: bool = False  # needs no key, and costs nothing unless a price is given
    prices: str = ""  # the provider's id in genai-prices
    key_header: str = "authorization"
    cap_field: str = "max_tokens"
    seed_field: str = "seed"
    call_id: str = r"[A-Za-z0-9_-]{1,40}"
    echo: tuple[str, ...] = ()  # fields of an assistant message that hold reasoning and must go back
    echo_default: Json = field(default_factory=dict)  # stands in where a message has none
    foreign_call_extra: Json | None = None  # `extra_content` for a call that another model made
    answer_after_tool: bool = False  # a user message may not follow a tool result
    force: Literal["always", "unless_reasoning", "never"] = "always"  # when a tool call can be required
    output: Literal["schema", "json"] = "schema"  # whether it enforces a schema, or only JSON
    output_with_tools: bool = False
    grammar: tuple[str, ...] = ()  # where GBNF goes in the body
    stream_usage: bool = True  # whether usage in a stream must be asked for
    cache_marks: tuple[str, ...] = ()  # prefixes of the models that cache only when asked
    hidden_tokens: int = 256  # what the server may add to a prompt
    hidden_tool_tokens: int = 256  # and what it may add for tools, or for a schema


_OPENAI = Profile(
    "https://api.openai.com/v1",
    "OPENAI_API_KEY",
    "OPENAI_BASE_URL",
    hosts=r"\w+\.api\.openai\.com",
    prices="openai",
    cap_field="max_completion_tokens",
    output_with_tools=True,
    hidden_tokens=32,
    hidden_tool_tokens=64,
)
_AZURE = replace(
    _OPENAI,
    url="",
    key_variable="AZURE_OPENAI_API_KEY",
    url_variable="AZURE_OPENAI_ENDPOINT",
    hosts=r"[\w-]+\.(openai|cognitiveservices|services\.ai)\.azure\.com",
    path="/openai/v1",
    prices="azure",
    key_header="api-key",
    hidden_tokens=256,
)
_THINKER = Profile(echo=("reasoning_content",), force="unless_reasoning", output="json")
_BLANK_THOUGHT = {"reasoning_content": " "}  # an empty one counts as missing

PROFILES = {
    "openai": replace(_OPENAI, protocol="responses"),
    "openai-chat": _OPENAI,
    "azure": replace(_AZURE, protocol="responses"),
    "azure-chat": _AZURE,
    "anthropic": Profile(
        "https://api.anthropic.com/v1",
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_BASE_URL",
        "anthropic",
        prices="anthropic",
        key_header="x-api-key",
        call_id=r"[A-Za-z0-9_-]{1,64}",
        force="unless_reasoning",
        output_with_tools=True,
        hidden_tokens=64,
        hidden_tool_tokens=850,
    ),
    "gemini": Profile(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        prices="google",
        foreign_call_extra={"google": {"thought_signature": "skip_thought_signature_validator"}},
    ),
    "deepseek": replace(
        _THINKER,
        url="https://api.deepseek.com/v1",
        key_variable="DEEPSEEK_API_KEY",
        prices="deepseek",
        echo_default=_BLANK_THOUGHT,
    ),
    "qwen": replace(
        _THINKER,
        url="https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        key_variable="DASHSCOPE_API_KEY",
        hosts=r"dashscope(-\w+)?\.aliyuncs\.com",
        cap_field="max_completion_tokens",
    ),
    "kimi": replace(
        _THINKER,
        url="https://api.moonshot.ai/v1",
        key_variable="MOONSHOT_API_KEY",
        hosts=r"api\.moonshot\.cn",
        prices="moonshotai",
        echo_default=_BLANK_THOUGHT,
    ),
    "glm": replace(
        _THINKER,
        url="https://api.z.ai/api/paas/v4",
        key_variable="ZAI_API_KEY",
        hosts=r"open\.bigmodel\.cn",
        prices="zai",
        force="never",
    ),
    "mistral": Profile(
        "https://api.mistral.ai/v1",
        "MISTRAL_API_KEY",
        prices="mistral",
        seed_field="random_seed",
        call_id=r"[A-Za-z0-9]{9}",
        stream_usage=False,
        answer_after_tool=True,
    ),
    "groq": Profile(
        "https://api.groq.com/openai/v1",
        "GROQ_API_KEY",
        prices="groq",
        cap_field="max_completion_tokens",
        force="never",  # it fails the call if the model then answers in text
        output="json",
    ),
    "openrouter": Profile(
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        prices="openrouter",
        echo=("reasoning_details",),
        force="unless_reasoning",
        cache_marks=("anthropic/",),
        hidden_tool_tokens=850,
    ),
    "ollama": Profile(
        "http://localhost:11434/v1",
        "OLLAMA_API_KEY",
        "OLLAMA_BASE_URL",
        hosts=r"ollama\.com",
        self_hosted=True,
        echo=("reasoning",),
        force="never",
    ),
    "vllm": Profile(
        "http://localhost:8000/v1",
        "VLLM_API_KEY",
        "VLLM_BASE_URL",
        self_hosted=True,
        echo=("reasoning", "reasoning_content"),
        grammar=("structured_outputs", "grammar"),
    ),
    "llamacpp": Profile(
        "http://localhost:8080/v1",
        "LLAMA_API_KEY",
        "LLAMACPP_BASE_URL",
        self_hosted=True,
        echo=("reasoning_content",),
        grammar=("grammar",),
    ),
}

# `openai-chat` at a server that no profile knows. It gets back whatever reasoning fields it sent.
COMPATIBLE = Profile(echo=("reasoning_content", "reasoning_details"), grammar=("grammar",))

OPENAI_MODEL = re.compile(r"(ft:)?(gpt-(?!oss)|chatgpt|o\d)", re.I)
OPENAI_REASONER = re.compile(r"(ft:)?(gpt-([5-9]|\d\d(?!-turbo))|o\d)", re.I)
# Open weights whose chat template may open `<think>` itself, so that the output shows only the closing tag.
OPEN_THINKER = re.compile(r"\br1\b|qwq|qwen-?[3-9]|thinking|glm-?(4\.[5-9]|[5-9])|minimax|nemotron", re.I)
_REASONER = re.compile(
    r"\bo\d\b|gpt-(oss|[5-9])|gemini-(2\.5|[3-9]|\w+-latest)|deepseek-(?!chat)|kimi-k(2\.|[3-9])|magistral|grok-[3-9]"
    rf"|claude-[a-z]+-[5-9]|claude-(fable|mythos)|{OPEN_THINKER.pattern}",
    re.I,
)

# (the output cap that a call asks for, the least that is worth a call)
PLAIN_CAPS = (1024, 128)
REASONING_CAPS = (8192, 1280)


def reasons(model: str, effort: str | None) -> bool:
    """Whether the model will spend part of its output cap on reasoning."""
    if effort is not None:
        return effort != "none"
    return bool(_REASONER.search(model)) and "non-reasoning" not in model
