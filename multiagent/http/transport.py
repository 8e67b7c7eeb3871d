"""httpx on top of the client. Model calls go round it, since it would add a fifteenth to the cost of a turn."""

from collections.abc import AsyncIterator

import httpx
from yarl import URL

from multiagent.http.client import MAX_BYTES, Broken, Client, Response, Unsent


class Transport(httpx.AsyncBaseTransport):
    """`httpx.ConnectError` means that nothing was sent."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._client = Client(max_bytes)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, headers = URL(str(request.url), encoded=True), request.headers.multi_items()
        try:
            response = await self._client.send(request.method, url, headers, await request.aread())
        except Broken as error:
            raise (httpx.ConnectError if isinstance(error, Unsent) else httpx.ReadError)(str(error)) from None
        # The body comes decompressed, under the limit; httpx must not do that again.
        kept = [pair for pair in response.raw_headers if pair[0].lower() != b"content-encoding"]
        return httpx.Response(response.status, headers=kept, stream=_Body(response))

    async def aclose(self) -> None:
        await self._client.aclose()


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._response.chunks():
                yield chunk
        except Broken as error:
            raise httpx.ReadError(str(error)) from None

    async def aclose(self) -> None:
        self._response.close()
