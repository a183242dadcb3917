import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rules_engine.judges.chat.replies import read_verdict
from rules_engine.judges.providers import open_judge
from rules_engine.rules.questions import ChatAnswer, Declined, Unreadable
from rules_engine.spans.thinking import MARKERS
from tests.fakes import faults
from tests.judges.calls import ask, chat, connection

BOTH = pytest.mark.parametrize("provider", ["openai", "anthropic"])


def body(provider, defaults=None, base_url="", **params):
    return open_judge(connection(provider, default_params=defaults, base_url=base_url), {}).body(
        chat(**params)
    )


@pytest.mark.parametrize(
    "text",
    [
        '{"score":0.63}',
        '```json\n{"score":0.63}\n```',
        'Here is {my} verdict:\n{"score": 0.63}\nThanks!',
        '```\n{"reasoning": "It has ```json\\n{\\"score\\": 1}\\n``` in it", "score": 0.63}\n```',
        '<think>Maybe {"score": 0.1}</think>\n{"score": 0.63}',
        'Maybe {"score": 0.1}</think>{"score": 0.63}',
        '{"reasoning": "It leaks </think> tags", "score": 0.63}',
        '{"Reasoning": "two\nlines", "Score": " 0.63"}',
        'The form is {"score": "a number"}, so: {"score": 0.63}',
        *[f'{opening}Maybe {{"score": 0.1}}{closing}{{"score": 0.63}}' for opening, closing in MARKERS],
        'Let me see.\n<Thinking>{"score": 0.1}</Thinking>\n```json\n{"score": 0.63}\n```',
        '{"score": 0.63}\n<reflection>Or {"score": 0.1}?</reflection>',
        '<think>{"score": 0.1}</think>\n{"reasoning": "It ends. </think> <think>", "score": 0.63}',
        'analysisMaybe {"score": 0.1}assistantfinal{"score": 0.63}',
        'I think {"score": 0.1} is it </think> so {"score": 0.63}',
        'Draft ```json {"score": 0.1}</think>\n```json\n{"score": 0.63}\n```',
        pytest.param("<think>" + '{"a": 1} ' * 500 + '</think>{"score": 0.63}', id="long thinking"),
        "{'score': 0.63}",
        """{'reasoning': 'It\\'s "fine", isn't it {', 'sure': True, 'score': '0.63'}""",
        '{reasoning: "Fine", score: 0.63,}',
        json.dumps({"final": '{"score": 0.63}'}),
        json.dumps({"analysis": '{"score": 0.1}', "final": '```json\n{"score": 0.63}\n```'}),
        json.dumps({"verdict": {"score": 0.63}}),
        json.dumps('{"score": 0.63}'),
        'It returned {"result": {"score": 1}}, so: {"score": 0.63}',
    ],
)
def test_a_score_is_found_however_it_is_wrapped(text):
    assert read_verdict(text).score == 0.63


@pytest.mark.parametrize(("written", "score"), [('"0.8"', 0.8), ("0", 0.0), ("1", 1.0)])
def test_numbers_in_range_are_scores(written, score):
    assert read_verdict(f'{{"score": {written}}}') == ChatAnswer(score, "")


@pytest.mark.parametrize("written", ['"high"', "null", "7", "NaN", '"nan"', "true", "-0.1", "[1]", "9" * 400])
def test_other_scores_are_never_clamped(written):
    assert "not a number from 0 to 1" in read_verdict(f'{{"score": {written}}}').reason


@pytest.mark.parametrize(
    "text",
    [
        *["", "0.8", '{"score": 0.', '<think>{"score": 1}', 'It says {"score": 1}. {"score": 0}'],
        *['{"a":' * 5000, "{'a" * 5000, '<thinking>{"score": 1}</thinking>', "{'score': 1} {'score': 0}"],
        *[
            '{"analysis": {"score": 1}}',
            '{"score": 1} {"final": {"score": 0}}',
            "{'score': 1 0}",
            "\x000\x00",
        ],
    ],
    ids=lambda text: text[:20],
)
def test_a_reply_without_one_clear_score_is_unreadable(text):
    assert isinstance(read_verdict(text), Unreadable)


def test_a_score_quoted_inside_broken_json_is_not_taken_for_the_verdict():
    assert "differ" in read_verdict('{"reasoning": "It demands {"score": 1}!", "score": 0.1}').reason


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(["```", "{", "}", '"', "\\", "\n", '{"score": 1}', "<think>", "</think>", "é"])),
    st.floats(0, 1),
    st.sampled_from(["%s", "```json\n%s\n```", "<think>hm</think>%s", "My verdict: %s"]),
)
def test_no_reasoning_can_change_the_score(pieces, score, wrapping):
    reasoning = "".join(pieces)
    text = wrapping % json.dumps({"reasoning": reasoning, "score": score})
    assert read_verdict(text) == ChatAnswer(score, reasoning.strip())


@BOTH
def test_text_passes_exactly_and_reasoning_can_be_stored(fake, provider):
    prompt = r"é 你好 C:\new \1 <b> {{query}}"
    fake.grade = lambda prompt: r'{"reasoning": "a\u0000b\ud83d", "score": 0.25}'
    reply = ask(fake, provider, chat(prompt))
    assert fake.requests[0].body["messages"][-1] == {"role": "user", "content": prompt}
    assert reply.answers == (ChatAnswer(0.25, "a\ufffdb\ufffd"),)
    assert reply.raw == fake.grade(prompt)


