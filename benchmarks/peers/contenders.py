"""Who is measured, and the environment of each."""

import os
import subprocess
import sys
from dataclasses import dataclass, field, replace
from importlib.metadata import requires, version
from pathlib import Path

from packaging.requirements import Requirement
from platformdirs import user_cache_path

SDK = "openai[aiohttp]==3.80.0"


@dataclass(frozen=True)
class Contender:
    name: str
    framework: str  # its module in frameworks/
    requires: tuple[str, ...] = ()  # none: it runs in this environment
    quiet: dict[str, str] = field(default_factory=dict)  # turns off its telemetry and update checks
    can: tuple[str, ...] = ()  # store, chat
    variant: str = ""

    def python(self) -> Path:
        """Its own environment, on this interpreter. That is made once, in the user's cache folder."""
        if not self.requires:
            return Path(sys.executable)
        folder = user_cache_path("multiagent-peers") / self.framework
        python, stamp = folder / "bin/python", folder / "stamp"
        wanted = "\n".join([sys.base_prefix, sys.version, *self.requires])
        if not stamp.exists() or stamp.read_text() != wanted:
            print(f"installing {self.name} in {folder}", file=sys.stderr)
            uv, env = [sys.executable, "-m", "uv", "--quiet"], {"UV_SYSTEM_CERTS": "1", **os.environ}
            subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True, env=env)
            subprocess.run([*uv, "pip", "install", "--python", python, *self.requires], check=True, env=env)
            stamp.write_text(wanted)
        return python


def _dependencies() -> tuple[str, ...]:
    """multiagent's own, without extras, at the versions installed here. Its code comes from the checkout."""
    requirements = map(Requirement, requires("multiagent") or ())
    names = (
        requirement.name for requirement in requirements if not requirement.marker or requirement.marker.evaluate()
    )
    return tuple(f"{name}=={version(name)}" for name in names)


OURS = Contender("multiagent", "multiagent", _dependencies(), can=("store", "chat"))
BARE = Contender("bare loop", "bare", ("httpx==0.29.0", "httpx-aiohttp==0.4.0", "aiohttp==3.14.5", "sniffio==1.3.1"))
OPENAI_AGENTS = Contender(
    "OpenAI Agents",
    "openai_agents",
    ("openai-agents==0.32.0", SDK),
    {"OPENAI_AGENTS_DISABLE_TRACING": "1"},
    ("store", "chat"),
)
PEERS = (
    Contender(
        "Agent Framework",
        "agent_framework",
        ("agent-framework-core==1.29.0", "agent-framework-openai==1.19.1", SDK),
        {
            "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
            "AGENT_FRAMEWORK_FEATURE_MASK_DISABLED": "true",
            "ENABLE_INSTRUMENTATION": "false",
        },
    ),
    Contender("Agno", "agno", ("agno[sqlite]==3.3.11", SDK), {"AGNO_TELEMETRY": "false"}, ("store", "chat")),
    Contender(
        "LangGraph",
        "langgraph",
        ("langgraph==1.3.7", "langchain==1.7.2", "langchain-openai==1.8.11", "langgraph-checkpoint-sqlite==3.2.1", SDK),
        {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"},
        ("store", "chat"),
    ),
    OPENAI_AGENTS,
    Contender(
        "Pydantic AI",
        "pydantic_ai",
        ("pydantic-ai-slim[openai]==2.86.0", SDK),
        {"PYDANTIC_AI_NO_VERSION_CHECK": "1", "PYDANTIC_AI_NO_BANNER": "1"},
        ("chat",),
    ),
)
ROUTED = replace(OURS, name="multiagent, router on", variant="router", requires=())
HANDOFFS = replace(OPENAI_AGENTS, name="OpenAI Agents, handoffs", variant="handoffs")
