"""Statements on the traces and sessions that are waiting to go quiet."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import bindparam, delete, select

from rules_engine.store.sql import Tx, chunks, fetch, upsert
from rules_engine.store.tables.work import SETTLING, SettlingRow

_S = SETTLING.c


def postpone(tx: Tx, rows: Sequence[Mapping[str, Any]]) -> None:
    upsert(tx, SETTLING, rows)


def due(tx: Tx, now: float, most: int) -> list[SettlingRow]:
    return fetch(tx, SettlingRow, select(SETTLING).where(_S.due_at <= now).order_by(_S.due_at).limit(most))


def claim(tx: Tx, row: SettlingRow) -> bool:
    """False if a span has come since the row was read, or another node took it."""
    same = (_S.target == bindparam("key"), _S.rule_id == bindparam("rule"), _S.due_at == bindparam("due"))
    params = {"key": row.target, "rule": row.rule_id, "due": row.due_at}
    return tx.execute(delete(SETTLING).where(*same), params).rowcount == 1


def of_targets(tx: Tx, targets: Iterable[str]) -> list[SettlingRow]:
    queries = (select(SETTLING).where(_S.target.in_(chunk)) for chunk in chunks(targets))
    return [row for query in queries for row in fetch(tx, SettlingRow, query)]
