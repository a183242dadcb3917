"""Runs of rules over past spans."""

from typing import Any

from sqlalchemy import JSON, Column
from sqlmodel import Field, SQLModel

from rules_engine.store.tables.columns import key, real, table_of, whole, words


class Backfill(SQLModel, table=True):
    """A backfill and its progress, which its evaluations name as `run_id`. Too few are kept for an index."""

    __tablename__ = "backfills"
    id: str = key(primary=True)
    #: queued, running, completed, cancelled or failed.
    status: str = key()
    #: Why it failed or, while it is active, what it waits for.
    reason: str = words()
    #: The fields of `BackfillConfig`.
    request: dict[str, Any] = Field(sa_column=Column(JSON, nullable=False))
    #: The ids of the rules that each pass over the period serves, parents before their dependents.
    passes: list[list[str]] = Field(sa_column=Column(JSON, nullable=False))
    pass_number: int = whole(zero=True)
    #: The start time and row id of the last span that this pass has read.
    cursor_time: float = real()
    cursor_id: int = whole(zero=True)
    #: Whether this pass has read its last span.
    pass_read: bool
    #: Of the period. Null until the run starts.
    total_spans: int | None = whole(null=True)
    #: The evaluations that its estimate foresaw, without escalations.
    expected: int | None = whole(null=True)
    #: Over all passes.
    read_spans: int = whole(zero=True)
    admitted: int = whole(zero=True)
    already_judged: int = whole(zero=True)
    #: The fields of `BackfillCounts`, as of `results_at`.
    results: dict[str, Any] = Field(sa_column=Column(JSON, nullable=False))
    results_at: float = real(zero=True)
    created_at: float = real()
    updated_at: float = real()
    finished_at: float | None = real(null=True)


BACKFILLS = table_of(Backfill)
