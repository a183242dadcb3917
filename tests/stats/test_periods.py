import math

import pytest

from rules_engine.stats.calibration import Checked
from rules_engine.stats.estimate import Labelled, Stratum, estimate_by_strata
from rules_engine.stats.even_gate import Dated, calibrate_evenly
from rules_engine.stats.intervals import Sums
from rules_engine.stats.periods import Drawn, Period, Scored, by_period, find_periods, steer

SCORED = [Scored(at, at) for at in range(1000)]


def sizes(drawn, scored=SCORED):
    return [(period.scores, period.labels) for period in find_periods(scored, drawn)]


def sitting(positions, time):
    return [Drawn(at, time) for at in positions]


def test_sittings_split_the_scores_only_where_the_labels_are_uneven():
    first = sitting(range(0, 200, 2), 199.5)
    assert sizes(first) == [(200, 100), (800, 0)]
    assert sizes(first + sitting([300, 700], 1000)) == [(200, 100), (800, 2)]
    assert sizes(first + sitting(range(200, 1000, 2), 1000)) == [(1000, 500)]
    assert (sizes([]), sizes([], [])) == ([(1000, 0)], [])


def test_labelling_a_little_all_the_time_makes_one_period():
    assert sizes([Drawn(at, at + 9.5) for at in range(0, 1000, 10)]) == [(1000, 100)]


def test_an_unexplained_change_splits_them_too_but_never_one_request():
    late = sitting(range(1, 200, 2), 1000)
    assert sizes(late) == [(200, 100), (800, 0)]
    assert sizes(late, [Scored(at, 0) for at in range(1000)]) == [(1000, 100)]


def test_a_period_holds_its_end_and_not_its_start():
    assert by_period([Period(0, 2, 1, 1), Period(3, 4, 1, 1)], range(6), float) == [[1, 2], [4]]


def test_the_next_labels_even_out_the_periods():
    periods = [Period(-math.inf, 0, 100, 3), Period(0, math.inf, 200, 2)]
    assert "".join(steer(periods, ["ab", "uvwxyz"])) == "uvwxyazb"


def test_a_stratum_counts_by_its_size_and_two_labels_say_little():
    def stratum(size, passes, fails):
        labelled = [Labelled(1, True)] * passes + [Labelled(1, False)] * fails
        return Stratum(size, Sums.of([1] * size), labelled)

    assert estimate_by_strata([stratum(200, 99, 1), stratum(1000, 10, 10)]).corrected.value == pytest.approx(
        698 / 1200
    )
    assert estimate_by_strata([stratum(9000, 297, 3), stratum(1000, 2, 0)]).corrected.low < 0.92


def test_the_labels_needed_are_enough_where_they_are_scarce():
    def calibrated(new):
        dated = [Dated(at, 0.5, Checked(0.9, False)) for at in [0] * 100 + [1] * new]
        periods = [Period(-math.inf, 0, 200, 100), Period(0, math.inf, 800, new)]
        return calibrate_evenly(periods, dated, {}, target_error=0.05).calibration

    needed = calibrated(4).labels_needed
    assert (calibrated(4 + needed).outcome, calibrated(2 + needed).outcome) == ("certified", "too_few_labels")
