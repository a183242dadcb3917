"""Erasing the text of a trace, a session or a user, in small steps.

Each step is one transaction, which also stores the progress, so any node can go on after a crash. The first
phase finds traces by their spans. The second finds, by their facets, those whose spans have expired.
"""

import asyncio
import time
import uuid
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import orjson

from rules_engine.errors import Invalid, NotFound
from rules_engine.pipeline.pipeline import Pipeline
from rules_engine.pipeline.record import end_unjudged
from rules_engine.pipeline.runtime import Runtime
from rules_engine.pipeline.totals import Totals
from rules_engine.rules.facets import Facet
from rules_engine.rules.fields import COLUMNS
from rules_engine.rules.target import Target, stored_session_id
from rules_engine.schemas.base import Page, Paged, moment
from rules_engine.schemas.security import ErasureOut, NewErasure, Removed
from rules_engine.store import configuration, erasures, evaluations, facets, spans
from rules_engine.store.evaluations import EvaluationQuery
from rules_engine.store.jobs import Job
from rules_engine.store.sql import Tx
from rules_engine.store.tables.security import ErasureRow

#: The traces that one step erases, or about that many.
_STEP = 100
#: A request works on its erasure for this long, and then leaves it to the timed job.
_REQUEST_SECONDS = 2.0
_FACETS = {"sessionId": "session_id", "userId": "user_id"}
_MOST_VERDICTS = 10**7


class _Step(NamedTuple):
    targets: list[Target]
    #: Where the erasure stands afterwards.
    phase: str
    cursor: int = 0


async def create_erasure(pipeline: Pipeline, body: NewErasure, author: str) -> ErasureOut:
    given = {kind: text for kind, text in body.model_dump(by_alias=True).items() if text}
    if len(given) != 1:
        raise Invalid("", "Name whose text to erase by one id", "Give a traceId, a sessionId or a userId.")
    [(kind, subject)], erasure_id, runtime = given.items(), str(uuid.uuid4()), pipeline.runtime
    start = {"phase": "spans", "cursor": 0, "removed": "{}", "created_at": runtime.clock()}
    await pipeline.database.write(
        erasures.add, id=erasure_id, kind=kind, subject=subject, author=author, **start
    )
    deadline, running = time.monotonic() + _REQUEST_SECONDS, True
    while running and time.monotonic() < deadline:
        running = await _advance(runtime, erasure_id)
    return await get_erasure(pipeline, erasure_id)


async def get_erasure(pipeline: Pipeline, erasure_id: str) -> ErasureOut:
    if (row := await pipeline.database.read(erasures.by_id, erasure_id)) is None:
        raise NotFound(f"There is no erasure with the id {erasure_id[:100]!r}.")
    return _erasure_out(row)


async def list_erasures(pipeline: Pipeline, page: Page) -> Paged[ErasureOut]:
    rows, total = await pipeline.database.read(erasures.page, page.limit, page.offset)
    return Paged(data=list(map(_erasure_out, rows)), meta=page.meta(total))


async def run_erasures(runtime: Runtime) -> None:
    """The timed job that finishes every erasure."""
    while erasure_id := await runtime.database.peek(erasures.oldest_running):
        began = time.monotonic()
        await _advance(runtime, erasure_id)
        await asyncio.sleep(time.monotonic() - began)  # Live traffic has at least half of the time.


async def _advance(runtime: Runtime, erasure_id: str) -> bool:
    """Takes one step, and says whether there may be more."""
    row = await runtime.database.peek(erasures.by_id, erasure_id)
    if row is None or row.phase == "done":
        return False
    await runtime.database.write(_take, runtime, row, await runtime.database.read(_next_step, row))
    await runtime.database.peek(runtime.catalogs.load)
    return True


