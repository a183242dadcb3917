"""What one request to a destination came to. No reason holds a URL, a header or the reply's words."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import httpx

from rules_engine.judges.hosted.failures import wait_hint
from rules_engine.judges.hosted.http import HttpClient, NoResponse, NoWay, Response

DEADLINE_SECONDS = 15.0

#: Each may be about one message alone. OTLP counts a 500 among the replies that a retry will not mend.
_REFUSALS = (400, 413, 422, 500)


@dataclass(frozen=True, slots=True)
class Receipt:
    #: Refused: the content may be at fault. Failed: the destination, the way there or the settings are.
    status: Literal["accepted", "refused", "failed"]
    reason: str = ""
    #: What the destination asked for.
    wait_seconds: float | None = None
    #: Of an accepted batch, how many messages the destination says that it threw away.
    rejected: int = 0


async def send(
    client: HttpClient, url: httpx.URL, headers: Mapping[str, str], body: bytes
) -> Response | Receipt:
    """The reply if it is a success, and otherwise what went wrong."""
    try:
        response = await client.post(url, headers, body, DEADLINE_SECONDS)
    except NoWay as error:
        return Receipt("failed", str(error))
    except NoResponse as error:
        return Receipt("failed", f"no reply ({type(error.__context__).__name__})")
    status = response.status
    if 200 <= status < 300:
        return response
    if status in (401, 403, 407):
        hint = ": check the key"
    elif status < 400:
        hint = ": redirects are not followed, so give the final URL"
    else:
        hint = ": check the URL" if status in (404, 405, 410, 415) else ""
    return Receipt(
        "refused" if status in _REFUSALS else "failed", f"HTTP {status}{hint}", wait_hint(response)
    )
