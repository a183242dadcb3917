"""Statements on monitoring tests, their results, and the spans that those sample."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import delete, func, insert, literal_column, or_, select, tuple_, update

from rules_engine.store.backfills import Place
from rules_engine.store.sql import Tx, count, fetch, insert_new
from rules_engine.store.tables.suites import RESULTS, SAMPLES, TESTS, MonitorRow, ResultRow, SampledRow
from rules_engine.store.tables.telemetry import SPANS

#: Of each test: more than a year of hourly windows.
RESULTS_KEPT = 10_000

_R, _S, _SPAN = RESULTS.c, SAMPLES.c, SPANS.c
# A literal, not a parameter, so that the partial index applies.
_RUNNING = _R.status == literal_column("'running'")


def tests(tx: Tx) -> list[MonitorRow]:
    """Oldest first."""
    return fetch(tx, MonitorRow, select(TESTS).order_by(TESTS.c.created_at, TESTS.c.id))


def test(tx: Tx, test_id: str, *, lock: bool = False) -> MonitorRow | None:
    """Whatever changes a test or its results takes the lock first."""
    query = select(TESTS).where(TESTS.c.id == test_id)
    return next(iter(fetch(tx, MonitorRow, query.with_for_update() if lock else query)), None)


def add_test(tx: Tx, **columns: Any) -> None:
    tx.execute(insert(TESTS).values(columns))


def change_test(tx: Tx, test_id: str, **columns: Any) -> None:
    tx.execute(update(TESTS).where(TESTS.c.id == test_id).values(columns))


def delete_test(tx: Tx, test_id: str) -> None:
    tx.execute(delete(RESULTS).where(_R.test_id == test_id))
    tx.execute(delete(TESTS).where(TESTS.c.id == test_id))


def add_result(tx: Tx, test: MonitorRow, **columns: Any) -> ResultRow:
    number = test.results + 1
    tx.execute(delete(RESULTS).where(_R.test_id == test.id, _R.number <= number - RESULTS_KEPT))
    change_test(tx, test.id, results=number)
    statement = insert(RESULTS).values(test_id=test.id, number=number, **columns).returning(RESULTS)
    return fetch(tx, ResultRow, statement)[0]


def change_result(tx: Tx, result_id: str, **columns: Any) -> None:
    tx.execute(update(RESULTS).where(_R.id == result_id).values(columns))


def result(tx: Tx, result_id: str) -> ResultRow | None:
    return next(iter(fetch(tx, ResultRow, select(RESULTS).where(_R.id == result_id))), None)


def results(tx: Tx, test_id: str, limit: int, offset: int = 0) -> list[ResultRow]:
    """Newest first."""
    query = select(RESULTS).where(_R.test_id == test_id).order_by(_R.number.desc())
    return fetch(tx, ResultRow, query.limit(limit).offset(offset))


def result_total(tx: Tx, test_id: str) -> int:
    return count(tx, select(_R.number).where(_R.test_id == test_id))


def running(tx: Tx, test_id: str | None = None) -> list[ResultRow]:
    """Each test's oldest first."""
    query = select(RESULTS).where(_RUNNING, *([_R.test_id == test_id] if test_id else []))
    return fetch(tx, ResultRow, query.order_by(_R.test_id, _R.number))


def last_span_id(tx: Tx) -> int:
    return tx.scalar(select(func.max(_SPAN.id))) or 0


def first_start_from(tx: Tx, start: float) -> float | None:
    first: float | None = tx.scalar(select(func.min(_SPAN.started_at)).where(_SPAN.started_at >= start))
    return first


def window_places(tx: Tx, window: ResultRow, after: tuple[float, int] | None, most: int) -> list[Place]:
    """The window's next model calls, by start and id."""
    start, span_id = after or (window.late_from, 0)
    query = select(_SPAN.started_at, _SPAN.id, _SPAN.trace_id, _SPAN.span_id).where(
        _SPAN.started_at >= start,
        _SPAN.started_at < window.window_end,
        tuple_(_SPAN.started_at, _SPAN.id) > (start, span_id),
        # An expression has no index, which leaves the database that of the start.
        _SPAN.id + 0 <= window.last_span_id,
        or_(_SPAN.started_at + 0 >= window.window_start, _SPAN.id + 0 > window.late_after_id),
        _SPAN.role == "call",
    )
    return [Place(*row) for row in tx.execute(query.order_by(_SPAN.started_at, _SPAN.id).limit(most))]


def add_samples(tx: Tx, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        tx.execute(insert_new(tx, SAMPLES), rows)


def samples(tx: Tx, run_id: str, after: tuple[int, str] | None, most: int) -> list[SampledRow]:
    """By draw and target."""
    later = [tuple_(_S.draw, _S.target) > after] if after else []
    query = select(SAMPLES).where(_S.run_id == run_id, *later).order_by(_S.draw, _S.target)
    return fetch(tx, SampledRow, query.limit(most))


def ended_run(tx: Tx) -> str | None:
    """A run that is over, but still has samples."""
    run_id: str | None = tx.scalar(select(func.min(_S.run_id)))
    going_on = set(tx.scalars(select(_R.run_id).where(_RUNNING))) if run_id else set()
    while run_id in going_on:
        run_id = tx.scalar(select(func.min(_S.run_id)).where(_S.run_id > run_id))
    return run_id


def drop_samples(tx: Tx, run_id: str, most: int) -> None:
    if first := samples(tx, run_id, None, most):
        tx.execute(delete(SAMPLES).where(_S.run_id == run_id, _S.draw <= first[-1].draw))
