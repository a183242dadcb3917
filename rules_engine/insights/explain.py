"""What became of each target of a trace under each rule, and why."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from rules_engine.errors import NotFound
from rules_engine.pipeline.loading import spans_of
from rules_engine.pipeline.plan import PAUSED
from rules_engine.pipeline.runtime import Runtime
from rules_engine.rules.admission import refusal
from rules_engine.rules.rule import Revision
from rules_engine.rules.target import Target, stored_session_id
from rules_engine.spans.reading import describe
from rules_engine.store import configuration, evaluations, scores, settling, spans
from rules_engine.store.catalog import Catalog
from rules_engine.store.payloads import MIB
from rules_engine.store.scores import ScoreQuery
from rules_engine.store.spans import SpanQuery, StoredSpan
from rules_engine.store.sql import Tx
from rules_engine.store.tables.results import Score
from rules_engine.store.tables.work import Evaluation

#: A larger trace is shown in part, and says so.
MAX_SPANS_SHOWN = 2000
_MAX_BYTES_READ = 1024 * MIB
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
    #: The evaluation's `ReasonCode`.
    code: str = ""


@dataclass(frozen=True, slots=True)
class TraceReport:
    spans: list[StoredSpan]
    truncated: bool
    #: Those of its sessions too.
    scores: list[Score]
    #: For each span, for the trace, and for each of its sessions.
    explanations: Mapping[Target, list[Explanation]]


def report_trace(tx: Tx, runtime: Runtime, trace_id: str) -> TraceReport:
    explanations: dict[Target, list[Explanation]] = {}

    def explained_spans() -> Iterator[StoredSpan]:
        """A page at a time and while they are whole, since filters must not be tried on abridged copies."""
        size = 0
        for page in spans.in_pages(spans.of_trace(tx, trace_id, MAX_SPANS_SHOWN)):
            targets = {Target("span", trace_id, each.span.span_id): [each] for each in page}
            explanations.update(explain(tx, runtime, targets))
            yield from page
            if (size := size + sum(each.size for each in page)) > _MAX_BYTES_READ:
                return

    shown = sorted(spans.for_showing(explained_spans()), key=lambda each: (each.span.start_ns, each.id))
    found = scores.page(tx, ScoreQuery(trace_id=trace_id), _MAX_SCORES_SHOWN)
    if not shown and not found:
        raise NotFound(
            f"There is no trace with the id {trace_id[:100]!r}. It may not have come yet, or have expired."
        )
    session_ids = sorted({stored_session_id(describe(each.span).session_id) for each in shown} - {""})
    for whole in (
        Target("trace", trace_id),
        *(Target("session", trace_id, session_id=key) for key in session_ids),
    ):
        rules = [each.rule for each in runtime.catalogs.load(tx).listed if each.rule.scope == whole.scope]
        if shown and rules:
            filter_lists = [past.filters for rule in rules for past in configuration.revisions(tx, rule.id)]
            explanations |= explain(tx, runtime, {whole: spans_of(tx, whole, filter_lists)})
    explained = (each.score for group in explanations.values() for each in group if each.score)
    every_score = {score.id: score for score in (*found, *explained)}
    truncated = spans.total(tx, SpanQuery(trace_id=trace_id), len(shown) + 1) > len(shown)
    return TraceReport(shown, truncated, list(every_score.values()), explanations)


def explain(
    tx: Tx, runtime: Runtime, targets: Mapping[Target, Sequence[StoredSpan]]
) -> dict[Target, list[Explanation]]:
    """Where no evaluation exists, the rule is asked again as it stood when the target was offered to it."""
    catalog, keys = runtime.catalogs.load(tx), [target.key for target in targets]
    rows: dict[str, dict[str, Evaluation]] = defaultdict(dict)
    scored: dict[tuple[str, str], int] = {}
    for row in sorted(evaluations.of_targets(tx, keys), key=lambda row: row.round):
        rows[row.target][row.rule_id] = row
        if row.status == "scored":
            scored[row.target, row.rule_id] = row.id
    latest = (row.id for by_rule in rows.values() for row in by_rule.values())
    found = scores.of_evaluations(tx, {*latest, *scored.values()})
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
        code, reason = reason_of(row, catalog, score)
        if row.status != "scored" and (earlier := found.get(scored.get((target.key, rule.id), 0))):
            score, reason = earlier, f"{reason} The score from before the newest spans stands."
        return Explanation(rule.id, rule.name, row.status, reason, row, score, code)

    return {
        target: [
            one(revision, target, stored)
            for revision in catalog.listed
            if revision.rule.scope == target.scope
        ]
        for target, stored in targets.items()
    }


def outdated_scores(tx: Tx, found: Iterable[Score]) -> set[str]:
    """The ids of those scores of traces and sessions that were asked for before the newest span came."""
    wholes = [score for score in found if score.rule_id and Target.of(score.target).scope != "span"]
    asked_at = {row.id: row.created_at for row in evaluations.of_targets(tx, {s.target for s in wholes})}
    last_arrival = cache(lambda key: spans.last_arrival(tx, Target.of(key)) or 0.0)
    return {
        score.id
        for score in wholes
        if asked_at.get(score.evaluation_id or 0, score.created_at) < last_arrival(score.target)
    }


def reason_of(row: Evaluation, catalog: Catalog, score: Score | None) -> tuple[str, str]:
    """Why an evaluation stands as it does: a code, and a sentence. For a score, that is its comment."""
    if row.status != "pending":
        return row.reason_code, row.reason or (score.comment if score else "")
    current, stored = catalog.rules.get(row.rule_id), catalog.connections.get(row.connection_id)
    if current and not current.rule.enabled:
        return "rule_paused", PAUSED
    if stored and stored.paused:
        return "connection_paused", f"The connection is paused: {stored.status_reason}"
    return row.reason_code or "queued", row.reason or "Waiting for the judge."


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
