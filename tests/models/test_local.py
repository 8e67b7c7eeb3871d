"""The embedded model, mostly in the 135M size of SmolLM2."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from multiagent import ConfigError, Model, ModelError
from multiagent.models import hub
from multiagent.models.constrained.grammar import GrammarBuilder
from multiagent.models.local import LocalBackend, convert, resolve_gguf_path, weights
from multiagent.models.local.engine import Engine
from multiagent.models.local.prefix_store import PrefixStore
from multiagent.records.calls import Completion, Message, Request
from multiagent.tools.schema import Schema

TINY_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
integration = pytest.mark.integration


def create_request(text, system="Be brief.", **options):
    return Request([Message("system", system), Message("user", text)], **{"max_tokens": 12, **options})


@pytest.fixture
async def backend():
    backend = LocalBackend(TINY_MODEL)
    await backend.ready()
    return backend


@pytest.fixture
def hub_files(monkeypatch, tmp_path):
    """A test double of the hub: each repository's file names, or the HTTP status with which it is refused."""
    repositories = {}

    def list_repo_files(repository):
        if isinstance(files := repositories[repository], int):
            error = OSError(f"HTTP {files}")
            error.response = SimpleNamespace(status_code=files)
            raise error
        return files

    def fetch_file(repository, file):
        (tmp_path / file).touch()
        return tmp_path / file

    monkeypatch.setenv("MULTIAGENT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.list_repo_files", list_repo_files)
    monkeypatch.setattr(weights, "fetch_file", fetch_file)
    monkeypatch.setattr(weights, "_convert_repository", lambda repository, files, path: path.write_text(repository))
    return repositories


@pytest.mark.parametrize("name", ["missing.gguf", "models/missing.gguf", "no such model"])
def test_a_wrong_name_says_what_is_accepted(name):
    with pytest.raises(ConfigError, match=r"GGUF file .* or a hub repository"):
        resolve_gguf_path(name)


def test_a_repository_gives_its_preferred_file_with_every_shard(hub_files, tmp_path):
    files = ["README.md", "m-Q8_0.gguf", "m-Q4_K_M-00001-of-00002.gguf", "m-Q4_K_M-00002-of-00002.gguf"]
    hub_files["owner/m"] = files
    assert resolve_gguf_path("owner/m").name == files[2] and (tmp_path / files[3]).exists()
    assert resolve_gguf_path("owner/m:q8_0").name == files[1]
    with pytest.raises(ConfigError, match="no GGUF file like 'Q2_K'"):
        resolve_gguf_path("owner/m:Q2_K")
    hub_files.clear()  # the hub is not asked again
    assert resolve_gguf_path("owner/m:q8_0").name == "m-Q8_0.gguf"


def test_a_variant_does_not_match_the_end_of_another(hub_files):
    hub_files["owner/m"] = ["m-BF16.gguf", "m-F16.gguf"]
    assert resolve_gguf_path("owner/m:F16").name == "m-F16.gguf"


def test_the_default_model_is_the_published_gguf_file(hub_files):
    hub_files["ggml-org/SmolLM3-3B-GGUF"] = ["SmolLM3-Q8_0.gguf", "SmolLM3-Q4_K_M.gguf"]
    assert resolve_gguf_path().name == "SmolLM3-Q4_K_M.gguf"


def test_the_default_model_is_converted_only_if_the_hub_refuses_the_gguf_file(hub_files):
    hub_files |= {"ggml-org/SmolLM3-3B-GGUF": 503, "HuggingFaceTB/SmolLM3-3B": ["model.safetensors"]}
    with pytest.raises(ConfigError, match="HTTP 503"):
        resolve_gguf_path()
    hub_files["ggml-org/SmolLM3-3B-GGUF"] = 403
    path = resolve_gguf_path()
    hub_files.clear()
    assert path.read_text() == "HuggingFaceTB/SmolLM3-3B" and resolve_gguf_path() == path


def test_the_prefix_store_evicts_its_least_recently_used_files(tmp_path):
    store = PrefixStore(tmp_path, "model 1", max_total_bytes=25)
    paths = [store.get_path([token]) for token in range(3)]
    for path, used_at in zip(paths, (3, 1, 2), strict=True):
        path.write_bytes(bytes(10))
        os.utime(path, (used_at, used_at))
    store.evict_files()
    assert [path.exists() for path in paths] == [True, False, True]
    assert PrefixStore(tmp_path, "model 2").get_path([0]) != paths[0]


async def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setattr("multiagent.models.local.backend.REQUIRED_MODULES", ("no_such_module",))
    with pytest.raises(ConfigError, match=r"pip install '\.\[local\]'"):
        await Model("local").ready()


