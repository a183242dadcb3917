import math
import subprocess
import sys

import numpy as np
import pytest
from scipy.stats import binom, binomtest

from rules_engine.errors import Invalid
from rules_engine.stats.intervals import Sums, mean_interval, proportion_interval


def test_nothing_observed_gives_no_interval():
    assert proportion_interval(0, 0) is None
    assert mean_interval(Sums()) is None


@pytest.mark.parametrize(("hits", "count"), [(0, 1), (1, 1), (0, 30), (30, 30), (7, 20), (950_000, 10**6)])
def test_a_proportion_has_the_exact_interval_as_does_a_mean_of_zeros_and_ones(hits, count):
    expected = (hits / count, *binomtest(hits, count).proportion_ci())
    for interval in proportion_interval(hits, count), mean_interval(Sums(count, hits, hits)):
        assert (interval.value, interval.low, interval.high) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("count", [1, 5, 40])
def test_a_proportions_interval_covers_every_rate(count):
    intervals = [proportion_interval(hits, count) for hits in range(count + 1)]
    rates = np.linspace(0, 1, 501)
    covered = sum(
        binom.pmf(hits, count, rates) * ((i.low <= rates) & (rates <= i.high))
        for hits, i in enumerate(intervals)
    )
    assert covered.min() >= 0.95


def test_equal_values_leave_room_for_what_has_not_been_seen():
    interval = mean_interval(Sums.of([4.0] * 10), 1, 5)
    unseen = 1 - 0.025 ** (1 / 10)
    assert (interval.low, interval.value, interval.high) == pytest.approx((4 - 3 * unseen, 4, 4 + unseen))


def test_many_values_give_the_normal_interval():
    values = np.random.default_rng(0).beta(5, 2, 50_000)
    expected = 2 * 1.96 * values.std() / math.sqrt(len(values))
    assert mean_interval(Sums.of(values)).width == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("count", [2, 15, 100])
@pytest.mark.parametrize(
    ("values", "chances"),
    [([0, 0.9], [0.04, 0.96]), ([0, 0.5, 1], [0.1, 0.3, 0.6]), ([0.1, 0.2, 1], [0.5, 0.48, 0.02])],
)
def test_a_means_interval_covers_skewed_scores(count, values, chances):
    samples = np.random.default_rng(1).choice(values, (600, count), p=chances)
    truth = np.dot(values, chances)
    intervals = [mean_interval(Sums.of(sample)) for sample in samples]
    assert np.mean([i.low <= truth <= i.high for i in intervals]) >= 0.94


def test_sums_add_up():
    assert Sums.of([0.5, 1]) + Sums.of([0.25]) == Sums.of([0.5, 1, 0.25])


def test_rounding_in_the_sums_stays_on_the_scale():
    interval = mean_interval(Sums(3, 3.0000000001, 2.9999999999))
    assert interval.low < interval.value == interval.high == 1


@pytest.mark.parametrize(
    ("call", "field"),
    [
        (lambda: proportion_interval(3, 2), "hits"),
        (lambda: proportion_interval(-1, 2), "hits"),
        (lambda: mean_interval(Sums.of([3.0])), "total"),
        (lambda: mean_interval(Sums.of([math.nan])), "total"),
        (lambda: mean_interval(Sums(-1, 0, 0)), "count"),
        (lambda: mean_interval(Sums.of([1.0]), 1, 1), "highest"),
    ],
)
def test_impossible_input_is_named(call, field):
    with pytest.raises(Invalid) as refusal:
        call()
    assert refusal.value.field == field


def test_importing_the_statistics_loads_no_heavy_library():
    code = (
        "import sys; from rules_engine.stats import agreement, audits, calibration, estimate, intervals;"
        "print(sorted({'numpy', 'scipy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
