"""The OTLP/HTTP receiver."""

import asyncio
import logging
from collections.abc import Callable, Mapping

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from rules_engine.api.failures import RETRY_AFTER, status_of
from rules_engine.errors import SpanjudgeError, TooLarge, Unavailable
from rules_engine.pipeline.ingest import Ingest
from rules_engine.spans.compression import MAX_BODY_BYTES, inflate
from rules_engine.spans.otlp import Encoding, logs_response, status_body, trace_response

log = logging.getLogger(__name__)

#: The standard's paths, Langfuse's, and Oodle's second form.
PATHS = frozenset(
    f"{base}/{signal}" for base in ("/v1", "/api/public/otel/v1", "/v1/otlp") for signal in ("traces", "logs")
)
NOT_STORED = "The request could not be stored. Send it again."
#: A body holds its share of the memory budget while it comes, so it may not take for ever.
BODY_SECONDS = 30.0
#: What a waiting request costs besides its body, so that small ones cannot pile up without bound.
_REQUEST_BYTES = 32 << 10

_ENCODINGS: dict[str, Encoding] = {
    "application/x-protobuf": "protobuf",
    "application/protobuf": "protobuf",
    "application/json": "json",
}
_MEDIA_TYPES = {"protobuf": "application/x-protobuf", "json": "application/json"}
_GRPC_CODES = {400: 3, 401: 16, 403: 7, 413: 8, 415: 3, 503: 14}


async def receive(request: Request) -> Response:
    ingest: Ingest = request.app.state.pipeline.ingest
    headers = request.headers
    if (encoding := _encoding(headers)) is None:
        return failure(headers, 415, "Content-Type must be application/x-protobuf or application/json.")
    try:
        with ingest.holding() as claim:
            sent = await _body(request, claim)
            body = inflate(sent, headers.get("content-encoding", ""))
            claim(_REQUEST_BYTES + max(0, len(body) - len(sent)))
            if request.scope["path"].endswith("/logs"):
                reply = logs_response(await ingest.logs(body, encoding), encoding)
            else:
                reply = trace_response(await ingest.traces(body, encoding), encoding)
    except SpanjudgeError as error:
        return failure(headers, status_of(error), str(error))
    except ClientDisconnect:
        return failure(headers, 400, "The body was cut short.")
    except Exception:  # Exporters drop a batch that gets a 500, and resend one that gets a 503.
        log.exception("An export request could not be stored")
        return failure(headers, 503, NOT_STORED)
    return Response(reply, media_type=_MEDIA_TYPES[encoding])


def failure(headers: Mapping[str, str], status: int, message: str) -> Response:
    encoding = _encoding(headers) or "json"
    body = status_body(message, _GRPC_CODES.get(status, 2), encoding)
    return Response(body, status, RETRY_AFTER if status == 503 else None, _MEDIA_TYPES[encoding])


def routes() -> list[Route]:
    return [Route(path, receive, methods=["POST"]) for path in sorted(PATHS, key=len)]


def _encoding(headers: Mapping[str, str]) -> Encoding | None:
    return _ENCODINGS.get(headers.get("content-type", "").partition(";")[0].strip().lower())


async def _body(request: Request, claim: Callable[[int], None]) -> bytes:
    too_large = TooLarge(f"The body is larger than {MAX_BODY_BYTES >> 20} MiB. Send smaller batches.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    chunks, size = [], 0
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                size += len(chunk)
                if size > MAX_BODY_BYTES:
                    raise too_large
                claim(len(chunk))
                chunks.append(chunk)
    except TimeoutError:  # Not a 408, which exporters do not send again.
        raise Unavailable(
            f"The body took more than {BODY_SECONDS:g} s to come. Send smaller batches."
        ) from None
    return b"".join(chunks)
