"""MLflow Tracing, which writes every attribute as JSON: even a plain string is in quotes."""

from rules_engine.spans import bodies
from rules_engine.spans.content import Content
from rules_engine.spans.dialects import genai
from rules_engine.spans.dialects.dialect import Dialect
from rules_engine.spans.facts import Role
from rules_engine.spans.inner_json import mapping, unquote, unquote_text
from rules_engine.spans.span import STATUS_ERROR, Span
from rules_engine.spans.text import as_text

_ROLES: dict[str, Role] = {
    "CHAT_MODEL": "call",
    "LLM": "call",
    "EMBEDDING": "embedding",
    "RETRIEVER": "retriever",
    "TOOL": "tool",
}


def role(span: Span) -> Role:
    kind = _text(span, "mlflow.spanType")
    return genai.role(span) if kind == "UNKNOWN" else _ROLES.get(kind, "other")


def models(span: Span) -> tuple[str, str]:
    named = _text(span, "mlflow.llm.model")
    return _text(span, "model") or named, "" if span.status_code == STATUS_ERROR else named


def read(span: Span, role: Role, content: Content) -> None:
    output = span.attributes.get("mlflow.spanOutputs")
    if role == "retriever":
        content.documents = bodies.documents(unquote(output))
    elif role == "tool":
        content.take_tool_result(unquote(output))
    content.take_input(unquote_text(span.attributes.get("mlflow.spanInputs")))
    content.take_output(unquote_text(output), of_model=role == "call")
    usage = mapping(span.attributes.get("mlflow.chat.tokenUsage"))
    content.take_tokens(usage.get("input_tokens"), usage.get("output_tokens"))


def _text(span: Span, key: str) -> str:
    return as_text(unquote(span.attributes.text(key)))


DIALECT = Dialect(
    name="mlflow",
    markers=("mlflow.spanType",),
    role=role,
    models=models,
    read=read,
    capture="Give the span its inputs and outputs, and check that no span processor removes them",
)
