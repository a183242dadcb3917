"""The one place where outbound HTTP clients are made, and a POST with a bounded reply."""

import asyncio
import io
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

import httpx

from rules_engine.judges.hosted.network import BadNetworkSetting, proxy_for, trust_for

if TYPE_CHECKING:
    import aiohttp
    import yarl

MAX_REPLY_BYTES = 4 * 1024 * 1024

#: aiohttp puts the TLS context's repr in its errors.
_TLS_REPR = re.compile(r" ssl:(?:<[^>]*>|\w+)")
_NAMED_URL = re.compile(r" for https?://\S+")
#: aiohttp sends a longer body piece by piece only if it comes as a file.
_LONGEST_WRITE = 1 << 19


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    #: Names match in any letter case.
    headers: Mapping[str, str]
    #: Empty when `oversize`.
    content: bytes
    oversize: bool = False


class NoResponse(Exception):
    """The network failed, or the deadline passed."""

    def __init__(self, message: str, *, maybe_received: bool = False) -> None:
        #: False when the request cannot have reached the host.
        self.maybe_received = maybe_received
        super().__init__(message)


class NoWay(NoResponse):
    """A proxy, a certificate or a setting stops every call. The message names no host and no secret."""


class _Way(NamedTuple):
    """How one URL is reached."""

    session: "aiohttp.ClientSession"
    url: "yarl.URL"
    proxy: str | None


class HttpClient:
    """Posts to a few URLs, over kept connections. It follows no redirect and keeps no cookie.

    It is aiohttp, because httpx takes twice the CPU for a call, and its pool collapses at 64 calls in flight.
    """

    def __init__(self, max_connections: int) -> None:
        self._max_connections = max_connections
        self._opening = asyncio.Lock()
        self._ways: dict[httpx.URL, _Way] = {}

    async def post(
        self, url: httpx.URL, headers: Mapping[str, str], content: bytes, deadline_seconds: float
    ) -> Response:
        """Sends one request and reads its reply, all within the deadline. Raises only `NoResponse`."""
        # With no compression, the bound on the bytes read is also a bound on memory.
        headers = {**headers, "accept-encoding": "identity"}
        data = io.BytesIO(content) if len(content) > _LONGEST_WRITE else content
        try:
            async with asyncio.timeout(deadline_seconds):
                way = self._ways.get(url) or await self._open(url)
                async with way.session.post(
                    way.url, data=data, headers=headers, proxy=way.proxy, allow_redirects=False
                ) as response:
                    body = bytearray()
                    while chunk := await response.content.readany():
                        body += chunk
                        if len(body) > MAX_REPLY_BYTES:
                            return Response(response.status, response.headers, b"", oversize=True)
                    return Response(response.status, response.headers, bytes(body))
        except TimeoutError:
            raise NoResponse(
                f"no complete reply within the deadline of {deadline_seconds:g} s", maybe_received=True
            ) from None
        except BadNetworkSetting as error:
            raise NoWay(str(error)) from None
        except Exception as error:
            if explained := _explained(error):
                raise explained from None
            raise

    async def close(self) -> None:
        for way in self._ways.values():
            await way.session.close()

    async def _open(self, url: httpx.URL) -> _Way:
        """Finds the way at the first call, so that a bad setting is that call's error."""
        async with self._opening:
            if url not in self._ways:
                # Importing aiohttp and loading certificates would each hold up the event loop for 0.1 s.
                await asyncio.to_thread(import_module, "aiohttp")
                trust = await asyncio.to_thread(trust_for, url, proxy := proxy_for(url))
                self._ways[url] = self._way(url, proxy, trust)
        return self._ways[url]

    def _way(self, url: httpx.URL, proxy: httpx.Proxy | None, trust: ssl.SSLContext | bool) -> _Way:
        import aiohttp
        import yarl

        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=trust, limit=self._max_connections, keepalive_timeout=15),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            auto_decompress=False,
        )
        user, password = (proxy and proxy.auth) or (None, None)
        through = str(yarl.URL(str(proxy.url)).with_user(user).with_password(password)) if proxy else None
        return _Way(session, yarl.URL(str(url), encoded=True), through)


def _explained(error: Exception) -> NoResponse | None:
    """A fault of the network, in words that hold no URL. None for any other error."""
    import aiohttp

    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        refusal = error.certificate_error
        why = getattr(refusal, "verify_message", None) or type(refusal).__name__
        return NoWay(
            f"the host's certificate is not trusted ({why.partition(',')[0]}). "
            "Add its authority to the system's store, or name a PEM file in SSL_CERT_FILE"
        )
    if isinstance(error, aiohttp.ClientHttpProxyError):
        problem = f"the proxy refused the connection (HTTP {error.status})"
        if error.status in (401, 403, 407):
            return NoWay(
                f"{problem}. Check its rules and the password in its URL, or list the host in NO_PROXY"
            )
        return NoResponse(problem)
    if isinstance(error, aiohttp.ClientResponseError | aiohttp.InvalidURL):
        return NoResponse("the reply is not HTTP" if hasattr(error, "status") else "the URL is not valid")
    if not isinstance(error, aiohttp.ClientError | OSError | UnicodeError):
        return None
    text = _NAMED_URL.sub("", _TLS_REPR.sub("", str(error))) or type(error).__name__
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return NoResponse(f"the proxy cannot be reached: {text}")
    return NoResponse(text, maybe_received=not isinstance(error, aiohttp.ClientConnectorError))
