"""The embedded model: llama.cpp in this process."""

from multiagent.models.local.backend import LocalBackend
from multiagent.models.local.weights import resolve_gguf_path

__all__ = ["LocalBackend", "resolve_gguf_path"]
