"""One loaded model, which serves its callers in order from its own thread."""

import atexit
import json
import os
import shutil
import socket
import tempfile
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from http.client import HTTPConnection
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from threading import Event, Lock
from typing import Any
from uuid import uuid4

from multiagent.models.local.prefix_store import PrefixStore
from multiagent.models.local.weights import get_cache_directory
from multiagent.records.base import Json, digest
from multiagent.records.errors import ConfigError

CONTEXT_TOKENS = 8192
MIN_PREFIX_TOKENS = 32  # a shorter prefix is not worth a file
MAX_TRACKED_CONVERSATIONS = 32  # about as many as llama.cpp's RAM cache holds
# SmolLM3's own template leaves the system message open, and adds today's date to it, which defeats prefix caching.
SMOLLM3_TEMPLATE = r"""
{%- for message in messages -%}
{{- "<|im_start|>" + message.role + "\n" -}}
{%- if message.role == "system" -%}
{{- "## Metadata\n\nReasoning Mode: /no_think\n\n## Custom Instructions\n\n" -}}
{%- endif -%}
{%- if message.role == "assistant" -%}{{- "<think>\n\n</think>\n" -}}{%- endif -%}
{{- message.content + "<|im_end|>\n" -}}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- "<|im_start|>assistant\n<think>\n\n</think>\n" -}}{%- endif -%}
""".strip()
_load_lock = Lock()


class Engine:
    def __init__(self, path: Path) -> None:
        xllamacpp = _import_binding()

        # The binding always listens. A Unix socket in a private directory keeps it off the network.
        socket_directory = tempfile.mkdtemp(prefix="multiagent-")
        self.process_id = process_id = os.getpid()
        atexit.register(lambda: os.getpid() == process_id and shutil.rmtree(socket_directory, ignore_errors=True))
        self._socket_path = str(Path(socket_directory, "llama.sock"))
        self._prefix_store = _open_prefix_store(path, xllamacpp.__version__)
        self._conversation_keys: deque[str] = deque(maxlen=MAX_TRACKED_CONVERSATIONS)
        self._current_prefix_key = self._current_conversation_key = ""
        params = xllamacpp.CommonParams()
        params.model.path = str(path)
        params.hostnames = [self._socket_path]
        params.n_ctx, params.n_parallel = CONTEXT_TOKENS, 1
        params.n_gpu_layers = -1  # as many layers as fit on the GPUs that the binding finds
        params.n_batch = params.n_ubatch = 128  # cancellation is seen between batches
        params.cache_ram_mib = 2048
        # Above 0, a prompt that shares a long prefix with the slot overwrites it without saving it to the RAM cache.
        params.slot_prompt_similarity = 0.0
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = _get_thread_count()
        params.enable_reasoning = 0
        params.verbosity, params.warmup, params.ui = -1, False, False
        if self._prefix_store:
            params.slot_save_path = f"{self._prefix_store.directory}{os.sep}"
        self.is_smollm3 = _is_smollm3(path)
        if self.is_smollm3:
            params.chat_template = SMOLLM3_TEMPLATE
            params.reasoning_format = xllamacpp.common_reasoning_format.COMMON_REASONING_FORMAT_NONE
        try:
            self._server = xllamacpp.Server(params)
        except RuntimeError as error:
            raise ConfigError(f"cannot load {path}: it is not a whole GGUF chat model, or memory is short.") from error
        self._executor = ThreadPoolExecutor(1, "multiagent-local")

    def submit_completion(
        self, body: Json, static_prefixes: Sequence[list[Json]], on_chunk: Callable[[Json], None], cancelled: Event
    ) -> Future[None]:
        """Queue a streamed chat completion. `on_chunk` runs on the model's thread."""

        def handle_chunk(chunk: Json) -> bool:
            on_chunk(chunk)
            return cancelled.is_set()

        def run_completion() -> None:
            key = _get_conversation_key(body["messages"], static_prefixes)
            # A named slot is not copied to the RAM cache, which could later restore that copy instead of a longer one.
            slot = {"id_slot": 0} if static_prefixes and key == self._current_conversation_key else {}
            self._current_conversation_key = key
            # An OSError only loses the saved state. A template that refuses the messages reports that below.
            with suppress(OSError, KeyError):
                self._load_prefixes(body["messages"], static_prefixes, cancelled)
            if not cancelled.is_set():
                self._server.handle_chat_completions(body | slot, handle_chunk)

        return self._executor.submit(run_completion)

    def tokenize_messages(self, messages: list[Json]) -> list[int]:
        """Return the prompt's tokens, without waiting for a running completion."""
        prompt = self._post_json("/apply-template", {"messages": messages})["prompt"]
        tokens: list[int] = self._post_json("/tokenize", {"content": prompt, "add_special": True})["tokens"]
        return tokens

    def _load_prefixes(self, messages: list[Json], prefixes: Sequence[list[Json]], cancelled: Event) -> None:
        """Restore the longest saved prefix into the slot, then evaluate and save the longer ones."""
        previous_prefix_key, self._current_prefix_key = self._current_prefix_key, digest(prefixes)
        if not prefixes or not (store := self._prefix_store):
            return
        conversation_key = _get_conversation_key(messages, prefixes)
        if conversation_key in self._conversation_keys:  # the RAM cache has more than the prefix
            return
        self._conversation_keys.append(conversation_key)
        if previous_prefix_key == self._current_prefix_key:
            return
        prompt_tokens = self.tokenize_messages(messages)
        unsaved: list[list[int]] = []
        for prefix in reversed(prefixes):
            tokens = self._tokenize_prefix(prefix)
            if tokens != prompt_tokens[: len(tokens)]:
                continue
            if len(tokens) < MIN_PREFIX_TOKENS or self._restore_state(store.get_path(tokens), tokens):
                break
            unsaved.insert(0, tokens)
        for tokens in unsaved:
            if not self._evaluate_tokens(tokens, cancelled):
                self._conversation_keys.pop()  # the next call must save what this one did not
                self._current_prefix_key = ""
                return
            self._save_state(store.get_path(tokens), len(tokens))
            store.evict_files()

    def _tokenize_prefix(self, prefix: list[Json]) -> list[int]:
        """Return the tokens that every prompt shares if it starts with `prefix`, whose last message may continue."""
        *earlier, last = prefix
        first, second = (
            self.tokenize_messages([*earlier, last | {"content": text}, {"role": "user", "content": ""}])
            for text in (last["content"], f"{last['content']}\n\n.")
        )
        return [token for token, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))]

    def _restore_state(self, path: Path, tokens: list[int]) -> bool:
        if not path.is_file():
            return False
        # Restoring overwrites the slot. Starting any completion first copies the slot to the RAM cache.
        self._evaluate_tokens(tokens[:1], Event())
        if self._post_json("/slots/0?action=restore", {"filename": path.name}).get("n_restored") != len(tokens):
            return False
        os.utime(path)
        return True

    def _save_state(self, path: Path, token_count: int) -> None:
        partial_path = path.with_name(f"{uuid4().hex}.partial")
        try:
            # Any other count means that the slot holds more than the static prefix.
            if self._post_json("/slots/0?action=save", {"filename": partial_path.name}).get("n_saved") == token_count:
                partial_path.replace(path)
        finally:
            partial_path.unlink(missing_ok=True)

    def _evaluate_tokens(self, tokens: list[int], cancelled: Event) -> bool:
        body = {"prompt": tokens, "n_predict": 0, "stream": True, "return_progress": True}
        self._server.handle_completions(body, lambda _: cancelled.is_set())
        return not cancelled.is_set()

    def _post_json(self, path: str, body: Json) -> Any:
        connection = HTTPConnection("localhost")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.connect(self._socket_path)
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            with connection.getresponse() as response:
                return json.load(response)


