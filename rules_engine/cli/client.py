"""The client through which commands talk to a running server."""

import os
from collections.abc import Iterator
from typing import Annotated, Any

import httpx
import typer

from rules_engine.errors import Invalid, NotFound, SpanjudgeError, Unavailable
from rules_engine.judges.hosted.network import proxy_for, trust_for

DEFAULT_URL = "http://127.0.0.1:4318"
UrlOption = Annotated[
    str, typer.Option(envvar="SPANJUDGE_URL", help="The server. Its key is SPANJUDGE_API_KEY.")
]


class Client:
    def __init__(self, url: str, key: str | None = None, timeout: float = 120) -> None:
        key = (os.environ.get("SPANJUDGE_API_KEY", "") if key is None else key).strip()
        if not (key.isascii() and key.isprintable()):
            raise Invalid("SPANJUDGE_API_KEY", "a key must be one line of ASCII")
        try:
            base = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise Invalid("--url", str(error), f"Write it like {DEFAULT_URL}.") from None
        proxy, headers = proxy_for(base), {"X-API-Key": key} if key else {}
        self._http = httpx.Client(
            base_url=base,
            headers=headers,
            timeout=timeout,
            proxy=proxy,
            verify=trust_for(base, proxy),
            trust_env=False,
        )

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def send(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Any path of the server, with whatever status it answers."""
        try:
            return self._http.request(method, path, **options)
        except httpx.UnsupportedProtocol:
            raise Invalid("--url", "is not an http or https URL", f"Write it like {DEFAULT_URL}.") from None
        except httpx.HTTPError as error:
            where = self._http.base_url.netloc.decode()
            raise Unavailable(
                f"No answer from {where} ({error}). Start spanjudge serve, or set --url."
            ) from None

    def call(self, method: str, path: str, body: Any = None, **params: Any) -> Any:
        """A route of the API. A refusal is raised with the server's own message."""
        given = {name: value for name, value in params.items() if value is not None}
        response = self.send(method, f"/api/public{path}", json=body, params=given)
        try:
            document = response.json() if response.content else None
            if response.is_success:
                return document
            message = document["message"]  # type: ignore[index]
        except (ValueError, KeyError, TypeError):
            raise SpanjudgeError(
                f"The server answered {response.status_code}, and not as spanjudge does."
            ) from None
        if response.status_code >= 500:
            raise Unavailable(message)
        if response.status_code == 401:
            raise Invalid("SPANJUDGE_API_KEY", "the server refused it, or it is not set")
        raise NotFound(message) if response.status_code == 404 else Invalid("", message)

    def pages(self, path: str, **params: Any) -> Iterator[Any]:
        """Every item of a list, paged or not."""
        for page in range(1, 1_000_000):
            document = self.call("GET", path, page=page, **{"limit": 200, **params})
            yield from document["data"]
            if page >= document.get("meta", {}).get("totalPages", 1):
                return
