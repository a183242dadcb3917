"""Routes for backfills."""

import math
from dataclasses import asdict
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import Field

from rules_engine.backfills import runs as backfill_runs
from rules_engine.backfills.estimate import estimate
from rules_engine.backfills.picks import MICROSECONDS, Order
from rules_engine.backfills.running import MAX_CONCURRENT
from rules_engine.config.editing import edit
from rules_engine.schemas.base import Listed, Name, NewBody, Reply, moment, required
from rules_engine.store import backfills
from rules_engine.store.backfills import Results
from rules_engine.store.counts import HOUR
from rules_engine.store.tables.backfills import Backfill
from rules_engine.web.parameters import App

router = APIRouter(prefix="/v2/backfills", tags=["Backfills"])


class NewBackfill(NewBody):
    name: Name | None = Field(None, description="Required, but for an estimate")
    evaluator_ids: Annotated[list[Name], Field(max_length=100, description="The ids of rules")]
    start_time: int = Field(description="Microseconds since 1970, on the spans' own start times")
    end_time: int
    sample_rate: float | None = Field(None, description="In place of the rules' rates and caps. By default 1")
    bucket_seconds: int | None = Field(
        None, description="The unit of progress. By default, and at least, 3600"
    )
    filters: Any = Field(None, description="Besides each rule's own, and in the same shape")

    def as_order(self) -> Order:
        return Order(
            self.name or "",
            list(dict.fromkeys(self.evaluator_ids)),
            self.start_time,
            self.end_time,
            1.0 if self.sample_rate is None else self.sample_rate,
            self.bucket_seconds or HOUR,
            self.filters,
        )


class BackfillConfig(Reply):
    name: str
    evaluator_ids: list[str]
    start_time: int
    end_time: int
    sample_rate: float
    bucket_seconds: int
    filters: Any


class BackfillOut(Reply):
    id: str
    #: queued, running, completed, cancelled or failed.
    status: str
    #: What an active run waits for, if anything.
    status_reason: str
    error: str
    config: BackfillConfig
    total_buckets: int
    completed_buckets: int
    #: From 0 to 1.
    progress: float
    #: Of the period. Null while the run is queued.
    total_spans: int | None
    already_judged: int
    #: Evaluations, with the escalations among them.
    pending: int
    scored: int
    declined: int
    skipped: int
    failed: int
    escalated: int
    cost_usd: float | None
    #: Replies that `costUsd` leaves out.
    unpriced: int
    created_at: datetime
    updated_at: datetime
    finished_at: datetime | None

    @classmethod
    def of(cls, run: Backfill) -> "BackfillOut":
        order = Order(**run.request)
        length = order.end_microseconds - order.start_microseconds
        buckets = math.ceil(length / (order.bucket_seconds * MICROSECONDS))
        read = buckets if run.pass_read else (run.cursor_time - order.start) // order.bucket_seconds
        done, failed = run.status == "completed", run.status == "failed"
        behind = int((run.pass_number * buckets + read) / len(run.passes))
        return cls(
            id=run.id,
            status=run.status,
            status_reason="" if failed else run.reason,
            error=run.reason if failed else "",
            config=BackfillConfig(
                name=order.name,
                evaluator_ids=list(order.rule_ids),
                start_time=order.start_microseconds,
                end_time=order.end_microseconds,
                sample_rate=order.sample_rate,
                bucket_seconds=order.bucket_seconds,
                filters=order.filters,
            ),
            total_buckets=buckets,
            completed_buckets=buckets if done else min(behind, buckets - 1),
            progress=1.0 if done else _progress(run),
            total_spans=run.total_spans,
            already_judged=run.already_judged,
            created_at=moment(run.created_at),
            updated_at=moment(run.updated_at),
            finished_at=None if run.finished_at is None else moment(run.finished_at),
            **run.results,
        )


class StartedBackfill(BackfillOut):
    #: Oodle adds the rules whose scores a code rule reads. No rule here reads scores.
    also_runs: list[Any] = Field(default_factory=list)


class BackfillList(Listed[BackfillOut]):
    #: How many are queued or running.
    active: int
    max_concurrent: int = MAX_CONCURRENT


class Deleted(Reply):
    id: str


class RuleEstimateOut(Reply):
    rule_id: str
    name: str
    matched: int
    already_judged: int
    to_judge: int
    to_skip: int
    cost_usd: float | None


class EscalationEstimateOut(Reply):
    rule_id: str
    name: str
    calls: int | None
    cost_usd: float | None
    max_calls: int
    max_cost_usd: float | None


class EstimateOut(Reply):
    spans: int
    exact: bool
    calls: int
    cost_usd: float | None
    rules: list[RuleEstimateOut]
    escalations: list[EscalationEstimateOut]


@router.get("")
async def list_backfills(app: App) -> BackfillList:
    """Newest first."""
    runs = await app.database.read(backfills.newest)
    return BackfillList(
        data=[BackfillOut.of(run) for run in runs], active=sum(run.finished_at is None for run in runs)
    )


@router.post("")
async def create_backfill(app: App, body: NewBackfill) -> StartedBackfill:
    required(body.name, "name", "Give the backfill a name.")
    runtime = app.runtime
    run = await app.database.write(
        lambda tx: backfill_runs.start(tx, runtime.catalogs.load(tx), body.as_order(), runtime.clock())
    )
    return StartedBackfill(**dict(BackfillOut.of(run)))


@router.post("/estimate")
async def estimate_backfill(app: App, body: NewBackfill) -> EstimateOut:
    """The calls and cost of the backfill that this body would create. An unknown price is null."""
    return EstimateOut.model_validate(
        asdict(await estimate(app.runtime, await app.catalog(), body.as_order()))
    )


@router.get("/{backfill_id}")
async def get_backfill(app: App, backfill_id: str) -> BackfillOut:
    return BackfillOut.of(await app.database.peek(backfill_runs.find, backfill_id))


@router.post("/{backfill_id}/cancel")
async def cancel_backfill(app: App, backfill_id: str) -> BackfillOut:
    """Its scores stay. What it had not yet judged is left for a later backfill."""
    # As an edit, because that also stops the calls that are planned and wait for their turn.
    return BackfillOut.of(
        await edit(app, lambda editor: backfill_runs.cancel(editor.tx, backfill_id, editor.now))
    )


@router.delete("/{backfill_id}")
async def delete_backfill(app: App, backfill_id: str) -> Deleted:
    """Its scores stay."""
    await app.database.write(backfill_runs.delete, backfill_id)
    return Deleted(id=backfill_id)


def _progress(run: Backfill) -> float:
    """The share of the period that is read, less the share of its evaluations that are not done."""
    results = Results(**run.results)
    read = min(run.read_spans / max((run.total_spans or 0) * len(run.passes), 1), 1.0)
    left = results.pending + (results.skipped if run.finished_at else 0)
    total = results.pending + results.scored + results.declined + results.skipped + results.failed
    return min(round(read * (1 - left / max(total, 1)), 4), 0.99)
