"""Facets: each rule's values, their verdicts, and an index from values to evaluations."""

from sqlalchemy import Index
from sqlmodel import SQLModel

from rules_engine.store.tables.columns import key, partial_index, real, serial, table_of, whole


class FacetValueRow(SQLModel, table=True):
    """A name and a value, under one rule. Each name also has a row with an empty value, for "left out"."""

    __tablename__ = "facet_values"
    __table_args__ = (
        Index("facet_values_by_digest", "digest", unique=True),
        Index("facet_values_by_name", "name", "rule_id", "created_at"),
        partial_index("facet_names", "rule_id", "created_at", where="value = ''"),
        # An id is never used again, since old evaluations may still hold it.
        {"sqlite_autoincrement": True},
    )

    id: int = serial()
    #: Of the rule's id, the name and the value.
    digest: int = whole()
    rule_id: str = key()
    name: str = key()
    value: str = key()
    created_at: float = real()


class FacetCountRow(SQLModel, table=True):
    """The chain's verdicts on the targets that have a value, in one hour."""

    __tablename__ = "facet_counts"
    __table_args__ = {"sqlite_with_rowid": False}

    value_id: int = whole(primary=True)
    start: int = whole(primary=True)
    passed: int = whole(zero=True)
    not_passed: int = whole(zero=True)
    undecided: int = whole(zero=True)


class FacetHolderRow(SQLModel, table=True):
    """Which evaluations of a block of ids have a value: one bit for each."""

    __tablename__ = "facet_holders"
    __table_args__ = {"sqlite_with_rowid": False}

    value_id: int = whole(primary=True)
    block: int = whole(primary=True)
    bits: int = whole()


FACET_VALUES = table_of(FacetValueRow)
FACET_COUNTS = table_of(FacetCountRow)
FACET_HOLDERS = table_of(FacetHolderRow)
