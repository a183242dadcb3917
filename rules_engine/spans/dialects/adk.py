"""Google's Agent Development Kit, version 1. Version 2 follows the GenAI conventions."""

from rules_engine.spans.content import Content
from rules_engine.spans.dialects import genai
from rules_engine.spans.dialects.dialect import Dialect
from rules_engine.spans.facts import Role
from rules_engine.spans.inner_json import parse
from rules_engine.spans.span import Span


def read(span: Span, role: Role, content: Content) -> None:
    attributes = span.attributes
    content.take_input(attributes.get("gcp.vertex.agent.llm_request"))
    content.take_input(attributes.get("gcp.vertex.agent.tool_call_args"))
    content.take_output(attributes.get("gcp.vertex.agent.llm_response"))
    if role == "tool":
        content.take_tool_result(parse(attributes.get("gcp.vertex.agent.tool_response")) or None)


DIALECT = Dialect(
    name="adk",
    markers=("gcp.vertex.agent.llm_request",),
    role=genai.role,
    models=genai.models,
    read=read,
    capture="Set ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true in the application",
)
