"""Who may do what: keys, the Host header, and cross-site writes."""

import base64
import hmac
import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rules_engine.api import otlp_http
from rules_engine.api.failures import failure

#: Of any body but OTLP's, which has a limit of its own.
MAX_API_BODY_BYTES = 16 << 20

_OODLE_BASE = re.compile(r"^/v1/api/instance/[^/]+/langfuse(?=/api/public/)")
_NOT_PAGE = re.compile(r"/(api|v1|static|metrics|healthz|openapi\.json)(/|$)")
_READS = ("GET", "HEAD", "OPTIONS")
NEEDS_KEY = "A valid key is needed: send it as X-API-Key, as a bearer token, or as a Basic password."


@dataclass(frozen=True, slots=True)
class Access:
    api_key: str = field(default="", repr=False)
    #: May only send telemetry.
    ingest_key: str = field(default="", repr=False)

    def allows(self, headers: Mapping[str, str], *, telemetry: bool) -> bool:
        """`headers` has lower-case names."""
        accepted = [key for key in (self.api_key, self.ingest_key if telemetry else "") if key]
        offered = _offered_keys(headers) if accepted else []
        return not accepted or any(
            hmac.compare_digest(one, key.encode()) for one in offered for key in accepted
        )


class Guard:
    """Middleware in front of every route. It also maps Oodle's base path onto ours."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # NUL is replaced in whatever is stored, and so in whatever is looked up.
        path = _OODLE_BASE.sub("", scope["path"]).replace("\0", "\ufffd")
        scope = {**scope, "path": path, "query_string": scope["query_string"].replace(b"%00", b"%EF%BF%BD")}
        headers, telemetry = Headers(scope=scope), path in otlp_http.PATHS
        if path != "/healthz" and (refused := self._refusal(scope["method"], headers, telemetry)):
            response: Response = otlp_http.failure(headers, *refused) if telemetry else failure(*refused)
            if refused[0] == 401:
                response.headers["WWW-Authenticate"] = "Bearer"
            return await response(scope, receive, send)
        return await self._app(scope, receive if telemetry else _bounded(receive), send)

    def _refusal(self, method: str, headers: Headers, telemetry: bool) -> tuple[int, str] | None:
        # A foreign name that resolves to this machine is how a web page gets at a keyless server.
        if not self._access.api_key and not is_loopback(_host_name(headers.get("host", ""))):
            return (
                403,
                "Without SPANJUDGE_API_KEY, the server answers only as localhost or a loopback address.",
            )
        if not self._access.allows(headers, telemetry=telemetry):
            return 401, NEEDS_KEY
        if method not in _READS and _is_cross_site(headers):
            return 403, "A page of another site may not change anything here."
        return None


def is_page(path: str) -> bool:
    """Whether the path is the console's, where people get pages instead of JSON."""
    return not _NOT_PAGE.match(path)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _host_name(host_header: str) -> str:
    try:
        return urlsplit(f"//{host_header}").hostname or ""
    except ValueError:
        return ""


def _is_cross_site(headers: Headers) -> bool:
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")


def _offered_keys(headers: Mapping[str, str]) -> list[bytes]:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    offered = [headers.get("x-api-key", "").encode()]
    if scheme.lower() == "bearer":
        offered.append(value.strip().encode())
    elif scheme.lower() == "basic":
        try:
            offered.append(base64.b64decode(value).partition(b":")[2])
        except ValueError:
            return offered
    return offered


def _bounded(receive: Receive) -> Receive:
    size = 0

    async def bounded() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > MAX_API_BODY_BYTES:
            raise HTTPException(413, f"The body is larger than {MAX_API_BODY_BYTES >> 20} MiB.")
        return message

    return bounded
