"""Statements on the connections' purses."""

from dataclasses import asdict

from sqlalchemy import delete, select, update

from rules_engine.rules.purse import Purse
from rules_engine.store.sql import Tx, insert_new
from rules_engine.store.tables.security import BUDGETS

_B = BUDGETS.c


def create(tx: Tx, connection_id: str, budget: float, now: float) -> None:
    """Gives a connection a purse, unless it has one. A lowered budget starts out no worse than empty."""
    tx.execute(insert_new(tx, BUDGETS), {"connection_id": connection_id, "created_at": now})
    tx.execute(
        update(BUDGETS).where(_B.connection_id == connection_id, _B.spent > budget).values(spent=budget)
    )


def read(tx: Tx, connection_id: str, *, lock: bool = False) -> tuple[Purse, float]:
    """A connection's purse, and since when it has had one."""
    query = select(_B.spent, _B.spent_at, _B.spent_today, _B.created_at).where(
        _B.connection_id == connection_id
    )
    row = tx.execute(query.with_for_update() if lock else query).first()
    return (Purse(*row[:3]), row.created_at) if row else (Purse(), 0.0)


def save(tx: Tx, connection_id: str, purse: Purse) -> None:
    tx.execute(update(BUDGETS).where(_B.connection_id == connection_id).values(asdict(purse)))


def remove(tx: Tx, connection_id: str) -> None:
    tx.execute(delete(BUDGETS).where(_B.connection_id == connection_id))
