"""Admitting what a backfill picked, so that each target stays counted once in its rule's totals."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from rules_engine.backfills.picks import TAKEN, UNJUDGED, Order, Pick
from rules_engine.pipeline.admit import Admissions
from rules_engine.pipeline.reopen import reopen
from rules_engine.pipeline.runtime import Runtime
from rules_engine.store import backfills, counts, evaluations
from rules_engine.store.counts import HOUR, MINUTE, Counts, Tally
from rules_engine.store.jobs import Priority
from rules_engine.store.sql import Tx
from rules_engine.store.tables.work import Evaluation


def admit(tx: Tx, runtime: Runtime, run_id: str, order: Order, picks: Sequence[Pick]) -> int:
    """Returns how many were admitted: live traffic or a retry may have taken some since they were picked."""
    admissions = Admissions(tx, runtime.queue, runtime.clock())
    recount = _Recount(tx, admissions.tally)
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
        recount.move(one)
        if one.first_to_follow:
            followed[one.first_to_follow.id] = one.first_to_follow
    for parent in followed.values():
        admissions.tally.add(parent.rule_id, parent.counted_at, {"escalated": 1})
    backfills.mark_escalated(tx, followed)
    admissions.write()
    return admitted


class _Recount:
    """Moves a target from where live traffic counted it, as capped for example, to the time of its span."""

    def __init__(self, tx: Tx, tally: Tally) -> None:
        self._tx = tx
        self._tally = tally
        self._left: dict[tuple[str, int], Counter[str]] = {}

    def move(self, one: Pick) -> None:
        rule_id = one.revision.rule.id
        self._tally.add(rule_id, one.started_at, dict.fromkeys(TAKEN, 1))
        if not one.counted_as:
            return
        amounts, minute = Counter(one.counted_as), int(one.counted_at) // MINUTE * MINUTE
        # A trace is counted a moment after it settles, and an old minute has been merged into its hour.
        for start in (minute, minute + MINUTE, minute // HOUR * HOUR):
            left = self._counts(rule_id, start)
            if amounts <= left:
                left.subtract(amounts)
                self._tally.add(rule_id, start, amounts, sign=-1)
                return

    def _counts(self, rule_id: str, start: int) -> Counter[str]:
        if (rule_id, start) not in self._left:
            found = counts.series(self._tx, rule_id, start, start + MINUTE, MINUTE).get(start, Counts())
            names = (*TAKEN, "sampled_out", "capped")
            self._left[rule_id, start] = Counter({name: max(getattr(found, name), 0) for name in names})
        return self._left[rule_id, start]
