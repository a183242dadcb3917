"""Statements on spans and their log records."""

import hashlib
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any

import zstandard
from sqlalchemy import ColumnElement, Executable, Select, bindparam, select, tuple_

from rules_engine.rules.target import stored_session_id
from rules_engine.spans.log_record import LogRecord
from rules_engine.spans.reading import describe
from rules_engine.spans.span import Span
from rules_engine.store.sql import Tx, chunks, count, insert_new, is_postgres
from rules_engine.store.tables.telemetry import LOGS, SPANS

SpanIds = tuple[str, str]

LONGEST_SCOPE_NAME = 200
_COLUMNS = (
    "arrived_at, trace_id, span_id, started_at, ended_at, parent_id, role, scope_name, session_id, payload"
)
#: Few sizes, so that each statement is prepared once.
_INSERT_SIZES = (256, 64, 16, 4, 1)
_STORED = select(SPANS.c.id, SPANS.c.arrived_at, SPANS.c.payload)
_IN_TRACES = SPANS.c.trace_id.in_(bindparam("traces", expanding=True))
_BY_IDS = _STORED.where(_IN_TRACES, SPANS.c.span_id.in_(bindparam("spans", expanding=True)))
_LOGS_BY_TRACE = select(LOGS.c.payload).where(LOGS.c.trace_id.in_(bindparam("traces", expanding=True)))


class _Codec(threading.local):
    """A zstd context may serve one thread only."""

    def __init__(self) -> None:
        compressor = zstandard.ZstdCompressor(level=1)
        self.compress, self.compress_each = compressor.compress, compressor.multi_compress_to_buffer
        self.decompress = zstandard.ZstdDecompressor().decompress


_codec = _Codec()


@dataclass(frozen=True, slots=True)
class StoredSpan:
    id: int
    arrived_at: float
    span: Span


@dataclass(frozen=True, slots=True)
class SpanQuery:
    """What SQL can narrow a search by. Filters are left to the matcher."""

    #: On the span's own start time.
    start: float | None = None
    end: float | None = None
    trace_id: str | None = None
    calls_only: bool = False


def rows_of(spans: Sequence[Span]) -> list[tuple[Any, ...]]:
    """The spans' rows but for their arrival, made ahead so that the write transaction stays short."""
    if not spans:
        return []
    # In one call, because the library gives up the GIL at each and must then queue for it.
    payloads = _codec.compress_each([span.to_bytes() for span in spans])
    return [
        (
            span.trace_id,
            span.span_id,
            span.start_ns / 1e9,
            span.end_ns / 1e9,
            span.parent_id,
            (facts := describe(span)).role,
            span.scope_name[:LONGEST_SCOPE_NAME],
            stored_session_id(facts.session_id) if facts.session_id else None,
            payloads[index].tobytes(),
        )
        for index, span in enumerate(spans)
    ]


def add(tx: Tx, rows: Sequence[tuple[Any, ...]], now: float) -> set[SpanIds]:
    """Stores the spans that are not there yet, and returns their ids."""
    new: set[SpanIds] = set()
    start = 0
    for size in _INSERT_SIZES:
        while len(rows) - start >= size:
            new.update(_add_some(tx, rows[start : start + size], now))
            start += size
    return new


def _add_some(tx: Tx, rows: Sequence[tuple[Any, ...]], now: float) -> Iterable[SpanIds]:
    """These go to the driver directly: SQLAlchemy's handling of the parameters costs more than the insert."""
    values = tuple(chain.from_iterable([(now, *row) for row in rows]))
    if is_postgres(tx):
        returning = f"{_insert(len(rows), '%s')} RETURNING trace_id, span_id"
        return map(tuple, tx.exec_driver_sql(returning, values).all())
    # SQLite's driver queues for the GIL at every row that it returns. Its one writer's rows are the last.
    added = tx.exec_driver_sql(_insert(len(rows), "?"), values).rowcount
    if added == len(rows):
        return [row[:2] for row in rows]
    last = select(SPANS.c.trace_id, SPANS.c.span_id).order_by(SPANS.c.id.desc()).limit(added)
    return map(tuple, tx.execute(last).all())


@cache
def _insert(size: int, mark: str) -> str:
    row = f"({', '.join([mark] * len(_COLUMNS.split()))})"
    return f"INSERT INTO spans ({_COLUMNS}) VALUES {', '.join([row] * size)} ON CONFLICT DO NOTHING"


