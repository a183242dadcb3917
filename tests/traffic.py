"""Builders of spans, and of the OTLP/JSON requests that carry them."""

import json
import secrets
import time
from dataclasses import dataclass, field

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

from rules_engine.spans.otlp import decode_traces


def new_trace():
    return secrets.token_hex(16)


@dataclass
class TestSpan:
    __test__ = False
    attributes: dict
    name: str = "span"
    trace_id: str = field(default_factory=new_trace)
    span_id: str = field(default_factory=lambda: secrets.token_hex(8))
    parent_id: str = ""
    service: str = "helpdesk"
    scope: str = "tests"
    start: float = field(default_factory=time.time)
    seconds: float = 0.25


def message(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def chat(query="When do you open?", reply="At nine.", *, system=None, history=(), attributes=None, **span):
    """A model call in the GenAI conventions. `history` alternates user and assistant. No reply is None."""
    turns = [
        message("assistant" if index % 2 else "user", text) for index, text in enumerate([*history, query])
    ]
    found = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.input.messages": json.dumps(turns),
    }
    if reply is not None:
        found["gen_ai.output.messages"] = json.dumps([message("assistant", reply)])
    if system:
        found["gen_ai.system_instructions"] = json.dumps([{"type": "text", "content": system}])
    return TestSpan(found | (attributes or {}), **{"name": "chat gpt-4o-mini", **span})


def any_value(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": [any_value(item) for item in value]}}
    if isinstance(value, dict):
        return {"kvlistValue": {"values": key_values(value)}}
    kinds = {bool: "boolValue", int: "intValue", float: "doubleValue", str: "stringValue"}
    return {} if value is None else {kinds[type(value)]: value}


def key_values(mapping):
    return [{"key": key, "value": any_value(value)} for key, value in mapping.items()]


def as_json(spans):
    def one(span):
        body = {
            "traceId": span.trace_id,
            "spanId": span.span_id,
            "parentSpanId": span.parent_id,
            "name": span.name,
            "startTimeUnixNano": str(int(span.start * 1e9)),
            "endTimeUnixNano": str(int((span.start + span.seconds) * 1e9)),
            "attributes": key_values(span.attributes),
        }
        resource = {"attributes": key_values({"service.name": span.service})}
        return {"resource": resource, "scopeSpans": [{"scope": {"name": span.scope}, "spans": [body]}]}

    return json.dumps({"resourceSpans": [one(span) for span in spans]}).encode()


def decoded(*spans):
    return decode_traces(as_json(spans), "json").items


def as_protobuf(spans):
    groups = [ResourceSpans.FromString(span.to_bytes()) for span in decoded(*spans)]
    return ExportTraceServiceRequest(resource_spans=groups).SerializeToString()
