"""Statements on the jobs whose spans are being read, which show the work that a process died over."""

from collections.abc import Sequence

from sqlalchemy import case, delete, tuple_

from rules_engine.store.jobs import Job
from rules_engine.store.sql import Tx, insert
from rules_engine.store.tables.work import READINGS

_R = READINGS.c


def begin(tx: Tx, jobs: Sequence[Job], process: str) -> int:
    """Notes that this process reads the jobs. Returns the most processes that any of them has outlived."""
    keys = sorted({job[:2] for job in jobs})
    rows = [{"connection_id": key[0], "target": key[1], "process": process, "deaths": 0} for key in keys]
    deaths = _R.deaths + case((_R.process == process, 0), else_=1)
    statement = insert(tx, READINGS).values(rows)
    statement = statement.on_conflict_do_update(
        index_elements=list(READINGS.primary_key), set_={"process": process, "deaths": deaths}
    )
    return int(max(tx.scalars(statement.returning(_R.deaths))))


def end(tx: Tx, jobs: Sequence[Job]) -> None:
    tx.execute(delete(READINGS).where(tuple_(_R.connection_id, _R.target).in_([job[:2] for job in jobs])))
