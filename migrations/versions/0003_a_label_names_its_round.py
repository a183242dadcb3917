"""A label names its round"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("labels", sa.Column("round", sa.BigInteger(), autoincrement=False, nullable=True))
