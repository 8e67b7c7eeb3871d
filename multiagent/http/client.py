"""Calls on aiohttp's connection pool, which stays fast at a thousand at once and hangs up when one is cancelled."""

import asyncio
import os
import re
import ssl
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from multiagent.http.sessions import close_when_collected, open_session

MAX_BYTES = 32 * 2**20
_UNSENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError, ValueError)


class Broken(Exception):
    """The exchange failed. The request may have arrived."""


class Unsent(Broken):
    """Nothing was sent."""


class TooLarge(Broken):
    """The response's body, once decompressed, passes the client's limit."""


class Client:
    """Works on any event loop, and need not be closed. It obeys proxy and CA variables, and follows no redirect.

    It times only connecting, so wrap calls in a timeout.
    """

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._max_bytes = max_bytes
        self._pools: dict[asyncio.AbstractEventLoop, _Pool] = {}
        self._proxies: dict[tuple[str, str | None], str | None] = {}

    async def send(
        self, method: str, url: URL, headers: Mapping[str, str] | Iterable[tuple[str, str]], content: bytes
    ) -> Response:
        pool = self._pools.get(asyncio.get_running_loop()) or await self._open()
        pool.calls += 1
        try:
            response = await pool.session.request(
                method,
                url,
                headers=headers,
                data=content or None,
                allow_redirects=False,
                proxy=self._proxy(url),
                middlewares=() if method == "POST" else (_never_resend,),
                ssl=self._trust if url.scheme == "https" else True,
            )
        except BaseException as error:
            pool.calls -= 1
            if isinstance(error, aiohttp.ClientError | ValueError):
                raise _translated(error) from None
            raise
        return Response(response, pool, self._max_bytes)

    async def aclose(self) -> None:
        """Release the connections. Calls in flight finish first, and the next call opens new ones."""
        pools, self._pools = self._pools, {}
        pool = pools.get(asyncio.get_running_loop())
        if pool and not pool.calls:
            await pool.session.close()

    async def _open(self) -> _Pool:
        for loop in [loop for loop in list(self._pools) if loop.is_closed()]:
            self._pools.pop(loop, None)
        pool = self._pools[asyncio.get_running_loop()] = _Pool(await open_session())
        close_when_collected(pool, pool.session)
        return pool

    @cached_property
    def _trust(self) -> ssl.SSLContext:
        import certifi

        file, folder = os.environ.get("SSL_CERT_FILE") or None, os.environ.get("SSL_CERT_DIR") or None
        return ssl.create_default_context(cafile=file if file or folder else certifi.where(), capath=folder)

    def _proxy(self, url: URL) -> str | None:
        # aiohttp's own look-up takes two trips to a thread for each call, and sends passwords from .netrc.
        site = url.scheme, url.host_port_subcomponent
        if site not in self._proxies:
            proxies = {} if proxy_bypass(site[1] or "") else getproxies()
            proxy = proxies.get(url.scheme) or proxies.get("all")
            self._proxies[site] = f"http://{proxy}" if proxy and "://" not in proxy else proxy
        return self._proxies[site]


class Response:
    """Close it, whether or not its body was read."""

    def __init__(self, response: aiohttp.ClientResponse, pool: _Pool, max_bytes: int) -> None:
        self.status, self.headers, self.raw_headers = response.status, response.headers, response.raw_headers
        self._response, self._max_bytes = response, max_bytes
        self._pool: _Pool | None = pool

    async def chunks(self) -> AsyncIterator[bytes]:
        """The body, decompressed."""
        size = 0
        try:
            while chunk := await self._response.content.readany():
                size += len(chunk)
                if size > self._max_bytes:
                    raise TooLarge(f"the response is longer than {self._max_bytes:,} bytes")
                yield chunk
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            raise _translated(error) from None

    def close(self) -> None:
        self._response.release()  # this hangs up if the body is unfinished
        if self._pool:
            self._pool.calls -= 1
            self._pool = None


@dataclass(slots=True, weakref_slot=True)
class _Pool:
    session: aiohttp.ClientSession
    calls: int = 0


async def _never_resend(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp would repeat a PUT or DELETE whose connection dropped, though it may have happened."""
    try:
        return await send(request)
    except aiohttp.ClientError as error:
        raise _translated(error) from None


def _translated(error: Exception) -> Broken:
    words = str(error) if not isinstance(error, aiohttp.InvalidURL) else "a URL is not valid"
    if type(error) is aiohttp.ClientConnectorError:  # its own words repeat the host, which callers name
        words = str(error.os_error)
    words = re.sub(r"\w+://\S+", "the URL", words)  # it may hold a secret
    return Unsent(words) if isinstance(error, _UNSENT) else Broken(words)
