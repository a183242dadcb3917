"""OTLP export requests and their replies, in protobuf and JSON. One bad item never sinks its request."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, Literal, TypeVar

import orjson
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs_service
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as trace_service

from rules_engine.errors import Invalid, TooLarge
from rules_engine.spans import otlp_json, wire
from rules_engine.spans.events import carries_content
from rules_engine.spans.limits import MAX_ATTRIBUTES, MAX_ITEMS, MAX_REPEATED_BYTES, MAX_VALUE_DEPTH
from rules_engine.spans.log_record import LogRecord
from rules_engine.spans.span import Origin, SharedResource, Span
from rules_engine.spans.text import clean_text

Encoding = Literal["protobuf", "json"]
Item = TypeVar("Item")

_NO_TRACE, _NO_SPAN = "0" * 32, "0" * 16
_LATEST_NS = 2**63 - 1  # what a database's integer holds
_REASONS_SHOWN = 5
#: An empty span is 2 bytes, and 170 once parsed. So a larger body's items are counted first.
_PARSED_UNCOUNTED_BYTES = 2 << 20


@dataclass(frozen=True, slots=True)
class Batch(Generic[Item]):
    """What a request held. `message` says why `rejected` items were refused."""

    items: list[Item]
    rejected: int = 0
    message: str = ""


class _Signal:
    """Traces and logs nest alike: a request holds resources, which hold scopes, which hold items."""

    def __init__(self, request: Any, noun: str) -> None:
        self.request = request
        self.noun = noun
        self.resources = request.DESCRIPTOR.fields_by_number[1]
        self.resource, self.scopes = (self.resources.message_type.fields_by_number[n] for n in (1, 2))
        self.scope, self.items = (self.scopes.message_type.fields_by_number[n] for n in (1, 2))


_TRACES = _Signal(trace_service.ExportTraceServiceRequest, "spans")
_LOGS = _Signal(logs_service.ExportLogsServiceRequest, "log records")

_Scopes = Iterable[tuple[Any, Sequence[Any]]]
_Groups = Iterable[tuple[Any, _Scopes]]


def decode_traces(body: bytes, encoding: Encoding) -> Batch[Span]:
    faults: Counter[str] = Counter()
    spans = []
    repeated = 0
    for resource, scopes in _groups(body, encoding, _TRACES, faults):
        shared = SharedResource(resource)
        for scope, messages in scopes:
            origin = Origin(shared, scope)
            repeated += len(messages) * (len(shared.framed) + len(origin.framed_scope))
            if repeated > MAX_REPEATED_BYTES:
                problem = (
                    f"resources and scopes, counted for each span, are over {MAX_REPEATED_BYTES >> 20} MiB"
                )
                raise TooLarge(f"{problem}. Send smaller batches, or fewer resource attributes")
            for message in messages:
                span = Span(message, origin)
                if fault := _id_fault(span) or _span_fault(message):
                    faults[fault] += 1
                else:
                    spans.append(span)
    return _batch(spans, faults)


def decode_logs(body: bytes, encoding: Encoding) -> Batch[LogRecord]:
    """The records that carry a span's GenAI content. Other records are accepted and dropped."""
    faults: Counter[str] = Counter()
    groups = _groups(body, encoding, _LOGS, faults)
    messages = (message for _, scopes in groups for _, items in scopes for message in items)
    records = []
    for position, message in enumerate(messages):
        if not message.span_id:
            continue
        record = LogRecord(message, position)
        if _id_fault(record) or not carries_content(record.event_name, record.attributes):
            continue
        if record.observed_ns > _LATEST_NS:
            faults["a time is after the year 2262"] += 1
        else:
            records.append(record)
    return _batch(records, faults)


def trace_response(batch: Batch[Span], encoding: Encoding) -> bytes:
    return _response(batch, encoding, trace_service.ExportTraceServiceResponse)


def logs_response(batch: Batch[LogRecord], encoding: Encoding) -> bytes:
    return _response(batch, encoding, logs_service.ExportLogsServiceResponse)


def status_body(message: str, code: int, encoding: Encoding) -> bytes:
    """An error's body: a `google.rpc.Status`, whose `code` is a gRPC status code."""
    message = clean_text(message)
    if encoding == "json":
        return orjson.dumps({"code": code, "message": message})
    return bytes(Status(code=code, message=message).SerializeToString())


def _response(batch: Batch[Any], encoding: Encoding, response: Any) -> bytes:
    if not batch.rejected and not batch.message:
        return b"{}" if encoding == "json" else b""
    count = response.DESCRIPTOR.fields_by_name["partial_success"].message_type.fields_by_number[1]
    if encoding == "json":
        partial = {count.json_name: str(batch.rejected), "errorMessage": batch.message}
        return orjson.dumps({"partialSuccess": partial})
    reply = response(partial_success={count.name: batch.rejected, "error_message": batch.message})
    return bytes(reply.SerializeToString())


def _batch(items: list[Item], faults: Counter[str]) -> Batch[Item]:
    reasons = (f"{count} rejected: {reason}" for reason, count in faults.most_common(_REASONS_SHOWN))
    return Batch(items, faults.total(), "; ".join(reasons))


