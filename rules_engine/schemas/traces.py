"""Spans and traces on the wire."""

from datetime import datetime
from typing import Any

from rules_engine.schemas.base import Reply
from rules_engine.schemas.scores import ScoreOut


class SpanOut(Reply):
    trace_id: str
    span_id: str
    parent_span_id: str | None
    name: str
    #: call, embedding, retriever, tool or other.
    role: str
    service_name: str | None
    scope_name: str
    model: str | None
    session_id: str | None
    user_id: str | None
    status: str
    status_message: str
    start_time: datetime
    end_time: datetime
    duration_ms: float
    arrived_at: datetime
    attributes: dict[str, Any]
    resource: dict[str, Any]
    #: True when the reply would be too large with every span whole, so its attributes are cut short.
    abridged: bool


class OutcomeOut(Reply):
    rule_id: str
    rule_name: str
    #: An evaluation's status or, with none: paused, filtered, sampled_out, capped, not_escalated,
    #: settling, before_rule or expired.
    outcome: str
    reason: str
    #: Where there is no evaluation, the same as `outcome`.
    reason_code: str
    evaluation_id: int | None
    score_id: str | None
    #: For a rule on sessions.
    session_id: str | None


class ExplainedSpan(SpanOut):
    outcomes: list[OutcomeOut]


class TraceOut(Reply):
    trace_id: str
    spans: list[ExplainedSpan]
    #: True when the trace has more spans than are shown.
    truncated: bool
    scores: list[ScoreOut]
    #: Under the rules on whole traces and sessions.
    outcomes: list[OutcomeOut]
