"""Telling what a span is. This runs for every span received, so it decodes no messages."""

from functools import lru_cache

from rules_engine.spans.dialects.dialect import Dialect
from rules_engine.spans.dialects.registry import DIALECTS
from rules_engine.spans.facts import Facts
from rules_engine.spans.span import Span

_SESSION_KEYS = (
    "session.id",
    "langfuse.session.id",
    "gen_ai.conversation.id",
    "gcp.vertex.agent.session_id",
    "genkit:sessionId",
    "lmnr.association.properties.session_id",
    "ai.telemetry.metadata.sessionId",
    "ai.telemetry.metadata.session_id",
    "traceloop.association.properties.session_id",
    "traceloop.association.properties.thread_id",
    "langsmith.metadata.session_id",
    "langsmith.metadata.thread_id",
)
_USER_KEYS = (
    "user.id",
    "langfuse.user.id",
    "enduser.id",
    "gen_ai.user",
    "llm.user",
    "ai.telemetry.metadata.userId",
    "ai.telemetry.metadata.user_id",
    "traceloop.association.properties.user_id",
    "langsmith.metadata.user_id",
)
_IDENTITY_KEYS = frozenset(_SESSION_KEYS + _USER_KEYS)
_TELLING_KEYS = _IDENTITY_KEYS.union(*(dialect.markers for dialect in DIALECTS))
_OWN_NAMES = ("eval_score", "dataset_run_item", "code_eval_execution")


def dialects_of(span: Span) -> tuple[Dialect, ...]:
    """The dialects that the span speaks. The first decides what it is."""
    return _told_by(span.attributes.among(_TELLING_KEYS))[0]


def describe(span: Span) -> Facts:
    if span.cached_facts is None:
        span.cached_facts = _describe(span)
    return span.cached_facts


@lru_cache(maxsize=256)
def _told_by(keys: frozenset[str]) -> tuple[tuple[Dialect, ...], bool]:
    """The dialects that these keys mark, and whether any of them names a session or a user."""
    dialects = tuple(dialect for dialect in DIALECTS if not keys.isdisjoint(dialect.markers))
    return dialects, not keys.isdisjoint(_IDENTITY_KEYS)


def _describe(span: Span) -> Facts:
    attributes = span.attributes
    dialects, identified = _told_by(attributes.among(_TELLING_KEYS))
    session = user = ""
    if identified:
        session, user = attributes.text(*_SESSION_KEYS), attributes.text(*_USER_KEYS)
    own = span.scope_name.startswith("spanjudge.") or span.name in _OWN_NAMES
    if own or not dialects:
        return Facts("other", "", "", "", session, user, own)
    requested = responding = ""
    for dialect in dialects:
        models = dialect.models(span)
        requested, responding = requested or models[0], responding or models[1]
    first = dialects[0]
    return Facts(first.role(span), first.name, requested or responding, responding, session, user, False)
