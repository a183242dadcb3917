import json

import pytest

from rules_engine.errors import Invalid
from rules_engine.rules.variables import Source, Subject, parse_mapping
from rules_engine.spans.reading import read
from tests.traffic import chat, decoded

REQUEST = {
    "messages": [{"content": "first"}, {"content": "last"}],
    "answer": "**Hi**",
    "args": json.dumps({"city": "Zürich"}),
    "count": 0,
}
ATTRIBUTES = {
    "app.request": json.dumps(REQUEST),
    "expected_output": "Nine",
    "tags": ["a", "b"],
    "flag": False,
}
[SPAN] = decoded(
    chat("Open?", '{"answer": "At nine"}', system="Be brief.", history=["Hi", "Hello"], attributes=ATTRIBUTES)
)
SUBJECT = Subject(read(SPAN), [SPAN])


def source(field, path=None):
    return parse_mapping({"v": {"field": field, "jsonPath": path}})["v"]


@pytest.mark.parametrize(
    ("field", "path", "expected"),
    [
        ("app.request", "$.messages[-1].content", "last"),
        ("app.request", "$.answer", "**Hi**"),
        ("app.request", "$.messages[*].content", ["first", "last"]),
        ("app.request", "$.messages[0]", {"content": "first"}),
        ("app.request", "$.args.city", "Zürich"),
        ("app.request", "$.args", REQUEST["args"]),
        ("app.request", "$.count", "0"),
        ("app.request", "$", REQUEST),
        ("span::app.request", None, ATTRIBUTES["app.request"]),
        ("generation", "$.answer", "At nine"),
        ("gen_ai.input.messages", "$[0].content", "Hi"),
        ("gen_ai.input.messages", "$[-1].parts[0].content", "Open?"),
        ("gen_ai.output.messages", "$[0].content", '{"answer": "At nine"}'),
        ("gen_ai.system_instructions", "$[0].content", "Be brief."),
        ("input", "$[?(@.role == 'user')].content", ["Hi", "Open?"]),
        ("ground_truth", None, "Nine"),
        ("resource::service.name", None, "helpdesk"),
        ("tags", None, '["a","b"]'),
        ("flag", None, "false"),
    ],
)
def test_a_source_gives_its_value(field, path, expected):
    assert source(field, path).value(SUBJECT) == expected


def test_messages_without_a_path_hold_each_text_once():
    assert Source("gen_ai.input.messages").value(SUBJECT).count("Open?") == 1


@pytest.mark.parametrize(
    ("field", "path", "why"),
    [
        ("app.request", "$.nope", "the path $.nope finds nothing"),
        ("nope", None, "nope is missing"),
        ("tool_calls", None, "no tool calls"),
    ],
)
def test_a_missing_value_says_why(field, path, why):
    assert source(field, path).value(SUBJECT) is None
    assert why in source(field, path).why_missing(SUBJECT)


def test_langfuses_list_is_read_like_the_object():
    listed = [{"templateVariable": "v", "selectedColumnId": "app.request", "jsonSelector": "$.answer"}]
    assert parse_mapping(listed)["v"].value(SUBJECT) == "**Hi**"


@pytest.mark.parametrize("path", ["$[", "$.a * 1000000000", "$[?(@.a =~ '(a+)+$')]", "$.a.`sub(/(/, b)`", 7])
def test_a_path_that_is_broken_or_unbounded_is_refused(path):
    with pytest.raises(Invalid, match="jsonPath"):
        source("a", path)
