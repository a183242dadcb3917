"""The outline of an export request: its resources, scopes and items, found and counted but not parsed."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, TypeVar

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from rules_engine.errors import Invalid, TooLarge
from rules_engine.spans import protobuf_frames
from rules_engine.spans.limits import MAX_ITEMS, MAX_REPEATED_BYTES
from rules_engine.spans.otlp_json import Malformed
from rules_engine.spans.otlp_large_json import LongArray

Encoding = Literal["protobuf", "json"]
#: Each reason, with the items that were rejected for it. One that cost no item is a warning.
Faults = Counter[str]
#: Each resource with its scopes, and each scope with its items.
Outline = Iterable[tuple[Any, Iterable[tuple[Any, Any]]]]
_Part = TypeVar("_Part")

#: Where OTLP 0.15 to 0.18 kept a resource's scopes, under their earlier name.
OLD_SCOPES_FIELD = 1000
_SCHEMA_URL_FIELD = 3
_SCOPE_KEYS = ("scope", "instrumentationLibrary", "instrumentation_library")
#: The query APIs of Tempo and Jaeger wrap a request in one of these.
_WRAPPER_KEYS = ("trace", "result")
_HEAD_KEYS = frozenset(("resource", "schemaUrl", "schema_url", *_SCOPE_KEYS))


class Signal:
    """Traces and logs nest alike: a request holds resources, which hold scopes, which hold items."""

    def __init__(self, request: Any, noun: str, other_keys: tuple[tuple[str, ...], ...]) -> None:
        self.request = request
        self.noun = noun
        self.resources = request.DESCRIPTOR.fields_by_number[1]
        self.resource, self.scopes = (self.resources.message_type.fields_by_number[n] for n in (1, 2))
        self.scope, self.items = (self.scopes.message_type.fields_by_number[n] for n in (1, 2))
        #: The JSON keys of the three lists. The first of each is the standard's.
        self.keys = {
            field: (field.json_name, field.name, *others)
            for field, others in zip((self.resources, self.scopes, self.items), other_keys, strict=True)
        }


TRACES = Signal(
    ExportTraceServiceRequest,
    "spans",
    (("batches",), ("instrumentationLibrarySpans", "instrumentation_library_spans"), ()),
)
LOGS = Signal(
    ExportLogsServiceRequest,
    "log records",
    ((), ("instrumentationLibraryLogs", "instrumentation_library_logs"), ("logs",)),
)


def check_count(count: int, noun: str) -> None:
    if count > MAX_ITEMS:
        raise TooLarge(f"the request holds more than {MAX_ITEMS:,} {noun}. Send smaller batches")


def check_repeated(size: int) -> None:
    if size > MAX_REPEATED_BYTES:
        problem = f"resources and scopes, counted for each span, are over {MAX_REPEATED_BYTES >> 20} MiB"
        raise TooLarge(f"{problem}. Send smaller batches, or fewer resource attributes")


def json_outline(document: Any, signal: Signal, faults: Faults) -> Outline:
    """Lazy, so that only the part in hand of a large document is parsed."""
    if not isinstance(document, Mapping):
        raise Invalid("", "the body is not a JSON object")
    if signal is TRACES and not any(key in document.keys() for key in signal.keys[signal.resources]):  # noqa: SIM118
        document = next(
            (inner for key in _WRAPPER_KEYS if isinstance(inner := document.get(key), Mapping)), document
        )
    counts: Counter[Any] = Counter()

    def members(parent: Any, field: Any, noun: str) -> Any:
        if not isinstance(parent, Mapping):
            raise Invalid("", f"what should hold {field.json_name} is not a JSON object")
        for key in signal.keys[field]:
            found = parent.get(key)
            if found is not None and not isinstance(found, list | LongArray):
                raise Invalid("", f"{key} is not a JSON array")
            if found:
                counts[field] += len(found)
                check_count(counts[field], noun)
                return found
        if stray := next(
            (key for key in parent if key not in _HEAD_KEYS and key not in signal.keys[field]), ""
        ):
            faults[f"{stray[:40]!r} was not read: {signal.noun} belong under {field.json_name}"] += 0
        return []

    def scopes(resource: Any) -> Iterator[tuple[Any, Any]]:
        for scope in members(resource, signal.scopes, "scopes"):
            if items := members(scope, signal.items, signal.noun):
                yield next(filter(None, map(scope.get, _SCOPE_KEYS)), {}), items

    for resource in members(document, signal.resources, "resources"):
        head = resource.get("resource") if isinstance(resource, Mapping) else None
        yield head or {}, scopes(resource)


def protobuf_outline(body: bytes, signal: Signal, faults: Faults) -> Outline:
    """The parts are views on the body."""
    counts: Counter[tuple[str, int]] = Counter()

    def split(
        message: protobuf_frames.Bytes, noun: str, *listed: int
    ) -> tuple[bytes, list[protobuf_frames.Bytes]]:
        """A message's head, which is its resource or scope, and the first of its lists that is not empty."""
        found: dict[int, list[protobuf_frames.Bytes]] = {number: [] for number in (1, *listed)}
        stray = 0
        for number, kind, value in protobuf_frames.fields(message):
            if kind == protobuf_frames.DELIMITED and number in found:
                found[number].append(value)
            elif number != _SCHEMA_URL_FIELD:
                stray = number
            counted = (noun, number if number in found or number == _SCHEMA_URL_FIELD else 0)
            counts[counted] += 1
            check_count(counts[counted], noun if number in listed else f"fields beside its {noun}")
        members = next((found[number] for number in listed if found[number]), [])
        if stray and not members:
            faults[f"protobuf field {stray} was not read, and no {noun} were found beside it"] += 0
        return b"" if 1 in listed else b"".join(found[1]), members

    try:
        _, listed = split(body, "resources", 1)
        resources = (split(data, "scopes", 2, OLD_SCOPES_FIELD) for data in listed)
        return [(head, [split(data, signal.noun, 2) for data in scopes]) for head, scopes in resources]
    except DecodeError:
        hint = "It looks like JSON: send it as application/json" if body[:99].lstrip()[:1] == b"{" else ""
        raise Invalid("", f"the body is not an OTLP protobuf request of {signal.noun}", hint) from None


def sound_parts(
    outline: Outline, parse: Callable[[Any, Any], _Part], signal: Signal, faults: Faults
) -> Iterator[tuple[_Part, list[tuple[_Part, list[_Part]]]]]:
    """Parses each part by itself. A bad resource or scope rejects the items under it."""

    def sound(raw: Any, field: Any, cost: int) -> list[_Part]:
        try:
            return [parse(raw, field)] if cost else []
        except Malformed as error:
            faults[str(error) if field is signal.items else f"in the {field.name}, {error}"] += cost
            return []

    for raw_resource, raw_scopes in outline:
        scopes = [
            (scope, [item for raw in raw_items for item in sound(raw, signal.items, 1)])
            for raw_scope, raw_items in raw_scopes
            for scope in sound(raw_scope, signal.scope, len(raw_items))
        ]
        for resource in sound(raw_resource, signal.resource, sum(len(items) for _, items in scopes)):
            yield resource, scopes
