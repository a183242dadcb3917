"""Statements that find the other spans that may describe the same model call."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import bindparam, func, literal_column, select

from rules_engine.spans.span import Span
from rules_engine.store.spans import LONGEST_SCOPE_NAME, SpanIds
from rules_engine.store.sql import Tx, chunks
from rules_engine.store.tables.telemetry import SPANS

#: Two instrumentations end their spans within milliseconds of each other.
_APART_SECONDS = 1.0
_SLACK_SECONDS = 0.002
_NEAREST = 8

_S = SPANS.c
_IS_CALL = _S.role == literal_column("'call'")
_SCOPE_BEFORE = select(func.max(_S.scope_name)).where(_IS_CALL, _S.scope_name < bindparam("scope"))
_LAST_SCOPE = select(func.max(_S.scope_name)).where(_IS_CALL)
_NESTED = select(_S.trace_id, _S.span_id, _S.parent_id).where(
    _S.role.concat("") == "call",  # An expression, so that the search goes by trace.
    _S.trace_id.in_(bindparam("traces", expanding=True)),
    _S.parent_id.in_(bindparam("spans", expanding=True))
    | _S.span_id.concat("").in_(bindparam("parents", expanding=True)),
)
_START, _END = bindparam("start", type_=_S.ended_at.type), bindparam("end", type_=_S.ended_at.type)
_AROUND = (
    select(_S.trace_id, _S.span_id)
    .where(
        _IS_CALL,
        _S.scope_name.in_(bindparam("scopes", expanding=True)),
        _S.ended_at.between(_END - _APART_SECONDS, _END + _APART_SECONDS),
        ((_S.started_at + _SLACK_SECONDS >= _START) & (_S.ended_at - _SLACK_SECONDS <= _END))
        | ((_S.started_at - _SLACK_SECONDS <= _START) & (_S.ended_at + _SLACK_SECONDS >= _END)),
    )
    .order_by(func.abs(_S.ended_at - _END))
    .limit(_NEAREST)
)


def possible_twins(tx: Tx, calls: Sequence[Span]) -> dict[SpanIds, set[SpanIds]]:
    """For each call: a parent or child that is a call too, and other instrumentations' calls around it."""
    found: dict[SpanIds, set[SpanIds]] = defaultdict(set)
    wanted = {(span.trace_id, span.span_id): span for span in calls}
    by_parent = defaultdict(list)
    for ids, span in wanted.items():
        by_parent[span.trace_id, span.parent_id].append(ids)
    for chunk in chunks(calls):
        params = {
            "traces": list({span.trace_id for span in chunk}),
            "spans": [span.span_id for span in chunk],
            "parents": list({span.parent_id for span in chunk}),
        }
        for trace_id, span_id, parent_id in tx.execute(_NESTED, params):
            for ids in (*by_parent.get((trace_id, span_id), ()), (trace_id, parent_id)):
                if ids in wanted:
                    found[ids].add((trace_id, span_id))
    scopes = _scopes(tx)
    for ids, span in wanted.items():
        if others := [scope for scope in scopes if scope != span.scope_name[:LONGEST_SCOPE_NAME]]:
            around = {"scopes": others, "start": span.start_ns / 1e9, "end": span.end_ns / 1e9}
            found[ids].update((trace_id, span_id) for trace_id, span_id in tx.execute(_AROUND, around))
    return {ids: twins for ids, twins in found.items() if twins}


def _scopes(tx: Tx, most: int = 50) -> list[str]:
    """The instrumentations that have sent a call, by one seek each."""
    scopes: list[str] = []
    scope = tx.scalar(_LAST_SCOPE)
    while scope is not None and len(scopes) < most:
        scopes.append(scope)
        scope = tx.scalar(_SCOPE_BEFORE, {"scope": scope})
    return scopes
