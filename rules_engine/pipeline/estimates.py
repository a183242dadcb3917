"""A rule's pass rate as judged and as corrected, and its agreement with labels."""

from collections.abc import Sequence
from dataclasses import dataclass

from rules_engine.pipeline.basis import Basis, labelled_scores
from rules_engine.pipeline.costs import totals
from rules_engine.stats.agreement import Agreement, Comparison, measure_agreement
from rules_engine.stats.estimate import Estimate, Labelled, estimate_pass_rate
from rules_engine.stats.intervals import Interval, Sums, proportion_interval
from rules_engine.store import judged
from rules_engine.store.counts import Counts
from rules_engine.store.sql import Tx
from rules_engine.store.tables.results import Score

#: Labels are out of date when more than this share of the scores came after the last labelled one...
_UNLABELLED_SINCE = 0.5
#: ...and there are too many labels for that to be chance.
_TELLING_LABELS = 10


@dataclass(frozen=True, slots=True)
class Rates:
    #: Of the sure verdicts. None without any.
    judged: Interval | None
    unsure_share: float | None
    corrected: Estimate | None
    labels: int
    #: The scores that were read, and whether they are a sample of more.
    scores: int
    sampled: bool
    #: Why the judged targets may not stand for all that the rule matched.
    warnings: list[str]


def pass_rates(tx: Tx, basis: Basis) -> Rates:
    basis.require_passing()
    scores, whole = judged.sample(tx, basis.population)
    pairs = labelled_scores(tx, basis, random=True)
    sure = [score for score in scores if not score.unsure]
    seen = {score.id: score for score in (*scores, *(score for _, score in pairs))}
    labelled = [Labelled(basis.prediction(score), bool(label.random_passed)) for label, score in pairs]
    return Rates(
        judged=proportion_interval(sum(bool(score.would_pass) for score in sure), len(sure)),
        unsure_share=1 - len(sure) / len(scores) if scores else None,
        corrected=estimate_pass_rate(Sums.of(map(basis.prediction, seen.values())), labelled),
        labels=len(pairs),
        scores=len(scores),
        sampled=not whole,
        warnings=gaps(tx, basis) + dated_labels(scores, [score for _, score in pairs]),
    )


def agreement(tx: Tx, basis: Basis, *, random: bool) -> Agreement:
    basis.require_passing()
    return measure_agreement(
        Comparison(
            None if score.unsure else score.would_pass,
            bool(label.random_passed) if random else label.passed,
            basis.prediction(score),
        )
        for label, score in labelled_scores(tx, basis, random=random)
    )


def gaps(tx: Tx, basis: Basis) -> list[str]:
    """What the population leaves out, other than by sampling, which is fair."""
    rule, population, found = basis.revision.rule, basis.population, []
    reworded = population.since > max(
        min(one.started_at for one in basis.history.values()), population.start or 0
    )
    start = population.since if reworded else population.start
    if lost := unanswered(totals(tx, rule.id, start, population.end)):
        found.append(
            f"Some {rule.scope}s have no score: {lost}. They were not left out at random, so the judged ones "
            "may be unrepresentative."
        )
    if rule.parents:
        found.append(
            "This rule sees only what its parents send on, which is unrepresentative of all traffic."
        )
    if reworded:
        found.append("The question has changed. Only scores of the present one are counted.")
    if any(score.model != basis.model for score in basis.recent):
        found.append(f"The answering model has changed. Only scores by {basis.model} are counted.")
    return found


def unanswered(spent: Counts) -> str:
    """Such as "3 capped, 1 failed (4% of 100)". Empty when all got a score."""
    lost = {
        "capped": spent.capped,
        "skipped": spent.skipped,
        "declined": spent.declined,
        "failed": spent.failed,
    }
    if not (missing := sum(lost.values())):
        return ""
    due = missing + spent.scored
    share = f"{missing / due:.0%}" if missing * 100 >= due else "under 1%"
    return (
        ", ".join(f"{number:,} {word}" for word, number in lost.items() if number) + f" ({share} of {due:,})"
    )


def dated_labels(scores: Sequence[Score], labelled: Sequence[Score]) -> list[str]:
    if len(labelled) < _TELLING_LABELS or not scores:
        return []
    last = max(score.created_at for score in labelled)
    later = sum(score.created_at > last for score in scores) / len(scores)
    if later <= _UNLABELLED_SINCE:
        return []
    return [
        f"{later:.0%} of the scores are newer than every labelled one, so this assumes that the traffic has "
        "not changed. Label some more."
    ]
