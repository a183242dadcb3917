"""Spans and traces on the wire."""

from datetime import datetime
from typing import Any

from pydantic import Field

from rules_engine.schemas.base import Listed, Reply
from rules_engine.schemas.evaluations import TargetOut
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
    #: With `variables=true`, for a model call: the start of its question and reply.
    texts: dict[str, Any] | None = Field(None, exclude_if=lambda value: value is None)
    outcomes: list[OutcomeOut]


class TraceOut(Reply):
    trace_id: str
    spans: list[ExplainedSpan]
    #: True when the trace has more spans than are shown.
    truncated: bool
    scores: list[ScoreOut]
    #: Under the rules on whole traces and sessions.
    outcomes: list[OutcomeOut]


class TargetRow(TargetOut):
    """A span, trace or session in a list."""

    name: str
    service_name: str | None
    #: The application's.
    model: str | None
    started_at: datetime
    failed: bool
    #: The start of its question and reply. Null when it is too large for a list.
    texts: dict[str, Any] | None
    scores: list[ScoreOut]
    #: Under the rule that was asked about.
    outcome: OutcomeOut | None


class TargetRows(Listed[TargetRow]):
    #: How many were looked at.
    searched: int
    #: Send it as `before` for older ones. Null at the end.
    before: int | None


class TurnOut(Reply):
    """A message of the user, and the messages that followed it, in the shape of the GenAI conventions."""

    number: int
    messages: list[dict[str, Any]]
    #: The trace that answered it, if that is stored, and the scores in that trace.
    trace_id: str | None
    scores: list[ScoreOut]


class SessionScore(ScoreOut):
    #: The judge saw the turns from the first to this one. Null once its spans are gone.
    last_turn: int | None


class SessionOut(Reply):
    session_id: str
    system: str
    turns: list[TurnOut]
    scores: list[SessionScore]
    outcomes: list[OutcomeOut]
