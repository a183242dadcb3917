"""Statements on holds."""

from collections.abc import Collection

from sqlalchemy import delete, select

from rules_engine.store.sql import Tx, insert_new, upsert
from rules_engine.store.tables.holds import HOLDS

_H = HOLDS.c


def take(tx: Tx, key: str, value: str, now: float, seconds: float) -> bool:
    """Takes a key, and says whether it was free."""
    tx.execute(delete(HOLDS).where(_H.key == key, _H.expires_at <= now))
    row = {"key": key, "value": value, "expires_at": now + seconds}
    return tx.scalar(insert_new(tx, HOLDS).values(row).returning(_H.key)) is not None


def put(tx: Tx, key: str, value: str, until: float) -> None:
    upsert(tx, HOLDS, [{"key": key, "value": value, "expires_at": until}])


def values(tx: Tx, keys: Collection[str], now: float) -> dict[str, str]:
    """The values of those keys that are held."""
    return dict(tx.execute(select(_H.key, _H.value).where(_H.key.in_(keys), _H.expires_at > now)).all())


def release(tx: Tx, key: str) -> None:
    tx.execute(delete(HOLDS).where(_H.key == key))


def expire(tx: Tx, now: float) -> None:
    tx.execute(delete(HOLDS).where(_H.expires_at <= now))
