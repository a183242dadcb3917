"""Routes for spans and traces."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter

from rules_engine.api.scores import ScoreOut
from rules_engine.insights.explain import Explanation, report_trace
from rules_engine.insights.search import find_spans
from rules_engine.rules.target import Target
from rules_engine.schemas.base import Id, Page, Paged, Reply, epoch, moment
from rules_engine.spans.reading import describe
from rules_engine.store.spans import SpanQuery, StoredSpan
from rules_engine.store.sql import Tx
from rules_engine.web.parameters import App, FiltersQuery, TraceIdQuery, paging, query_filters

router = APIRouter(tags=["Spans"])

_STATUSES = {1: "ok", 2: "error"}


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
    #: True when the reply would be too large with every span whole, so this one's attributes are cut short.
    abridged: bool


class OutcomeOut(Reply):
    rule_id: str
    rule_name: str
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


@router.get("/spans")
async def list_spans(
    app: App,
    page: Annotated[Page, paging(1000)],
    start: datetime | None = None,
    end: datetime | None = None,
    trace_id: TraceIdQuery = None,
    filters: FiltersQuery = None,
) -> Paged[SpanOut]:
    """By their own start time, newest first."""
    query, parsed = SpanQuery(epoch(start), epoch(end), trace_id or None), query_filters(filters)

    def read(tx: Tx) -> Paged[SpanOut]:
        found = find_spans(tx, query, parsed, page.limit, page.offset)
        meta = page.meta(found.total, exact=found.exact, stopped_early=found.stopped_early)
        return Paged(data=[SpanOut(**_span_fields(one)) for one in found.items], meta=meta)

    return await (app.database.search if parsed else app.database.read)(read)


@router.get("/traces/{trace_id}")
async def get_trace(app: App, trace_id: Id) -> TraceOut:
    """The trace with its scores and, for each span and rule, what happened and why."""

    def read(tx: Tx) -> TraceOut:
        report = report_trace(tx, app.runtime, trace_id)
        explained = dict(report.explanations)
        spans = []
        for one in report.spans:
            target = Target("span", trace_id, one.span.span_id)
            spans.append(
                ExplainedSpan(**_span_fields(one), outcomes=_outcomes(target, explained.pop(target)))
            )
        return TraceOut(
            trace_id=trace_id,
            spans=spans,
            truncated=report.truncated,
            scores=ScoreOut.all_of(tx, report.scores),
            outcomes=[outcome for whole, group in explained.items() for outcome in _outcomes(whole, group)],
        )

    return await app.database.read(read)


def _outcomes(target: Target, explanations: Iterable[Explanation]) -> list[OutcomeOut]:
    return [
        OutcomeOut(
            rule_id=one.rule_id,
            rule_name=one.rule_name,
            outcome=one.outcome,
            reason=one.reason,
            reason_code=one.code if one.evaluation else one.outcome,
            evaluation_id=one.evaluation.id if one.evaluation else None,
            score_id=one.score.id if one.score and not one.score.status else None,
            session_id=target.session_id or None,
        )
        for one in explanations
    ]


def _span_fields(stored: StoredSpan) -> dict[str, Any]:
    span, facts = stored.span, describe(stored.span)
    service = span.resource.get("service.name")
    return {
        **{
            name: getattr(span, name)
            for name in ("trace_id", "span_id", "name", "scope_name", "status_message")
        },
        "parent_span_id": span.parent_id or None,
        "role": facts.role,
        "service_name": None if service is None else str(service),
        "model": facts.model or facts.response_model or None,
        "session_id": facts.session_id or None,
        "user_id": facts.user_id or None,
        "status": _STATUSES.get(span.status_code, "unset"),
        "start_time": moment(span.start_ns / 1e9),
        "end_time": moment(span.end_ns / 1e9),
        "duration_ms": (span.end_ns - span.start_ns) / 1e6,
        "arrived_at": moment(stored.arrived_at),
        "attributes": dict(span.attributes),
        "resource": dict(span.resource),
        "abridged": stored.abridged,
    }