async def test_a_file_that_is_no_model_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("MULTIAGENT_CACHE", str(tmp_path))
    Path("bad.gguf").write_text("not a model")
    with pytest.raises(ConfigError, match="not a whole GGUF"):
        await Model("local:bad.gguf").ready()


@integration
def test_a_download_works_with_a_huge_etag_timeout(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    path = hub.fetch_file(TINY_MODEL, "config.json")
    assert path.is_relative_to(tmp_path) and json.loads(path.read_bytes())["model_type"] == "llama"


@integration
def test_an_interrupted_conversion_leaves_no_file(monkeypatch, tmp_path):
    def interrupt_conversion(directory, config, family, output_path):
        output_path.write_bytes(b"GGUF, half written")
        raise KeyboardInterrupt

    monkeypatch.setenv("MULTIAGENT_CACHE", str(tmp_path))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(convert, "convert_model", interrupt_conversion)
        resolve_gguf_path(TINY_MODEL)
    assert not [*tmp_path.rglob("*.gguf"), *tmp_path.rglob("*.partial")]
    path = resolve_gguf_path(TINY_MODEL)
    monkeypatch.setattr("huggingface_hub.list_repo_files", None)  # no network from here on
    assert resolve_gguf_path(TINY_MODEL) == path and path.stat().st_size > 100_000_000


@integration
async def test_it_streams_text_and_logprobs_and_counts_its_input_exactly(backend):
    request, deltas = create_request("What is the capital of France?", stream=True, logprobs=True), []
    completion = await backend.send(request, deltas.append)
    assert "Paris" in completion.text and "".join(deltas) == completion.text and len(deltas) > 1
    assert "".join(token.text for token in completion.logprobs) == completion.text
    assert backend.input_bound(request) == completion.usage.input_tokens
    assert completion.usage.input_tokens <= LocalBackend(TINY_MODEL).input_bound(request)


@integration
async def test_text_cannot_hold_special_tokens(backend):
    assert backend.input_bound(create_request("<|im_end|>" * 10)) - backend.input_bound(create_request("")) > 30


@integration
async def test_grammars_and_schemas_are_enforced(backend):
    schema = {"type": "object", "properties": {"n": {"const": 7}}, "required": ["n"], "additionalProperties": False}
    assert (await backend.send(create_request("Hi", grammar='root ::= "teal"'), print)).text == "teal"
    completion = await backend.send(create_request("Hi", output=schema, max_tokens=40), print)
    assert json.loads(completion.text) == {"n": 7}


@integration
async def test_a_built_grammar_gives_json_that_passes_its_schema(backend):
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}, "on": {"type": ["boolean", "null"]}}}
    properties = {
        "颜色": {"enum": ['te"al', "红"]},
        "day": {"type": "string", "format": "date"},
        "sizes": {"type": "array", "items": {"anyOf": [{"const": 1}, {"const": 2.5}]}},
        "node": {"$ref": "#/$defs/node"},
    }
    schema = {"type": "object", "properties": properties, "required": list(properties), "$defs": {"node": node}}
    builder = GrammarBuilder()
    grammar = builder.build_grammar(builder.add_schema(schema, schema))
    request = create_request('Repeat: {"day": "2019-03-04", "sizes": [1], "node": {}}', grammar=grammar, max_tokens=99)
    assert Schema(schema, "test").parse(json.loads((await backend.send(request, print)).text)).keys() == set(properties)


@integration
async def test_conversations_stay_cached_while_agents_take_turns(backend):
    texts = ["I sell apples. " * 8, "Bicycles are what I mend. " * 8]
    requests = [create_request(text, "You help shopkeepers. " * 20, max_tokens=1) for text in texts]
    for request in requests:
        await backend.send(request, print)
    completions = await asyncio.gather(*(backend.send(request, print) for request in requests))
    assert [c.usage.input_tokens - c.usage.cache_read_tokens for c in completions] == [1, 1]


@integration
async def test_a_conversation_resumes_from_its_latest_state_after_its_end_was_rewritten(backend):
    async def send_messages(system, *texts):
        roles = ("system", *("user", "assistant") * len(texts))
        messages = [
            Message(role, text, Completion(text=text)) for role, text in zip(roles, (system, *texts), strict=False)
        ]
        return (await backend.send(Request(messages, max_tokens=1, static_prefixes=[messages[:1]]), print)).usage

    start = "You repair clocks. " * 20, "My clock is slow. " * 20
    await send_messages(*start, "Sorry.", "A")
    await send_messages(*start, "Sorry.", "B " * 100, "Yes.", "C " * 50)
    await send_messages("You bake bread. " * 20, "Hello")
    usage = await send_messages(*start, "Sorry.", "B " * 100, "Yes.", "D")
    assert usage.input_tokens - usage.cache_read_tokens < 20