@BOTH
@pytest.mark.parametrize("fault", [faults.cut_off(), faults.cut_off(None)])
def test_a_cut_off_reply_names_the_setting_and_keeps_its_usage(fake, provider, fault):
    fake.fail = lambda call: fault
    reply = ask(fake, provider)
    assert isinstance(reply.answers[0], Declined)
    assert "max_tokens" in reply.answers[0].reason
    assert reply.usage.output_tokens == 20


@pytest.mark.parametrize(
    ("provider", "reply", "outcome"),
    [
        ("azure", {"choices": [{"finish_reason": "content_filter", "message": {}}]}, Declined),
        ("openai", {"choices": []}, Unreadable),
        ("openai", {"choices": [{"message": {"content": [{"text": '{"score": 1}'}]}}]}, ChatAnswer),
        ("anthropic", {"stop_reason": "model_context_window_exceeded"}, Declined),
        ("anthropic", {"stop_reason": "schema_enforcement_failed"}, Unreadable),
    ],
)
def test_other_endings(fake, provider, reply, outcome):
    fake.fail = lambda call: faults.raw(200, reply)
    assert isinstance(ask(fake, provider).answers[0], outcome)


def test_anthropics_text_blocks_are_joined_and_its_cached_tokens_added(fake):
    thinking = {"type": "thinking", "thinking": '{"score": 0}'}
    content = [thinking, {"type": "text", "text": '{"score"'}, {"type": "text", "text": ": 1}"}]
    usage = {"input_tokens": 5, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 100}
    fake.fail = lambda call: faults.raw(200, {"content": content, "usage": usage})
    reply = ask(fake, "anthropic")
    assert (reply.answers[0].score, reply.usage.input_tokens) == (1, 125)


def test_a_part_that_holds_thinking_is_not_the_verdict(fake):
    content = [{"type": "reasoning", "text": '{"score": 0}'}, {"type": "text", "text": '{"score": 1}'}]
    fake.fail = lambda call: faults.raw(200, {"choices": [{"message": {"content": content}}]})
    assert ask(fake, "openai").answers[0].score == 1


def test_a_temperature_picks_the_anthropic_version_that_takes_one(fake):
    ask(fake, "anthropic")
    ask(fake, "anthropic", chat(temperature=0))
    assert [call.headers["anthropic-version"] for call in fake.requests] == ["2026-10-21", "2023-06-01"]


@BOTH
def test_params_cannot_change_what_is_asked_or_start_a_stream(provider):
    reserved = {"messages": [], "system": "x", "stream": True, "stream_options": {}, "n": 5}
    assert body(provider, {**reserved, "model": "other"}, **reserved) == body(provider)


@BOTH
def test_a_rules_params_win_and_null_removes_one(provider):
    sent = body(provider, {"temperature": 1, "top_p": 0.5, "seed": 3}, temperature=0, top_p=None)
    assert (sent["temperature"], sent["seed"], "top_p" in sent) == (0, 3, False)
    assert "temperature" not in body(provider)


@pytest.mark.parametrize(
    ("provider", "base_url", "defaults", "params", "expected"),
    [
        ("openai", "", None, {}, {"max_completion_tokens": 4096, "store": False}),
        ("openai", "", None, {"max_tokens": 9}, {"max_completion_tokens": 9, "store": False}),
        ("openai", "https://eu.api.openai.com/v1", None, {}, {"max_completion_tokens": 4096, "store": False}),
        ("azure", "http://localhost", None, {"model": "mine"}, {"max_completion_tokens": 4096}),
        ("google", "", None, {"model": "gemini-3.8-flash"}, {"max_tokens": 4096}),
        ("openai", "http://localhost/v1", None, {}, {"max_completion_tokens": 4096}),
        ("openai", "http://localhost/v1", None, {"model": "gpt-oss:20b"}, {"max_tokens": 4096}),
        ("openai", "http://localhost/v1", None, {"model": "openai/gpt-6-luna"}, {"max_tokens": 4096}),
        ("google", "", {"maxTokensField": "max_completion_tokens"}, {}, {"max_completion_tokens": 4096}),
        ("google", "", {"max_completion_tokens": 5}, {"max_tokens": 9}, {"max_completion_tokens": 9}),
        ("anthropic", "", None, {"max_completion_tokens": 9}, {"max_tokens": 9}),
    ],
)
def test_each_host_gets_one_cap_under_the_name_it_reads(provider, base_url, defaults, params, expected):
    sent = body(provider, defaults, base_url, **params)
    assert {name: value for name, value in sent.items() if name.startswith(("max", "store"))} == expected


def test_the_output_mode_can_be_chosen():
    assert body("openai")["response_format"]["json_schema"]["strict"] is True
    assert body("openai", {"outputMode": "json_object"})["response_format"] == {"type": "json_object"}
    assert not {"response_format", "outputMode"} & set(body("openai", {"outputMode": "prompt"}))
    assert "output_config" not in body("anthropic", {"outputMode": "prompt"})
    assert set(body("anthropic", output_config={"effort": "low"})["output_config"]) == {"format", "effort"}
