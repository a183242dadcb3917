"""Request bodies, inflated up to a limit."""

import gzip
import io
import zlib
from collections.abc import Callable

import zstandard

from rules_engine.errors import Invalid, TooLarge

MAX_BODY_BYTES = 64 * 1024 * 1024

# zstd inflates at most 128 KiB from four bytes, so one step overshoots the limit by 16 MiB at most.
_ZSTD_STEP = 512


def inflate(body: bytes, content_encoding: str) -> bytes:
    """The body as it was before its `Content-Encoding`."""
    name = content_encoding.strip().lower() or "identity"
    if name not in _INFLATERS:
        raise Invalid(
            "Content-Encoding", f"{name[:40]!r} is not supported", "Use gzip, deflate, zstd or none"
        )
    try:
        data = _INFLATERS[name](body) if body else body
    except EOFError:
        raise Invalid("", f"the {name} body is cut short") from None
    except (gzip.BadGzipFile, zlib.error, zstandard.ZstdError) as error:
        raise Invalid("", f"the body is not valid {name}: {error}") from None
    if len(data) > MAX_BODY_BYTES:
        raise TooLarge(f"the body is over {MAX_BODY_BYTES >> 20} MiB once inflated. Send smaller batches")
    return data


def _gzip(body: bytes) -> bytes:
    with gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
        return file.read(MAX_BODY_BYTES + 1)


def _deflate(body: bytes) -> bytes:
    inflater = zlib.decompressobj()
    data = inflater.decompress(body, MAX_BODY_BYTES + 1)
    if len(data) <= MAX_BODY_BYTES and not inflater.eof:
        raise EOFError
    return data


def _zstd(body: bytes) -> bytes:
    # zstandard's stream reader takes an output limit, but does not report a frame that is cut short.
    decompressor = zstandard.ZstdDecompressor()
    frame = decompressor.decompressobj()
    data = bytearray()
    offset = 0
    while offset < len(body) and len(data) <= MAX_BODY_BYTES:
        if frame.eof:
            frame = decompressor.decompressobj()
        step = body[offset : offset + _ZSTD_STEP]
        data += frame.decompress(step)
        offset += len(step) - len(frame.unused_data)
    if len(data) <= MAX_BODY_BYTES and not frame.eof:
        raise EOFError
    return bytes(data)


_INFLATERS: dict[str, Callable[[bytes], bytes]] = {
    "identity": bytes,
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _deflate,
    "zstd": _zstd,
}
