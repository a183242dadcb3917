"""The one place where outbound HTTP clients are made, and a POST with a bounded reply."""

import asyncio
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

import httpx

MAX_REPLY_BYTES = 4 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    headers: httpx.Headers
    #: Empty when `oversize`.
    content: bytes
    oversize: bool = False


class NoResponse(Exception):
    """The network failed, or the deadline passed."""


class _NoCookies(httpx.Cookies):
    def extract_cookies(self, response: httpx.Response) -> None:
        """Searching each reply for cookies, which nothing here needs, takes a fifth of a call's CPU."""


def make_client(max_connections: int) -> httpx.AsyncClient:
    """A client that follows no redirect. It has no timeouts, so give each call a deadline, as `post` does."""
    # httpx's own pool collapses at 64 calls in flight. aiohttp is slow to import, so it waits until here.
    from httpx_aiohttp import HttpxAiohttpClient

    class Client(HttpxAiohttpClient):
        cookies: Any = _NoCookies()

    limits = httpx.Limits(
        max_connections=max_connections, max_keepalive_connections=max_connections, keepalive_expiry=15
    )
    return Client(verify=_trust_roots(), limits=limits, timeout=None, follow_redirects=False)


async def post(
    client: httpx.AsyncClient,
    url: httpx.URL | str,
    headers: Mapping[str, str],
    content: bytes,
    deadline_seconds: float,
) -> Response:
    """Send one request and read its reply, all within the deadline. Raises only `NoResponse`."""
    import aiohttp

    # With no compression, the bound on the bytes read is also a bound on memory.
    headers = {**headers, "accept-encoding": "identity"}
    # Given a stream, httpx leaves Host and Content-Length to aiohttp, which is quicker at them.
    request = httpx.Request("POST", url, headers=headers, stream=httpx.ByteStream(content))
    request.read()
    try:
        async with asyncio.timeout(deadline_seconds):
            response = await client.send(request, stream=True)
            try:
                body = bytearray()
                async for chunk in cast(httpx.AsyncByteStream, response.stream):
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        return Response(response.status_code, response.headers, b"", oversize=True)
                return Response(response.status_code, response.headers, bytes(body))
            finally:
                await response.aclose()
    except TimeoutError:
        raise NoResponse(f"no complete reply within the deadline of {deadline_seconds:g} s") from None
    except aiohttp.ClientResponseError:
        # The transport lets this one through, and its text quotes the URL.
        raise NoResponse("the reply is not HTTP") from None
    except (httpx.HTTPError, httpx.InvalidURL, aiohttp.ClientError, OSError, UnicodeError) as error:
        raise NoResponse(str(error) or type(error).__name__) from None


@cache
def _trust_roots() -> ssl.SSLContext:
    return httpx.create_ssl_context()
