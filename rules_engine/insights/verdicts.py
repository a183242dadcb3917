"""The final verdict of a chain of rules on each target."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from rules_engine.insights.evaluations import EvaluationSearch, evaluation_page, newest_evaluations
from rules_engine.insights.search import matching_rows
from rules_engine.pipeline.pipeline import Pipeline
from rules_engine.rules.chain import chain_verdict
from rules_engine.rules.target import Target
from rules_engine.schemas.base import Page, Paged
from rules_engine.schemas.evaluations import VerdictOut, target_fields
from rules_engine.store import evaluations, labels, scores
from rules_engine.store.catalog import Catalog
from rules_engine.store.sql import Tx
from rules_engine.store.tables.work import Evaluation


async def list_verdicts(
    pipeline: Pipeline, search: EvaluationSearch, passed: bool | None, page: Page
) -> Paged[VerdictOut]:
    """A page of the verdicts of the chain that starts at the search's rule, newest first."""
    catalog = await pipeline.catalog()
    rule = catalog.rule(search.rule_id or "").rule
    query = replace(search, latest_rounds=rule.scope != "span")

    def read_page(tx: Tx) -> Paged[VerdictOut]:
        rows, meta = evaluation_page(tx, query, page)
        return Paged(data=chain_verdicts(tx, catalog, rule.id, rows), meta=meta)

    def read_matches(tx: Tx) -> Paged[VerdictOut]:
        def keep(rows: list[Evaluation]) -> list[VerdictOut]:
            verdicts = chain_verdicts(tx, catalog, rule.id, matching_rows(tx, rows, search.filters))
            return [verdict for verdict in verdicts if passed in (None, verdict.passed)]

        found, meta = newest_evaluations(tx, query).select(keep, page)
        return Paged(data=found, meta=meta)

    if search.filters or passed is not None:
        return await pipeline.database.search(read_matches)
    return await pipeline.database.read(read_page)


def chain_verdicts(tx: Tx, catalog: Catalog, rule_id: str, firsts: Sequence[Evaluation]) -> list[VerdictOut]:
    """The chain's verdict for each of these evaluations of its first rule.

    Audits never count, and a label overrides the judges.
    """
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
        fields = target_fields(Target.of(first.target, first.trace_id))
        fields |= {"pending": first.target in waiting, "labelled": label is not None}
        verdicts.append(VerdictOut(passed=passed, decided_by=decider, **fields))
    return verdicts
