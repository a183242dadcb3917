"""Admitting traces and sessions once they have gone quiet."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from rules_engine.pipeline.admit import Admissions
from rules_engine.pipeline.material import spans_of
from rules_engine.pipeline.runtime import Runtime
from rules_engine.rules.target import Target
from rules_engine.spans.span import Span
from rules_engine.store import evaluations, settling
from rules_engine.store.sql import Tx
from rules_engine.store.tables.work import SettlingRow

_STEP = 100


async def settle(runtime: Runtime) -> None:
    while due := await runtime.database.peek(settling.due, runtime.clock(), _STEP):
        spans = await runtime.database.read(_load, {row.target for row in due})
        await runtime.database.write(_admit, runtime, due, spans)


def _load(tx: Tx, keys: set[str]) -> dict[str, list[Span]]:
    return {key: [one.span for one in spans_of(tx, Target.of(key))] for key in keys}


def _admit(tx: Tx, runtime: Runtime, due: Sequence[SettlingRow], spans: Mapping[str, list[Span]]) -> None:
    claimed = [
        row for row in sorted(due, key=lambda row: (row.target, row.rule_id)) if settling.claim(tx, row)
    ]
    catalog, admissions = runtime.catalogs.load(tx), Admissions(tx, runtime.queue, runtime.clock())
    rounds: dict[str, dict[str, int]] = defaultdict(dict)
    for earlier in evaluations.of_targets(tx, spans):
        known = rounds[earlier.target]
        known[earlier.rule_id] = max(earlier.round, known.get(earlier.rule_id, 0))
    for row in claimed:
        revision, target = catalog.rules.get(row.rule_id), Target.of(row.target, row.trace_id)
        if (
            revision is None
            or revision.rule.scope != target.scope
            or revision.rule.parents
            or not spans[row.target]
        ):
            continue
        if admissions.offer(revision, target, spans[row.target], admissions.now):
            admissions.add_live(revision, target, rounds[row.target].get(row.rule_id, -1) + 1)
    admissions.write()
