"""Finding spans and scores by a rule's filters. SQL narrows the candidates, and the matcher decides."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from rules_engine.pipeline.loading import spans_of
from rules_engine.rules.filters import Filter
from rules_engine.rules.matcher import select
from rules_engine.rules.target import Target
from rules_engine.store import scores, spans
from rules_engine.store.database import renew_snapshot
from rules_engine.store.scores import ScoreQuery
from rules_engine.store.spans import SpanIds, SpanQuery, StoredSpan
from rules_engine.store.sql import Tx
from rules_engine.store.tables.results import Score
from rules_engine.store.tables.work import Evaluation

_T = TypeVar("_T")
_Judged = TypeVar("_Judged", Score, Evaluation)

#: A search by filters looks at this many of the newest candidates.
MAX_CANDIDATES = 20_000
#: A count that no running total gives stops this far past the page.
MAX_COUNTED = 10_000


@dataclass(frozen=True, slots=True)
class Found(Generic[_T]):
    items: list[_T]
    total: int
    #: False when there may be more than `total`.
    exact: bool = True
    #: True when the filters were tried on the newest candidates only.
    stopped_early: bool = False


def find_spans(
    tx: Tx, query: SpanQuery, filters: Sequence[Filter], limit: int, offset: int = 0
) -> Found[StoredSpan]:
    if not filters:
        return Found(list(spans.for_showing(spans.newest(tx, query, limit, offset))), spans.total(tx, query))
    pages = spans.scan(tx, query)
    # Only ids are kept meanwhile, since the matches may be large.
    found = _paged(tx, ((len(page), _passing(page, filters)) for page in pages), limit, offset)
    shown = sorted(
        spans.for_showing(spans.each_by_ids(tx, found.items)),
        key=lambda stored: (stored.span.start_ns / 1e9, stored.id),
        reverse=True,
    )
    return Found(shown, found.total, found.exact, found.stopped_early)


def find_scores(
    tx: Tx, query: ScoreQuery, filters: Sequence[Filter], limit: int, offset: int = 0
) -> Found[Score]:
    if not filters:
        return Found(
            scores.page(tx, query, limit, offset), *scores.total(tx, query, offset + limit + MAX_COUNTED)
        )
    return _paged(
        tx,
        ((len(page), matching_scores(tx, page, filters)) for page in _score_pages(tx, query)),
        limit,
        offset,
    )


def matching_scores(tx: Tx, page: Sequence[_Judged], filters: Sequence[Filter]) -> list[_Judged]:
    """Those whose span passes the filters or, for a trace or session, any of whose spans does."""
    targets = {Target.of(score.target) for score in page}
    single = [(target.trace_id, target.span_id) for target in targets if target.scope == "span"]
    pages = spans.in_pages(spans.each_by_ids(tx, single))
    passing = {"".join(ids) for some in pages for ids in _passing(some, filters)}
    wholes = (target for target in targets if target.scope != "span")
    passing.update(target.key for target in wholes if _passing(spans_of(tx, target, [filters]), filters))
    return [score for score in page if score.target in passing]


def _passing(page: Sequence[StoredSpan], filters: Sequence[Filter]) -> list[SpanIds]:
    found = [stored.span for stored in page]
    return [(found[position].trace_id, found[position].span_id) for position in select(found, filters)]


def _score_pages(tx: Tx, query: ScoreQuery) -> Iterator[list[Score]]:
    last = None
    while page := scores.after(tx, query, last, 500):
        yield page
        last = page[-1]


def _paged(tx: Tx, pages: Iterable[tuple[int, list[_T]]], limit: int, offset: int) -> Found[_T]:
    """Each page comes with the number of candidates that it was chosen from."""
    items: list[_T] = []
    looked = total = 0
    for size, matches in pages:
        if looked >= MAX_CANDIDATES:
            return Found(items, total, exact=False, stopped_early=True)
        items += matches[max(0, offset - total) : max(0, offset + limit - total)]
        looked, total = looked + size, total + len(matches)
        renew_snapshot(tx)
    return Found(items, total)
