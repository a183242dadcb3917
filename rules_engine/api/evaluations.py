"""Routes for the execution log and the verdicts of chains."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Path, Query

from rules_engine.insights.explain import reason_of
from rules_engine.insights.rule_history import find_verdicts
from rules_engine.insights.verdicts import ChainVerdict, chain_verdicts
from rules_engine.pipeline.reopen import retry
from rules_engine.rules.reasons import ReasonCode
from rules_engine.rules.target import Scope, Target
from rules_engine.schemas.base import Meta, Page, Paged, Reply, epoch, moment
from rules_engine.store import evaluations, scores
from rules_engine.store.catalog import Catalog
from rules_engine.store.evaluations import EvaluationQuery, Status
from rules_engine.store.sql import Tx
from rules_engine.store.tables.results import Score
from rules_engine.store.tables.work import Evaluation
from rules_engine.web.parameters import App, FiltersQuery, SpanIdQuery, TraceIdQuery, paging, query_filters

router = APIRouter(tags=["Evaluations"])

#: A count stops this far past the page.
_MAX_COUNTED = 50_000


class TargetOut(Reply):
    scope: Scope
    trace_id: str
    span_id: str | None
    session_id: str | None


def target_fields(target: Target) -> dict[str, object]:
    ids = {"span_id": target.span_id or None, "session_id": target.session_id or None}
    return {"scope": target.scope, "trace_id": target.trace_id, **ids}


class EvaluationOut(TargetOut):
    id: int
    rule_id: str
    revision: int
    origin: str
    status: Status
    reason: str
    reason_code: ReasonCode
    attempts: int
    score_id: str | None
    cost_usd: float | None
    created_at: datetime
    #: When a pending evaluation is due.
    not_before: datetime | None
    finished_at: datetime | None

    @classmethod
    def of(cls, row: Evaluation, catalog: Catalog, score: Score | None) -> "EvaluationOut":
        copied = ("id", "rule_id", "revision", "origin", "status", "attempts", "cost_usd")
        code, reason = reason_of(row, catalog, score)
        return cls.model_validate(
            {
                **target_fields(Target.of(row.target, row.trace_id)),
                **{name: getattr(row, name) for name in copied},
                "reason": reason,
                "reason_code": code,
                "score_id": score.id if score and not score.status else None,
                "created_at": moment(row.created_at),
                "not_before": moment(row.not_before) if row.finished_at is None else None,
                "finished_at": None if row.finished_at is None else moment(row.finished_at),
            }
        )


class VerdictOut(TargetOut):
    passed: bool | None
    #: A rule's id.
    decided_by: str | None
    pending: bool
    labelled: bool

    @classmethod
    def of(cls, verdict: ChainVerdict) -> "VerdictOut":
        copied = {name: getattr(verdict, name) for name in ("passed", "decided_by", "pending", "labelled")}
        return cls.model_validate(target_fields(verdict.target) | copied)


@router.get("/evaluations")
async def list_evaluations(
    app: App,
    page: Annotated[Page, paging(2000)],
    rule_id: Annotated[str | None, Query(alias="ruleId")] = None,
    trace_id: TraceIdQuery = None,
    span_id: SpanIdQuery = None,
    status: Status | None = None,
    start: datetime | None = None,
    end: datetime | None = None,
) -> Paged[EvaluationOut]:
    """Newest first."""
    ids = (rule_id or None, trace_id or None, span_id or None)
    query, catalog = EvaluationQuery(*ids, status, start=epoch(start), end=epoch(end)), await app.catalog()

    def read(tx: Tx) -> Paged[EvaluationOut]:
        rows = evaluations.page(tx, query, page.limit, page.offset)
        found = scores.of_evaluations(tx, [row.id for row in rows])
        data = [EvaluationOut.of(row, catalog, found.get(row.id)) for row in rows]
        return Paged(data=data, meta=_meta(tx, query, page))

    return await app.database.read(read)


@router.post("/evaluations/{evaluation_id}/retry")
async def retry_evaluation(app: App, evaluation_id: Annotated[int, Path(ge=0, lt=2**63)]) -> EvaluationOut:
    """Makes a failed or skipped evaluation pending again, under its rule as it is now."""
    row = await app.database.write(retry, app.runtime, evaluation_id)
    return EvaluationOut.of(row, await app.catalog(), None)


@router.get("/verdicts")
async def list_verdicts(
    app: App,
    page: Annotated[Page, paging(2000)],
    rule_id: Annotated[str, Query(alias="ruleId")],
    trace_id: TraceIdQuery = None,
    span_id: SpanIdQuery = None,
    passed: bool | None = None,
    start: datetime | None = None,
    end: datetime | None = None,
    filters: FiltersQuery = None,
) -> Paged[VerdictOut]:
    """One row for each target that the rule admitted, newest first, for the chain that starts at the rule."""
    catalog = await app.catalog()
    has_rounds = catalog.rule(rule_id).rule.scope != "span"
    query = EvaluationQuery(
        rule_id,
        trace_id or None,
        span_id or None,
        latest_rounds=has_rounds,
        start=epoch(start),
        end=epoch(end),
    )
    parsed = query_filters(filters)
    if parsed or passed is not None:
        found = await app.database.search(
            find_verdicts, catalog, query, parsed, passed, page.limit, page.offset
        )
        meta = page.meta(found.total, exact=found.exact, stopped_early=found.stopped_early)
        return Paged(data=[VerdictOut.of(verdict) for verdict in found.items], meta=meta)

    def read(tx: Tx) -> Paged[VerdictOut]:
        verdicts = chain_verdicts(tx, catalog, rule_id, evaluations.page(tx, query, page.limit, page.offset))
        return Paged(data=[VerdictOut.of(one) for one in verdicts], meta=_meta(tx, query, page))

    return await app.database.read(read)


def _meta(tx: Tx, query: EvaluationQuery, page: Page) -> Meta:
    """The backlog is always counted in full."""
    most = None if query.status == "pending" else page.offset + page.limit + _MAX_COUNTED
    total = evaluations.total(tx, query, most)
    return page.meta(total, exact=total != most)
