"""Statements on the rules' token buckets."""

from collections.abc import Collection, Mapping
from dataclasses import asdict

from sqlalchemy import bindparam, delete, select, update

from rules_engine.rules.bucket import Bucket
from rules_engine.store.sql import Tx, insert_new, upsert
from rules_engine.store.tables.work import BUCKETS

_OF_RULES = BUCKETS.c.rule_id.in_(bindparam("rules", expanding=True))
_LOCKED = select(BUCKETS).where(_OF_RULES).order_by(BUCKETS.c.rule_id).with_for_update()


def create(tx: Tx, rule_id: str) -> None:
    """Every rule has a row, so that there is always one to lock."""
    tx.execute(insert_new(tx, BUCKETS), {"rule_id": rule_id})


def lock(tx: Tx, rule_ids: Collection[str]) -> dict[str, Bucket]:
    return {rule_id: Bucket(*state) for rule_id, *state in tx.execute(_LOCKED, {"rules": list(rule_ids)})}


def save(tx: Tx, buckets: Mapping[str, Bucket]) -> None:
    upsert(tx, BUCKETS, [{"rule_id": rule_id, **asdict(bucket)} for rule_id, bucket in buckets.items()])


def clear_line(tx: Tx, rule_id: str) -> None:
    tx.execute(update(BUCKETS).where(BUCKETS.c.rule_id == rule_id).values(queued_until=0.0))


def remove(tx: Tx, rule_id: str) -> None:
    tx.execute(delete(BUCKETS).where(BUCKETS.c.rule_id == rule_id))
