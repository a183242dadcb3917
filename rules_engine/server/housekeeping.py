"""Retention, and keeping the running totals small."""

import asyncio
from collections.abc import Callable

from rules_engine.pipeline.runtime import Runtime
from rules_engine.store import counts, holds, retention
from rules_engine.store.clock_repair import SKEW_SECONDS
from rules_engine.store.retention import Cutoff
from rules_engine.store.sql import Tx

_Step = Callable[[Tx, Cutoff, int], int | None]


def interval(runtime: Runtime) -> float:
    """The seconds between runs of `tidy`: things outlive their retention by a tenth at most."""
    kept = (runtime.options.span_retention_seconds, runtime.options.score_retention_seconds)
    return max(1.0, min([60.0, *(seconds / 10 for seconds in kept if seconds)]))


async def tidy(runtime: Runtime, now: float | None = None) -> None:
    """Deletes what has expired by `now`. Each step is a transaction, so ingest waits for one at most."""
    now = runtime.clock() if now is None else now
    options, database = runtime.options, runtime.database
    steps: list[tuple[_Step, float]] = [
        (retention.expire_scores, options.score_retention_seconds),
        (retention.expire_evaluations, options.score_retention_seconds),
        (retention.expire_facets, options.score_retention_seconds),
        (retention.expire_spans, options.span_retention_seconds),
        (retention.expire_logs, options.span_retention_seconds),
    ]
    for step, seconds in steps:
        cutoff, cursor = (
            Cutoff(now - seconds, max(now, runtime.clock()) + SKEW_SECONDS),
            0 if seconds else None,
        )
        while cursor is not None:
            cursor = await database.write(step, cutoff, cursor)
    await database.write(holds.expire, now)
    while await database.write(counts.merge_old_minutes, now, retention.STEP):  # noqa: ASYNC110
        await asyncio.sleep(0)
