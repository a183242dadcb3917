"""A trace laid out for reading: its spans as a tree, one span's conversation, and each rule's outcome."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rules_engine.insights.explain import Explanation
from rules_engine.insights.overview import chain_order
from rules_engine.insights.scores import score_out, scores_out
from rules_engine.insights.traces import TraceReport, report_trace
from rules_engine.insights.verdicts import chain_verdicts
from rules_engine.pipeline.loading import load_target
from rules_engine.pipeline.pipeline import Pipeline
from rules_engine.rules.target import Target
from rules_engine.schemas.evaluations import VerdictOut
from rules_engine.schemas.scores import ScoreOut
from rules_engine.schemas.traces import OutcomeOut
from rules_engine.spans.conversation import Conversation
from rules_engine.spans.facts import Facts
from rules_engine.spans.reading import describe
from rules_engine.spans.span import Span
from rules_engine.store.catalog import Catalog
from rules_engine.store.sql import Tx


@dataclass(frozen=True, slots=True)
class SpanNode:
    span: Span
    facts: Facts
    depth: int
    #: Its start and end, as shares of the trace's duration.
    start: float
    end: float
    scores: list[ScoreOut]


@dataclass(frozen=True, slots=True)
class ChainStep:
    """One rule of a chain, on one target."""

    outcome: OutcomeOut
    depth: int
    score: ScoreOut | None
    #: On the first rule of a chain of several.
    verdict: VerdictOut | None


@dataclass(frozen=True)
class TraceView:
    nodes: list[SpanNode]
    truncated: bool
    began: float
    milliseconds: float
    #: The span that is open, and its conversation unless that is too large to read.
    chosen: SpanNode | None
    conversation: Conversation | None
    #: For the open span, the trace and its sessions.
    judged: list[tuple[Target, list[ChainStep]]]
    #: The scores that no outcome shows, such as posted ones.
    other_scores: list[ScoreOut]


async def view_trace(pipeline: Pipeline, trace_id: str, span_id: str) -> TraceView:
    """The trace, opened at this span or else at the one that most needs a look."""

    def read(tx: Tx) -> TraceView:
        report, catalog = report_trace(tx, pipeline.runtime, trace_id), pipeline.runtime.catalogs.load(tx)
        began = min((stored.span.start_ns for stored in report.spans), default=0)
        length = max(max((stored.span.end_ns for stored in report.spans), default=0) - began, 0)
        nodes = _nodes(report, began, length or 1)
        chosen = max(nodes, key=lambda node: _interest(node, span_id), default=None)
        opened = Target("span", trace_id, chosen.span.span_id) if chosen else None
        loaded = load_target(tx, opened, documents=True) if opened else None
        shown = [target for target in report.explanations if target == opened or target.scope != "span"]
        explained = {each.score.id for group in report.explanations.values() for each in group if each.score}
        return TraceView(
            nodes=nodes,
            truncated=report.truncated,
            began=began / 1e9,
            milliseconds=length / 1e6,
            chosen=chosen,
            conversation=loaded.subject.conversation if loaded else None,
            judged=[(target, _steps(tx, catalog, report.explanations[target])) for target in shown],
            other_scores=[score_out(score) for score in report.scores if score.id not in explained],
        )

    return await pipeline.database.read(read)


def _interest(node: SpanNode, wanted: str) -> tuple[bool, ...]:
    """Ranks a span: the wanted one first, then a doubtful one, a scored one, and a model call."""
    doubtful = any(score.passed is not True for score in node.scores)
    return node.span.span_id == wanted, doubtful, bool(node.scores), node.facts.role == "call"


def _nodes(report: TraceReport, began: int, length: int) -> list[SpanNode]:
    by_span = defaultdict(list)
    for score in map(score_out, sorted(report.scores, key=lambda score: score.serial)):
        by_span[score.observation_id].append(score)
    return [
        SpanNode(
            span,
            describe(span),
            depth,
            (span.start_ns - began) / length,
            (max(span.end_ns, span.start_ns) - began) / length,
            by_span[span.span_id],
        )
        for span, depth in _tree([stored.span for stored in report.spans])
    ]


def _tree(spans: Sequence[Span]) -> Iterator[tuple[Span, int]]:
    """Each span with its depth, depth first. One whose parent is missing, or in a circle, is a root."""
    children, left = defaultdict(list), {span.span_id for span in spans}
    for span in spans:
        children[span.parent_id].append(span)
    for root in sorted(spans, key=lambda span: span.parent_id in left):
        waiting = [(root, 0)]
        while waiting:
            span, depth = waiting.pop()
            if span.span_id in left:
                left.remove(span.span_id)
                yield span, depth
                waiting += [(child, depth + 1) for child in reversed(children[span.span_id])]


def _steps(tx: Tx, catalog: Catalog, explanations: Sequence[Explanation]) -> list[ChainStep]:
    by_rule, steps = {each.outcome.rule_id: each for each in explanations}, []
    for revision, depth in chain_order(catalog):
        if (rule_id := revision.rule.id) not in by_rule:
            continue
        outcome, evaluation, score = by_rule[rule_id]
        verdict = None
        if evaluation and not depth and catalog.chains.dependents(rule_id):
            [verdict] = chain_verdicts(tx, catalog, rule_id, [evaluation])
        shown = scores_out(tx, [score])[0] if score and not score.status else None
        steps.append(ChainStep(outcome, depth, shown, verdict))
    return steps
