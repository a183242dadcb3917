import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import select

from rules_engine.store.database import Database
from rules_engine.store.schema import declared
from tests.fakes.faults import overloaded
from tests.postgres import program, query
from tests.servers import SECRET_KEY, ThreadServer, eventually, spanjudge
from tests.traffic import TestSpan, chat

KEY = {"SPANJUDGE_SECRET_KEY": SECRET_KEY}


def fill(location, judge, **settings):
    """Leaves 5 spans scored, and 7 waiting for the judge. Returns the rule and the scores."""
    server = ThreadServer(location, **settings)
    try:
        rule = server.rule(server.connection(judge, maxConcurrency=1))
        server.judged(*(chat("Ça va ? 你好") for _ in range(5)))
        scores = server.scores()
        judge.fail = lambda call: overloaded()
        server.send(*(chat() for _ in range(7)))
        eventually(lambda: len(judge.requests) > 5)
        return rule, scores
    finally:
        server.stop()
        judge.fail = lambda call: None
        judge.requests.clear()


def goes_on(server, judge, rule, scores):
    server.judged(chat())
    now = server.scores(rule)
    assert (len(now), now[-5:], server.stats(rule)["scored"]) == (13, scores, 13)
    assert {call.headers["authorization"] for call in judge.requests} == {"Bearer sk-test-key"}


def rows(location):
    with closing(Database(str(location))) as database, database.transaction(write=False) as tx:
        tables = (table for table in declared().sorted_tables if table.name not in ("catalog", "connections"))
        return {table.name: tx.execute(select(table).order_by(*table.primary_key)).all() for table in tables}


@pytest.mark.postgres_only
@pytest.mark.parametrize("old_key", ["", SECRET_KEY], ids=["key file", "same key"])
def test_a_copy_goes_on_where_the_file_left_off(tmp_path, blank_database, judge, old_key):
    rule, scores = fill(file := tmp_path / "old.db", judge, secret_key=old_key)
    done = spanjudge("copy-database", file, "--to", blank_database, env=KEY)
    assert (done.returncode, "12 spans and 5 scores" in done.stdout) == (0, True), done.stderr
    assert rows(blank_database) == rows(file)

    server = ThreadServer(blank_database)
    try:
        goes_on(server, judge, rule, scores)
    finally:
        server.stop()
    again = spanjudge("copy-database", file, env=KEY | {"SPANJUDGE_DATABASE": blank_database})
    assert (again.returncode, "not empty" in again.stderr) == (2, True)
    assert query(blank_database, "SELECT count(*) FROM spans") == [(13,)]


@pytest.mark.postgres_only
def test_a_copy_that_would_lose_keys_or_spans_is_refused(tmp_path, database, judge):
    server = ThreadServer(file := tmp_path / "old.db", secret_key="another secret key")
    try:
        server.connection(judge)
        running = spanjudge("copy-database", file, "--to", database, env=KEY)
    finally:
        server.stop()
    wrong_key = spanjudge("copy-database", file, "--to", database, env=KEY)
    swapped = spanjudge("copy-database", "postgresql://me:hush@127.0.0.1/x", "--to", database, env=KEY)

    assert (running.returncode, "already in use" in running.stderr) == (2, True)
    assert (wrong_key.returncode, "opens the connection" in wrong_key.stderr) == (2, True)
    assert (swapped.returncode, "hush" in swapped.stderr) == (2, False)
    assert query(database, "SELECT count(*) FROM connections") == [(0,)]


@pytest.mark.sqlite_only
def test_a_backup_of_a_busy_server_can_be_served(tmp_path, database, spawn, judge):
    rule, scores = fill(database, judge)
    judge.hold()
    server = spawn()
    with ThreadPoolExecutor() as pool:
        backup = pool.submit(spanjudge, "backup", copy := tmp_path / "copy.db", "--database", database)
        while not backup.done():
            server.send(TestSpan({"note": "not a model call"}))
    server.stop(signal.SIGKILL)
    judge.release()
    assert backup.result().returncode == 0, backup.result().stderr

    restored = ThreadServer(copy)
    try:
        goes_on(restored, judge, rule, scores)
    finally:
        restored.stop()
    again = spanjudge("backup", copy, "--database", database)
    assert (again.returncode, "exists already" in again.stderr) == (2, True)


@pytest.mark.sqlite_only
def test_a_failed_backup_leaves_no_file(tmp_path):
    (source := tmp_path / "notes.txt").write_text("Not a database. " * 100)
    done = spanjudge("backup", tmp_path / "copy.db", "--database", source)

    assert (done.returncode, "not a database" in done.stderr) == (2, True)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.postgres_only
@pytest.mark.skipif(not program("pg_dump"), reason="needs PostgreSQL's programs")
def test_a_dump_restores_with_its_waiting_work(tmp_path, database, blank_database, judge):
    rule, scores = fill(database, judge)
    dump = tmp_path / "spanjudge.dump"
    subprocess.run([program("pg_dump"), "--format=custom", "--file", dump, database], check=True)
    subprocess.run([program("pg_restore"), "--no-owner", "--dbname", blank_database, dump], check=True)

    server = ThreadServer(blank_database)
    try:
        goes_on(server, judge, rule, scores)
    finally:
        server.stop()
