"""Statements on backfills, on the spans of their periods, and on their evaluations."""

import random
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import case, delete, func, insert, select, tuple_, update

from rules_engine.rules.target import Scope
from rules_engine.store.evaluations import NO_REASON, PENDING, Token
from rules_engine.store.jobs import Job
from rules_engine.store.sql import Tx, chunks, fetch
from rules_engine.store.tables.backfills import BACKFILLS, Backfill
from rules_engine.store.tables.results import SCORES
from rules_engine.store.tables.telemetry import SPANS
from rules_engine.store.tables.work import EVALUATIONS, Evaluation

#: Of a larger period, the ids are not listed but probed.
_MOST_LISTED = 50_000
_PROBES = 20_000

_B, _E, _S = BACKFILLS.c, EVALUATIONS.c, SPANS.c


@dataclass(frozen=True, slots=True)
class Results:
    """What became of a run's evaluations, escalations included."""

    pending: int = 0
    scored: int = 0
    declined: int = 0
    skipped: int = 0
    failed: int = 0
    escalated: int = 0
    #: None when there were replies, and none had a known price.
    cost_usd: float | None = 0.0
    unpriced: int = 0


@dataclass(frozen=True, slots=True)
class Place:
    """Where a span stands in a period's order."""

    started_at: float
    id: int
    trace_id: str
    span_id: str


def add(tx: Tx, row: Mapping[str, Any], keep_finished: int) -> None:
    tx.execute(insert(BACKFILLS), row)
    finished = select(_B.id).where(_B.finished_at.is_not(None)).order_by(_B.finished_at.desc())
    tx.execute(delete(BACKFILLS).where(_B.id.in_(list(tx.scalars(finished.offset(keep_finished))))))


def by_id(tx: Tx, run_id: str, *, lock: bool = False) -> Backfill | None:
    query = select(BACKFILLS).where(_B.id == run_id)
    return next(iter(fetch(tx, Backfill, query.with_for_update() if lock else query)), None)


def newest(tx: Tx) -> list[Backfill]:
    return fetch(tx, Backfill, select(BACKFILLS).order_by(_B.created_at.desc(), _B.id))


def active(tx: Tx) -> list[Backfill]:
    """Oldest first."""
    query = select(BACKFILLS).where(_B.finished_at.is_(None)).order_by(_B.created_at, _B.id)
    return fetch(tx, Backfill, query)


def change(tx: Tx, run_id: str, /, **columns: Any) -> None:
    """A run that has finished in the meantime is left alone."""
    tx.execute(update(BACKFILLS).where(_B.id == run_id, _B.finished_at.is_(None)).values(columns))


def remove(tx: Tx, run_id: str) -> None:
    tx.execute(delete(BACKFILLS).where(_B.id == run_id))


def places_after(tx: Tx, cursor: tuple[float, int], end: float, most: int) -> list[Place]:
    """Oldest first."""
    later = (_S.started_at >= cursor[0], tuple_(_S.started_at, _S.id) > cursor, _S.started_at < end)
    query = select(_S.started_at, _S.id, _S.trace_id, _S.span_id).where(*later)
    return [Place(*row) for row in tx.execute(query.order_by(_S.started_at, _S.id).limit(most))]


def sample_places(tx: Tx, start: float, end: float, most: int) -> tuple[list[Place], int]:
    """A uniform sample of a period's spans, and how many it has: above 50,000, roughly."""
    chance = random.Random(0)
    within = select(_S.id).where(_S.started_at >= start, _S.started_at < end)
    ids = list(tx.scalars(within.limit(_MOST_LISTED)))
    total = len(ids)
    if total == _MOST_LISTED:
        every = range(tx.scalar(select(func.min(_S.id))) or 0, (tx.scalar(select(func.max(_S.id))) or 0) + 1)
        # Adding 0 keeps the planner on the primary key.
        probe = select(_S.id).where(_S.started_at + 0 >= start, _S.started_at + 0 < end)
        probed = chunks(sorted(chance.sample(every, _PROBES)))
        hits = [found for chunk in probed for found in tx.scalars(probe.where(_S.id.in_(chunk)))]
        ids, total = hits or ids, max(total, round(len(hits) / _PROBES * len(every)))
    query = select(_S.started_at, _S.id, _S.trace_id, _S.span_id)
    chosen = chunks(chance.sample(sorted(ids), min(most, len(ids))))
    return [Place(*row) for chunk in chosen for row in tx.execute(query.where(_S.id.in_(chunk)))], total


def places_of(tx: Tx, trace_id: str, span_id: str, start: float, end: float) -> list[Place]:
    """The span's place if it is in the period, and otherwise none."""
    query = select(_S.started_at, _S.id, _S.trace_id, _S.span_id)
    rows = tx.execute(query.where(_S.trace_id == trace_id, _S.span_id == span_id))
    return [place for place in (Place(*row) for row in rows) if start <= place.started_at < end]


def first_span_ids(tx: Tx, scope: Scope, keys: Iterable[str], start: float) -> set[int]:
    """For each trace or session, the row id of the first of its spans that starts at `start` or later."""
    column = _S.session_id if scope == "session" else _S.trace_id
    rank = func.row_number().over(partition_by=column, order_by=(_S.started_at, _S.id)).label("rank")
    found: set[int] = set()
    for chunk in chunks(keys):
        ranked = select(_S.id, rank).where(column.in_(chunk), _S.started_at + 0 >= start).subquery()
        found.update(tx.scalars(select(ranked.c.id).where(ranked.c.rank == 1)))
    return found


def pending(tx: Tx, run_id: str) -> list[Evaluation]:
    """A run keeps only a few hundred of them."""
    return fetch(tx, Evaluation, select(EVALUATIONS).where(_E.run_id == run_id, PENDING))


def waive_tokens(tx: Tx, run_id: str, rule_ids: Collection[str], now: float) -> list[Job]:
    """Frees a run's evaluations under these rules from the rules' caps."""
    statement = (
        update(EVALUATIONS)
        .where(_E.run_id == run_id, PENDING, _E.token != Token.SETTLED.value, _E.rule_id.in_(rule_ids))
        .values(token=Token.SETTLED.value, not_before=now, **NO_REASON)
        .returning(_E.connection_id, _E.target, _E.priority, _E.not_before)
    )
    return [Job(*row) for row in tx.execute(statement)]


def mark_escalated(tx: Tx, evaluation_ids: Iterable[int]) -> None:
    for chunk in chunks(evaluation_ids):
        tx.execute(update(SCORES).where(SCORES.c.evaluation_id.in_(chunk)).values(escalated=True))


def results(tx: Tx, run_id: str) -> Results:
    """Reads every evaluation of the run."""
    escalations = func.count(case((_E.origin == "escalation", 1)))
    query = select(_E.status, func.count(), escalations, func.count(_E.cost_usd), func.sum(_E.cost_usd))
    rows = tx.execute(query.where(_E.run_id == run_id).group_by(_E.status)).all()
    counts = {"failed" if status == "error" else status: total for status, total, *_ in rows}
    costs = [cost for *_, cost in rows if cost is not None]
    unpriced = sum(total - priced for status, total, _, priced, _ in rows if status in ("scored", "declined"))
    return Results(
        **counts,
        escalated=sum(row[2] for row in rows),
        cost_usd=None if unpriced and not costs else float(sum(costs)),
        unpriced=unpriced,
    )
