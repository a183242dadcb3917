"""Store the verdicts of chains, facets and alerts"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def column(name: str, kind: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, **{"nullable": False, "autoincrement": False, **options})


def total(name: str) -> sa.Column[Any]:
    return column(name, sa.BigInteger(), server_default=sa.text("0"))


def partial_index(name: str, table: str, columns: list[str], where: str) -> None:
    op.create_index(name, table, columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


def upgrade() -> None:
    add_facets()
    add_alerts()
    op.add_column("evaluations", column("verdict", KEY, nullable=True))
    op.add_column("evaluations", column("facets", sa.Text(), nullable=True))
    op.add_column("evaluations", column("facets_due_at", sa.Double(), nullable=True))
    for name in ("chain_passed", "chain_not_passed", "chain_undecided"):
        op.add_column("counts", total(name))
    # Each rule's own verdict stands in for its chain's, until the server has been through the rows
    # that are due.
    op.execute(
        "UPDATE counts SET chain_passed = passed, chain_not_passed = not_passed, "
        "chain_undecided = scored + declined - passed - not_passed"
    )
    op.execute(
        "UPDATE evaluations SET facets_due_at = 0, verdict = coalesce((SELECT CASE WHEN "
        "would_pass THEN 'pass' "
        "WHEN NOT would_pass THEN 'fail' END FROM scores WHERE evaluation_id = "
        "evaluations.id AND NOT unsure), "
        "'undecided') WHERE status = 'declined' OR status = 'scored' AND EXISTS "
        "(SELECT 1 FROM scores WHERE evaluation_id = evaluations.id)"
    )
    partial_index("facets_due", "evaluations", ["facets_due_at"], "facets_due_at IS NOT NULL")
    partial_index("verdicts_by_time", "evaluations", ["rule_id", "counted_at"], "verdict IS NOT NULL")


def add_facets() -> None:
    op.create_table(
        "facet_values",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        column("digest", sa.BigInteger()),
        *(column(name, KEY) for name in ("rule_id", "name", "value")),
        column("created_at", sa.Double()),
        sqlite_autoincrement=True,
    )
    op.create_index("facet_values_by_digest", "facet_values", ["digest"], unique=True)
    op.create_index("facet_values_by_name", "facet_values", ["name", "rule_id", "created_at"])
    partial_index("facet_names", "facet_values", ["rule_id", "created_at"], "value = ''")
    op.create_table(
        "facet_counts",
        *(column(name, sa.BigInteger(), primary_key=True) for name in ("value_id", "start")),
        *map(total, ("passed", "not_passed", "undecided")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "facet_holders",
        *(column(name, sa.BigInteger(), primary_key=True) for name in ("value_id", "block")),
        column("bits", sa.BigInteger()),
        sqlite_with_rowid=False,
    )


def add_alerts() -> None:
    op.create_table(
        "watches",
        *(column(name, KEY, primary_key=True) for name in ("subject_id", "condition")),
        column("document", sa.Text()),
        column("heard_at", sa.Double()),
        column("alert_id", KEY, nullable=True),
    )
    op.create_table(
        "alerts",
        column("id", KEY, primary_key=True),
        column("rule_id", KEY),
        column("started_at", sa.Double()),
        column("recovered_at", sa.Double(), nullable=True),
        column("document", sa.Text()),
    )
    op.create_index("alerts_by_rule", "alerts", ["rule_id", "started_at"])
