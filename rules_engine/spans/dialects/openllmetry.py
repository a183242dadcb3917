"""OpenLLMetry's indexed keys, which older releases and several other libraries use, and its own spans."""

from typing import Any

from rules_engine.spans import shapes
from rules_engine.spans.content import Content
from rules_engine.spans.dialects import genai
from rules_engine.spans.dialects.dialect import Dialect
from rules_engine.spans.facts import Role
from rules_engine.spans.indexed import distrust_if_overflowed, entries
from rules_engine.spans.inner_json import parse, unquote
from rules_engine.spans.messages import Message
from rules_engine.spans.span import Span

_REQUESTS: dict[str, Role] = {"chat": "call", "completion": "call", "embedding": "embedding"}


def role(span: Span) -> Role:
    attributes = span.attributes
    if request := attributes.text("llm.request.type"):
        return _REQUESTS.get(request, "other")
    if "gen_ai.operation.name" in attributes:
        return genai.role(span)
    if kind := attributes.text("traceloop.span.kind"):
        return "tool" if kind == "tool" else "other"
    return "embedding" if "embed" in attributes.text("gen_ai.request.model") else "call"


def read(span: Span, role: Role, content: Content) -> None:
    attributes = span.attributes
    inputs = [_message(entry, "user") for entry in entries(attributes, "gen_ai.prompt")]
    outputs = [_message(entry, "assistant") for entry in entries(attributes, "gen_ai.completion")]
    content.outputs = content.outputs or outputs
    if inputs and not content.inputs:
        content.inputs = inputs
        distrust_if_overflowed(span, content)
    content.take_input(attributes.get("traceloop.entity.input"))
    output = unquote(attributes.get("traceloop.entity.output"))
    if role == "tool":
        content.take_tool_result(output.get("output", output) if isinstance(output, dict) else output)
    elif role == "retriever":
        content.documents = content.documents or shapes.documents(output)
    content.take_output(output, of_model=role == "call")


def _message(entry: dict[str, Any], role: str) -> Message:
    # A list of parts is written as JSON, in the key that otherwise holds plain text.
    parts = parse(entry.get("content"))
    if isinstance(parts, list) and parts and all(map(shapes.is_part, parts)):
        entry = {**entry, "content": parts}
    return shapes.message(entry, role)


DIALECT = Dialect(
    name="openllmetry",
    markers=("llm.request.type", "traceloop.span.kind", "gen_ai.prompt.0.content", "gen_ai.prompt.0.role"),
    role=role,
    models=genai.models,
    read=read,
    capture="Set TRACELOOP_TRACE_CONTENT=true in the application",
    sends_logs=True,
)
