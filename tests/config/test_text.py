import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rules_engine.config.file.environment import with_variables
from rules_engine.config.file.text import MAX_BYTES, as_json, as_yaml, parse
from rules_engine.errors import Invalid, TooLarge


def read(text, name="rules.yaml"):
    return parse(name, text if isinstance(text, bytes) else text.encode()).document


def rule(fields):
    return read(f"rules:\n  - {fields}")["rules"][0]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (
            "criteria: {yes: a, no: b, on: c, true: d, 1: e}",
            dict(zip(["yes", "no", "on", "true", "1"], "abcde", strict=True)),
        ),
        ("levels: [no, maybe, Yes, NO, off]", ["no", "maybe", "Yes", "NO", "off"]),
        ("samplingRate: '0.5'", 0.5),
        ("maxInvocationsPerHour: 5.000", "5.000"),
        ("enabled: no", False),
        ("enabled: On", True),
        ("enabled: FALSE", False),
        ("enabled: 'no'", "no"),
        ("cleanValue: true", "true"),
        ("name: 2026-01-05", "2026-01-05"),
        ("name: 1.10", "1.10"),
        ("dependsOnRuleIds: [2026]", ["2026"]),
        (
            "other: [12:30, 007, 0x1F, 1_000, .inf, =, <<query>>]",
            ["12:30", "007", "0x1F", "1_000", ".inf", "=", "<<query>>"],
        ),
        ("numbers: [1e-3, 0.50, .5, -2, ~, '3']", [0.001, 0.5, 0.5, -2, None, "3"]),
        (
            "filters: [{value: 1.10}, {value: 1.5}, {value: NO}]",
            [{"value": "1.10"}, {"value": 1.5}, {"value": "NO"}],
        ),
        ("filters: [{multi_value: [12e4567, 3]}]", [{"multi_value": ["12e4567", 3]}]),
        ('text: "\\ud83d\\ude00 \\ud83d"', "😀 \ufffd"),
    ],
)
def test_yaml_means_what_it_looks_like(written, expected):
    assert list(rule(written).values()) == [expected]


def test_merged_keys_give_way_to_own_and_earlier_ones():
    document = read("x-a: &a {p: 1, q: 1}\nx-b: &b {q: 2, r: 2}\nrules:\n  - p: 0\n    <<: [*a, *b]")
    assert document["rules"] == [{"p": 0, "q": 1, "r": 2}]


def bomb(form):
    levels = (f"x-{n}: &a{n} " + form.format(", ".join([f"*a{n - 1}"] * 9)) for n in range(1, 12))
    return "x-0: &a0 {}\n" + "\n".join(levels)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "rules:\n  - name: a\n    name: b",
            "rules.yaml:3: rules[0].name: is given twice, here and on line 2",
        ),
        ('{"rules": [],\n"rules": []}', "rules.yaml:2: rules: is given twice"),
        ("rules:\n\t- name: a", "Indent with spaces"),
        ("templates:\n  - prompt: {{query}} is fine?", "Put text in quotes"),
        ("templates:\n  - prompt: {{query}}", "rules.yaml:2: templates[0].prompt: a key must be text"),
        ("templates:\n  - prompt: Question: {{query}}", "rules.yaml:2: not valid YAML"),
        ("rules: *nope", "undefined alias"),
        ("rules: []\n---\nrules: []", "single document"),
        ("rules: !!python/object:os.system x", "has a YAML tag"),
        ("rules: !!int x", "is not what its tag"),
        ("rules: &self [*self]", "an alias holds itself"),
        ("rules: 1e999", "too large"),
        pytest.param(bomb("[{}]"), "with its aliases written out", id="alias bomb"),
        pytest.param(bomb("{{<<: [{}]}}"), "with its aliases written out", id="merge bomb"),
        pytest.param("[" * 5000, "nested more than", id="deep"),
        ("# nothing", "the file is empty"),
        ("a: b\nc: \x00", "rules.yaml:2: holds a control character"),
        ("a: b\nname: café".encode("cp1252"), "rules.yaml:2: the text is not UTF-8"),
    ],
)
def test_a_bad_file_names_its_line_and_cause(text, words):
    with pytest.raises(Invalid) as refusal:
        read(text)
    assert words in str(refusal.value)


def test_json_is_read_as_json():
    document = {"rules": [{"name": "😀 \u2028 \x7f / é", "enabled": "no", "rate": 1e-7}]}
    for text in (json.dumps(document), json.dumps(document, indent="\t", ensure_ascii=False)):
        assert read(text, "rules.json") == document
    with pytest.raises(Invalid, match=r"rules\.json:2: not valid JSON"):
        read('{"rules": [],\n}', "rules.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(encoding):
    assert read("prompt: |\r\n  Où?\r\n  Là\r\n".encode(encoding)) == {"prompt": "Où?\nLà\n"}


def test_a_huge_file_is_refused():
    with pytest.raises(TooLarge):
        read(b" " * (MAX_BYTES + 1))


def test_a_message_gets_the_line_of_the_nearest_field():
    source = parse("f", b"rules:\n  - name: a\n  - name: b\n    filters:\n      - name: c\n")
    assert source.locate("rules[1].filters[0].type: bad").startswith("f:5: rules[1].filters[0].type")
    assert source.locate("rules[0].evaluatorId: bad").startswith("f:2: ")


tricky = st.sampled_from(
    ["no", "1e3", "1.10", "<<", "", "~", "007", "a\n b \n", "\x85", "2026-01-05", "true"]
)
scalars = tricky | st.text() | st.booleans() | st.integers(-(10**17), 10**17) | st.floats(-1e30, 1e30)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(scalars, tricky | st.text())
def test_what_is_written_reads_back(value, text):
    document = {"rules": [{"name": text, "filters": [{"value": value}], "more": {text: [value, None]}}]}
    assert read(as_yaml(document)) == read(as_json(document)) == document


def test_variables_are_filled_in_for_connections_only():
    connection = {"apiKey": "${KEY}", "baseUrl": "${URL:-http://a}", "customHeaders": {"A": "Bearer ${KEY}"}}
    document = {"connections": [connection], "templates": [{"prompt": "${KEY}"}]}
    filled, warnings = with_variables(document, {"KEY": "sk-${URL}\n"})
    expected = {"apiKey": "sk-${URL}", "baseUrl": "http://a", "customHeaders": {"A": "Bearer sk-${URL}"}}
    assert (filled, warnings) == ({**document, "connections": [expected]}, [])


@pytest.mark.parametrize("written", ["${NOPE}", "$KEY", "${{ secrets.KEY }}", "%KEY%"])
def test_a_variable_that_is_unset_or_miswritten_is_refused(written):
    with pytest.raises(Invalid, match=r"connections\[0\].apiKey: the .*variable"):
        with_variables({"connections": [{"apiKey": written}]}, {"KEY": "sk"})
