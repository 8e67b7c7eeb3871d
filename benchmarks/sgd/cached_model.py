"""A model whose completions are kept on disk by prompt, so that an interrupted run resumes."""

from pathlib import Path
from typing import override

from platformdirs import user_cache_path

from multiagent import Model
from multiagent.models.backend import OnText
from multiagent.records.base import digest
from multiagent.records.calls import Completion, Request

TIMEOUT_SECONDS = 3600


def get_cache_directory() -> Path:
    return user_cache_path("multiagent-benchmarks", ensure_exists=True)


class CachedModel(Model):
    def __init__(self, name: str) -> None:
        super().__init__(name, timeout=TIMEOUT_SECONDS)
        self.completions: list[Completion] = []  # a stored one has the usage of its first run

    @override
    async def send(self, request: Request, on_text: OnText) -> Completion:
        key = digest(self.name, request.shown(), request.grammar, request.output, request.logprobs)
        path = get_cache_directory() / f"{key}.json"
        if path.exists():
            completion = Completion.model_validate_json(path.read_bytes())
        else:
            completion = await super().send(request, on_text)
            path.with_suffix(".partial").write_text(completion.model_dump_json())
            path.with_suffix(".partial").replace(path)
        self.completions.append(completion)
        return completion
