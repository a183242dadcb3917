"""The conversation in one span."""

from collections.abc import Sequence
from dataclasses import replace

from rules_engine.spans.content import Content
from rules_engine.spans.conversation import Conversation
from rules_engine.spans.dialects import genai
from rules_engine.spans.events import take_events
from rules_engine.spans.indexed import overflow_fault
from rules_engine.spans.log_record import LogRecord
from rules_engine.spans.messages import Message
from rules_engine.spans.recognition import describe, dialects_of
from rules_engine.spans.span import STATUS_ERROR, Span

_STATUS_SHOWN = 200

# Libraries that follow the GenAI conventions, but have a switch of their own.
_CAPTURE_BY_SCOPE = {
    "com.anthropic.sdk.python": (
        "Set ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content in the application, "
        "unless another instrumentation records the same call"
    ),
    "gcp.vertex.agent": (
        "Set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true in the application, "
        "and send its log records here too"
    ),
    "pydantic-ai": "Leave include_content on in the agent's InstrumentationSettings",
}


def read(span: Span, logs: Sequence[LogRecord] = (), related: Sequence[Span] = ()) -> Conversation:
    """What was said in a span. `related` holds other spans of its trace: retrievers, tools, its parent."""
    records = _own_records(span, logs)
    content = _content(span, records)
    is_call = describe(span).role == "call"
    failed = span.status_code == STATUS_ERROR
    others = [other for other in related if other.trace_id == span.trace_id and other.span_id != span.span_id]
    if failed and not content.inputs and not content.input_fault:
        _borrow_request(span, others, content)

    reply = _reply(content.outputs, is_call)
    query_at, lost = _find_query(content.inputs)
    silent = all(message.is_empty for message in content.inputs)
    absent = _why_absent(span) if silent and reply is None else ""
    input_fault = content.input_fault or (absent or "the library did not export the input" if silent else "")
    if lost and not input_fault:
        input_fault = "the library exported the user's last message without its content"
    output_fault = content.output_fault or (_failure(span) if failed else absent)
    if not output_fault and not content.outputs:
        output_fault = "the library did not export the reply"

    documents, results = _evidence(span, content, others)
    replied = any(r.event_name == "gen_ai.choice" or not r.event_name.endswith(".message") for r in records)
    pending = is_call and not failed and not replied and reply is None and not content.output_fault
    return Conversation(
        messages=tuple(content.inputs),
        reply=reply,
        outputs=tuple(content.outputs) if reply else (),
        query="" if query_at is None else content.inputs[query_at].text,
        query_at=query_at or 0,
        system=_system(content),
        documents=documents,
        tool_results=results,
        tool_calls=reply.tool_calls if reply else (),
        input_tokens=content.input_tokens,
        output_tokens=content.output_tokens,
        input_fault=input_fault,
        output_fault=output_fault,
        awaits_logs=pending and (bool(records) or (silent and dialects_of(span)[0].sends_logs)),
    )


def _own_records(span: Span, logs: Sequence[LogRecord]) -> list[LogRecord]:
    """The span's records in order, each once however often its request was resent."""
    own = {r.to_bytes(): r for r in logs if r.span_id == span.span_id and r.trace_id == span.trace_id}
    return sorted(own.values(), key=lambda record: (record.observed_ns, record.position))


def _content(span: Span, records: Sequence[LogRecord]) -> Content:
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


def _borrow_request(span: Span, others: Sequence[Span], content: Content) -> None:
    """Some libraries record a failed call's request only on the agent's span, which failed with it."""
    for parent in others:
        if parent.span_id == span.parent_id and parent.status_code == STATUS_ERROR:
            found = _content(parent, ())
            content.inputs, content.system = found.inputs, content.system or found.system


def _reply(outputs: Sequence[Message], is_call: bool) -> Message | None:
    """A call's first choice, or an agent's last word. Some APIs list each tool call as a message."""
    spoken = [m for m in outputs if m.role != "tool" and (m.text.strip() or m.tool_calls)]
    if not spoken:
        return None
    if not is_call:
        return spoken[-1]
    first = next((message for message in spoken if message.text.strip()), spoken[0])
    calls = [call for m in spoken if m is first or not m.text.strip() for call in m.tool_calls]
    return replace(first, tool_calls=tuple(calls))


def _find_query(messages: Sequence[Message]) -> tuple[int | None, bool]:
    """The place of the last user message with text, and whether a later one lost its content."""
    for index in reversed(range(len(messages))):
        message = messages[index]
        if message.role == "user":
            if message.lost:
                return None, True
            if message.text.strip():
                return index, False
    return None, False


def _system(content: Content) -> str:
    texts = [content.system, *(message.text for message in content.inputs if message.role == "system")]
    return "\n".join(dict.fromkeys(text for text in texts if text.strip()))


def _evidence(
    span: Span, content: Content, others: Sequence[Span]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The documents and tool results. A call cannot have seen those that were fetched after it."""
    role = describe(span).role
    documents = content.documents if role != "tool" else []
    results = [r.text for message in (*content.inputs, *content.outputs) for r in message.tool_results]
    results += content.documents if role == "tool" else []
    # The messages hold the results as the model saw them: tool spans would repeat them in another form.
    wanted = ("retriever",) if results else ("retriever", "tool")
    for other in sorted(others, key=lambda other: other.start_ns):
        kind = describe(other).role
        if kind in wanted and not (role == "call" and 0 < span.end_ns <= other.start_ns):
            (documents if kind == "retriever" else results).extend(_content(other, ()).documents)
    return tuple(dict.fromkeys(documents)), tuple(dict.fromkeys(results))


def _failure(span: Span) -> str:
    cause = span.status_message.strip().partition("\n")[0][:_STATUS_SHOWN] or span.attributes.text(
        "error.type"
    )
    return f"the call failed ({cause})" if cause else "the call failed"


def _why_absent(span: Span) -> str:
    if span.dropped_attributes:
        return overflow_fault(span)
    dialects = dialects_of(span)
    if not dialects or describe(span).role != "call":
        return "the span is not a model call, and records no input or output"
    remedy = _CAPTURE_BY_SCOPE.get(span.scope_name, dialects[0].capture)
    return f"the span has no messages, so content capture is probably off. {remedy}"