def _id_fault(item: Span | LogRecord) -> str:
    if len(item.trace_id) != len(_NO_TRACE) or item.trace_id == _NO_TRACE:
        return "the trace id must be 16 bytes, not all zero"
    if len(item.span_id) != len(_NO_SPAN) or item.span_id == _NO_SPAN:
        return "the span id must be 8 bytes, not all zero"
    return ""


def _span_fault(message: Any) -> str:
    if len(message.parent_span_id) not in (0, 8):
        return "the parent span id must be 8 bytes, or empty"
    if message.start_time_unix_nano > _LATEST_NS or message.end_time_unix_nano > _LATEST_NS:
        return "a time is after the year 2262"
    if len(message.attributes) > MAX_ATTRIBUTES:
        return f"the span has more than {MAX_ATTRIBUTES:,} attributes"
    return ""


def _groups(body: bytes, encoding: Encoding, signal: _Signal, faults: Counter[str]) -> _Groups:
    if encoding == "json":
        return _from_json(body, signal, faults)
    if len(body) > _PARSED_UNCOUNTED_BYTES:
        _check_count(sum(islice(_unparsed_items(body, 0, len(body)), 2 * MAX_ITEMS)), signal)
    try:
        request = signal.request.FromString(body)
    except DecodeError:
        return _salvage(body, signal, faults)
    groups = [
        (r.resource, [(s.scope, getattr(s, signal.items.name)) for s in getattr(r, signal.scopes.name)])
        for r in getattr(request, signal.resources.name)
    ]
    _check_count(sum(len(items) for _, scopes in groups for _, items in scopes), signal)
    return groups


def _unparsed_items(body: bytes, start: int, end: int, path: tuple[int, ...] = (1, 2, 2)) -> Iterator[bool]:
    """For each field on the way to the items: whether it is one, or an empty resource or scope."""
    for number, inner_start, inner_end in wire.delimited_fields(body, start, end):
        if number == path[0] and path[1:] and inner_start < inner_end:
            yield from _unparsed_items(body, inner_start, inner_end, path[1:])
        else:
            yield number == path[0]


def _check_count(count: int, signal: _Signal) -> None:
    if count > MAX_ITEMS:
        raise TooLarge(f"the request holds more than {MAX_ITEMS:,} {signal.noun}. Send smaller batches")


def _from_json(body: bytes, signal: _Signal, faults: Counter[str]) -> _Groups:
    document = otlp_json.load(body) if body.strip() else {}
    tree = [
        (r, [(s, otlp_json.members(s, signal.items)) for s in otlp_json.members(r, signal.scopes)])
        for r in otlp_json.members(document, signal.resources)
    ]
    _check_count(sum(len(items) for _, scopes in tree for _, items in scopes), signal)

    def parse(value: Any, field: Any) -> Any:
        return GetMessageClass(field.message_type)(**otlp_json.fields(value, field.message_type))

    headed = [
        (r.get("resource") or {}, [(s.get("scope") or {}, items) for s, items in scopes])
        for r, scopes in tree
    ]
    return _sound_parts(headed, parse, signal, faults)


def _salvage(body: bytes, signal: _Signal, faults: Counter[str]) -> _Groups:
    """Take a request apart by hand, because the parser refuses all of it for one bad string."""

    def head(data: bytes) -> bytes:
        return b"".join(wire.children(data, 1))

    try:
        tree = [
            (head(r), [(head(s), list(wire.children(s, 2))) for s in wire.children(r, 2)])
            for r in wire.children(body, 1)
        ]
    except DecodeError:
        hint = "It looks like JSON: send it as application/json" if body.lstrip()[:1] == b"{" else ""
        raise Invalid("", f"the body is not an OTLP protobuf request of {signal.noun}", hint) from None
    _check_count(sum(len(items) for _, scopes in tree for _, items in scopes), signal)

    def parse(data: bytes, field: Any) -> Any:
        try:
            data = wire.repair(data, field.message_type)
            # It must also parse as deep as it will be stored.
            stored = wire.delimited(field.number, data)
            if field is not signal.resource:
                stored = wire.delimited(signal.scopes.number, stored)
            GetMessageClass(signal.resources.message_type).FromString(stored)
        except DecodeError:
            fault = f"the protobuf is damaged, or a value is nested more than {MAX_VALUE_DEPTH} levels deep"
            raise otlp_json.Malformed(fault) from None
        return GetMessageClass(field.message_type).FromString(data)

    return _sound_parts(tree, parse, signal, faults)


def _sound_parts(
    tree: list[tuple[Any, list[tuple[Any, list[Any]]]]], parse: Any, signal: _Signal, faults: Counter[str]
) -> _Groups:
    """Parse each part by itself. A bad resource or scope rejects the items under it."""

    def sound(raw: Any, field: Any, cost: int) -> Iterator[Any]:
        if not cost:
            return
        try:
            yield parse(raw, field)
        except otlp_json.Malformed as error:
            faults[str(error) if field is signal.items else f"in the {field.name}, {error}"] += cost

    def sound_scopes(scopes: list[tuple[Any, list[Any]]]) -> _Scopes:
        for raw, items in scopes:
            for scope in sound(raw, signal.scope, len(items)):
                yield scope, [message for item in items for message in sound(item, signal.items, 1)]

    for raw, scopes in tree:
        for resource in sound(raw, signal.resource, sum(len(items) for _, items in scopes)):
            yield resource, sound_scopes(scopes)
