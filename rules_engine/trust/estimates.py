"""A rule's pass rate as judged and as corrected, and its agreement with labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from rules_engine.stats.agreement import Agreement, Comparison, measure_agreement
from rules_engine.stats.estimate import Estimate, Labelled, Stratum, estimate_by_strata
from rules_engine.stats.intervals import Interval, Sums, proportion_interval
from rules_engine.stats.periods import Period, by_period
from rules_engine.store import judged
from rules_engine.store.counts import Counts
from rules_engine.store.sql import Tx
from rules_engine.store.tables.results import Label, Score
from rules_engine.trust.basis import Basis, labelled_scores
from rules_engine.trust.costs import totals
from rules_engine.trust.periods import (
    Covered,
    as_utc,
    covered_by,
    draws_of,
    periods_of,
    scores_by_period,
    uneven_labels,
)


@dataclass(frozen=True, slots=True)
class Rates:
    #: Of the sure verdicts. None without any.
    judged: Interval | None
    unsure_share: float | None
    corrected: Estimate | None
    #: The scores that `corrected` speaks for: those of the periods that have labels.
    covered: Covered | None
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
    periods = periods_of(scores, draws_of(pairs))
    labelled = [period for period in periods if period.labels]
    covered, inside = covered_by(labelled, scores), scores
    if covered and covered.partial and not whole:
        # A sample of their own, so that newer scores cannot crowd out the ones that the labels speak for.
        inside, _ = judged.sample(tx, basis.population.written(labelled[0].after, labelled[-1].until))
    corrected = estimate_by_strata(_strata(basis, labelled, inside, pairs))
    return Rates(
        judged=proportion_interval(sum(bool(score.would_pass) for score in sure), len(sure)),
        unsure_share=1 - len(sure) / len(scores) if scores else None,
        corrected=corrected,
        covered=covered if corrected else None,
        labels=len(pairs),
        scores=len(scores),
        sampled=not whole,
        warnings=gaps(tx, basis) + (_limits("corrected rate", periods, covered) if corrected else []),
    )


def other_agreement(tx: Tx, basis: Basis) -> Agreement:
    """Agreement with the labels that were not drawn at random."""
    basis.require_passing()
    pairs = labelled_scores(tx, basis, random=False)
    return measure_agreement(_comparison(basis, score, label.passed) for label, score in pairs)


def random_agreement(tx: Tx, basis: Basis) -> tuple[Agreement, list[str]]:
    """Agreement with the random labels, and warnings. Its rate counts each period by its sure verdicts."""
    basis.require_passing()
    pairs = labelled_scores(tx, basis, random=True)
    found = measure_agreement(_comparison(basis, score, bool(label.random_passed)) for label, score in pairs)
    if found.rate is None:
        return found, []
    sure = [score for score in judged.sample(tx, basis.population)[0] if not score.unsure]
    pairs = [(label, score) for label, score in pairs if not score.unsure]
    periods = periods_of(sure, draws_of(pairs))
    labelled = [period for period in periods if period.labels]
    strata = []
    for period, group in zip(labelled, _pairs_by_period(labelled, pairs), strict=True):
        agreed = [Labelled(0.0, score.would_pass == label.random_passed) for label, score in group]
        strata.append(Stratum(period.scores, Sums(len(agreed)), agreed))
    if len(strata) > 1:
        weighted = estimate_by_strata(strata, fewest=1)
        found = replace(found, rate=weighted.labels_only if weighted else None)
    return found, _limits("rate of agreement", periods, covered_by(labelled, sure))


def gaps(tx: Tx, basis: Basis) -> list[str]:
    """What the population leaves out, other than by sampling, which is fair."""
    rule, population, found = basis.revision.rule, basis.population, []
    narrowed = population.since > max(
        min(past.started_at for past in basis.history.values()), population.start or 0
    )
    start = population.since if narrowed else population.start
    if lost := unanswered(totals(tx, rule.id, start, population.end)):
        found.append(
            f"Some {rule.scope}s have no score: {lost}. They were not left out at random, so the judged ones "
            "may be unrepresentative."
        )
    if rule.parents:
        found.append(
            "This rule sees only what its parents send on, which is unrepresentative of all traffic."
        )
    if narrowed and basis.traffic_changed(math.nextafter(population.since, 0)):
        found.append("The filters have changed. Only scores under the present ones are counted.")
    elif narrowed:
        found.append("The question has changed. Only scores of the present one are counted.")
    if (changed_at := _sampling_changed_at(tx, basis)) is not None:
        found.append(
            f"The sampling rate changed at {as_utc(changed_at)}. Every score counts alike, so the time with "
            "the higher rate counts for more than its share of the traffic. Give a start after that."
        )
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


def _sampling_changed_at(tx: Tx, basis: Basis) -> float | None:
    """The last time that the sampling rate changed, with scores of the population on both sides."""
    population = basis.population
    for before, after in reversed(list(pairwise(basis.history.values()))):
        if before.rule.sampling_rate != after.rule.sampling_rate:
            sides = (
                replace(population, end=min(after.started_at, population.end or math.inf)),
                replace(population, start=max(after.started_at, population.start or 0.0)),
            )
            if all(judged.has_any(tx, side) for side in sides):
                return after.started_at
    return None


def _limits(figure: str, periods: Sequence[Period], covered: Covered | None) -> list[str]:
    """Warnings about how the labels behind a figure are spread."""
    found = uneven_labels(periods)
    if covered and covered.partial:
        found.append(f"The {figure} covers only {covered}.")
    return (
        [" ".join([*found, "Label more in Review, which draws where labels are scarcest."])] if found else []
    )


def _strata(
    basis: Basis, periods: Sequence[Period], scores: Sequence[Score], pairs: Sequence[tuple[Label, Score]]
) -> list[Stratum]:
    strata = []
    for inside, group in zip(
        scores_by_period(periods, scores), _pairs_by_period(periods, pairs), strict=True
    ):
        seen = {score.id: score for score in (*inside, *(score for _, score in group))}
        labelled = [Labelled(basis.prediction(score), bool(label.random_passed)) for label, score in group]
        strata.append(Stratum(max(len(inside), 1), Sums.of(map(basis.prediction, seen.values())), labelled))
    return strata


def _pairs_by_period(
    periods: Sequence[Period], pairs: Sequence[tuple[Label, Score]]
) -> list[list[tuple[Label, Score]]]:
    return by_period(periods, pairs, lambda pair: pair[1].created_at)


def _comparison(basis: Basis, score: Score, passed: bool) -> Comparison:
    return Comparison(None if score.unsure else score.would_pass, passed, basis.prediction(score))
