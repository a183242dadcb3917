"""The one place where outbound HTTP clients are made, and a POST with a bounded reply."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import httpx

from rules_engine.judges.hosted.network import BadNetworkSetting, proxy_for, trust_for

MAX_REPLY_BYTES = 4 * 1024 * 1024

#: aiohttp puts the TLS context's repr in its errors.
_TLS_REPR = re.compile(r" ssl:(?:<[^>]*>|\w+)")
_NO_STREAM = httpx.ByteStream(b"")


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    headers: httpx.Headers
    #: Empty when `oversize`.
    content: bytes
    oversize: bool = False


class NoResponse(Exception):
    """The network failed, or the deadline passed."""


class NoWay(NoResponse):
    """A proxy, a certificate or a setting stops every call. The message names no host and no secret."""


class _NoCookies(httpx.Cookies):
    def extract_cookies(self, response: httpx.Response) -> None:
        """Searching each reply for cookies, which nothing here needs, takes a fifth of a call's CPU."""


class _Client(httpx.AsyncClient):
    cookies: Any = _NoCookies()


class _Transport(httpx.AsyncBaseTransport):
    """Finds the way to a host at the first call to it, so that a bad setting is that call's error."""

    def __init__(self, limits: httpx.Limits) -> None:
        self._limits = limits
        self._opening = asyncio.Lock()
        self._by_origin: dict[tuple[str, bytes], httpx.AsyncBaseTransport] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        if (origin := (url.scheme, url.netloc)) not in self._by_origin:
            async with self._opening:
                if origin not in self._by_origin:
                    self._by_origin[origin] = await asyncio.to_thread(self._open, url)
        return await self._by_origin[origin].handle_async_request(request)

    def _open(self, url: httpx.URL) -> httpx.AsyncBaseTransport:
        """Importing aiohttp and loading certificates would each hold up the event loop for 0.1 s or more."""
        from httpx_aiohttp import AiohttpTransport  # httpx's own pool collapses at 64 calls in flight.

        proxy = proxy_for(url)
        return AiohttpTransport(trust_for(url, proxy), limits=self._limits, proxy=proxy)

    async def aclose(self) -> None:
        for transport in self._by_origin.values():
            await transport.aclose()


def make_client(max_connections: int) -> httpx.AsyncClient:
    """A client that follows no redirect. It has no timeouts, so give each call a deadline, as `post` does."""
    limits = httpx.Limits(
        max_connections=max_connections, max_keepalive_connections=max_connections, keepalive_expiry=15
    )
    return _Client(transport=_Transport(limits), trust_env=False, timeout=None, follow_redirects=False)


async def post(
    client: httpx.AsyncClient,
    url: httpx.URL | str,
    headers: Mapping[str, str],
    content: bytes,
    deadline_seconds: float,
) -> Response:
    """Sends one request and reads its reply, all within the deadline. Raises only `NoResponse`."""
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
                # The stream and the response refer to each other, which would keep the request's body alive.
                response.stream = _NO_STREAM
    except TimeoutError:
        raise NoResponse(f"no complete reply within the deadline of {deadline_seconds:g} s") from None
    except BadNetworkSetting as error:
        raise NoWay(str(error)) from None
    except Exception as error:
        import aiohttp

        if isinstance(error, aiohttp.ClientResponseError):  # Its text quotes the URL.
            raise NoResponse("the reply is not HTTP") from None
        if isinstance(
            error, httpx.HTTPError | httpx.InvalidURL | aiohttp.ClientError | OSError | UnicodeError
        ):
            raise _explained(error) from None
        raise


def _explained(error: Exception) -> NoResponse:
    import aiohttp

    cause = error.__cause__
    if isinstance(cause, aiohttp.ClientConnectorCertificateError):
        refusal = cause.certificate_error
        why = getattr(refusal, "verify_message", None) or type(refusal).__name__
        return NoWay(
            f"the host's certificate is not trusted ({why.partition(',')[0]}). "
            "Add its authority to the system's store, or name a PEM file in SSL_CERT_FILE"
        )
    if isinstance(cause, aiohttp.ClientHttpProxyError):
        problem = f"the proxy refused the connection (HTTP {cause.status})"
        if cause.status in (401, 403, 407):
            return NoWay(
                f"{problem}. Check its rules and the password in its URL, or list the host in NO_PROXY"
            )
        return NoResponse(problem)
    text = _TLS_REPR.sub("", str(error)) or type(error).__name__
    is_proxy = isinstance(cause, aiohttp.ClientProxyConnectionError)
    return NoResponse(f"the proxy cannot be reached: {text}" if is_proxy else text)
