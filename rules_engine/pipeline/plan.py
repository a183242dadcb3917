"""From jobs to the calls that they need, and the outcomes that need no call."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import orjson

from rules_engine.judges.connection import Connection
from rules_engine.judges.providers import PROVIDERS, model_for
from rules_engine.pipeline.material import MAX_SPANS, Material, load_material
from rules_engine.pipeline.outcome import Outcome
from rules_engine.pipeline.runtime import Runtime
from rules_engine.pipeline.twins import judged_elsewhere
from rules_engine.rules.questions import DecisionRequest, Request
from rules_engine.rules.render import Rendering, render
from rules_engine.rules.rule import Revision
from rules_engine.rules.target import Target
from rules_engine.rules.variables import Subject
from rules_engine.store import configuration, evaluations
from rules_engine.store.catalog import Catalog
from rules_engine.store.queue import Job
from rules_engine.store.sql import Tx

log = logging.getLogger(__name__)

PAUSED = "The rule is paused. The evaluation goes on when it is resumed."
_TWIN = "The span {0.span_id} of the trace {0.trace_id} describes the same model call, and is judged instead."
#: Resuming a rule wakes its work at once.
_PAUSED_SECONDS = 3600.0
_DOCUMENT_WAIT_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class Plan:
    #: The catalog that it was made under.
    version: str | None
    settled: list[Outcome] = field(default_factory=list)
    #: The evaluations of each call.
    calls: list[list[Outcome]] = field(default_factory=list)


def plan_jobs(tx: Tx, runtime: Runtime, jobs: Sequence[Job]) -> list[Plan]:
    catalog, now = runtime.catalogs.load(tx), runtime.clock()
    wanted = {(job.connection_id, job.target): job.not_before for job in jobs}
    due = defaultdict(list)
    older: dict[tuple[str, int], Revision] = {}
    for row in evaluations.of_targets(tx, {job.target for job in jobs}):
        job_due = wanted.get((row.connection_id, row.target))
        # By the job's own time too: the clock that handed it out may be ahead of ours.
        if row.status != "pending" or job_due is None or row.not_before > max(now, job_due):
            continue
        revision = catalog.rules.get(row.rule_id)
        if revision is None or revision.number != row.revision:
            key = (row.rule_id, row.revision)
            revision = older[key] = older.get(key) or configuration.revision(tx, *key)
        due[row.connection_id, row.target].append(Outcome(row, revision))

    started = [outcome for outcomes in due.values() for outcome in outcomes]
    with_documents = {Target.of(one.evaluation.target) for one in started if one.revision.reads_documents}
    material = load_material(tx, {Target.of(target) for _, target in due}, with_documents)
    twins = judged_elsewhere(tx, started, material)
    plans = []
    for job in jobs:
        found = material.get(Target.of(job.target))
        prepared = [
            one.skipped(_TWIN.format(twin))
            if (twin := twins.get(one.evaluation.id))
            else _prepare(one, found, runtime, catalog, now)
            for one in due.pop(job[:2], ())
        ]
        plans.append(_grouped(prepared, catalog))
    return plans


def render_for(revision: Revision, subject: Subject, connection: Connection, runtime: Runtime) -> Rendering:
    decision = PROVIDERS[connection.provider].kind == "decision"
    return render(revision, subject, decision=decision, default_model=model_for(connection, runtime.environ))


def request_of(call: Sequence[Outcome]) -> Request:
    requests = [one.rendering.request for one in call if one.rendering and one.rendering.request]
    if len(requests) == 1:
        return requests[0]
    shared = [request for request in requests if isinstance(request, DecisionRequest)]
    return replace(shared[0], questions=tuple(request.questions[0] for request in shared))


def _prepare(
    outcome: Outcome, material: Material | None, runtime: Runtime, catalog: Catalog, now: float
) -> Outcome:
    """An outcome with a rendering is ready for its call. Any other is final for this attempt."""
    evaluation, revision = outcome.evaluation, outcome.revision
    if (current := catalog.rules.get(evaluation.rule_id)) is None:
        return outcome.skipped("The rule was deleted.")
    if not current.rule.enabled:
        return outcome.put_off(now + _PAUSED_SECONDS, PAUSED)
    if (stored := catalog.connections.get(evaluation.connection_id)) is None:
        return outcome.failed(
            "no_connection", "The rule's connection was deleted. Give the rule another, then retry."
        )
    if material is None:
        return outcome.skipped("Its spans are no longer stored.")
    if material.too_large:
        return outcome.skipped(f"The {revision.rule.scope} has more than {MAX_SPANS:,} spans.")
    try:
        rendering = render_for(revision, material.subject, stored.connection, runtime)
    except Exception as error:
        log.exception("Rule %s could not read %s", evaluation.rule_id, evaluation.target)
        return outcome.failed("internal", f"The span could not be read ({type(error).__name__}).")
    content_wait = runtime.options.content_wait_seconds
    if (
        rendering.missing
        and material.subject.conversation.awaits_logs
        and now < material.arrived_at + content_wait
    ):
        return outcome.put_off(
            material.arrived_at + content_wait, "Waiting for the span's content in log records."
        )
    documents_due = material.arrived_at + min(content_wait, _DOCUMENT_WAIT_SECONDS)
    if revision.reads_documents and material.awaits_documents and now < documents_due:
        return outcome.put_off(documents_due, "Waiting for the rest of the trace, which may hold documents.")
    if rendering.missing:
        return outcome.skipped(rendering.skip_reason)
    return outcome._replace(spans=material.spans, rendering=rendering)


def _grouped(outcomes: list[Outcome], catalog: Catalog) -> Plan:
    """Questions for one model about one and the same state share a call."""
    calls: dict[object, list[Outcome]] = defaultdict(list)
    for index, outcome in enumerate(outcomes):
        request = outcome.rendering.request if outcome.rendering else None
        if isinstance(request, DecisionRequest) and len(outcomes) > 1:
            calls[request.model, orjson.dumps(request.state, option=orjson.OPT_SORT_KEYS)].append(outcome)
        elif request:
            calls[index].append(outcome)
    return Plan(
        catalog.version, [outcome for outcome in outcomes if not outcome.rendering], list(calls.values())
    )
