"""LangSmith's OpenTelemetry export. Its GenAI operation is no guide: a prompt template is a "chat"."""

from rules_engine.spans import bodies
from rules_engine.spans.content import Content
from rules_engine.spans.dialects import genai
from rules_engine.spans.dialects.dialect import Dialect
from rules_engine.spans.facts import Role
from rules_engine.spans.inner_json import mapping, parse
from rules_engine.spans.span import Span

_ROLES: dict[str, Role] = {"llm": "call", "embedding": "embedding", "retriever": "retriever", "tool": "tool"}


def role(span: Span) -> Role:
    return _ROLES.get(span.attributes.text("langsmith.span.kind").lower(), "other")


def read(span: Span, role: Role, content: Content) -> None:
    output = span.attributes.get("gen_ai.completion")
    if role == "retriever":
        content.documents = bodies.documents(parse(output))
    elif role == "tool":
        content.take_tool_result(mapping(output).get("output", output))
    content.take_output(output, of_model=role == "call")


DIALECT = Dialect(
    name="langsmith",
    markers=("langsmith.span.kind",),
    role=role,
    models=genai.models,
    read=read,
    capture="Unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS in the application",
)
