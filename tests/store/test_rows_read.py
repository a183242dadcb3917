"""Reads that are meant to be bounded stay so, whatever PostgreSQL expects of the table."""

from contextlib import closing

import pytest
from sqlalchemy import insert, text

from rules_engine.store import judged, scores
from rules_engine.store.database import Database
from rules_engine.store.tables.results import SCORES

pytestmark = pytest.mark.postgres_only

STORED = 20_000
_READ_SO_FAR = text(
    "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'scores'"
)


def add_scores(tx, numbers, model):
    same = {"name": "Rule", "rule_id": "rule", "revision": 1, "source": "EVAL", "data_type": "NUMERIC"}
    rows = [
        {**scores.BLANK, **same, "model": model}
        | dict.fromkeys(("id", "target", "trace_id"), f"f{number}")
        | dict.fromkeys(("created_at", "updated_at", "counted_at"), float(number))
        for number in numbers
    ]
    tx.execute(insert(SCORES), rows)


def test_the_scores_of_a_new_model_are_found_without_reading_all_others(database, monkeypatch):
    monkeypatch.setattr(judged, "SCAN", 2_000)
    with closing(Database(database)) as opened:
        with opened.transaction() as tx:
            add_scores(tx, range(STORED), "old")
            tx.execute(text("ANALYZE scores"))
            add_scores(tx, range(STORED, STORED + 5), "new")
        with opened.transaction(write=False) as tx:
            tx.execute(text("SET LOCAL max_parallel_workers_per_gather = 0"))  # Workers count apart.
            before = tx.scalar(_READ_SO_FAR)
            found, whole = judged.sample(tx, judged.Population("rule", frozenset({1}), "new", 0.0))
            read = tx.scalar(_READ_SO_FAR) - before

    assert ([score.model for score in found], whole) == (["new"] * 5, True)
    assert read < STORED
