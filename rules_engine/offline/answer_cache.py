"""The answers that `spanjudge test` has paid for, in a SQLite file of their own."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from rules_engine.errors import Unavailable

KEPT_SECONDS = 30 * 86400

_TABLE = """
CREATE TABLE IF NOT EXISTS answers (
    question TEXT NOT NULL, state BLOB NOT NULL, answer REAL, reason TEXT NOT NULL,
    truncated INTEGER NOT NULL, saved_at REAL NOT NULL, PRIMARY KEY (question, state)
) WITHOUT ROWID
"""
_GET = "SELECT answer, reason, truncated FROM answers WHERE question = ? AND state = ?"


class Kept(NamedTuple):
    #: None when the judge declined, for this reason.
    answer: float | None
    reason: str
    truncated: bool


class AnswerCache:
    """A question and a state are each named by a digest of their content."""

    def __init__(self, connection: sqlite3.Connection, now: float) -> None:
        self._connection = connection
        self._now = now

    def get(self, question: str, state: bytes) -> Kept | None:
        row = self._connection.execute(_GET, (question, state)).fetchone()
        return None if row is None else Kept(row[0], row[1], bool(row[2]))

    def put(self, state: bytes, answers: Sequence[tuple[str, Kept]]) -> None:
        """Once it returns, the answers outlast a kill of the process."""
        rows = [(question, state, *kept, self._now) for question, kept in answers]
        with self._connection:
            self._connection.executemany("INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?, ?, ?)", rows)

    def forget(self, questions: Iterable[str]) -> None:
        with self._connection:
            self._connection.executemany(
                "DELETE FROM answers WHERE question = ?", ((one,) for one in questions)
            )


@contextmanager
def open_cache(folder: Path, now: float) -> Iterator[AnswerCache]:
    """Several runs may share a folder."""
    path = folder / "answers.db"
    remedy = "Delete it, or name another folder with --cache."
    try:
        if not folder.is_dir():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        raise Unavailable(f"The folder {folder} cannot be made: {error.strerror}. {remedy}") from None
    try:
        with closing(sqlite3.connect(path, timeout=30)) as connection:
            for statement in ("PRAGMA journal_mode=WAL", "PRAGMA synchronous=NORMAL", _TABLE):
                connection.execute(statement)
            with connection:
                connection.execute("DELETE FROM answers WHERE saved_at < ?", (now - KEPT_SECONDS,))
            yield AnswerCache(connection, now)
    except sqlite3.Error as error:
        raise Unavailable(f"The cache {path} cannot be used: {error}. {remedy}") from None
