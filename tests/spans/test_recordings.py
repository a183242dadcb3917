import json

import pytest

from rules_engine.spans.conversation import SOURCES
from rules_engine.spans.log_record import LogRecord
from rules_engine.spans.reading import describe, read
from rules_engine.spans.span import Span
from tests.spans.recorded import EXPECTED, FILES, load


@pytest.mark.parametrize("call", EXPECTED, ids=lambda call: f"{call['file']}-{call['spanId'][:4]}")
def test_a_recorded_call_gives_what_was_really_said(call):
    spans, logs = load(call["file"])
    spans = [Span.from_bytes(span.to_bytes()) for span in spans]
    logs = [LogRecord.from_bytes(record.to_bytes()) for record in reversed(logs)]
    (span,) = (s for s in spans if (s.trace_id, s.span_id) == (call["traceId"], call["spanId"]))

    facts, conversation = describe(span), read(span, logs, spans)

    for name in ("query", "generation", "system"):
        assert conversation.source(name) == call[name]
    assert list(conversation.documents) == (call.get("retrieved") or [])
    assert json.loads(conversation.source("tool_calls") or "[]") == call.get("tool_calls", [])
    assert (facts.model, facts.response_model) == (call["model"], call["response_model"] or "")
    assert facts.session_id == call.get("session_id", facts.session_id)
    assert facts.user_id == call.get("user_id", "")
    assert not conversation.awaits_logs
    assert all(conversation.source(name) or conversation.why_missing(name) for name in SOURCES)
    if "tool_results" in call:
        assert list(conversation.tool_results) == call["tool_results"]


@pytest.mark.parametrize("name", FILES)
def test_only_model_calls_are_calls(name):
    spans, _ = load(name)
    calls = {span.span_id for span in spans if describe(span).role == "call"}
    assert calls == {call["spanId"] for call in EXPECTED if call["file"] == name}
