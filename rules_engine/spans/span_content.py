"""Gathering one span's content from every place and dialect that may hold it."""

from collections.abc import Sequence

from rules_engine.spans.content import Content
from rules_engine.spans.dialects import genai
from rules_engine.spans.events import take_events
from rules_engine.spans.log_record import LogRecord
from rules_engine.spans.recognition import describe, dialects_of
from rules_engine.spans.span import Span


def content_of(span: Span, records: Sequence[LogRecord] = ()) -> Content:
    """What the span holds in its attributes, its events and its own log records, in that order."""
    content = Content()
    role = describe(span).role
    dialects = dialects_of(span)
    for dialect in dialects if genai.DIALECT in dialects else (*dialects, genai.DIALECT):
        dialect.read(span, role, content)
    if not content.inputs or not content.outputs:
        in_events = not content.inputs
        take_events(content, ((event.name, event.attributes, None) for event in span.events))
        if (
            in_events and span.dropped_events and content.inputs and not content.outputs
        ):  # the newest turns may be gone
            content.inputs = []
            content.input_fault = content.output_fault = (
                f"the application's SDK dropped {span.dropped_events} of the span's events. "
                "Raise OTEL_SPAN_EVENT_COUNT_LIMIT there"
            )
        take_events(content, ((record.event_name, record.attributes, record.body) for record in records))
    if role == "call":
        content.take_input(None if content.input_fault else span.attributes.get("input.value"))
    else:
        content.take_input(span.attributes.first("input.value", "input"))
        content.take_output(span.attributes.first("output.value", "output"), of_model=False)
    if role == "tool" and not content.documents:
        content.documents = [m.text or "\n".join(r.text for r in m.tool_results) for m in content.outputs]
    return content
