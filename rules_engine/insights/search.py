"""Searching stored rows by a rule's filters. SQL narrows the candidates, and the matcher decides."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

from rules_engine.pipeline.loading import spans_of
from rules_engine.rules.filters import Filter
from rules_engine.rules.matcher import select
from rules_engine.rules.target import Target
from rules_engine.schemas.base import Meta, Page
from rules_engine.store import spans
from rules_engine.store.database import renew_snapshot
from rules_engine.store.spans import SpanIds, StoredSpan
from rules_engine.store.sql import Tx
from rules_engine.store.tables.results import Score
from rules_engine.store.tables.work import Evaluation

_Row = TypeVar("_Row")
_Match = TypeVar("_Match")
_Judged = TypeVar("_Judged", Score, Evaluation)

#: A search by filters looks at this many of the newest candidates.
MAX_CANDIDATES = 20_000
#: How many rows are read at a time.
BATCH_ROWS = 500


class Candidates(Generic[_Row]):
    """The batches of rows that a search looks at, up to `MAX_CANDIDATES` rows."""

    def __init__(self, tx: Tx, batches: Iterable[list[_Row]]) -> None:
        self._tx = tx
        self._batches = batches
        #: After iterating, whether older rows went unread.
        self.stopped_early = False

    def __iter__(self) -> Iterator[list[_Row]]:
        looked_at = 0
        for batch in self._batches:
            if looked_at >= MAX_CANDIDATES:
                self.stopped_early = True
                return
            yield batch
            looked_at += len(batch)
            renew_snapshot(self._tx)

    def select(self, keep: Callable[[list[_Row]], list[_Match]], page: Page) -> tuple[list[_Match], Meta]:
        """One page of what `keep` takes from the batches. The other matches are only counted."""
        items: list[_Match] = []
        total = 0
        for matches in map(keep, self):
            items += matches[max(0, page.offset - total) : max(0, page.offset + page.limit - total)]
            total += len(matches)
        return items, page.meta(total, exact=not self.stopped_early, stopped_early=self.stopped_early)


def in_batches(read_after: Callable[[_Row | None, int], list[_Row]]) -> Iterator[list[_Row]]:
    """Reads a whole list. `read_after` gives so many rows that follow a row, or else the first."""
    last = None
    while batch := read_after(last, BATCH_ROWS):
        yield batch
        last = batch[-1]


def matching_rows(tx: Tx, rows: list[_Judged], filters: Sequence[Filter]) -> list[_Judged]:
    """The scores or evaluations whose span passes the filters. For a trace or session, any span may."""
    if not filters:
        return rows
    targets = {Target.of(row.target) for row in rows}
    single = [(target.trace_id, target.span_id) for target in targets if target.scope == "span"]
    batches = spans.in_pages(spans.each_by_ids(tx, single))
    passing = {"".join(ids) for batch in batches for ids in matching_ids(batch, filters)}
    wholes = (target for target in targets if target.scope != "span")
    passing.update(target.key for target in wholes if matching_ids(spans_of(tx, target, [filters]), filters))
    return [row for row in rows if row.target in passing]


def matching_ids(batch: Sequence[StoredSpan], filters: Sequence[Filter]) -> list[SpanIds]:
    """The ids of the spans that pass the filters."""
    found = [stored.span for stored in batch]
    return [(found[position].trace_id, found[position].span_id) for position in select(found, filters)]
