"""Scores as a CSV file that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any

from rules_engine.insights.scores import ScoreSearch, score_out
from rules_engine.insights.search import BATCH_ROWS, matching_rows
from rules_engine.pipeline.pipeline import Pipeline
from rules_engine.store import scores
from rules_engine.store.sql import Tx
from rules_engine.store.tables.results import Score

DOWNLOAD_HEADERS = {"Content-Disposition": 'attachment; filename="scores.csv"'}
_COLUMNS = (
    *("createdAt", "name", "value", "stringValue", "passed", "unsure", "confidence", "comment", "status"),
    *("errorMessage", "traceId", "observationId", "sessionId", "ruleId", "origin", "model", "inputTokens"),
    *("outputTokens", "costUsd", "latencyMs", "id"),
)
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


async def scores_csv(pipeline: Pipeline, search: ScoreSearch) -> AsyncIterator[str]:
    """Every score that the search selects, however many, newest first and a batch at a time."""

    def read(tx: Tx, last: Score | None) -> tuple[str, Score | None]:
        batch = scores.after(tx, search, last, BATCH_ROWS)
        kept = matching_rows(tx, batch, search.filters)
        rows = (score_out(score).model_dump(mode="json", by_alias=True) for score in kept)
        return _lines([row[name] for name in _COLUMNS] for row in rows), batch[-1] if batch else None

    # Without the byte order mark, Excel reads UTF-8 as the system's code page.
    yield "\ufeff" + _lines([_COLUMNS])
    text, last = await pipeline.database.search(read, None)
    while last:
        yield text
        text, last = await pipeline.database.search(read, last)


def _lines(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([_cell(value) for value in row] for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    """An apostrophe makes a spreadsheet take the rest as text. Numbers stay numbers."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and (value.lstrip().startswith(_FORMULA_STARTS) or not value[:1].isprintable()):
        return f"'{value}"
    return value
