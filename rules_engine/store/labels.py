"""Statements on labels."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, delete, select

from rules_engine.store.sql import Tx, chunks, count, fetch, upsert
from rules_engine.store.tables.results import LABELS, Label

_L = LABELS.c


def put(tx: Tx, rows: Sequence[Mapping[str, Any]]) -> None:
    """Each row has the same columns. One that they leave out keeps its value."""
    upsert(tx, LABELS, rows)


def of_targets(tx: Tx, targets: Iterable[str]) -> list[Label]:
    queries = (select(LABELS).where(_L.target.in_(chunk)) for chunk in chunks(targets))
    return [label for query in queries for label in fetch(tx, Label, query)]


def page(tx: Tx, rule_id: str, limit: int, offset: int = 0, *, random: bool | None = None) -> list[Label]:
    """Newest first."""
    query = select(LABELS).where(*_conditions(rule_id, random))
    return fetch(
        tx, Label, query.order_by(_L.created_at.desc(), _L.target.desc()).limit(limit).offset(offset)
    )


def total(tx: Tx, rule_id: str, *, random: bool | None = None) -> int:
    return count(tx, select(_L.target).where(*_conditions(rule_id, random)))


def remove(tx: Tx, rule_id: str, target: str | None) -> int:
    """With no target, all of the rule's. Returns how many went."""
    one = [] if target is None else [_L.target == target]
    return tx.execute(delete(LABELS).where(_L.rule_id == rule_id, *one)).rowcount


def _conditions(rule_id: str, random: bool | None) -> list[ColumnElement[bool]]:
    kinds = {None: [], True: [_L.random_passed.is_not(None)], False: [_L.random_passed.is_(None)]}
    return [_L.rule_id == rule_id, *kinds[random]]
