"""Protobuf's wire format, for framing a stored span and for saving what is sound in a damaged request."""

import re
from collections.abc import Iterator
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.unknown_fields import UnknownFieldSet

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_PARSER_DEPTH = 100
_SURROGATE = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]")


def varint(number: int) -> bytes:
    if number < 0x80:
        return bytes((number,))
    if number < 0x4000:
        return bytes((number & 0x7F | 0x80, number >> 7))
    return bytes((number & 0x7F | 0x80,)) + varint(number >> 7)


def delimited(field: int, data: bytes) -> bytes:
    return varint(field << 3 | _DELIMITED) + varint(len(data)) + data


def children(data: bytes, field: int) -> Iterator[bytes]:
    """The unparsed messages in one field of a message. Raises DecodeError if its own framing is broken."""
    return (value for number, kind, value in _fields(data) if number == field and kind == _DELIMITED)


def delimited_fields(data: bytes, start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Each field's number, start and end, one at a time and with no copy. It stops at any other kind."""
    while start < end:
        tag, start = _read_varint(data, start)
        size, start = _read_varint(data, start)
        if tag & 7 != _DELIMITED or start + size > end:
            return
        yield tag >> 3, start, start + size
        start += size


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for index, byte in enumerate(data[at : at + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, at + index + 1
    return 0, len(data) + 1


def replace_bad_utf8(data: bytes) -> str:
    """Decode text, with one U+FFFD for each half emoji and each other invalid sequence."""
    return _SURROGATE.sub("\ufffd".encode(), data).decode(errors="replace")


def repair(data: bytes, descriptor: Any, depth: int = 0) -> bytes:
    """The same message with valid UTF-8 in every string. Raises DecodeError for any other damage."""
    try:
        GetMessageClass(descriptor).FromString(data)
    except DecodeError:
        if depth > _PARSER_DEPTH:
            raise
    else:
        return data
    pieces = []
    for number, kind, value in _fields(data):
        field = descriptor.fields_by_number.get(number)
        if field is None:
            continue
        if kind == _DELIMITED:
            if field.type == field.TYPE_STRING:
                value = replace_bad_utf8(value).encode()
            elif field.type == field.TYPE_MESSAGE:
                value = repair(value, field.message_type, depth + 1)
            pieces.append(delimited(number, value))
        elif kind == _VARINT:
            pieces.append(varint(number << 3) + varint(value))
        elif kind in (_FIXED64, _FIXED32):
            pieces.append(varint(number << 3 | kind) + value.to_bytes(8 if kind == _FIXED64 else 4, "little"))
    return b"".join(pieces)


def _fields(data: bytes) -> Iterator[tuple[int, int, Any]]:
    # To a message with no fields every field is unknown, so the parser splits them without looking inside.
    fields: Any = UnknownFieldSet(Empty.FromString(data))
    return ((field.field_number, field.wire_type, field.data) for field in fields)
