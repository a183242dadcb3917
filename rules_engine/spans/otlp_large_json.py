"""A JSON body that is too large to parse at once, opened so that each small part is parsed when it is needed.

Parsing takes up to 30 times the text in memory, and no other thread runs until it ends.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rules_engine.errors import Invalid, TooLarge
from rules_engine.spans.limits import MAX_ITEMS, MAX_JSON_VALUES
from rules_engine.spans.otlp_json import TOO_DEEP, parse
from rules_engine.spans.text import clean_text

#: The most text that is parsed at once.
WINDOW_BYTES = 256 << 10
#: Opening a large value wastes the parse of one window, and each of its keys stays in memory.
_MAX_OPENED, _MAX_KEYS = 5_000, 200_000
_SPACE = re.compile(rb"[ \t\r\n]{0,65536}")
#: Where a string can be cut: not inside an escape, a surrogate pair or a character of several bytes.
_CUT = re.compile(rb"\\(?!u[dD][c-fC-F])|[\xc0-\xff]|(?<=[^\\]{6})[\x00-\x7f]")
_scan = json.JSONDecoder().raw_decode


@dataclass(frozen=True, slots=True)
class LongString:
    body: bytes
    cuts: list[slice]

    def encode(self) -> bytes:
        return b"".join([clean_text(parse(b'"%b"' % self.body[cut])).encode() for cut in self.cuts])


@dataclass(frozen=True, slots=True)
class LongArray:
    body: bytes
    #: Each is the text of several small elements, or one large element.
    runs: list[Any]
    length: int

    def lists(self) -> Iterator[Any]:
        """The small elements, a list at a time, and each large element by itself."""
        return (parse(b"[%b]" % self.body[run]) if isinstance(run, slice) else run for run in self.runs)

    def __iter__(self) -> Iterator[Any]:
        for run in self.lists():
            yield from run if isinstance(run, list) else [run]

    def __len__(self) -> int:
        return self.length


@dataclass(frozen=True, slots=True)
class LargeObject(Mapping[str, Any]):
    body: bytes
    members: dict[str, Any]

    def __getitem__(self, key: str) -> Any:
        value = self.members[key]
        return parse(self.body[value]) if isinstance(value, slice) else value

    def __iter__(self) -> Iterator[str]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)


def open_large(body: bytes) -> Any:
    """The document. Each value that is larger than the window is one of this module's classes."""
    _check_values(body)
    skimmer = _Skimmer(body)
    try:
        value, end = skimmer.value(skimmer.skip(3 if body.startswith(b"\xef\xbb\xbf") else 0))
    except RecursionError:
        raise TooLarge(TOO_DEEP) from None
    if skimmer.skip(end) < len(body):
        raise _invalid("there is more after the document", end)
    return parse(body[value]) if isinstance(value, slice) else value


def _check_values(body: bytes) -> None:
    """Counts the brackets and commas outside strings, which takes a hundredth of the time of parsing."""
    values = in_string = 0
    for _, chunk in _masked_chunks(body, 0):
        stretches = chunk.split(b'"')
        outside = b"".join(stretches[in_string::2])
        in_string = (in_string + len(stretches) - 1) % 2
        values += len(outside) - len(outside.translate(None, b"{[,"))
        if values > MAX_JSON_VALUES:
            raise TooLarge(f"the JSON body holds more than {MAX_JSON_VALUES:,} values. Send smaller batches")


def _masked_chunks(body: bytes, start: int) -> Iterator[tuple[int, bytes]]:
    """Each window's offset and text, in which every quote ends or starts a string."""
    while start < len(body):
        chunk = body[start : start + WINDOW_BYTES].replace(b"\\\\", b"\\_").replace(b'\\"', b"\\_")
        if len(chunk) == WINDOW_BYTES and (cut := _CUT.search(chunk, WINDOW_BYTES - 32)):
            chunk = chunk[: cut.start()]
        yield start, chunk
        start += len(chunk)


def _invalid(problem: str, at: int) -> Invalid:
    return Invalid("", f"the body is not valid JSON: {problem} at byte {at:,}")


class _Skimmer:
    """Finds where values end. Each method takes a value's offset, and gives the value and its end."""

    def __init__(self, body: bytes) -> None:
        self._body = body
        self._window, self._window_start = "", 0
        self._opened = self._keys = 0

    def skip(self, at: int) -> int:
        while (space := _SPACE.match(self._body, at)) and space.end() > at:
            at = space.end()
        return at

    def value(self, at: int, key: str = "") -> tuple[Any, int]:
        """A small value is given as the slice of its text."""
        if end := self._end_in_window(at):
            return slice(at, end), end
        self._opened += 1
        if self._opened > _MAX_OPENED:
            raise TooLarge("the JSON body nests too many large values. Send smaller batches")
        match self._body[at : at + 1]:
            case b"{":
                return self._object(at)
            case b"[":
                return self._array(at, key)
            case b'"':
                return self._string(at)
        raise _invalid("expected a value", at)

    def _end_in_window(self, at: int) -> int | None:
        while True:
            with suppress(ValueError):
                end = self._window_start + _scan(self._window, at - self._window_start)[1]
                # A number that the window cuts short would parse too.
                if len(self._window) < WINDOW_BYTES or end + 2 < self._window_start + WINDOW_BYTES:
                    return end
            if at >= len(self._body) or (self._window and self._window_start == at):
                return None
            # Latin-1 keeps each character at its byte's offset.
            self._window, self._window_start = self._body[at : at + WINDOW_BYTES].decode("latin-1"), at

    def _after(self, sign: bytes, at: int) -> int:
        at = self.skip(at)
        if not self._body.startswith(sign, at):
            raise _invalid(f"expected {sign.decode()!r}", at)
        return self.skip(at + 1)

    def _object(self, at: int) -> tuple[LargeObject, int]:
        members: dict[str, Any] = {}
        at = self.skip(at + 1)
        while not self._body.startswith(b"}", at):
            at = self._after(b",", at) if members else at
            if not self._body.startswith(b'"', at) or not (end := self._end_in_window(at)):
                raise _invalid("expected a key", at)
            self._keys += 1
            if self._keys > _MAX_KEYS:
                raise TooLarge(f"the large objects of the JSON body have more than {_MAX_KEYS:,} keys")
            key = parse(self._body[at:end])
            members[key], end = self.value(self._after(b":", end), key)
            at = self.skip(end)
        return LargeObject(self._body, members), at + 1

    def _array(self, at: int, key: str) -> tuple[LongArray, int]:
        runs: list[Any] = []
        length, at = 0, self.skip(at + 1)
        while not self._body.startswith(b"]", at):
            value, end = self.value(self._after(b",", at) if length else at)
            length += 1
            if length > MAX_ITEMS and key != "values":  # An attribute's own array, such as embeddings.
                problem = f"the list {clean_text(key[:40])!r} holds more than {MAX_ITEMS:,} entries"
                raise TooLarge(f"{problem}. Send smaller batches")
            if (
                type(value) is slice
                and runs
                and type(runs[-1]) is slice
                and end - runs[-1].start < WINDOW_BYTES
            ):
                runs[-1] = slice(runs[-1].start, end)
            else:
                runs.append(value)
            at = self.skip(end)
        return LongArray(self._body, runs, length), at + 1

    def _string(self, at: int) -> tuple[LongString, int]:
        cuts = []
        for start, chunk in _masked_chunks(self._body, at + 1):
            length = chunk.find(b'"')
            cuts.append(slice(start, start + (len(chunk) if length < 0 else length)))
            if length >= 0:
                return LongString(self._body, cuts), start + length + 1
        raise _invalid("a string has no end", at)
