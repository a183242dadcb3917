import pytest

from rules_engine.rules.filters import parse_filters
from rules_engine.rules.matcher import select
from tests.traffic import chat, decoded

ATTRIBUTES = {
    "n": 3,
    "x": 2.0,
    "on": True,
    "tags": ["a", "b"],
    "gen_ai.response.model": "gpt-4o-mini-2024",
    "text": "a\nb",
}
SPANS = decoded(chat("Grüße", attributes=ATTRIBUTES, seconds=1.5))


@pytest.mark.parametrize(
    ("name", "operator", "value", "expected"),
    [
        ("span::n", "eq", "3", True),
        ("span::n", "eq", 3.0, True),
        ("span::n", "gt", "20", False),
        ("span::x", "eq", 2, True),
        ("span::on", "eq", True, True),
        ("span::on", "eq", "true", True),
        ("span::on", "gt", 0, False),
        ("span::tags", "eq", "b", True),
        ("span::tags", "neq", "b", False),
        ("span::text", "re", ".*b", True),
        ("span::gen_ai.input.messages", "contains", "Grüße", True),
        ("model", "eq", "gpt-4o-mini", True),
        ("model", "eq", "gpt-4o-mini-2024", True),
        ("model", "re", "gpt|mini", False),
        ("model", "re", "x|gpt.*", True),
        ("model", "nre", "gpt.*", False),
        ("duration_ms", "gte", 1499, True),
        ("span_status", "eq", "error", False),
        ("user_id", "neq", "u", True),
        ("resource::service.name", "=", "helpdesk", True),
    ],
)
def test_a_filter_decides(name, operator, value, expected):
    assert bool(select(SPANS, parse_filters([{"name": name, "type": operator, "value": value}]))) is expected


def test_filters_combine_by_and():
    spans = decoded(*(chat(service=service, attributes={"n": n}) for service in "ab" for n in (1, 2)))
    both = [
        {"name": "service_name", "type": "eq", "value": "b"},
        {"name": "span::n", "type": "lt", "value": 2},
    ]
    assert select(spans, parse_filters(both)) == [2]
