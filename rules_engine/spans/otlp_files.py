"""Saved OTLP, cut into the export requests that it holds."""

import codecs
import gzip
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, Literal, cast

import orjson
from google.protobuf.message import DecodeError

from rules_engine.errors import Invalid, TooLarge
from rules_engine.spans import protobuf_frames
from rules_engine.spans.compression import MAX_BODY_BYTES, ZstdReader, inflate
from rules_engine.spans.otlp_outline import OLD_SCOPES_FIELD, Encoding

Signal = Literal["traces", "logs", "metrics"]

_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_HEAD_BYTES = 4096
#: A protobuf request starts with a line feed too, but never goes on with a brace and a quote.
_JSON = re.compile(rb'\s*(?:\[\s*)?\{\s*["}]')
#: Tempo calls its list of resources `batches`.
_SIGNAL = re.compile(rb'"(?:resource_?)?((?<=[e_])(?:spans|logs|metrics)|batches)"\s*:', re.IGNORECASE)
_SIGNALS: dict[bytes, Signal] = {
    b"spans": "traces",
    b"batches": "traces",
    b"logs": "logs",
    b"metrics": "metrics",
}
_TOO_LARGE = f"holds a request of more than {MAX_BODY_BYTES >> 20} MiB. Save smaller batches, one to a line"


@dataclass(frozen=True, slots=True)
class SavedRequest:
    body: bytes
    encoding: Encoding
    #: None when it is not OTLP.
    signal: Signal | None
    #: Such as "line 7". Empty when the file is one request.
    place: str = ""


def saved_requests(file: BinaryIO) -> Iterator[SavedRequest]:
    """Reads one request in protobuf or JSON, or any file of the Collector's; plain, or as gzip or zstd."""
    magic = file.read(4)
    file.seek(0)
    if magic.startswith(_GZIP):
        file = cast(BinaryIO, gzip.GzipFile(fileobj=file))
    elif magic == _ZSTD:
        file = cast(BinaryIO, io.BufferedReader(ZstdReader(file)))
    head = file.read(_HEAD_BYTES)
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    file.seek(start)
    if len(head) < _HEAD_BYTES and not head[start:].strip():
        raise Invalid("", "is empty")
    if _JSON.match(head, start):
        yield from _json(file, start)
    elif head[:1] == b"\n":
        yield _protobuf(_bounded(file.read(MAX_BODY_BYTES + 1)))
    elif head[0] <= MAX_BODY_BYTES >> 24 and head.startswith((b"\n", b'{"', _ZSTD), 4):
        yield from _framed(file)
    else:
        raise Invalid("", "is not OTLP", "Give protobuf, or JSON or JSON Lines in UTF-8.")


def _json(file: BinaryIO, start: int) -> Iterator[SavedRequest]:
    lines = (_bounded(line) for line in iter(lambda: file.readline(MAX_BODY_BYTES + 1), b""))
    first = next(line for line in lines if line.strip())
    try:
        in_lines = isinstance(orjson.loads(first), dict)
    except orjson.JSONDecodeError:
        # Only a first line that is a broken request has another request at the start of the next.
        in_lines = first.startswith(b"{") and _starts_request(next(lines, b""))
    file.seek(start)
    if in_lines:
        yield from (_from_json(line, f"line {n}") for n, line in enumerate(lines, 1) if line.strip())
        return
    body = _bounded(file.read(MAX_BODY_BYTES + 1))
    if not body.lstrip().startswith(b"["):
        yield _from_json(body, "")
        return
    try:
        yield from (
            _from_json(orjson.dumps(item), f"item {n}") for n, item in enumerate(orjson.loads(body), 1)
        )
    except orjson.JSONDecodeError as error:
        raise Invalid("", f"is not valid JSON: {error}") from None


def _starts_request(line: bytes) -> bool:
    return line.startswith(b"{") and _SIGNAL.match(line, 1) is not None


def _from_json(body: bytes, place: str) -> SavedRequest:
    key = _SIGNAL.search(body)
    return SavedRequest(body, "json", _SIGNALS[key[1].lower()] if key else None, place)


def _framed(file: BinaryIO) -> Iterator[SavedRequest]:
    """The Collector puts each request after its size. With `compression`, each is a zstd frame of its own."""
    for number, prefix in enumerate(iter(lambda: file.read(4), b""), 1):
        size = int.from_bytes(prefix)
        body = _bounded(file.read(min(size, MAX_BODY_BYTES + 1)))
        if len(prefix) < 4 or len(body) < size:
            raise Invalid("", f"is cut short in message {number}")
        body = inflate(body, "zstd") if body.startswith(_ZSTD) else body
        yield (_from_json if body.startswith(b"{") else _protobuf)(body, f"message {number}")


def _protobuf(body: bytes, place: str = "") -> SavedRequest:
    """Nothing names the signal. But a span's first field is an id, and a log record's is never bytes."""
    try:
        resources = protobuf_frames.children(body, 1)
        scopes = (
            scope
            for resource in resources
            for scope in protobuf_frames.children(resource, 2, OLD_SCOPES_FIELD)
        )
        first = next((item for scope in scopes for item in protobuf_frames.children(scope, 2)), b"\n")
    except DecodeError:
        return SavedRequest(body, "protobuf", None, place)
    return SavedRequest(body, "protobuf", "traces" if first[:1] in (b"\n", b"\x12") else "logs", place)


def _bounded(data: bytes) -> bytes:
    if len(data) > MAX_BODY_BYTES:
        raise TooLarge(_TOO_LARGE)
    return data
