import contextlib
import json

import orjson
from google.protobuf import json_format
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from rules_engine.errors import Invalid
from rules_engine.spans.conversation import CONVENTIONS, SOURCES
from rules_engine.spans.otlp import decode_traces
from rules_engine.spans.reading import describe, read, read_trace
from rules_engine.spans.span import Span
from rules_engine.spans.text import as_text, clean_text
from tests.spans.builders import SPAN, TRACE, json_request, json_span, protobuf_request, protobuf_span
from tests.spans.recorded import RECORDINGS, load

seeded = settings(max_examples=100, derandomize=True, database=None, deadline=None)
any_text = st.text(st.characters(exclude_categories=()) | st.sampled_from("\x00\ud83d"), max_size=8)
sound_text = any_text.map(clean_text)
numbers = st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False, allow_infinity=False)


def trees(keys, texts):
    def branches(inner):
        return st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3)

    return st.recursive(st.none() | st.booleans() | numbers | texts, branches, max_leaves=10)


attribute_maps = st.dictionaries(sound_text, trees(sound_text, sound_text), max_size=4)
OTLP_KEYS = st.sampled_from(
    ["key", "value", "values", "stringValue", "intValue", "arrayValue", "code", "name"]
)
ROLES = ["user", "assistant", "tool"]
MESSAGE_KEYS = ["role", "content", "parts", "type", "text", "tool_calls", "function", "name", "messages"]
WORDS = st.sampled_from([*ROLES, *MESSAGE_KEYS, "choices", "message"])
SAMPLES = [
    span
    for name in (
        "langfuse-rag.pb",
        "vercel-ai6-toolloop.json",
        "pydantic-ai-toolloop.pb",
        "frameworks/adk1-agent.pb",
    )
    for span in load(name)[0]
]
BODY = (RECORDINGS / "pydantic-ai-toolloop.pb").read_bytes()


def assert_storable(value):
    assert b"\\u0000" not in orjson.dumps(value).replace(b"\\\\", b"")


@seeded
@given(any_text)
def test_clean_text_is_storable_and_as_long_as_it_was(text):
    assert_storable(clean_text(text))
    assert len(clean_text(text)) == len(text)


@seeded
@given(attribute_maps, attribute_maps)
def test_values_survive_being_stored(attributes, resource):
    span = Span.from_bytes(Span.build(TRACE, SPAN, attributes=attributes, resource=resource).to_bytes())
    assert (dict(span.attributes), dict(span.resource)) == (attributes, resource)


@seeded
@given(attribute_maps, st.integers(0, 2**63 - 1))
def test_json_and_protobuf_give_the_same_span(attributes, time):
    body = protobuf_request(protobuf_span(attributes, start_time_unix_nano=time, kind=3))
    printed = json_format.MessageToJson(ExportTraceServiceRequest.FromString(body)).encode()
    (from_json,), (from_protobuf,) = (
        decode_traces(printed, "json").items,
        decode_traces(body, "protobuf").items,
    )
    assert from_json.to_bytes() == from_protobuf.to_bytes()


@seeded
@given(
    st.sampled_from(
        ["traceId", "name", "kind", "attributes", "events", "links", "status", "endTimeUnixNano"]
    ),
    trees(OTLP_KEYS, any_text),
)
def test_any_value_in_one_json_span_leaves_its_neighbour_alone(key, value):
    batch = decode_traces(json_request(json_span(**{key: value}), json_span(name="sound")), "json")
    assert len(batch.items) + batch.rejected == 2
    assert batch.items[-1].name == "sound"


@seeded
@given(st.lists(st.tuples(st.integers(0, len(BODY) - 1), st.integers(0, 255)), max_size=4))
def test_damaged_protobuf_is_refused_or_gives_spans_that_can_be_stored(changes):
    body = bytearray(BODY)
    for place, byte in changes:
        body[place] = byte
    with contextlib.suppress(Invalid):
        for span in decode_traces(bytes(body), "protobuf").items:
            assert_storable(dict(Span.from_bytes(span.to_bytes()).attributes))


@seeded
@given(st.sampled_from(SAMPLES), st.data())
def test_any_content_can_be_read(sample, data):
    attributes = dict(sample.attributes)
    for key in [key for key, value in attributes.items() if as_text(value).startswith(("[", "{"))][:4]:
        attributes[key] = json.dumps(data.draw(trees(WORDS, WORDS | any_text)))
    span = Span.build(TRACE, SPAN, attributes=attributes)
    assert describe(span).dialect == describe(sample).dialect
    for conversation in (read(span), read_trace([span], [])):
        assert_storable([conversation.source(name) or conversation.why_missing(name) for name in SOURCES])
        assert_storable([conversation.convention(name) for name in CONVENTIONS])
