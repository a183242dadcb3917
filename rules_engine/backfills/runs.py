"""Starting, ending and deleting backfills."""

import uuid
from collections import defaultdict
from dataclasses import asdict

from rules_engine.backfills.picks import MICROSECONDS, Order
from rules_engine.errors import Invalid, NotFound
from rules_engine.pipeline.record import end_unjudged
from rules_engine.pipeline.runtime import DAY
from rules_engine.rules.filters import parse_filters
from rules_engine.store import backfills
from rules_engine.store.backfills import Results
from rules_engine.store.catalog import Catalog
from rules_engine.store.counts import HOUR
from rules_engine.store.evaluations import EvaluationQuery
from rules_engine.store.sql import Tx
from rules_engine.store.tables.backfills import Backfill

MAX_DAYS = 90
MAX_ACTIVE = 100
#: Older finished runs are deleted. Their scores stay.
MAX_KEPT = 200

#: A client whose clock is a little ahead still means "until now".
_CLOCK_SKEW_SECONDS = 60
#: In microseconds, early in 1973. The present in milliseconds is far below it.
_EARLIEST = 10**14


def check_order(order: Order, catalog: Catalog, now: float) -> None:
    if not order.rule_ids:
        raise Invalid("evaluatorIds", "is required", "Give the id of at least one rule.")
    for rule_id in order.rule_ids:
        revision = catalog.rules.get(rule_id)
        if revision is None or revision.rule.test_id:
            raise Invalid("evaluatorIds", f"there is no rule {rule_id!r}", "Give the ids of rules.")
        if not revision.rule.enabled:
            problem = f"the rule {revision.rule.name!r} is paused"
            raise Invalid("evaluatorIds", problem, "A paused rule calls no judge: resume it first.")
        if revision.rule.connection_id not in catalog.connections:
            problem = f"the connection of the rule {revision.rule.name!r} was deleted"
            raise Invalid("evaluatorIds", problem, "Give the rule another.")
    _check_period(order, now)
    if not 0 < order.sample_rate <= 1:
        problem = f"{order.sample_rate:g} is not a fraction above 0 and at most 1"
        raise Invalid("sampleRate", problem, "For 25%, write 0.25.")
    parse_filters(order.filters)


def start(tx: Tx, catalog: Catalog, order: Order, now: float) -> Backfill:
    check_order(order, catalog, now)
    if len(backfills.active(tx)) >= MAX_ACTIVE:
        raise Invalid("", f"{MAX_ACTIVE} backfills are already queued or running", "Wait, or cancel one.")
    run_id = str(uuid.uuid4())
    row = {
        "id": run_id,
        "status": "queued",
        "reason": "",
        "request": asdict(order),
        "passes": _passes(order, catalog),
        "cursor_time": order.start,
        "pass_read": False,
        "results": asdict(Results()),
        "created_at": now,
        "updated_at": now,
    }
    backfills.add(tx, row, MAX_KEPT)
    return find(tx, run_id)


def find(tx: Tx, run_id: str, *, lock: bool = False) -> Backfill:
    if (run := backfills.by_id(tx, run_id, lock=lock)) is None:
        raise NotFound(f"There is no backfill with the id {run_id[:100]!r}.")
    return run


def cancel(tx: Tx, run_id: str, now: float) -> Backfill:
    if (run := find(tx, run_id, lock=True)).finished_at is not None:
        raise Invalid("", f"The backfill has already finished: its status is {run.status}.")
    finish(tx, run_id, "cancelled", now)
    return find(tx, run_id)


def finish(tx: Tx, run_id: str, status: str, now: float, reason: str = "") -> None:
    """Evaluations that still wait are skipped, so that a later backfill picks them up."""
    why = "The backfill was cancelled." if status == "cancelled" else "The backfill ended before its turn."
    end_unjudged(tx, EvaluationQuery(run_id=run_id), "skipped", "cancelled", why, now)
    results = asdict(backfills.results(tx, run_id))
    backfills.change(
        tx, run_id, status=status, reason=reason, results=results, updated_at=now, finished_at=now
    )


def delete(tx: Tx, run_id: str) -> None:
    if (run := find(tx, run_id, lock=True)).finished_at is None:
        raise Invalid("", f"The backfill is {run.status}", "Cancel it first.")
    backfills.remove(tx, run_id)


def _check_period(order: Order, now: float) -> None:
    unit = f"Give microseconds since 1970: it is now {int(now * MICROSECONDS)}."
    for field, time in (("startTime", order.start_microseconds), ("endTime", order.end_microseconds)):
        if time < _EARLIEST:
            raise Invalid(field, f"{time} is too early to be in microseconds", unit)
        if time / MICROSECONDS > now + _CLOCK_SKEW_SECONDS:
            raise Invalid(field, "is in the future", unit if time > now * MICROSECONDS * 2 else "")
    length = order.end_microseconds - order.start_microseconds
    if length <= 0:
        raise Invalid("startTime", "is not before the end", "Give an earlier start, or a later end.")
    if length > MAX_DAYS * DAY * MICROSECONDS:
        raise Invalid("startTime", f"the period is longer than {MAX_DAYS} days", "Split it.")
    if order.bucket_seconds < HOUR:
        raise Invalid("bucketSeconds", f"is less than {HOUR}", "Leave it out: it only measures progress.")
    if length < order.bucket_seconds * MICROSECONDS:
        problem = f"the period is shorter than one bucket of {order.bucket_seconds:,} seconds"
        raise Invalid("startTime", problem, "Give an earlier start.")


def _passes(order: Order, catalog: Catalog) -> list[list[str]]:
    """A rule waits for a later pass than the named rules above it, whose findings it needs."""
    chains = [catalog.chains.depths(rule_id) for rule_id in order.rule_ids]
    by_depth = defaultdict(list)
    for rule_id in order.rule_ids:
        by_depth[max(depths.get(rule_id, 0) for depths in chains)].append(rule_id)
    return [by_depth[depth] for depth in sorted(by_depth)]
