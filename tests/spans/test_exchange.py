import random

from rules_engine.spans.reading import read_session, read_trace
from tests.spans.builders import chat, span, turns


def session(*calls):
    """One trace a call, a second apart."""
    return [
        chat(messages, reply, trace=f"{n:032x}", at=(n * 1000, n * 1000 + 100))
        for n, (messages, reply) in enumerate(calls, 1)
    ]


def texts(conversation):
    return [message.text for message in conversation.messages]


def agent(request, answer):
    return span(
        {"openinference.span.kind": "AGENT", "input.value": request, "output.value": answer}, at=(0, 999)
    )


def test_history_that_every_call_repeats_appears_once_in_any_order():
    spans = session((turns("a"), "b"), (turns("a", "b", "c"), "d"), (turns("a", "b", "c", "d", "e"), "f"))
    random.Random(3).shuffle(spans)
    whole = read_session(spans + spans[:1], [])
    assert texts(whole) == list("abcdef")
    assert (whole.source("query"), whole.source("generation")) == ("e", "f")
    assert whole.source("history") == "user: a\nassistant: b\nuser: c\nassistant: d"


def test_a_sliding_window_of_history_loses_and_repeats_nothing():
    spans = session((turns("a"), "b"), (turns("a", "b", "c"), "d"), (turns("c", "d", "e"), "f"))
    assert texts(read_session(spans, [])) == list("abcdef")


def test_a_user_who_repeats_themselves_is_heard_each_time():
    stateless = session((turns("no"), "sorry"), (turns("no"), "sorry"))
    stateful = session((turns("no"), "sorry"), (turns("no", "sorry", "no"), "sorry"))
    assert texts(read_session(stateless, [])) == texts(read_session(stateful, [])) == ["no", "sorry"] * 2


def test_a_retry_and_a_reworded_reply_add_no_turns():
    spans = session((turns("a"), None), (turns("a"), "b"), (turns("a", "**b**", "c"), "d"))
    assert texts(read_session(spans, [])) == list("abcd")


def test_the_request_and_reply_are_those_that_the_user_saw():
    spans = [
        agent("Where is Oslo?", "In Norway."),
        chat(turns("Answer this: Where is Oslo?"), "In Norway.", at=(10, 20)),
        chat(turns("Give the chat a title"), "Oslo", at=(30, 40)),
    ]
    whole = read_trace(spans, [])
    assert (whole.source("query"), whole.source("generation")) == ("Where is Oslo?", "In Norway.")


def test_a_trace_with_no_root_is_read_from_its_calls():
    root = agent("Hi", "Hello")
    whole = read_trace([chat(turns("Hi"), "Hello", {"gen_ai.usage.input_tokens": 4}, parent=root)], [])
    assert (whole.source("query"), whole.source("generation"), whole.input_tokens) == ("Hi", "Hello", 4)


def test_a_trace_with_no_calls_is_read_from_its_root():
    assert read_trace([agent("Hi", "Hello")], []).source("input") == "user: Hi\nassistant: Hello"


def test_a_tool_that_the_application_ran_itself_is_covered():
    run = {
        "gen_ai.tool.name": "tide",
        "gen_ai.tool.call.arguments": "Oslo",
        "gen_ai.tool.call.result": "14:20",
    }
    tool = span({"gen_ai.operation.name": "execute_tool", **run}, at=(0, 5))
    whole = read_trace([tool, chat(turns("When?"), "Soon", at=(10, 20))], [])
    assert whole.source("tool_calls") == '[{"name":"tide","arguments":"Oslo"}]'
    assert whole.source("context") == "14:20"


def test_a_trace_with_nothing_to_read_says_so():
    for spans in ([], [span({"http.route": "/"})]):
        whole = read_trace(spans, [])
        assert whole.source("input") is None
        assert "no span is a model call" in whole.why_missing("input")
