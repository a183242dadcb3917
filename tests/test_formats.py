import pytest

from rules_engine.formats import clip, duration, money, percent


@pytest.mark.parametrize(
    ("format", "value", "text"),
    [
        (money, None, "unknown"),
        (money, 0, "$0.00"),
        (money, 1e-9, "<$0.000001"),
        (money, 0.00042, "$0.00042"),
        (money, 1234.5, "$1,234.50"),
        (percent, None, "–"),
        (percent, 0.00001, "<0.1%"),
        (percent, 0.99999, ">99.9%"),
        (percent, 1, "100%"),
        (duration, 250.4, "250 ms"),
        (duration, 90_000, "1.5 min"),
    ],
)
def test_rounding_never_turns_a_little_into_nothing(format, value, text):
    assert format(value) == text


def test_a_clipped_text_stays_within_its_limit():
    assert [clip("abcde", most) for most in (4, 5)] == ["abc…", "abcde"]
