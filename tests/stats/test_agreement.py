import pytest

from rules_engine.errors import Invalid
from rules_engine.stats.agreement import Comparison, Confusion, measure_agreement
from rules_engine.stats.intervals import proportion_interval


def test_unsure_verdicts_are_tabled_but_neither_agree_nor_disagree():
    cells = [(True, True), (True, False), (False, False), (False, True), (None, True), (None, False)]
    found = measure_agreement(Comparison(*cell) for times, cell in enumerate(cells, 1) for _ in range(times))
    assert found.confusion == Confusion(
        true_pass=1, false_pass=2, true_fail=3, false_fail=4, unsure_pass=5, unsure_fail=6
    )
    assert (found.labels, found.rate, found.reliability) == (21, proportion_interval(4, 10), ())


@pytest.mark.parametrize("comparisons", [[], [Comparison(None, True)]])
def test_without_a_sure_verdict_there_is_no_rate(comparisons):
    assert measure_agreement(comparisons).rate is None


def test_bins_compare_predictions_with_labels():
    spans = [(0.0, False), (1 - 0.9, False), (0.9, False), (0.95, True), (1.0, True)]
    bins = measure_agreement(Comparison(None, label, prediction) for prediction, label in spans).reliability
    assert [(each.low, each.high, each.labels) for each in bins] == [(0, 0.1, 1), (0.1, 0.2, 1), (0.9, 1, 3)]
    assert bins[-1].predicted == pytest.approx(0.95)
    assert bins[-1].observed == proportion_interval(2, 3)


def test_impossible_input_is_named():
    with pytest.raises(Invalid, match="prediction"):
        measure_agreement([Comparison(True, True, 1.5)])
    with pytest.raises(Invalid, match="bins"):
        measure_agreement([], bins=0)
