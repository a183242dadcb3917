"""What escalating costs, from the running totals. An unknown price gives None, never 0."""

from collections.abc import Iterable
from dataclasses import dataclass

from rules_engine.store import counts
from rules_engine.store.catalog import Catalog
from rules_engine.store.counts import Counts
from rules_engine.store.sql import Tx

_FOR_EVER = 2**40


@dataclass(frozen=True, slots=True)
class Cascade:
    """A chain's cost, against that of sending all that its first rule judged to its last judge."""

    judged: int
    escalated: int
    #: The deepest rules of the chain.
    last_rule_ids: list[str]
    #: Of every rule in the chain, audits included.
    cost_usd: float | None
    #: An estimate, from the mean cost of the calls that the last judge did get.
    last_judge_cost_usd: float | None


def totals(tx: Tx, rule_id: str, start: float | None = None, end: float | None = None) -> Counts:
    until = _FOR_EVER if end is None else end
    return sum(counts.series(tx, rule_id, start or 0.0, until, _FOR_EVER).values(), Counts())


def escalation_cost(tx: Tx, catalog: Catalog, rule_id: str) -> float | None:
    """What one unsure verdict costs at the rules that depend on this one. None if there are none."""
    return _sum(
        _times(_mean_cost(totals(tx, rule.id, catalog.rules[rule.id].started_at)), rule.sampling_rate)
        or _times(_mean_cost(totals(tx, rule.id)), rule.sampling_rate)
        for rule in catalog.chains.dependents(rule_id)
    )


def cascade(tx: Tx, catalog: Catalog, rule_id: str, start: float | None, end: float | None) -> Cascade | None:
    depths = catalog.chains.depths(rule_id)
    if len(depths) == 1:
        return None
    spent = {one: totals(tx, one, start, end) for one in depths}
    last = [one for one, depth in depths.items() if depth == max(depths.values())]
    first = spent[rule_id]
    judged = first.scored + first.declined
    each = _sum(_mean_cost(spent[one] if spent[one].priced else totals(tx, one)) for one in last)
    cost = _sum(None if one.unpriced else one.cost_usd for one in spent.values())
    return Cascade(judged, first.escalated, last, cost, _times(each, judged))


def _mean_cost(spent: Counts) -> float | None:
    return spent.cost_usd / spent.priced if spent.priced else None


def _times(cost: float | None, factor: float) -> float | None:
    return None if cost is None else cost * factor


def _sum(costs: Iterable[float | None]) -> float | None:
    listed = list(costs)
    return sum(filter(None, listed), 0.0) if listed and None not in listed else None
