"""Note the jobs whose spans are being read"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "readings",
        sa.Column("connection_id", KEY, nullable=False),
        sa.Column("target", KEY, nullable=False),
        sa.Column("process", KEY, nullable=False),
        sa.Column("deaths", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("connection_id", "target"),
    )
