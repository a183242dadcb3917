"""The periods into which a rule's stored scores and labels fall, and telling users what a figure covers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from rules_engine.stats.periods import Drawn, Period, Scored, by_period, find_periods
from rules_engine.store.tables.results import Label, Score

#: Under live traffic a few scores are always newer than the labels. More than this share gets a warning.
_UNREMARKABLE = 0.02


@dataclass(frozen=True, slots=True)
class Covered:
    """The scores that a figure speaks for: when the first and last were written, and their share of all."""

    start: float
    end: float
    share: float

    def __str__(self) -> str:
        share = f"{self.share:.0%}" if self.share >= 0.01 else "under 1%"
        return f"{share} of the scores, written from {as_utc(self.start)} to {as_utc(self.end)}"

    @property
    def partial(self) -> bool:
        return self.share < 1 - _UNREMARKABLE


def as_utc(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S} UTC"


def draws_of(pairs: Iterable[tuple[Label, Score]]) -> list[Drawn]:
    return [Drawn(score.created_at, label.created_at) for label, score in pairs]


def periods_of(
    scores: Sequence[Score], drawn: Sequence[Drawn], since: float = 0.0, changes: Iterable[float] = ()
) -> list[Period]:
    """The periods of the scores that were written from `since` on."""
    return find_periods(
        (Scored(score.created_at, score.counted_at) for score in scores if score.created_at >= since),
        [label for label in drawn if label.at >= since],
        changes,
    )


def scores_by_period(periods: Sequence[Period], scores: Iterable[Score]) -> list[list[Score]]:
    return by_period(periods, scores, lambda score: score.created_at)


def covered_by(periods: Sequence[Period], scores: Sequence[Score], since: float = 0.0) -> Covered | None:
    """None if the periods hold none of the scores."""
    groups = scores_by_period(periods, (score for score in scores if score.created_at >= since))
    times = [score.created_at for group in groups for score in group]
    return Covered(min(times), max(times), len(times) / len(scores)) if times else None


def uneven_labels(periods: Sequence[Period], noun: str = "random label") -> list[str]:
    """Warnings about the scores that have no labels among them, and those that have far too few."""
    scores, labels = sum(period.scores for period in periods), sum(period.labels for period in periods)
    if not labels:
        return []
    found = []
    if not periods[-1].labels and (newer := periods[-1].scores / scores) > _UNREMARKABLE:
        found.append(
            f"{newer:.0%} of the scores are newer than every one with a {noun}, and nothing is known of the "
            "judge's errors on them."
        )
    sparse = [period for period in periods if 0 < 2 * period.density < labels / scores]
    if (share := sum(period.scores for period in sparse) / scores) > _UNREMARKABLE:
        few = sum(period.labels for period in sparse)
        found.append(
            f"The {noun}s are spread unevenly: {share:.0%} of the scores have only {few:,} of the "
            f"{labels:,}. Each period counts by its scores, so those few limit the precision."
        )
    return found
