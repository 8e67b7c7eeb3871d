"""Keys, proxies, certificates and the connection pool."""

import asyncio
import gc
import ssl
import sys
import traceback

import httpx
import pytest
import trustme

from multiagent.http.transport import Transport
from multiagent.models import Model
from multiagent.models.endpoint import Endpoint
from multiagent.models.profiles import PROFILES
from multiagent.records.errors import ConfigError, ModelError

from .loopback import KEY, Reply, Server, anthropic, chat, chat_stream, events, plain, responses


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("antropic:claude", {}, "Did you mean 'anthropic'"),
        ("openai/gpt-5", {}, "needs a colon. Write a model as provider:name"),
        ("gpt-5", {}, "provider:name"),
        ("openai:", {}, "openai:NAME"),
        ("openai:m", {"base_url": "localhost:8000"}, "must look like"),
        ("openai:m", {"base_url": "http://host:port"}, "must look like"),
        ("local", {"base_url": "http://127.0.0.1"}, "llamacpp:NAME"),
        ("openai:m", {"concurrency": 0}, "concurrency must be above 0"),
        ("openai:m", {"retries": -1}, "negative"),
        ("openai:m", {"temperature": -1}, "temperature.*-1"),
        ("openai:m", {"price": {"input": 1}}, "output"),
    ],
)
def test_a_bad_model_is_refused_when_built(name, options, message):
    with pytest.raises(ConfigError, match=message):
        Model(name, **options)


@pytest.mark.parametrize("provider", [name for name, each in PROFILES.items() if not each.self_hosted])
async def test_a_missing_key_is_named_before_any_call(provider):
    profile = PROFILES[provider]
    with pytest.raises(ConfigError, match=profile.key_variable if profile.url else profile.url_variable):
        await Model(f"{provider}:m").ready()


async def test_a_fallbacks_missing_key_is_found_up_front(server):
    with pytest.raises(ConfigError, match="SPARE_API_KEY"):
        await server.model(fallback=server.model(api_key=None, api_key_env="SPARE_API_KEY")).ready()


