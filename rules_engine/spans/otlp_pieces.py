"""A request's size once decoded, and a large request cut into small ones that are decoded one by one."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from google.protobuf.message import DecodeError

from rules_engine.errors import TooLarge
from rules_engine.spans import otlp_json, protobuf_frames
from rules_engine.spans.limits import MAX_DECODED_ITEM_BYTES, MAX_VALUE_DEPTH
from rules_engine.spans.otlp_json import Malformed
from rules_engine.spans.otlp_large_json import LargeObject, LongArray, LongString, open_large
from rules_engine.spans.otlp_outline import (
    TRACES,
    Encoding,
    Faults,
    Signal,
    check_repeated,
    json_outline,
    protobuf_outline,
    sound_parts,
)

#: Of protobuf. Even when it is all empty messages, a piece decodes to about 50 MB.
PIECE_BYTES = 512 << 10
#: What a decoded message takes, in the parser and in the objects that read it. A bare value takes less.
_MESSAGE_BYTES, _VALUE_BYTES = 200, 48
#: The weighing of a request's large items may take only so long.
_MAX_FIELDS_WEIGHED = 10_000_000
#: Every byte but those that can open a message or a value. In protobuf these are the tags of OTLP's
#: message fields, whose first byte has its top bit set if the tag is padded.
_TAGS = bytes(
    number << 3 | protobuf_frames.DELIMITED | top
    for number in (1, 2, 3, 5, 6, 9, 11, 13, 15)
    for top in (0, 128)
)
_OTHER_BYTES = {
    encoding: bytes(set(range(256)) - set(openers))
    for encoding, openers in (("protobuf", _TAGS), ("json", b"{[,"))
}


def decoded_size(body: bytes, encoding: Encoding) -> int:
    """A generous estimate of the memory that decoding the body whole would take, made without parsing."""
    return 3 * len(body) + _MESSAGE_BYTES * len(body.translate(None, _OTHER_BYTES[encoding]))


class Pieces:
    """A request as a series of small protobuf requests. Making it raises if the request is past a limit."""

    def __init__(self, body: bytes, encoding: Encoding, signal: Signal) -> None:
        #: Those that were found in cutting it. Decoding the pieces may find more.
        self.faults = Faults()
        self.signal = signal
        self._fields_weighed = 0
        if encoding == "json":
            document = {} if not body or body.isspace() else open_large(body)
            outline = json_outline(document, signal, self.faults)
        else:
            outline = protobuf_outline(body, signal, self.faults)

        def checked(part: Any, field: Any) -> protobuf_frames.Bytes:
            data: protobuf_frames.Bytes = (
                _as_protobuf(part, field.message_type) if encoding == "json" else part
            )
            if len(data) > PIECE_BYTES:
                self._weigh(data, field)
            return data

        self._groups = [
            (resource, scope, items)
            for resource, scopes in sound_parts(outline, checked, signal, self.faults)
            for scope, items in scopes
        ]
        if signal is TRACES:
            check_repeated(
                sum((len(resource) + len(scope)) * len(items) for resource, scope, items in self._groups)
            )

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        """Each piece, after the number of items that come before it."""
        framed: list[protobuf_frames.Bytes] = []
        before = count = size = 0
        for resource, scope, items in self._groups:
            if self.signal is not TRACES:  # A log record is stored without them.
                resource = scope = b""
            start = 0
            for end, item in enumerate(items, 1):
                size += len(resource) + len(scope) + len(item) + 2  # As it will be stored.
                if size >= PIECE_BYTES or end == len(items):
                    framed += _framed(resource, scope, items[start:end])
                    count, start = count + end - start, end
                if size >= PIECE_BYTES:
                    yield before, b"".join(framed)
                    framed, before, size = [], count, 0
        if framed:
            yield before, b"".join(framed)

    def _weigh(self, data: protobuf_frames.Bytes, part: Any) -> None:
        """Refuses a part that cannot be cut, and that would decode to too much."""
        weight = 0
        waiting = [(protobuf_frames.fields(data), _inner_messages(part.message_type))]
        try:
            while waiting:
                fields, inner = waiting[-1]
                for number, kind, value in fields:
                    self._fields_weighed += 1
                    message = inner.get(number) if kind == protobuf_frames.DELIMITED else None
                    is_value = message is not None and message.name == "AnyValue"
                    weight += 16 if message is None else _VALUE_BYTES if is_value else _MESSAGE_BYTES
                    if weight > MAX_DECODED_ITEM_BYTES or self._fields_weighed > _MAX_FIELDS_WEIGHED:
                        problem = f"one {part.message_type.name} holds too many attributes, events or values"
                        raise TooLarge(f"{problem}: decoded, it is over {MAX_DECODED_ITEM_BYTES >> 20} MiB")
                    # A value of a few bytes, such as a number, has no room for much more.
                    if message is not None and len(value) > (11 if is_value else 0):
                        waiting.append((protobuf_frames.fields(value), _inner_messages(message)))
                        break
                else:
                    waiting.pop()
                if len(waiting) > protobuf_frames.PARSER_DEPTH:
                    raise DecodeError
        except DecodeError:
            raise Malformed(protobuf_frames.DAMAGED) from None


@cache
def _inner_messages(descriptor: Any) -> dict[int, Any]:
    return {field.number: field.message_type for field in descriptor.fields if field.message_type}


def _framed(
    resource: protobuf_frames.Bytes, scope: protobuf_frames.Bytes, items: list[protobuf_frames.Bytes]
) -> list[protobuf_frames.Bytes]:
    """One entry of a request, in parts, so that a large item is copied only once."""
    inner = [protobuf_frames.header(1, len(scope)), scope]
    for item in items:
        inner += (protobuf_frames.header(2, len(item)), item)
    outer = [
        protobuf_frames.header(1, len(resource)),
        resource,
        protobuf_frames.header(2, sum(map(len, inner))),
        *inner,
    ]
    return [protobuf_frames.header(1, sum(map(len, outer))), *outer]


def _as_protobuf(value: Any, descriptor: Any, depth: int = 0) -> bytes:
    """A JSON object as protobuf. A large one is converted in parts, which protobuf merges when joined."""
    if not isinstance(value, LargeObject) or depth > MAX_VALUE_DEPTH:
        return bytes(otlp_json.message(value, descriptor, depth).SerializeToString())
    parts = []
    for field in descriptor.fields:
        key = field.json_name if field.json_name in value.members else field.name
        member, inner = value.get(key), field.message_type
        if isinstance(member, LongString) and field.type == field.TYPE_STRING and not field.is_repeated:
            parts.append(protobuf_frames.delimited(field.number, member.encode()))
        elif isinstance(member, LongString):
            parts.append(_as_protobuf({key: member.encode().decode()}, descriptor, depth))
        elif inner and isinstance(member, LongArray if field.is_repeated else LargeObject):
            for run in member.lists() if isinstance(member, LongArray) else [member]:
                if isinstance(run, list):
                    parts.append(_as_protobuf({key: run}, descriptor, depth))
                else:
                    data = _as_protobuf(run, inner, depth + otlp_json.is_nesting(inner))
                    parts.append(protobuf_frames.delimited(field.number, data))
        elif member is not None:
            parts.append(_as_protobuf({key: member}, descriptor, depth))
    return b"".join(parts)
