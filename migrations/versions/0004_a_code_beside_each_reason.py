"""A code beside each reason"""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

#: By status: how each reason that earlier versions wrote begins, and its code. The first match counts.
CODES = {
    "declined": {"": "declined"},
    "skipped": {
        "Capped": "capped",
        "The rule was deleted": "rule_deleted",
        "Its spans are no longer": "spans_gone",
        "No value for": "missing_value",
        "The span % describes the same": "same_call",
        "The % has more than": "too_large",
        "The % is too large": "too_large",
        "": "cancelled",
    },
    "pending": {
        "The rule is paused": "rule_paused",
        "The connection is paused": "connection_paused",
        "Waiting for the span's content": "awaiting_content",
        "Waiting for the rest": "awaiting_documents",
        "Waiting for the rule's cap": "awaiting_cap",
        "_": "retrying",
    },
}


def upgrade() -> None:
    op.add_column("evaluations", sa.Column("reason_code", sa.Text(), server_default="", nullable=False))
    rows = sa.table("evaluations", *map(sa.column, ("id", "status", "reason", "reason_code")))
    for status, codes in CODES.items():
        code = sa.case(*((rows.c.reason.like(f"{start}%"), name) for start, name in codes.items()), else_="")
        op.execute(rows.update().where(rows.c.status == status).values(reason_code=code))
    scores = sa.table("scores", sa.column("evaluation_id"), sa.column("error_class"))
    error_class = sa.select(scores.c.error_class).where(scores.c.evaluation_id == rows.c.id).scalar_subquery()
    code = sa.func.coalesce(error_class, "internal")
    op.execute(rows.update().where(rows.c.status == "error").values(reason_code=code))
