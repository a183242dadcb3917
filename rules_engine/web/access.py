"""Who may do what: keys, the console's login, the Host header, and cross-site writes."""

import base64
import hashlib
import hmac
import ipaddress
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import quote, urlencode, urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import cookie_parser
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rules_engine.web.failures import failure
from rules_engine.web.otlp_replies import OTLP_PATHS, otlp_failure

#: Of any body but OTLP's, which has a limit of its own.
MAX_API_BODY_BYTES = 16 << 20
LOGIN_COOKIE = "spanjudge_login"
LOGIN_SECONDS = 7 * 86400

_LOGIN_PATHS = ("/login", "/login/style.css")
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
        """Whether the request has a key that will do. `headers` has lower-case names."""
        accepted = [key for key in (self.api_key, self.ingest_key if telemetry else "") if key]
        offered = _offered_keys(headers) if accepted else []
        return not accepted or any(
            hmac.compare_digest(given, key.encode()) for given in offered for key in accepted
        )

    def login(self, now: float) -> str:
        """The value of the login's cookie. Every node accepts it, until it expires or the key changes."""
        expires = str(int(now) + LOGIN_SECONDS)
        return f"{expires}.{self._signature(expires)}"

    def is_logged_in(self, headers: Mapping[str, str], now: float) -> bool:
        cookie = cookie_parser(headers.get("cookie", "")).get(LOGIN_COOKIE, "")
        parts = re.fullmatch(r"([0-9]{1,12})\.([0-9a-f]{64})", cookie)
        return bool(
            parts and int(parts[1]) > now and hmac.compare_digest(parts[2], self._signature(parts[1]))
        )

    def _signature(self, expires: str) -> str:
        return hmac.new(_signing_key(self.api_key), expires.encode(), "sha256").hexdigest()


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
        headers, telemetry = Headers(scope=scope), path in OTLP_PATHS
        if path != "/healthz" and (refused := self._refusal(scope, headers, telemetry)):
            if refused[0] == 401 and _wants_page(scope, headers):
                return await _to_login(scope, headers)(scope, receive, send)
            if telemetry:
                sender = (scope.get("client") or [""])[0]
                scope["app"].state.pipeline.ingest.refusals.note("http", "unauthorized", sender, refused[1])
            response: Response = otlp_failure(headers, *refused) if telemetry else failure(*refused)
            if refused[0] == 401:
                response.headers["WWW-Authenticate"] = "Bearer"
            return await response(scope, receive, send)
        return await self._app(scope, receive if telemetry else _bounded(receive), send)

    def _refusal(self, scope: Scope, headers: Headers, telemetry: bool) -> tuple[int, str] | None:
        # A foreign name that resolves to this machine is how a web page gets at a keyless server.
        if not self._access.api_key and not is_loopback(_host_name(headers.get("host", ""))):
            return (
                403,
                "Without SPANJUDGE_API_KEY, the server answers only as localhost or a loopback address.",
            )
        clock: Callable[[], float] = scope["app"].state.pipeline.runtime.clock
        if not (
            self._access.allows(headers, telemetry=telemetry)
            or scope["path"] in _LOGIN_PATHS
            or (not telemetry and self._access.is_logged_in(headers, clock()))
        ):
            return 401, NEEDS_KEY
        if scope["method"] not in _READS and _is_cross_site(headers):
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


@lru_cache(maxsize=4)
def _signing_key(api_key: str) -> bytes:
    """Derives the cookies' key, slowly, so that a leaked cookie is a poor way to guess the API key."""
    return hashlib.pbkdf2_hmac("sha256", api_key.encode(), b"spanjudge login", 200_000)


def _wants_page(scope: Scope, headers: Headers) -> bool:
    return is_page(scope["path"]) and (scope["method"] == "GET" or "text/html" in headers.get("accept", ""))


def _to_login(scope: Scope, headers: Headers) -> Response:
    """Sends a person to the login, and then on. A form is posted there, so that its typing is kept."""
    query = scope["query_string"].decode(errors="replace")
    wanted = quote(scope["path"]) + (f"?{query}" if query else "")
    if scope["method"] == "GET":
        return RedirectResponse(f"/login?{urlencode({'next': wanted})}", 303)
    if _is_cross_site(headers) or scope["path"] == "/logout":
        return RedirectResponse("/login", 303)
    return RedirectResponse(f"/login?{urlencode({'resume': wanted})}", 307)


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