async def test_a_providers_key_goes_to_another_host_only_when_asked(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\n")
    await server.model(api_key=None).complete("Hi")
    await server.model(api_key=None, api_key_env="OPENAI_API_KEY").complete("Hi")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    await Model("openai-chat:m").complete("Hi")
    assert [seen.headers.get("authorization") for seen in server.seen] == [None, f"Bearer {KEY}", f"Bearer {KEY}"]


@pytest.mark.parametrize(
    ("name", "url", "sent"),
    [
        ("openai:m", "https://api.openai.com/v1", True),
        ("openai:m", "http://api.openai.com/v1", False),
        ("openai:m", "https://api.openai.com.example/v1", False),
        ("openai:m", "https://api.openai.com@other.example/v1", False),
        ("openai-chat:m", "https://api.deepseek.com", False),
        ("azure:m", "https://shop.openai.azure.com", True),
        ("azure:m", "https://shop.cloudapp.azure.com", False),
    ],
)
def test_which_hosts_count_as_the_providers_own(monkeypatch, name, url, sent):
    monkeypatch.setenv(PROFILES[name.partition(":")[0]].key_variable, KEY)
    assert (KEY in str(Endpoint(name, url, None, None).headers())) == sent


@pytest.mark.parametrize(
    ("name", "path", "reply", "target", "header"),
    [
        ("openai-chat:m", "", chat(), "/v1/chat/completions", "authorization"),
        ("OpenAI-Chat: m", "/x/chat/completions/", chat(), "/x/chat/completions", "authorization"),
        ("azure:m", "/", responses(), "/openai/v1/responses", "api-key"),
        ("azure-chat:m", "/d?api-version=1", chat(), "/d/chat/completions?api-version=1", "api-key"),
        ("anthropic:m", "/anthropic", anthropic(), "/anthropic/v1/messages", "x-api-key"),
        ("anthropic:m", "/v1", anthropic(), "/v1/messages", "x-api-key"),
    ],
)
async def test_addresses_and_key_headers(server, name, path, reply, target, header):
    await server.play(reply).model(name, base_url=server.url.removesuffix("/v1") + path).complete("Hi")
    assert server.seen[0].target == target
    assert [name for name, value in server.seen[0].headers.items() if KEY in value] == [header]


async def test_a_redirect_is_not_followed(server, other):
    with pytest.raises(ModelError, match="redirect"):
        await server.play(plain({}, 307, location=other.url)).model().complete("Hi")
    assert not other.connections


@pytest.mark.parametrize(
    "reply",
    [
        plain({"error": {"message": f"Incorrect API key provided: {KEY}"}}, 401),
        Reply([b"x" * 580, KEY.encode()], 500),
        events({"error": KEY}),
        chat(usage={"prompt_tokens": KEY}),
        Reply([b"{"], broken=True),
    ],
)
@pytest.mark.parametrize("in_url", [False, True])
async def test_a_key_is_in_no_error_repr_or_log(server, caplog, reply, in_url):
    caplog.set_level(1)
    url = server.url.replace("//", f"//me:{KEY}@") + f"?key={KEY}"
    model = server.play(reply).model(**{"base_url": url, "api_key": None} if in_url else {})
    with pytest.raises(ModelError) as caught:
        await model.complete("Hi")
    assert caught.value.__context__ is None
    shown = [*traceback.format_exception(caught.value), repr(model), repr(vars(model)), caplog.text]
    assert KEY[:8] not in "".join(shown)


async def test_a_key_that_cannot_be_a_header_is_refused_unseen(server):
    with pytest.raises(ConfigError, match="line break") as caught:
        await server.model(api_key=f"{KEY}\nx: y").complete("Hi")
    assert KEY not in str(caught.value)


async def test_proxy_settings(server, other, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", other.url.removesuffix("/v1"))
    await server.model().complete("Hi")
    assert ([seen.target for seen in other.seen], server.seen) == ([f"{server.url}/chat/completions"], [])
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    await server.model().complete("Hi")
    assert (len(other.seen), len(server.seen)) == (1, 1)


async def test_a_private_ca_is_trusted_only_when_named(monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    async with Server(context) as server:
        with pytest.raises(ModelError, match="certificate") as caught:
            await server.model().complete("Hi")
        assert (caught.value.kind, server.seen) == ("invalid", [])
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert (await server.model().complete("Hi")).text == "Hello."


async def closed(server):
    async with asyncio.timeout(20):
        while server.open:
            await asyncio.sleep(0.01)


async def test_connections_are_reused_and_released_on_close_or_with_their_loop(server):
    model = server.play(chat_stream("Hi")).model()
    for _ in range(10):
        await model.complete("Hi", stream=True)
    assert server.connections == 1
    for _ in range(3):
        await asyncio.to_thread(asyncio.run, model.complete("Hi"))
    await model.aclose()
    await closed(server)
    assert (await model.complete("Hi")).text == "Hi"
    del model
    gc.collect()
    await closed(server)


async def test_connections_to_llama_cpp_are_not_reused(server):
    reply = events(*chat_stream("Hi").pieces, headers={"server": "llama.cpp"})
    model = server.play(reply).model()
    for _ in range(2):
        await model.complete("Hi", stream=True)
    assert (server.connections, server.seen[1].headers["connection"]) == (2, "close")


async def test_closing_spares_calls_in_flight(server):
    go_on, shown = asyncio.Event(), asyncio.Event()
    model = server.play(chat_stream("Hi", go_on.wait, "!")).model()
    call = asyncio.create_task(model.complete("Hi", stream=True, on_text=lambda _: shown.set()))
    await shown.wait()
    await model.aclose()
    go_on.set()
    assert (await call).text == "Hi!"
    await closed(server)


@pytest.mark.parametrize("sent", [b"", b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n: wait\n\n"])
async def test_cancelling_hangs_up_before_and_after_the_headers(sent):
    arrived, hung_up = asyncio.Event(), asyncio.Event()

    async def stall(reader, writer):
        await reader.readuntil(b"}")
        writer.write(sent)
        await asyncio.sleep(0.02)
        arrived.set()
        await reader.read()
        writer.close()
        hung_up.set()

    async with await asyncio.start_server(stall, "127.0.0.1", 0) as stalling, asyncio.timeout(20):
        model = Model("openai-chat:m", base_url=f"http://127.0.0.1:{stalling.sockets[0].getsockname()[1]}")
        call = asyncio.create_task(model.complete("Hi"))
        await arrived.wait()
        call.cancel()
        await hung_up.wait()


async def test_a_request_whose_connection_drops_is_neither_sent_again_nor_called_unsent():
    methods = []

    async def drop_the_second(reader, writer):
        for answer in (b"HTTP/1.1 204 OK\r\n\r\n", b""):
            methods.append((await reader.readuntil(b"\r\n\r\n")).split()[0])
            writer.write(answer)
        writer.close()

    dropping = await asyncio.start_server(drop_the_second, "127.0.0.1", 0)
    async with dropping, httpx.AsyncClient(transport=Transport(), trust_env=False) as client:
        url = f"http://127.0.0.1:{dropping.sockets[0].getsockname()[1]}"
        await client.get(url)
        with pytest.raises(httpx.ReadError):
            await client.delete(url)
    assert methods == [b"GET", b"DELETE"]


CROWD = """
import asyncio, resource, sys, threading
from multiagent.models import Model
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
model = Model("openai-chat:m", base_url=sys.argv[1], retries=0)
async def crowd():
    print(len(await asyncio.gather(*(model.complete("Hi", stream=True) for _ in range(1000)))))
asyncio.run(crowd())
abandoned = asyncio.new_event_loop()
threading.Thread(target=abandoned.run_forever, daemon=True).start()
asyncio.run_coroutine_threadsafe(crowd(), abandoned).result()
"""


async def test_a_thousand_calls_at_once_and_no_warning_if_never_closed(server):
    resource = pytest.importorskip("resource")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    server.play(chat_stream(asyncio.Barrier(1000).wait, "Hi"))
    pipe = asyncio.subprocess.PIPE
    command = [sys.executable, "-W", "error", "-c", CROWD, server.url]
    process = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe)
    assert await process.communicate() == (b"1000\n1000\n", b"")
