"""What became of each target of a trace under each rule, and why."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from rules_engine.errors import NotFound
from rules_engine.pipeline.material import spans_of
from rules_engine.pipeline.plan import PAUSED
from rules_engine.pipeline.runtime import Runtime
from rules_engine.rules.admission import refusal
from rules_engine.rules.rule import Revision
from rules_engine.rules.target import Target, stored_session_id
from rules_engine.spans.reading import describe
from rules_engine.store import configuration, evaluations, scores, settling, spans
from rules_engine.store.catalog import Catalog
from rules_engine.store.scores import ScoreQuery
from rules_engine.store.spans import StoredSpan
from rules_engine.store.sql import Tx
from rules_engine.store.tables.results import Score
from rules_engine.store.tables.work import Evaluation

#: A larger trace is shown in part, and says so.
MAX_SPANS_SHOWN = 2000
_MAX_SCORES_SHOWN = 10_000


@dataclass(frozen=True, slots=True)
class Explanation:
    rule_id: str
    rule_name: str
    #: An evaluation's status or, with none: paused, filtered, sampled_out, capped, not_escalated,
    #: settling, before_rule or expired.
    outcome: str
    reason: str
    evaluation: Evaluation | None = None
    score: Score | None = None


@dataclass(frozen=True, slots=True)
class TraceReport:
    spans: list[StoredSpan]
    truncated: bool
    #: Those of its sessions too.
    scores: list[Score]
    #: For each span, for the trace, and for each of its sessions.
    explanations: Mapping[Target, list[Explanation]]


def report_trace(tx: Tx, runtime: Runtime, trace_id: str) -> TraceReport:
    stored = spans.of_traces(tx, [trace_id], most=MAX_SPANS_SHOWN + 1)
    found = scores.page(tx, ScoreQuery(trace_id=trace_id), _MAX_SCORES_SHOWN)
    if not stored and not found:
        raise NotFound(
            f"There is no trace with the id {trace_id[:100]!r}. It may not have come yet, or have expired."
        )
    shown = sorted(stored[:MAX_SPANS_SHOWN], key=lambda one: (one.span.start_ns, one.id))
    targets = {Target("span", trace_id, one.span.span_id): [one] for one in shown}
    scopes = {revision.rule.scope for revision in runtime.catalogs.load(tx).listed}
    session_ids = sorted({stored_session_id(describe(one.span).session_id) for one in shown} - {""})
    for whole in (
        Target("trace", trace_id),
        *(Target("session", trace_id, session_id=key) for key in session_ids),
    ):
        if stored and whole.scope in scopes:
            targets[whole] = spans_of(tx, whole)
    explanations = explain(tx, runtime, targets)
    explained = (one.score for group in explanations.values() for one in group if one.score)
    every_score = {score.id: score for score in (*found, *explained)}
    return TraceReport(shown, len(stored) > len(shown), list(every_score.values()), explanations)


def explain(
    tx: Tx, runtime: Runtime, targets: Mapping[Target, Sequence[StoredSpan]]
) -> dict[Target, list[Explanation]]:
    """Where no evaluation exists, the rule is asked again as it stood when the target was offered to it."""
    catalog, keys = runtime.catalogs.load(tx), [target.key for target in targets]
    rows: dict[str, dict[str, Evaluation]] = defaultdict(dict)
    for row in sorted(evaluations.of_targets(tx, keys), key=lambda row: row.round):
        rows[row.target][row.rule_id] = row
    found = scores.of_evaluations(tx, [row.id for by_rule in rows.values() for row in by_rule.values()])
    unsettled = {(row.target, row.rule_id) for row in settling.of_targets(tx, keys)}
    history = cache(lambda rule_id: configuration.revisions(tx, rule_id))
    kept = runtime.options.score_retention_seconds

    def as_of(rule_id: str, at: float) -> Revision | None:
        return next((one for one in reversed(history(rule_id)) if one.started_at <= at), None)

    def without_evaluation(
        current: Revision, target: Target, stored: Sequence[StoredSpan]
    ) -> tuple[str, str]:
        rule_id, by_rule = current.rule.id, rows[target.key]
        if (target.key, rule_id) in unsettled:
            return (
                "settling",
                f"Waiting for the {target.scope} to be quiet for {current.rule.settles_after:g} s.",
            )
        arrived = max(one.arrived_at for one in stored)
        then = as_of(rule_id, arrived)
        if parents := (then or current).rule.parents:
            for parent_id in parents:
                parent = catalog.rules.get(parent_id)
                if why := _no_finding(parent.rule.name if parent else parent_id, by_rule.get(parent_id)):
                    return "not_escalated", why
            then = as_of(rule_id, max(by_rule[parent_id].finished_at or 0.0 for parent_id in parents))
        elif then and target.scope != "span" and then.rule.enabled:
            then = as_of(rule_id, arrived + then.rule.settles_after)
        if then is None or then.rule.scope != target.scope:
            return "before_rule", f"The {target.scope} came before the rule did. A backfill can judge it."
        if refused := refusal(then, target, [one.span for one in stored]):
            return refused.stage, refused.reason
        if kept and arrived < runtime.clock() - kept:
            return "expired", "Its evaluation is older than scores are kept."
        if then.rule.cap and not then.rule.parents:
            return "capped", f"Capped: the rule had used its {then.rule.cap} evaluations an hour."
        return "before_rule", "The rule was changed while this was under way. A backfill can judge it."

    def one(current: Revision, target: Target, stored: Sequence[StoredSpan]) -> Explanation:
        rule = current.rule
        if (row := rows[target.key].get(rule.id)) is None:
            return Explanation(rule.id, rule.name, *without_evaluation(current, target, stored))
        score = found.get(row.id)
        return Explanation(rule.id, rule.name, row.status, reason_of(row, catalog, score), row, score)

    return {
        target: [
            one(revision, target, stored)
            for revision in catalog.listed
            if revision.rule.scope == target.scope
        ]
        for target, stored in targets.items()
    }


def reason_of(row: Evaluation, catalog: Catalog, score: Score | None) -> str:
    """Why an evaluation stands as it does. For a score, that is its comment."""
    if row.status != "pending":
        return row.reason or (score.comment if score else "")
    current, stored = catalog.rules.get(row.rule_id), catalog.connections.get(row.connection_id)
    if current and not current.rule.enabled:
        return PAUSED
    if stored and stored.paused:
        return f"The connection is paused: {stored.status_reason}"
    return row.reason or "Waiting for the judge."


def _no_finding(name: str, parent: Evaluation | None) -> str:
    if parent is None:
        return f"{name!r} did not evaluate it."
    if parent.status == "pending":
        return f"{name!r} has not answered yet."
    if parent.origin == "audit":
        return f"{name!r} saw it only as an audit."
    if parent.finding:
        return ""
    if parent.status == "scored":
        return f"{name!r} had no finding: its verdict was final."
    return (
        f"{name!r} had no finding: its evaluation {'failed' if parent.status == 'error' else 'was skipped'}."
    )
