"""Loading what a rule reads: a target's spans, their log records, and what the rest of the trace adds."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from rules_engine.rules.target import Target
from rules_engine.rules.variables import Subject
from rules_engine.spans.reading import read, read_session, read_trace
from rules_engine.spans.span import Span
from rules_engine.store import spans
from rules_engine.store.spans import StoredSpan
from rules_engine.store.sql import Tx

#: A larger trace or session is skipped, never judged in part.
MAX_SPANS = 20_000


@dataclass(frozen=True, slots=True)
class Material:
    subject: Subject
    #: Of the latest span.
    arrived_at: float
    #: True when the span's documents may be in a part of its trace that is still on its way.
    awaits_documents: bool = False
    too_large: bool = False

    @property
    def spans(self) -> Sequence[Span]:
        return self.subject.spans


def load_material(
    tx: Tx, targets: Collection[Target], with_documents: Collection[Target]
) -> dict[Target, Material]:
    """Targets whose spans are gone are left out. Span targets share their queries."""
    found = _of_spans(tx, [target for target in targets if target.scope == "span"], with_documents)
    for target in targets:
        if target.scope != "span" and (stored := spans_of(tx, target)):
            found[target] = _of_whole(tx, target, stored)
    return found


def spans_of(tx: Tx, target: Target) -> list[StoredSpan]:
    """At most one more than `MAX_SPANS`. A session has every span of each trace that names it."""
    if target.scope == "span":
        return list(spans.by_ids(tx, [(target.trace_id, target.span_id)]).values())
    trace_ids = [target.trace_id]
    if target.scope == "session":
        trace_ids = spans.traces_of_session(tx, target.session_id, most=MAX_SPANS + 1)
    return spans.of_traces(tx, trace_ids, most=MAX_SPANS + 1)


def _of_whole(tx: Tx, target: Target, stored: list[StoredSpan]) -> Material:
    whole = sorted((one.span for one in stored), key=lambda span: (bool(span.parent_id), -span.end_ns))
    too_large = len(whole) > MAX_SPANS
    by_span = spans.logs_of_traces(tx, {span.trace_id for span in whole})
    logs = [record for records in by_span.values() for record in records]
    reader = read_trace if target.scope == "trace" else read_session
    subject = Subject(reader([] if too_large else whole, logs), whole)
    return Material(subject, max(one.arrived_at for one in stored), too_large=too_large)


def _of_spans(tx: Tx, targets: list[Target], with_documents: Collection[Target]) -> dict[Target, Material]:
    if not targets:
        return {}
    stored = spans.by_ids(tx, [(target.trace_id, target.span_id) for target in targets])
    logs = spans.logs_of_traces(tx, {target.trace_id for target in targets})
    helpers = _retrievers_and_tools(
        tx, {target.trace_id for target in with_documents if target.scope == "span"}
    )
    found = {}
    for target in targets:
        if not (one := stored.get(ids := (target.trace_id, target.span_id))):
            continue
        span, related = one.span, helpers.get(target.trace_id, [])
        conversation = read(span, logs.get(ids, ()), related)
        if span.parent_id and not conversation.query:
            parent = spans.by_ids(tx, [(span.trace_id, span.parent_id)])
            conversation = read(span, logs.get(ids, ()), [*related, *(each.span for each in parent.values())])
        awaits = target in with_documents and not conversation.documents and bool(span.parent_id)
        awaits = awaits and not spans.has_root(tx, span.trace_id)
        found[target] = Material(Subject(conversation, [span]), one.arrived_at, awaits)
    return found


def _retrievers_and_tools(tx: Tx, trace_ids: Iterable[str]) -> dict[str, list[Span]]:
    by_trace = defaultdict(list)
    for one in spans.of_traces(tx, trace_ids, most=5 * MAX_SPANS, roles=("retriever", "tool")):
        by_trace[one.span.trace_id].append(one.span)
    return by_trace