def by_ids(tx: Tx, wanted: Iterable[SpanIds]) -> dict[SpanIds, StoredSpan]:
    found: dict[SpanIds, StoredSpan] = {}
    for chunk in chunks(wanted, 64):
        params = {"traces": list({ids[0] for ids in chunk}), "spans": list({ids[1] for ids in chunk})}
        found |= {(one.span.trace_id, one.span.span_id): one for one in _stored(tx, _BY_IDS, params)}
    return found


def by_span_id(tx: Tx, span_id: str, query: SpanQuery) -> StoredSpan | None:
    """No index starts with the span id, so the query should name a period."""
    return next(
        iter(_stored(tx, _STORED.where(SPANS.c.span_id == span_id, *_narrowed(query)).limit(1))), None
    )


def of_traces(
    tx: Tx, trace_ids: Iterable[str], *, most: int, roles: Collection[str] = ()
) -> list[StoredSpan]:
    """In order of arrival."""
    found: list[StoredSpan] = []
    for chunk in chunks(trace_ids):
        query = _STORED.where(_IN_TRACES, *([SPANS.c.role.in_(roles)] if roles else []))
        found += _stored(tx, query.limit(most - len(found)), {"traces": chunk})
    return sorted(found, key=lambda one: one.id)


def traces_of_session(tx: Tx, session_id: str, *, most: int) -> list[str]:
    return list(
        tx.scalars(select(SPANS.c.trace_id).where(SPANS.c.session_id == session_id).distinct().limit(most))
    )


def has_root(tx: Tx, trace_id: str) -> bool:
    return bool(
        tx.scalar(select(SPANS.c.id).where(SPANS.c.trace_id == trace_id, SPANS.c.parent_id == "").limit(1))
    )


def newest(tx: Tx, query: SpanQuery, limit: int, offset: int = 0) -> list[StoredSpan]:
    return _stored(tx, _by_start(_STORED, query).limit(limit).offset(offset))


def last_arrived(tx: Tx, limit: int, before_id: int | None = None) -> list[StoredSpan]:
    earlier = [] if before_id is None else [SPANS.c.id < before_id]
    return _stored(tx, _STORED.where(*earlier).order_by(SPANS.c.id.desc()).limit(limit))


def scan(tx: Tx, query: SpanQuery, size: int = 500) -> Iterator[list[StoredSpan]]:
    """Every span of the query, newest first, a page at a time."""
    statement = _by_start(_STORED, query).limit(size)
    page = _stored(tx, statement)
    while page:
        yield page
        last = (page[-1].span.start_ns / 1e9, page[-1].id)
        page = _stored(tx, statement.where(tuple_(SPANS.c.started_at, SPANS.c.id) < last))


def total(tx: Tx, query: SpanQuery, at_most: int | None = None) -> int:
    return count(tx, select(SPANS.c.id).where(*_narrowed(query)), at_most)


def add_logs(tx: Tx, records: Sequence[LogRecord], now: float) -> None:
    rows = [
        {
            "trace_id": record.trace_id,
            "span_id": record.span_id,
            "digest": hashlib.blake2b(payload := record.to_bytes(), digest_size=12).hexdigest(),
            "arrived_at": now,
            "payload": _codec.compress(payload),
        }
        for record in records
    ]
    tx.execute(insert_new(tx, LOGS), rows)


def logs_of_traces(tx: Tx, trace_ids: Iterable[str]) -> dict[SpanIds, list[LogRecord]]:
    found = defaultdict(list)
    for chunk in chunks(trace_ids):
        for payload in tx.scalars(_LOGS_BY_TRACE, {"traces": chunk}):
            record = LogRecord.from_bytes(_codec.decompress(payload))
            found[record.trace_id, record.span_id].append(record)
    return dict(found)


def _by_start(statement: Select[Any], query: SpanQuery) -> Select[Any]:
    return statement.where(*_narrowed(query)).order_by(SPANS.c.started_at.desc(), SPANS.c.id.desc())


def _narrowed(query: SpanQuery) -> Iterator[ColumnElement[bool]]:
    if query.start is not None:
        yield SPANS.c.started_at >= query.start
    if query.end is not None:
        yield SPANS.c.started_at < query.end
    if query.trace_id is not None:
        yield SPANS.c.trace_id == query.trace_id
    if query.calls_only:
        yield SPANS.c.role == "call"


def _stored(tx: Tx, statement: Executable, params: dict[str, Any] | None = None) -> list[StoredSpan]:
    return [
        StoredSpan(row_id, arrived_at, Span.from_bytes(_codec.decompress(payload)))
        for row_id, arrived_at, payload in tx.execute(statement, params).all()
    ]
