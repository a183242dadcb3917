"""Statements on labels."""

from collections.abc import Iterable

from sqlalchemy import select

from rules_engine.store.sql import Tx, chunks, fetch
from rules_engine.store.tables.results import LABELS, Label


def of_targets(tx: Tx, targets: Iterable[str]) -> list[Label]:
    queries = (select(LABELS).where(LABELS.c.target.in_(chunk)) for chunk in chunks(targets))
    return [label for query in queries for label in fetch(tx, Label, query)]
