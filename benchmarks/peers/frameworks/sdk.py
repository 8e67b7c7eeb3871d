"""The OpenAI SDK's client, which every peer sits on."""

from typing import Any

from openai import AsyncOpenAI, DefaultAioHttpClient

from benchmarks.peers.jobs import API_KEY, Setup


def http_client(setup: Setup) -> Any:
    return DefaultAioHttpClient() if setup.aiohttp else None


def client(setup: Setup) -> AsyncOpenAI:
    return AsyncOpenAI(base_url=setup.base_url, api_key=API_KEY, http_client=http_client(setup))
