"""A trace: its spans in time, one span's conversation, and what each rule made of it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Request, Response

from rules_engine.api.scores import ScoreOut
from rules_engine.console.drawer import chain_order
from rules_engine.console.pages import render
from rules_engine.insights.explain import Explanation, TraceReport, report_trace
from rules_engine.insights.verdicts import ChainVerdict, chain_verdicts
from rules_engine.pipeline.loading import load_target
from rules_engine.rules.target import Target
from rules_engine.schemas.base import Id
from rules_engine.spans.facts import Facts
from rules_engine.spans.reading import describe
from rules_engine.spans.span import Span
from rules_engine.store.catalog import Catalog
from rules_engine.store.sql import Tx
from rules_engine.web.parameters import App

router = APIRouter()


@dataclass(frozen=True, slots=True)
class Node:
    span: Span
    facts: Facts
    depth: int
    #: Its start and end, as shares of the trace's duration.
    start: float
    end: float
    scores: list[ScoreOut]


@dataclass(frozen=True, slots=True)
class Step:
    """One rule of a chain, on one target."""

    explanation: Explanation
    depth: int
    score: ScoreOut | None
    #: On the first rule of a chain of several.
    verdict: ChainVerdict | None


@router.get("/traces/{trace_id:path}")
async def trace_page(request: Request, app: App, trace_id: Id, span: Id = "") -> Response:
    def read(tx: Tx) -> dict[str, Any]:
        report, catalog = report_trace(tx, app.runtime, trace_id), app.runtime.catalogs.load(tx)
        whole = [one.span for one in report.spans]
        began = min((one.start_ns for one in whole), default=0)
        length = max(max((one.end_ns for one in whole), default=0) - began, 0)
        nodes = _nodes(report, began, length or 1)
        chosen = max(nodes, key=lambda node: _interest(node, span), default=None)
        target = Target("span", trace_id, chosen.span.span_id) if chosen else None
        material = load_target(tx, target, documents=True) if target else None
        shown = [one for one in report.explanations if one == target or one.scope != "span"]
        explained = {one.score.id for group in report.explanations.values() for one in group if one.score}
        return {
            "nodes": nodes,
            "chosen": chosen,
            "began": began / 1e9,
            "milliseconds": length / 1e6,
            "truncated": report.truncated,
            "conversation": material.subject.conversation if material else None,
            "judged": [(one, _steps(tx, catalog, report.explanations[one])) for one in shown],
            "other_scores": [ScoreOut.of(one) for one in report.scores if one.id not in explained],
            "rule_names": {key: one.rule.name for key, one in catalog.rules.items()},
        }

    return render(request, "trace.html", trace_id=trace_id, **await app.database.read(read))


def _interest(node: Node, wanted: str) -> tuple[bool, ...]:
    """Without a choice, the page opens on the span that most needs a look."""
    doubtful = any(score.passed is not True for score in node.scores)
    return node.span.span_id == wanted, doubtful, bool(node.scores), node.facts.role == "call"


def _nodes(report: TraceReport, began: int, length: int) -> list[Node]:
    by_span = defaultdict(list)
    for score in map(ScoreOut.of, sorted(report.scores, key=lambda one: one.serial)):
        by_span[score.observation_id].append(score)
    return [
        Node(
            span,
            describe(span),
            depth,
            (span.start_ns - began) / length,
            (max(span.end_ns, span.start_ns) - began) / length,
            by_span[span.span_id],
        )
        for span, depth in _tree([one.span for one in report.spans])
    ]


def _tree(spans: Sequence[Span]) -> Iterator[tuple[Span, int]]:
    """Depth first. A span whose parent is missing, or whose parents form a circle, is a root."""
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


def _steps(tx: Tx, catalog: Catalog, explanations: Sequence[Explanation]) -> list[Step]:
    by_rule, steps = {one.rule_id: one for one in explanations}, []
    for revision, depth in chain_order(catalog):
        if (one := by_rule.get(revision.rule.id)) is None:
            continue
        verdict = None
        if one.evaluation and not depth and catalog.chains.dependents(one.rule_id):
            [verdict] = chain_verdicts(tx, catalog, one.rule_id, [one.evaluation])
        score = ScoreOut.all_of(tx, [one.score])[0] if one.score and not one.score.status else None
        steps.append(Step(one, depth, score, verdict))
    return steps
