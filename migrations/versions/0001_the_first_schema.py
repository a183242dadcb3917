"""The first schema"""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "backfills",
        sa.Column("id", KEY, nullable=False),
        sa.Column("status", KEY, nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("request", sa.JSON(), nullable=False),
        sa.Column("passes", sa.JSON(), nullable=False),
        sa.Column("pass_number", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("cursor_time", sa.Double(), nullable=False),
        sa.Column("cursor_id", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("pass_read", sa.Boolean(), nullable=False),
        sa.Column("total_spans", sa.BigInteger(), autoincrement=False, nullable=True),
        sa.Column("read_spans", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("admitted", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("already_judged", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("results", sa.JSON(), nullable=False),
        sa.Column("results_at", sa.Double(), server_default="0", nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "buckets",
        sa.Column("rule_id", KEY, nullable=False),
        sa.Column("spent", sa.Double(), server_default="0", nullable=False),
        sa.Column("spent_at", sa.Double(), server_default="0", nullable=False),
        sa.Column("queued_until", sa.Double(), server_default="0", nullable=False),
        sa.PrimaryKeyConstraint("rule_id"),
    )
    op.create_table(
        "calibrations",
        sa.Column("rule_id", KEY, nullable=False),
        sa.Column("applied_at", sa.Double(), nullable=False),
        sa.Column("against", sa.Text(), nullable=False),
        sa.Column("target_error", sa.Double(), nullable=False),
        sa.Column("delta", sa.Double(), nullable=False),
        sa.Column("confidence", sa.Double(), nullable=False),
        sa.Column("coverage", sa.Double(), nullable=False),
        sa.Column("error_bound", sa.Double(), nullable=False),
        sa.Column("labels", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("question", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("dependent_id", sa.Text(), nullable=False),
        sa.Column("dependent_question", sa.Text(), nullable=False),
        sa.Column("dependent_model", sa.Text(), nullable=False),
        sa.Column("audits", sa.Text(), nullable=False),
        sa.Column("earlier_audits", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("read_at", sa.Double(), nullable=False),
        sa.Column("read_serial", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("drift", sa.Text(), nullable=False),
        sa.Column("stale", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("rule_id"),
    )
    op.create_table(
        "catalog",
        sa.Column("id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "connections",
        sa.Column("id", KEY, nullable=False),
        sa.Column("document", sa.Text(), nullable=False),
        sa.Column("secret", sa.Text(), nullable=False),
        sa.Column("paused_at", sa.Double(), nullable=True),
        sa.Column("status_reason", sa.Text(), nullable=False),
        sa.Column("wait_until", sa.Double(), server_default="0", nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "counts",
        sa.Column("rule_id", KEY, nullable=False),
        sa.Column("start", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("seen", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("matched", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("sampled_out", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("capped", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("skipped", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("declined", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("failed", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("scored", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("unsure", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("passed", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("not_passed", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("escalated", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("value_count", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("value_sum", sa.Double(), server_default="0", nullable=False),
        sa.Column("priced", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("unpriced", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("cost_usd", sa.Double(), server_default="0", nullable=False),
        sa.Column("latency_ms", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("rule_id", "start"),
    )
    op.create_index("counts_by_time", "counts", ["start"])

    op.create_table(
        "destinations",
        sa.Column("name", KEY, nullable=False),
        sa.Column("failures", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("not_before", sa.Double(), server_default="0", nullable=False),
        sa.Column("accepted_at", sa.Double(), server_default="0", nullable=False),
        sa.Column("delivered", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("dropped", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "evaluations",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("rule_id", KEY, nullable=False),
        sa.Column("revision", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("target", KEY, nullable=False),
        sa.Column("round", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("trace_id", KEY, nullable=False),
        sa.Column("origin", KEY, nullable=False),
        sa.Column("run_id", KEY, nullable=True),
        sa.Column("connection_id", KEY, nullable=False),
        sa.Column("priority", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("not_before", sa.Double(), nullable=False),
        sa.Column("token", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("status", KEY, nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("attempts", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("unreadable", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("cost_usd", sa.Double(), nullable=True),
        sa.Column("finding", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.Column("counted_at", sa.Double(), nullable=False),
        sa.CheckConstraint("status = 'pending' OR token = 0", name="only_pending_work_needs_a_token"),
        sa.CheckConstraint(
            "status IN ('pending', 'scored', 'declined', 'skipped', 'error')", name="known_status"
        ),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("evaluations_by_rule", "evaluations", ["rule_id", "id"])
    op.create_index(
        "evaluations_by_run",
        "evaluations",
        ["run_id", "status"],
        sqlite_where=sa.text("run_id IS NOT NULL"),
        postgresql_where=sa.text("run_id IS NOT NULL"),
    )
    op.create_index("evaluations_by_status", "evaluations", ["status", "rule_id", "id"])
    op.create_index("evaluations_by_target", "evaluations", ["target", "rule_id", "round"], unique=True)
    op.create_index("evaluations_by_trace", "evaluations", ["trace_id"])
    op.create_index(
        "evaluations_due",
        "evaluations",
        ["connection_id", "priority", "not_before"],
        sqlite_where=sa.text("status = 'pending'"),
        postgresql_where=sa.text("status = 'pending'"),
    )
    op.create_index(
        "evaluations_without_token",
        "evaluations",
        ["rule_id"],
        sqlite_where=sa.text("token > 0"),
        postgresql_where=sa.text("token > 0"),
    )

    op.create_table(
        "labels",
        sa.Column("rule_id", KEY, nullable=False),
        sa.Column("target", KEY, nullable=False),
        sa.Column("trace_id", KEY, nullable=False),
        sa.Column("passed", sa.Boolean(), nullable=False),
        sa.Column("random_passed", sa.Boolean(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("rule_id", "target"),
    )
    op.create_index("labels_by_rule", "labels", ["rule_id", "created_at", "target"])
    op.create_index("labels_by_target", "labels", ["target"])
    op.create_index("labels_by_trace", "labels", ["trace_id"])

    op.create_table(
        "meters",
        sa.Column("rule_id", KEY, nullable=False),
        sa.Column("result", KEY, nullable=False),
        sa.Column("bound_ms", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("scores", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("latency_ms", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("rule_id", "result", "bound_ms"),
    )
    op.create_table(
        "outbox",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("destination", KEY, nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("not_before", sa.Double(), server_default="0", nullable=False),
        sa.Column("refusals", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("refused_at", sa.Double(), server_default="0", nullable=False),
        sa.Column("strikes", sa.BigInteger(), server_default="0", autoincrement=False, nullable=False),
        sa.Column("payload", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("outbox_by_time", "outbox", ["destination", "created_at"])
    op.create_index("outbox_in_line", "outbox", ["destination", "not_before", "id"])

    op.create_table(
        "rule_revisions",
        sa.Column("rule_id", KEY, nullable=False),
        sa.Column("number", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("document", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("rule_id", "number"),
    )
    op.create_table(
        "rules",
        sa.Column("id", KEY, nullable=False),
        sa.Column("revision", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "score_totals",
        sa.Column("rule_id", KEY, nullable=False),
        sa.Column("name", KEY, nullable=False),
        sa.Column("total", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("rule_id", "name"),
    )
    op.create_table(
        "scores",
        sa.Column("serial", SERIAL, nullable=False),
        sa.Column("id", KEY, nullable=False),
        sa.Column("name", KEY, nullable=False),
        sa.Column("target", KEY, nullable=False),
        sa.Column("trace_id", KEY, nullable=False),
        sa.Column("rule_id", KEY, nullable=False),
        sa.Column("revision", sa.BigInteger(), autoincrement=False, nullable=True),
        sa.Column("evaluation_id", sa.BigInteger(), autoincrement=False, nullable=True),
        sa.Column("origin", KEY, nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("status", KEY, nullable=False),
        sa.Column("data_type", sa.Text(), nullable=False),
        sa.Column("value", sa.Double(), nullable=True),
        sa.Column("string_value", sa.Text(), nullable=True),
        sa.Column("confidence", sa.Double(), nullable=True),
        sa.Column("unsure", sa.Boolean(), nullable=False),
        sa.Column("would_pass", sa.Boolean(), nullable=True),
        sa.Column("higher_is_better", sa.Boolean(), nullable=True),
        sa.Column("escalated", sa.Boolean(), nullable=False),
        sa.Column("truncated", sa.Boolean(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("requested_model", sa.Text(), nullable=False),
        sa.Column("input_tokens", sa.BigInteger(), autoincrement=False, nullable=True),
        sa.Column("output_tokens", sa.BigInteger(), autoincrement=False, nullable=True),
        sa.Column("cost_usd", sa.Double(), nullable=True),
        sa.Column("priced_by", sa.Text(), nullable=True),
        sa.Column("latency_ms", sa.BigInteger(), autoincrement=False, nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.Column("counted_at", sa.Double(), nullable=False),
        sa.Column("error_class", sa.Text(), nullable=False),
        sa.Column("environment", sa.Text(), nullable=False),
        sa.Column("config_id", sa.Text(), nullable=False),
        sa.Column("agrees_with_expected", sa.Boolean(), nullable=True),
        sa.Column("probabilities", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("comment", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("serial"),
    )
    op.create_index("scores_by_evaluation", "scores", ["evaluation_id"], unique=True)
    op.create_index("scores_by_id", "scores", ["id"], unique=True)
    op.create_index("scores_by_name", "scores", ["name", "created_at", "serial"])
    op.create_index("scores_by_rule", "scores", ["rule_id", "created_at", "serial"])
    op.create_index("scores_by_time", "scores", ["created_at", "serial"])
    op.create_index("scores_by_trace", "scores", ["trace_id"])
    op.create_index(
        "scores_shuffled",
        "scores",
        ["rule_id", "id", "revision", "model", "counted_at", "created_at"],
        sqlite_where=sa.text("id < '1'"),
        postgresql_where=sa.text("id < '1'"),
    )
    op.create_index("scores_by_value", "scores", ["value"])
    op.create_index(
        "scores_that_are_unsure",
        "scores",
        ["rule_id", "created_at", "serial", "would_pass", "unsure"],
        sqlite_where=sa.text("unsure"),
        postgresql_where=sa.text("unsure"),
    )
    op.create_index(
        "scores_that_do_not_pass",
        "scores",
        ["rule_id", "created_at", "serial", "would_pass", "unsure"],
        sqlite_where=sa.text("NOT would_pass"),
        postgresql_where=sa.text("NOT would_pass"),
    )
    op.create_index(
        "scores_that_failed",
        "scores",
        ["created_at"],
        sqlite_where=sa.text("status = 'error'"),
        postgresql_where=sa.text("status = 'error'"),
    )

    op.create_table(
        "settling",
        sa.Column("target", KEY, nullable=False),
        sa.Column("rule_id", KEY, nullable=False),
        sa.Column("trace_id", KEY, nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("target", "rule_id"),
    )
    op.create_index("settling_by_time", "settling", ["due_at"])

    op.create_table(
        "span_logs",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("trace_id", KEY, nullable=False),
        sa.Column("span_id", KEY, nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("arrived_at", sa.Double(), nullable=False),
        sa.Column("payload", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("span_logs_by_span", "span_logs", ["trace_id", "span_id", "digest"], unique=True)

    op.create_table(
        "spans",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("trace_id", KEY, nullable=False),
        sa.Column("span_id", KEY, nullable=False),
        sa.Column("arrived_at", sa.Double(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("ended_at", sa.Double(), nullable=False),
        sa.Column("parent_id", KEY, nullable=False),
        sa.Column("role", KEY, nullable=False),
        sa.Column("scope_name", KEY, nullable=False),
        sa.Column("session_id", KEY, nullable=True),
        sa.Column("payload", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "calls_by_end",
        "spans",
        ["scope_name", "ended_at"],
        sqlite_where=sa.text("role = 'call'"),
        postgresql_where=sa.text("role = 'call'"),
    )
    op.create_index("spans_by_ids", "spans", ["trace_id", "span_id"], unique=True)
    op.create_index(
        "spans_by_session",
        "spans",
        ["session_id"],
        sqlite_where=sa.text("session_id IS NOT NULL"),
        postgresql_where=sa.text("session_id IS NOT NULL"),
    )
    op.create_index("spans_by_time", "spans", ["started_at"])

    op.create_table(
        "templates",
        sa.Column("id", KEY, nullable=False),
        sa.Column("document", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "test_results",
        sa.Column("id", KEY, nullable=False),
        sa.Column("test_id", KEY, nullable=False),
        sa.Column("number", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("manual", sa.Boolean(), nullable=False),
        sa.Column("status", KEY, nullable=False),
        sa.Column("window_start", sa.Double(), nullable=False),
        sa.Column("window_end", sa.Double(), nullable=False),
        sa.Column("last_span_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("late_from", sa.Double(), nullable=False),
        sa.Column("late_after_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("run_id", KEY, nullable=False),
        sa.Column("document", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("test_results_by_test", "test_results", ["test_id", "number"], unique=True)
    op.create_index(
        "test_results_running",
        "test_results",
        ["test_id", "number"],
        sqlite_where=sa.text("status = 'running'"),
        postgresql_where=sa.text("status = 'running'"),
    )

    op.create_table(
        "test_samples",
        sa.Column("run_id", KEY, nullable=False),
        sa.Column("draw", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("target", KEY, nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", "draw", "target"),
    )
    op.create_table(
        "tests",
        sa.Column("id", KEY, nullable=False),
        sa.Column("document", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.Column("first_start", sa.Double(), nullable=False),
        sa.Column("next_start", sa.Double(), nullable=False),
        sa.Column("last_span_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("results", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("failing", sa.Boolean(), nullable=False),
        sa.Column("decided_until", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
