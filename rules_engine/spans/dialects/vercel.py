"""The Vercel AI SDK up to version 6. Version 7 follows the GenAI conventions."""

from rules_engine.spans import shapes
from rules_engine.spans.content import Content
from rules_engine.spans.dialects.dialect import Dialect
from rules_engine.spans.facts import Role
from rules_engine.spans.inner_json import unquote
from rules_engine.spans.span import Span


def role(span: Span) -> Role:
    operation = span.attributes.text("ai.operationId")
    if operation.endswith((".doGenerate", ".doStream")):
        return "call"
    if operation.startswith("ai.embed"):
        return "embedding"
    return "tool" if operation == "ai.toolCall" else "other"


def models(span: Span) -> tuple[str, str]:
    return span.attributes.text("ai.model.id"), span.attributes.text("ai.response.model")


def read(span: Span, role: Role, content: Content) -> None:
    attributes = span.attributes
    content.take_messages(attributes.get("ai.prompt.messages"), None)
    content.take_input(attributes.first("ai.prompt", "ai.toolCall.args"))
    content.take_tokens(
        attributes.first("ai.usage.inputTokens", "ai.usage.promptTokens"),
        attributes.first("ai.usage.outputTokens", "ai.usage.completionTokens"),
    )
    content.take_tool_result(unquote(attributes.get("ai.toolCall.result")))
    text = attributes.text("ai.response.text", "ai.response.object", "ai.result.text", "ai.result.object")
    calls = attributes.first("ai.response.toolCalls", "ai.result.toolCalls")
    if text or calls:
        content.outputs = [shapes.message({"content": text, "tool_calls": calls}, "assistant")]


DIALECT = Dialect(
    name="vercel",
    markers=("ai.operationId",),
    role=role,
    models=models,
    read=read,
    capture="Leave recordInputs and recordOutputs on in the call's experimental_telemetry",
)
