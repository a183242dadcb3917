"""Add keys, the log of changes, owners, budgets and erasures, and read posted scores as passing or failing"""

import json

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "api_keys", sa.Column("id", KEY, primary_key=True), *_texts("name", "role", "digest"), _created_at()
    )
    op.create_table(
        "changes",
        sa.Column("id", SERIAL, primary_key=True),
        _created_at(),
        *_texts("author", "action", "kind", "subject_id", "name", "fields"),
    )
    op.create_table("owners", sa.Column("id", KEY, primary_key=True), *_texts("owner"))
    op.create_table(
        "budgets",
        sa.Column("connection_id", KEY, primary_key=True),
        *(
            sa.Column(name, sa.Double(), nullable=False, server_default=sa.text("0"))
            for name in ("spent", "spent_at", "spent_today")
        ),
        _created_at(),
    )
    op.create_table(
        "erasures",
        sa.Column("id", KEY, primary_key=True),
        *_texts("kind", "subject", "author", "phase"),
        sa.Column("cursor", sa.BigInteger(), nullable=False),
        *_texts("removed"),
        _created_at(),
        sa.Column("finished_at", sa.Double(), nullable=True),
    )
    op.add_column("labels", sa.Column("labelled_by", sa.Text(), nullable=False, server_default=""))
    op.add_column("outbox", sa.Column("trace_id", KEY, nullable=True))
    _name_the_traces_of_waiting_scores()
    op.create_index("outbox_by_trace", "outbox", ["trace_id"])
    op.execute(
        "UPDATE scores SET would_pass = ((value >= 0.5) = higher_is_better) "
        "WHERE rule_id = '' AND higher_is_better IS NOT NULL AND value BETWEEN 0 AND 1"
    )


def _texts(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text(), nullable=False) for name in names]


def _created_at() -> sa.Column[float]:
    return sa.Column("created_at", sa.Double(), nullable=False)


def _name_the_traces_of_waiting_scores() -> None:
    tx, last = op.get_bind(), 0
    page = sa.text(
        "SELECT id, payload FROM outbox WHERE destination || '' = 'otlp' AND id > :last ORDER BY id "
        "LIMIT 1000"
    )
    while rows := tx.execute(page, {"last": last}).all():
        named = [{"id": row.id, "trace": json.loads(bytes(row.payload))["trace_id"]} for row in rows]
        tx.execute(sa.text("UPDATE outbox SET trace_id = :trace WHERE id = :id"), named)
        last = rows[-1].id
