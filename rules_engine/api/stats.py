"""The route for a rule's totals and time series."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query

from rules_engine.errors import Invalid
from rules_engine.insights.rule_history import filtered_series
from rules_engine.insights.search import MAX_CANDIDATES
from rules_engine.pipeline.runtime import DAY
from rules_engine.schemas.base import Reply, epoch, moment
from rules_engine.store import counts
from rules_engine.store.counts import HOUR, MINUTE, MINUTES_KEPT_SECONDS, Counts
from rules_engine.store.evaluations import EvaluationQuery
from rules_engine.web.parameters import App, FiltersQuery, query_filters

router = APIRouter(tags=["Rules"])

MAX_POINTS = 2000
_STEPS = (MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 3 * HOUR, 12 * HOUR, 24 * HOUR)
_USUAL_POINTS = 100
_LAST_SECOND = 253402214400
#: What a rule left out has no row, so no filter can be tried on it.
_UNFILTERABLE = ("seen", "matched", "sampled_out", "capped")
_TOO_MANY = f"filters were tried on the newest {MAX_CANDIDATES:,} targets only. Give a shorter period."


class CountsOut(Reply):
    #: These four are null under `filters`.
    seen: int | None
    matched: int | None
    sampled_out: int | None
    capped: int | None
    skipped: int
    declined: int
    failed: int
    scored: int
    unsure: int
    escalated: int
    passed: int
    not_passed: int
    #: Of the scores that passed or did not.
    pass_rate: float | None
    #: The share of what was judged that the pass rate leaves out.
    undecided_share: float | None
    mean_value: float | None
    mean_latency_ms: float | None
    #: Of the replies whose price is known. Null if there were replies, and none had one.
    cost_usd: float | None
    #: Replies that `costUsd` leaves out.
    unpriced: int


class Point(CountsOut):
    start: datetime


class Stats(CountsOut):
    rule_id: str
    start: datetime
    end: datetime
    step_seconds: int
    series: list[Point]
    warnings: list[str]


@router.get("/evaluation-rules/{rule_id}/stats")
async def rule_stats(
    app: App,
    rule_id: str,
    start: datetime | None = None,
    end: datetime | None = None,
    step: Annotated[int | None, Query(alias="stepSeconds", ge=MINUTE, le=2**30, multiple_of=MINUTE)] = None,
    filters: FiltersQuery = None,
) -> Stats:
    """By default, for the last 24 hours. Totals are kept by the minute, and by the hour after two days."""
    (await app.catalog()).rule(rule_id)
    now = app.runtime.clock()
    until = min(max(epoch(end) or 0.0, 0.0), _LAST_SECOND) if end else now
    since = max(epoch(start) or 0.0, 0.0) if start else max(until - DAY, 0.0)
    if since >= until:
        raise Invalid("start", "is not before the end", "Give an earlier start, or a later end.")
    step = step or _step(until - since, HOUR if since < now - MINUTES_KEPT_SECONDS else MINUTE)
    starts = range(int(since) // step * step, int(until) + (until % step > 0), step)
    if len(starts) > MAX_POINTS:
        raise Invalid(
            "stepSeconds", f"gives more than {MAX_POINTS:,} points", "Take longer steps, or leave it out."
        )
    if parsed := query_filters(filters):
        # As the running totals do, the period takes in the whole of its first minute.
        query = EvaluationQuery(rule_id, start=since // MINUTE * MINUTE, end=until)
        found, stopped_early = await app.database.search(filtered_series, query, parsed, step)
    else:
        found, stopped_early = await app.database.read(counts.series, rule_id, since, until, step), False
    unknown: dict[str, Any] = dict.fromkeys(_UNFILTERABLE if parsed else ())
    return Stats(
        rule_id=rule_id,
        start=moment(since),
        end=moment(until),
        step_seconds=step,
        series=[Point(start=moment(at), **_fields(found.get(at, Counts())) | unknown) for at in starts],
        warnings=[_TOO_MANY] if stopped_early else [],
        **_fields(sum(found.values(), Counts())) | unknown,
    )


def _step(seconds: float, least: int) -> int:
    whole_days = int(seconds / _USUAL_POINTS / DAY + 1) * int(DAY)
    return next((step for step in _STEPS if step >= least and seconds / step <= _USUAL_POINTS), whole_days)


def _fields(totals: Counts) -> dict[str, Any]:
    return {name: getattr(totals, name) for name in CountsOut.model_fields} | {"cost_usd": totals.cost}
