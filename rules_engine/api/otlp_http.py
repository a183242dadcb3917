"""The OTLP/HTTP receiver."""

import asyncio
import io
import logging
from collections.abc import Callable, Mapping

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from rules_engine.errors import SpanjudgeError, TooLarge, Unavailable
from rules_engine.pipeline.ingest import Ingest
from rules_engine.pipeline.ingest_refusals import Reason
from rules_engine.spans.compression import MAX_BODY_BYTES
from rules_engine.spans.otlp import response_body, status_body
from rules_engine.spans.otlp_outline import LOGS, TRACES, Encoding
from rules_engine.web.failures import RETRY_AFTER, status_of

log = logging.getLogger(__name__)

#: The standard's paths, Langfuse's, and Oodle's second form. An SDK sends its metrics to the same endpoint.
PATHS = frozenset(
    f"{base}/{signal}"
    for base in ("/v1", "/api/public/otel/v1", "/v1/otlp")
    for signal in ("traces", "logs", "metrics")
)
NOT_STORED = "The request could not be stored. Send it again."
#: A body holds its share of the memory budget while it comes, so it may not take for ever.
BODY_SECONDS = 30.0
_TOO_LARGE = f"The body is larger than {MAX_BODY_BYTES >> 20} MiB. Send smaller batches."

_ENCODINGS: dict[str, Encoding] = {
    "application/x-protobuf": "protobuf",
    "application/protobuf": "protobuf",
    "application/json": "json",
}
_MEDIA_TYPES = {"protobuf": "application/x-protobuf", "json": "application/json"}
_REASONS: dict[int, Reason] = {413: "too_large", 503: "unavailable"}
_GRPC_CODES = {400: 3, 401: 16, 403: 7, 413: 8, 415: 3, 503: 14}


async def receive(request: Request) -> Response:
    ingest: Ingest = request.app.state.pipeline.ingest
    headers, path = request.headers, request.scope["path"]
    sender = request.client.host if request.client else ""

    def refuse(status: int, message: str) -> Response:
        ingest.refusals.note("http", _REASONS.get(status, "invalid"), sender, message)
        return failure(headers, status, message)

    if (encoding := _encoding(headers)) is None:
        return refuse(415, "Content-Type must be application/x-protobuf or application/json.")
    signal = LOGS if path.endswith("/logs") else TRACES
    try:
        if path.endswith("/metrics"):
            await _read(request, lambda _: None)
            return Response(b"{}" if encoding == "json" else b"", media_type=_MEDIA_TYPES[encoding])
        with ingest.holding() as claim:
            sent = await _body(request, claim)
            body = await ingest.inflated(sent, headers.get("content-encoding", ""), claim)
            batch = await ingest.receive(body, encoding, signal)
    except SpanjudgeError as error:
        return refuse(status_of(error), str(error))
    except ClientDisconnect:
        return refuse(400, "The body was cut short.")
    except Exception:  # Exporters drop a batch that gets a 500, and resend one that gets a 503.
        log.exception("An export request could not be stored")
        return refuse(503, NOT_STORED)
    if batch.faults:
        ingest.refusals.note("http", "partial", sender, batch.message)
    return Response(response_body(batch, encoding, signal), media_type=_MEDIA_TYPES[encoding])


def failure(headers: Mapping[str, str], status: int, message: str) -> Response:
    encoding = _encoding(headers) or "json"
    body = status_body(message, _GRPC_CODES.get(status, 2), encoding)
    return Response(body, status, RETRY_AFTER if status == 503 else None, _MEDIA_TYPES[encoding])


def routes() -> list[Route]:
    return [Route(path, receive, methods=["POST"]) for path in sorted(PATHS, key=len)]


def _encoding(headers: Mapping[str, str]) -> Encoding | None:
    return _ENCODINGS.get(headers.get("content-type", "").partition(";")[0].strip().lower())


async def _body(request: Request, claim: Callable[[int], None]) -> bytes:
    body = io.BytesIO()  # It gives its bytes without a copy.

    def keep(chunk: bytes) -> None:
        claim(len(chunk))
        body.write(chunk)

    with body:
        await _read(request, keep)
        return body.getvalue()


async def _read(request: Request, take: Callable[[bytes], None]) -> None:
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise TooLarge(_TOO_LARGE)
    size = 0
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                size += len(chunk)
                if size > MAX_BODY_BYTES:
                    raise TooLarge(_TOO_LARGE)
                take(chunk)
    except TimeoutError:  # Not a 408, which exporters do not send again.
        raise Unavailable(
            f"The body took more than {BODY_SECONDS:g} s to come. Send smaller batches."
        ) from None