def _next_step(tx: Tx, row: ErasureRow) -> _Step:
    if row.kind == "traceId":
        return _Step([Target("trace", row.subject)], "done")
    if row.phase == "facets":
        held = facets.holders(tx, _value_ids(tx, row), _MOST_VERDICTS) or ()
        ids = sorted(each for each in held if each > row.cursor)[:_STEP]
        targets = [Target.of(each.target, each.trace_id) for each in erasures.targets_of(tx, ids)]
        return _Step(targets, "facets", ids[-1]) if ids else _Step([], "done")
    if row.kind == "sessionId":
        session = Target("session", "", session_id=stored_session_id(row.subject))
        traces = spans.traces_of_session(tx, session.session_id, most=_STEP)
        return _Step([session, *(Target("trace", each) for each in traces)], "spans" if traces else "facets")
    page = spans.arrived_after(tx, row.cursor)
    own = [each.span for each in page if row.subject in COLUMNS["user_id"](each.span)]
    return (
        _Step([Target("trace", span.trace_id) for span in own], "spans", page[-1].id)
        if page
        else _Step([], "facets")
    )


def _take(tx: Tx, runtime: Runtime, read: ErasureRow, step: _Step) -> None:
    if erasures.by_id(tx, read.id, lock=True) != read:
        return  # Another task has taken this step.
    now, removed = runtime.clock(), Counter[str](orjson.loads(read.removed))
    gone = _erase(tx, step.targets, now, removed) if step.targets else set()
    if step.phase == "done" and read.kind in _FACETS:
        erasures.remove_facet_values(tx, _value_ids(tx, read), unless_held=False)
        gone.add((_FACETS[read.kind], read.subject))
    removed["exports"] += erasures.remove_mentions(tx, gone) if gone else 0
    end = {"subject": "", "finished_at": now} if step.phase == "done" else {}
    erasures.change(
        tx, read.id, phase=step.phase, cursor=step.cursor, removed=orjson.dumps(removed).decode(), **end
    )


def _erase(tx: Tx, targets: Sequence[Target], now: float, removed: Counter[str]) -> set[Facet]:
    """Erases the targets' whole traces, and what was said of their sessions. Gives the facets that went."""
    # A new edition, so that every node drops the texts that it holds for calls not yet made.
    configuration.begin_change(tx)
    trace_ids = {target.trace_id for target in targets if target.scope != "session"}
    sessions = {Target("session", "", session_id=each).key for each in erasures.sessions_of(tx, trace_ids)}
    sessions |= {target.key for target in targets if target.scope == "session"}
    keys = sessions | {row.target for row in evaluations.of_traces(tx, trace_ids)}
    rows, totals = evaluations.of_targets(tx, keys, lock=True), Totals(tx)
    for job in {Job(row.connection_id, row.target) for row in rows if row.status == "pending"}:
        end_unjudged(tx, EvaluationQuery(job=job), "skipped", "erased", erasures.ERASED, now)
    for row in rows:
        totals.verdict_changed(row, row.verdict, [])
    totals.write()
    evaluations.change(tx, [{"evaluation": row.id, "facets": "", "facets_due_at": None} for row in rows])
    removed.update(
        erasures.remove_telemetry(tx, trace_ids) | erasures.remove_texts(tx, trace_ids, sessions, rows)
    )
    removed.update(
        evaluations=sum(row.status == "pending" for row in rows), facets=sum(bool(row.facets) for row in rows)
    )
    return erasures.remove_facet_values(
        tx, {each for row in rows for each in facets.ids_in(row.facets)}, unless_held=True
    )


def _value_ids(tx: Tx, row: ErasureRow) -> list[int]:
    return [value.id for value in facets.values(tx, None, [_FACETS[row.kind]], [row.subject])]


def _erasure_out(row: ErasureRow) -> ErasureOut:
    return ErasureOut(
        id=row.id,
        kind=row.kind,
        status="done" if row.phase == "done" else "running",
        author=row.author,
        removed=Removed.model_validate_json(row.removed),
        created_at=moment(row.created_at),
        finished_at=None if row.finished_at is None else moment(row.finished_at),
    )