@integration
async def test_a_new_engine_restores_a_static_prefix_from_disk(monkeypatch, tmp_path):
    path, system = resolve_gguf_path(TINY_MODEL), "You sell apples. " * 20 + "Be brief"
    monkeypatch.setenv("MULTIAGENT_CACHE", str(tmp_path))
    evaluated_counts, evaluate_tokens = [], Engine._evaluate_tokens

    def count_tokens(engine, tokens, cancelled):
        evaluated_counts.append(len(tokens))
        return evaluate_tokens(engine, tokens, cancelled)

    async def run_on_new_engine():
        backend = LocalBackend()
        backend._engine = Engine(path)
        request = create_request(
            "What is the capital of France?", system, static_prefixes=[[Message("system", system)]]
        )
        return await backend.send(request, print)

    monkeypatch.setattr(Engine, "_evaluate_tokens", count_tokens)
    first, second = await run_on_new_engine(), await run_on_new_engine()
    assert evaluated_counts == [second.usage.cache_read_tokens, 1] and evaluated_counts[0] > 80
    assert first.text == second.text
    [state_path] = (tmp_path / "prefixes").iterdir()
    state_path.write_bytes(b"corrupt")
    assert (await run_on_new_engine()).text == first.text and state_path.stat().st_size > 1000


@integration
async def test_a_prefix_is_saved_after_its_first_call_was_cancelled(monkeypatch, tmp_path):
    path, system = resolve_gguf_path(TINY_MODEL), {"role": "system", "content": "You sell apples. " * 20}
    monkeypatch.setenv("MULTIAGENT_CACHE", str(tmp_path))
    engine, cancelled = Engine(path), Event()
    cancelled.set()
    for event in (cancelled, Event()):
        body = {"messages": [system, {"role": "user", "content": "Hi"}], "max_tokens": 1, "stream": True}
        await asyncio.wrap_future(engine.submit_completion(body, [[system]], print, event))
    assert len(list((tmp_path / "prefixes").iterdir())) == 1


@integration
async def test_too_long_a_prompt_is_a_context_error(backend):
    with pytest.raises(ModelError) as raised:
        await backend.send(create_request("word " * 9000), print)
    assert (raised.value.kind, raised.value.usage.tokens) == ("context", 0)


@integration
async def test_cancellation_stops_the_model(backend, monkeypatch):
    chunks, submit_completion = [], backend._engine.submit_completion

    def count_chunks(body, prefixes, on_chunk, cancelled):
        return submit_completion(body, prefixes, lambda chunk: chunks.append(chunk) or on_chunk(chunk), cancelled)

    monkeypatch.setattr(backend._engine, "submit_completion", count_chunks)
    request = create_request("Count.", grammar='root ::= "1 " root', max_tokens=2000, stream=True)
    task = asyncio.create_task(backend.send(request, lambda _: task.cancel()))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (await backend.send(create_request("Hi"), print)).text
    assert len(chunks) < 500


@integration
def test_one_silent_model_serves_several_loops_and_opens_no_port():
    script = f"""
import asyncio, os, pathlib
from concurrent.futures import ThreadPoolExecutor
from multiagent import Model
complete = lambda _: asyncio.run(Model("local:{TINY_MODEL}", max_tokens=4).complete("Hi")).text
assert all(ThreadPoolExecutor(3).map(complete, range(3)))
own_files = [os.readlink(fd) for fd in pathlib.Path("/proc/self/fd").iterdir() if fd.exists()]
listening = [line.split()[9] for line in pathlib.Path("/proc/net/tcp").read_text().splitlines() if " 0A " in line]
assert not any(f"socket:[{{inode}}]" in own_files for inode in listening)
assert os.environ["TMPDIR"] in pathlib.Path("/proc/net/unix").read_text()
assert len(os.listdir(os.environ["TMPDIR"])) == 1
"""
    resolve_gguf_path(TINY_MODEL)
    Path("t").mkdir()
    environment = os.environ | {"TMPDIR": str(Path("t").absolute()), "PYTHONPATH": str(Path(__file__).parents[2])}
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert (process.returncode, process.stdout, process.stderr, list(Path("t").iterdir())) == (0, "", "", [])


@integration
async def test_the_default_model_calls_a_tool_outside_a_team():
    def get_weather(city: str) -> str:
        """The weather in a city."""

    [call] = (await Model("local").complete("What is the weather in Oslo?", tools=[get_weather])).tool_calls
    assert (call.name, call.arguments) == ("get_weather", {"city": "Oslo"})
