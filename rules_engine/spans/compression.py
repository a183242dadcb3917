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


def inflate(body: bytes, content_encoding: str, limit: int = 0) -> bytes:
    """The body as it was before its `Content-Encoding`. `limit` is a lower one than `MAX_BODY_BYTES`."""
    limit = limit or MAX_BODY_BYTES
    name = content_encoding.strip().lower() or "identity"
    if name not in _INFLATERS:
        raise Invalid(
            "Content-Encoding", f"{name[:40]!r} is not supported", "Use gzip, deflate, zstd or none"
        )
    try:
        data = _INFLATERS[name](body, limit) if body else body
    except EOFError:
        raise Invalid("", f"the {name} body is cut short") from None
    except (gzip.BadGzipFile, zlib.error, zstandard.ZstdError) as error:
        raise Invalid("", f"the body is not valid {name}: {error}") from None
    if len(data) > limit:
        raise TooLarge(f"the body is over {limit >> 20} MiB once inflated. Send smaller batches")
    return data


def _gzip(body: bytes, limit: int) -> bytes:
    with gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
        return file.read(limit + 1)


def _deflate(body: bytes, limit: int) -> bytes:
    inflater = zlib.decompressobj()
    data = inflater.decompress(body, limit + 1)
    if len(data) <= limit and not inflater.eof:
        raise EOFError
    return data


def _zstd(body: bytes, limit: int) -> bytes:
    # zstandard's stream reader takes an output limit, but does not report a frame that is cut short.
    decompressor = zstandard.ZstdDecompressor()
    frame = decompressor.decompressobj()
    data = bytearray()
    offset = 0
    while offset < len(body) and len(data) <= limit:
        if frame.eof:
            frame = decompressor.decompressobj()
        step = body[offset : offset + _ZSTD_STEP]
        data += frame.decompress(step)
        offset += len(step) - len(frame.unused_data)
    if len(data) <= limit and not frame.eof:
        raise EOFError
    return bytes(data)


_INFLATERS: dict[str, Callable[[bytes, int], bytes]] = {
    "identity": lambda body, _: body,
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _deflate,
    "zstd": _zstd,
}
