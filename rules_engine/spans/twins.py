"""Two spans, one model call: what happens when an application runs two instrumentations."""

from rules_engine.spans.conversation import Conversation
from rules_engine.spans.recognition import describe
from rules_engine.spans.span import Span
from rules_engine.spans.span_reading import read


def same_call(a: Span, b: Span) -> bool:
    """Whether two spans describe one model call."""
    return could_be_twins(a, b) and same_words(read(a), read(b))


def could_be_twins(a: Span, b: Span) -> bool:
    """The part of `same_call` that decodes no messages."""
    if describe(a).role != "call" or describe(b).role != "call":
        return False
    if (a.trace_id, a.span_id) == (b.trace_id, b.span_id):
        return False
    if a.trace_id == b.trace_id and (a.parent_id == b.span_id or b.parent_id == a.span_id):
        return True
    return a.scope_name != b.scope_name and max(a.start_ns, b.start_ns) < min(a.end_ns, b.end_ns)


def same_words(a: Conversation, b: Conversation) -> bool:
    return a.has_content and fingerprint(a) == fingerprint(b)


def fingerprint(conversation: Conversation) -> tuple[str, ...]:
    reply = conversation.source("generation") or ""
    return conversation.query.strip(), reply.strip(), *(call.name for call in conversation.tool_calls)
