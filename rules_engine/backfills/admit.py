"""Admitting what a backfill picked, so that each target stays counted once in its rule's totals."""

from collections import defaultdict
from collections.abc import Sequence

from rules_engine.backfills.picks import UNJUDGED, Order, Pick
from rules_engine.pipeline.admit import Admissions
from rules_engine.pipeline.reopen import reopen
from rules_engine.pipeline.runtime import Runtime
from rules_engine.store import backfills, evaluations
from rules_engine.store.jobs import Priority
from rules_engine.store.sql import Tx
from rules_engine.store.tables.work import Evaluation


def admit(tx: Tx, runtime: Runtime, run_id: str, order: Order, picks: Sequence[Pick]) -> int:
    """Returns how many were admitted: live traffic or a retry may have taken some since they were picked."""
    admissions = Admissions(tx, runtime.queue, runtime.clock())
    standing: dict[tuple[str, str], dict[int, Evaluation]] = defaultdict(dict)
    for row in evaluations.of_targets(tx, {one.target.key for one in picks}, lock=True):
        standing[row.target, row.rule_id][row.id] = row
    followed, admitted = {}, 0
    for one in picks:
        rule_id = one.revision.rule.id
        rows = standing[one.target.key, rule_id]
        again = rows.get(one.again.id) if one.again else None
        if again and again.status in UNJUDGED:
            origin = "backfill" if rule_id in order.rule_ids else "escalation"
            columns = {"origin": origin, "priority": int(Priority.BACKFILL), "counted_at": one.started_at}
            reopen(admissions, one.revision, [again], run_id=run_id, **columns)
        elif not rows and not one.again:
            admissions.add(
                one.revision,
                one.target,
                "backfill",
                Priority.BACKFILL,
                round=one.round,
                run_id=run_id,
                counted_at=one.started_at,
            )
        else:
            continue
        admitted += 1
        admissions.totals.recount(rule_id, one.started_at, one.counted_as, one.counted_at)
        if one.first_to_follow:
            followed[one.first_to_follow.id] = one.first_to_follow
    for parent in followed.values():
        admissions.totals.escalated(parent)
    backfills.mark_escalated(tx, followed)
    admissions.write()
    return admitted
