"""A rule's verdicts and totals for part of its traffic, worked out from its newest evaluations."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from rules_engine.insights import search
from rules_engine.insights.verdicts import ChainVerdict, chain_verdicts
from rules_engine.pipeline.totals import amounts_of
from rules_engine.rules.filters import Filter
from rules_engine.store import evaluations, scores
from rules_engine.store.catalog import Catalog
from rules_engine.store.counts import Counts
from rules_engine.store.database import renew_snapshot
from rules_engine.store.evaluations import EvaluationQuery
from rules_engine.store.sql import Tx
from rules_engine.store.tables.results import Score
from rules_engine.store.tables.work import Evaluation

_PAGE = 500


def find_verdicts(
    tx: Tx,
    catalog: Catalog,
    query: EvaluationQuery,
    filters: Sequence[Filter],
    passed: bool | None,
    limit: int,
    offset: int,
) -> search.Found[ChainVerdict]:
    """A page of the verdicts of the chain that starts at the query's rule, newest first."""
    wanted = [
        verdict
        for rows in _matching(tx, query, filters)
        for verdict in chain_verdicts(tx, catalog, query.rule_id or "", rows)
        if passed in (None, verdict.passed)
    ]
    more = _has_more(tx, query)
    return search.Found(wanted[offset : offset + limit], len(wanted), exact=not more, stopped_early=more)


def filtered_series(
    tx: Tx, query: EvaluationQuery, filters: Sequence[Filter], step: int
) -> tuple[dict[int, Counts], bool]:
    """The totals of the matching targets by the start of each step, and whether older ones went unread."""
    sums: dict[int, Counter[Any]] = defaultdict(Counter)
    for rows in _matching(tx, query, filters):
        found = scores.of_evaluations(tx, [row.id for row in rows])
        for row in rows:
            sums[int(row.counted_at) // step * step].update(_amounts(row, found.get(row.id)))
    return {start: Counts(**amounts) for start, amounts in sums.items()}, _has_more(tx, query)


def _amounts(row: Evaluation, score: Score | None) -> dict[str, float]:
    """What one evaluation adds to its rule's totals."""
    columns = {name: getattr(score, name) for name in Score.model_fields} if score else None
    amounts = amounts_of(row.status, row.reason_code, columns)
    if row.cost_usd is not None:
        amounts |= {"priced": 1, "cost_usd": row.cost_usd}
    elif row.status in ("scored", "declined"):
        amounts["unpriced"] = 1
    return amounts | {"escalated": bool(score and score.escalated)}


def _matching(tx: Tx, query: EvaluationQuery, filters: Sequence[Filter]) -> Iterator[list[Evaluation]]:
    """Of a search's candidates, those that pass the filters, a page at a time."""
    left = search.MAX_CANDIDATES
    while left and (page := evaluations.page(tx, query, min(_PAGE, left))):
        yield search.matching_scores(tx, page, filters) if filters else page
        query, left = replace(query, before_id=page[-1].id), left - len(page)
        renew_snapshot(tx)


def _has_more(tx: Tx, query: EvaluationQuery) -> bool:
    return evaluations.total(tx, query, search.MAX_CANDIDATES + 1) > search.MAX_CANDIDATES