def _get_conversation_key(messages: list[Json], prefixes: Sequence[list[Json]]) -> str:
    """A conversation is recognised by its static prefix and its first message."""
    return digest(messages[: max(map(len, prefixes), default=0) + 1])


def _open_prefix_store(model_path: Path, binding_version: str) -> PrefixStore | None:
    """Return None if the cache directory cannot be created."""
    directory, status = get_cache_directory() / "prefixes", model_path.stat()
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return None
    return PrefixStore(directory, f"{binding_version} {model_path} {status.st_size} {status.st_mtime_ns}")


def _is_smollm3(path: Path) -> bool:
    """`general.architecture` is the first key that GGUF writers emit. A full parse takes seconds."""
    with path.open("rb") as file:
        return b"smollm3" in file.read(128)


def _import_binding() -> Any:
    """OpenMP reads its settings on load. With the default spin count, another busy process stalls its threads."""
    sets_spin_count = not {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys()
    if sets_spin_count:
        os.environ["GOMP_SPINCOUNT"] = "3000"
    try:
        return import_module("xllamacpp")
    finally:
        if sets_spin_count:
            del os.environ["GOMP_SPINCOUNT"]


def _get_thread_count() -> int:
    """More threads than usable cores spin on each other, and above 16 memory bandwidth is the limit."""
    core_count = os.process_cpu_count() or 1
    return core_count if core_count <= 4 else min(max(4, core_count // 2), 16)


_create_engine = cache(Engine)


def load_engine(path: Path) -> Engine:
    """Return the process's one Engine for `path`."""
    with _load_lock:
        return _create_engine(path.absolute())
