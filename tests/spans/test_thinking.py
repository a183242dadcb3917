import pytest

from rules_engine.spans.thinking import MARKERS, without_thinking


@pytest.mark.parametrize(("opening", "closing"), MARKERS)
@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_each_spelling_is_taken_out_whether_closed_unclosed_or_only_closed(opening, closing, case):
    opening, closing = case(opening), case(closing)
    assert without_thinking(f"\n{opening}Ten? No.{closing}\n\nAt nine.") == "At nine."
    assert without_thinking(f"{opening} the user wants a time") == ""
    assert without_thinking(f"Ten? No, `that` is the bus.\n{closing}\nAt nine.") == "At nine."


@pytest.mark.parametrize(
    "text",
    [
        "<think></think>At nine.",
        "```thinking\nTen?\n```\n\nAt nine.",
        "<think>a</think><thinking>b</thinking>At nine.",
        "<think>a <think>b</think> c</think>At nine.",
        "<think>an odd ``` fence</think>At nine.",
        "At <think>Ten?</think> nine.",
        "At nine.\n<think>Should I add",
        "so it is nine </think> At nine.",
        "<think>a</think>\n<answer>At nine.</answer>",
        "<|START_THINKING|>a<|END_THINKING|><|START_RESPONSE|>At nine.<|END_RESPONSE|>",
        "<|channel|>analysis<|message|>a<|end|><|start|>assistant"
        "<|channel|>final<|message|>At nine.<|return|>",
        "analysisThey want a time.assistantfinalAt nine.",
    ],
)
def test_only_the_answer_is_left(text):
    assert without_thinking(text) == "At nine."


@pytest.mark.parametrize(
    "text",
    [
        " At nine. ",
        "The model writes between <think> and </think> tags.",
        "It wraps them in <think>...</think> tags.",
        "Strip everything up to </think>.",
        "Use `<think>` and `</think>`.",
        "Like this:\n```\n<think>a</think>\n```",
        'Look for "</think>" in the text.',
        '{"raw": "a.<think>b</think>"}',
        "<answer>At nine.</answer>",
    ],
)
def test_a_text_that_only_speaks_of_markers_stays_whole(text):
    assert without_thinking(text) == text
