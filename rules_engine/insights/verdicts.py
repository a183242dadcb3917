"""The final verdict of a chain of rules on each target."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from rules_engine.rules.chain import chain_verdict
from rules_engine.rules.target import Target
from rules_engine.store import evaluations, labels, scores
from rules_engine.store.catalog import Catalog
from rules_engine.store.sql import Tx
from rules_engine.store.tables.work import Evaluation


@dataclass(frozen=True, slots=True)
class ChainVerdict:
    target: Target
    #: None while undecided.
    passed: bool | None
    #: The rule whose score, or whose label, decided.
    decided_by: str | None
    #: True while an evaluation in the chain is waiting, so that the verdict may still change.
    pending: bool
    labelled: bool = False


def chain_verdicts(
    tx: Tx, catalog: Catalog, rule_id: str, firsts: Sequence[Evaluation]
) -> list[ChainVerdict]:
    """One for each of these evaluations of the rule. Audits never count, and a label overrides the judges."""
    depths = catalog.chains.depths(rule_id)
    keys = {first.target for first in firsts}
    rows = [row for row in evaluations.of_targets(tx, keys) if row.rule_id in depths]
    rows = [row for row in rows if row.origin != "audit" or row.rule_id == rule_id]
    found = scores.of_evaluations(tx, [row.id for row in rows if row.status == "scored"])
    sure: dict[str, dict[str, bool | None]] = defaultdict(dict)
    for row in rows:
        if (score := found.get(row.id)) and not score.unsure:
            sure[row.target][row.rule_id] = score.would_pass
    waiting = {row.target for row in rows if row.status == "pending"}
    in_chain = labels.standing_on(tx, keys, depths)
    latest = {label.target: label for label in sorted(in_chain, key=lambda label: label.created_at)}
    verdicts = []
    for first in firsts:
        label = latest.get(first.target)
        passed, decider = (
            (label.passed, label.rule_id) if label else chain_verdict(depths, sure[first.target])
        )
        target = Target.of(first.target, first.trace_id)
        verdicts.append(ChainVerdict(target, passed, decider, first.target in waiting, label is not None))
    return verdicts
