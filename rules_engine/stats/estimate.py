"""The true pass rate, from the judge's predictions on every span and labels on a random few (PPI++)."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rules_engine.errors import Invalid
from rules_engine.stats.intervals import TAIL, Interval, Sums, require_share, upper_bound

FEWEST_LABELS = 10
_RARE = 5  # An outcome seen this often or less is too skewed for a score interval.


@dataclass(frozen=True, slots=True)
class Labelled:
    """A randomly drawn span: the same prediction that it adds to the judged sums, and its label."""

    prediction: float
    passed: bool


@dataclass(frozen=True, slots=True)
class Estimate:
    corrected: Interval
    labels_only: Interval  # The same method without the judge.
    # How many times more labels `labels_only` would need to be as narrow: the widths' ratio, squared.
    # Near 1, or a little below, the judge is no help.
    label_multiple: float
    judge_weight: float  # PPI++'s lambda, from 0 (the judge is ignored) to 1.
    labels: int


def estimate_pass_rate(judged: Sums, labelled: Sequence[Labelled]) -> Estimate | None:
    """Correct the judged pass rate for the judge's errors. None with fewer than `FEWEST_LABELS` labels.

    A prediction is the judge's P(pass), or 0 or 1 where it gives no probability. A poor one costs width, not
    validity. `judged` sums the predictions of all judged spans, with the unsure and the labelled ones.
    `labelled` is a uniform random draw from those same spans.
    """
    labels = len(labelled)
    for span in labelled:
        require_share("prediction", span.prediction)
    if judged.count < labels:
        raise Invalid("judged", f"holds {judged.count} spans, but must include the {labels} labelled ones")
    if labels < FEWEST_LABELS:
        return None

    mean, variance = judged.moments()
    unlabelled = judged.count - labels
    labels_only = _interval(labelled, weight=0.0, predicted=0.0, predicted_variance=0.0)
    if unlabelled == 0 or variance < 1e-12:
        return Estimate(labels_only, labels_only, 1.0, 0.0, labels)

    covariance = math.fsum(span.prediction * (span.passed - labels_only.value) for span in labelled) / labels
    # The variance-minimising weight; the last factor is 1 / (1 + n/N) with the variance over count - 1.
    weight = _clamp(covariance / variance * unlabelled * (judged.count - 1) / judged.count**2)
    predicted = (mean * judged.count - math.fsum(span.prediction for span in labelled)) / unlabelled
    corrected = _interval(labelled, weight, _clamp(predicted), variance / unlabelled)
    return Estimate(corrected, labels_only, (labels_only.width / corrected.width) ** 2, weight, labels)


def _interval(
    labelled: Sequence[Labelled], weight: float, predicted: float, predicted_variance: float
) -> Interval:
    """`weight` times the unlabelled spans' mean prediction, plus the mean of what that misses on labels."""
    from scipy.special import stdtrit

    labels = len(labelled)
    residuals = Counter(span.passed - weight * span.prediction for span in labelled)
    rate = _clamp(weight * predicted + math.fsum(r * times for r, times in residuals.items()) / labels)
    quantile = float(stdtrit(labels - 2, 1 - TAIL))
    noise = quantile * weight * math.sqrt(predicted_variance)
    # A residual runs from -weight (a sure pass that fails) to 1 (a sure failure that passes).
    down = _reach([(r + weight, times) for r, times in residuals.items()], quantile)
    up = _reach([(1 - r, times) for r, times in residuals.items()], quantile)
    low, high = rate - math.hypot(down, noise), rate + math.hypot(up, noise)

    passes = sum(span.passed for span in labelled)
    if passes <= _RARE:
        low = min(low, 1 - upper_bound(labels - passes, labels, TAIL))
    if labels - passes <= _RARE:
        high = max(high, upper_bound(passes, labels, TAIL))
    return Interval(rate, _clamp(low), _clamp(high))


def _reach(gaps: Sequence[tuple[float, int]], quantile: float) -> float:
    """How far a mean may lie towards one end of its range, given each value's gap to that end and its count.

    This inverts a score test: a candidate mean is judged by the variance of the likeliest distribution that
    has it, which may put weight on the end itself. So errors that were never seen still widen the interval,
    and for zeros and ones it is Wilson's. That distribution weighs a value by 1 / (gap + shift), and the
    test is on its edge when the shifted gaps' arithmetic mean is 1 + `slack` times their harmonic mean.
    """
    count = sum(times for _, times in gaps)
    mean = math.fsum(gap * times for gap, times in gaps) / count
    slack = quantile**2 / count
    low, high = 0.0, 1 / math.sqrt(slack)  # Enough for gaps of at most 2.
    for _ in range(30):
        shift = (low + high) / 2
        if (mean + shift) * sum(times / (gap + shift) for gap, times in gaps) > (1 + slack) * count:
            low = shift
        else:
            high = shift
    return (mean + high) * slack / (1 + slack)


def _clamp(share: float) -> float:
    return min(max(share, 0.0), 1.0)
