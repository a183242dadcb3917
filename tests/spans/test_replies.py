"""The question and the final answer, in each provider's shape and under each library's keys."""

import json

import pytest

from rules_engine.spans.reading import describe, read, read_session, read_trace
from tests.spans.builders import chat, said, span, turns

ASKED, ANSWER, DRAFT = "When does it leave?", "It leaves at nine.", "Ten, perhaps."
REQUEST = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": ASKED}]
CALL = {"gen_ai.operation.name": "chat"}
CARRIERS = {
    "genai": (CALL, "gen_ai.input.messages", "gen_ai.output.messages"),
    "earliest": (CALL, "gen_ai.prompt", "gen_ai.completion"),
    "openinference": ({"openinference.span.kind": "LLM"}, "input.value", "output.value"),
    "langfuse": (
        {"langfuse.observation.type": "generation"},
        "langfuse.observation.input",
        "langfuse.observation.output",
    ),
    "mlflow": ({"mlflow.spanType": '"LLM"'}, "mlflow.spanInputs", "mlflow.spanOutputs"),
    "pipecat": (CALL, "input", "output"),
    "cloudflare": ({}, "gen_ai.prompt_json", "gen_ai.completion_json"),
    "sentry": ({"sentry.op": "gen_ai.chat"}, "gen_ai.request.messages", "gen_ai.response.text"),
    "genkit": ({"genkit:metadata:subtype": "model"}, "genkit:input", "genkit:output"),
    "laminar": ({"lmnr.span.type": "LLM"}, "lmnr.span.input", "lmnr.span.output"),
    "braintrust": (
        {"braintrust.span_attributes": '{"type": "llm"}'},
        "braintrust.input_json",
        "braintrust.output_json",
    ),
    "haystack": (
        {"haystack.component.type": "OpenAIChatGenerator"},
        "haystack.component.input",
        "haystack.component.output",
    ),
    "another dialect's keys": (CALL, "mlflow.spanInputs", "langfuse.observation.output"),
}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def item(words, **more):
    return assistant([{"type": "output_text", "text": words}], type="message", **more)


def gemini(*parts):
    return {"candidates": [{"content": {"role": "model", "parts": parts}}]}


def chunk(**delta):
    return {"choices": [{"index": 0, "delta": delta}]}


CHUNKS = [chunk(reasoning_content=DRAFT), chunk(content="It leaves at ni"), chunk(content="ne.")]
REPLIES = {
    "thinking role": [{"role": "thinking", "content": DRAFT}, assistant(ANSWER)],
    "reasoning role": [said("reasoning", DRAFT), said("assistant", ANSWER)],
    "reasoning type": [assistant(DRAFT, type="reasoning"), assistant(ANSWER)],
    "reasoning item": {"output": [{"type": "reasoning", "content": [text(DRAFT)]}, item(ANSWER)]},
    "reasoning field": {"choices": [{"message": assistant(ANSWER, reasoning_content=DRAFT)}]},
    "commentary": {"output": [item(DRAFT, phase="commentary"), item(ANSWER, phase="final_answer")]},
    "commentary part": assistant([text(DRAFT, phase="commentary"), text(ANSWER)]),
    "commentary metadata": assistant(
        [text(DRAFT, providerMetadata={"openai": {"phase": "commentary"}}), text(ANSWER)]
    ),
    "channels": [assistant(DRAFT, channel="analysis"), assistant(ANSWER, channel="final")],
    "anthropic blocks": [
        {"type": "redacted_thinking"},
        {"type": "thinking", "thinking": DRAFT},
        text(ANSWER),
    ],
    "server tool": {
        "content": [{"type": "server_tool_use"}, {"type": "web_search_tool_result"}, text(ANSWER)]
    },
    "gemini thought": gemini({"text": DRAFT, "thought": True}, {"text": ANSWER, "thought": False}),
    "bare gemini parts": [{"text": DRAFT, "thought": True}, {"text": ANSWER, "thoughtSignature": "x"}],
    "bedrock": {"output": {"message": assistant([{"reasoningContent": {"text": DRAFT}}, {"text": ANSWER}])}},
    "genkit": {"message": {"role": "model", "content": [{"reasoning": DRAFT}, {"text": ANSWER}]}},
    "haystack": {"replies": [assistant([{"reasoning": {"reasoning_text": DRAFT}}, {"text": ANSWER}])]},
    "tag across parts": assistant([text("<thi"), text(f"nk>{DRAFT}</think>"), text(ANSWER)]),
    "parts as text": assistant(json.dumps([{"type": "thinking", "thinking": DRAFT}, text(ANSWER)])),
    "no role": {"content": ANSWER, "reasoning_content": DRAFT},
    "only closed": assistant(f"{DRAFT}\n</think>\n{ANSWER}"),
    "cited": assistant([text("It leaves at "), text("nine", citations=[{}]), text(".")]),
    "chunks": CHUNKS,
    "gemini chunks": [gemini({"text": "It leaves"}), gemini({"text": " at nine."})],
    "audio": assistant(None, audio={"data": "AAAA", "transcript": ANSWER}),
    "realtime": {"output": [assistant([{"type": "output_audio", "transcript": ANSWER}])]},
    "ollama": {"response": ANSWER, "thinking": DRAFT, "done": True, "done_reason": "stop"},
    "history repeated": [*turns("Coffee?", "By the gate.", ASKED), assistant(ANSWER)],
}


def pair(conversation):
    return conversation.source("query"), conversation.source("generation")


def carried(carrier, request, reply):
    marks, input_key, output_key = CARRIERS[carrier]
    return span({**marks, input_key: json.dumps(request), output_key: reply})


@pytest.mark.parametrize("reply", REPLIES)
def test_the_final_answer_is_read_under_every_librarys_keys(reply):
    for carrier in CARRIERS:
        call = carried(carrier, REQUEST, json.dumps(REPLIES[reply]))
        assert describe(call).role == "call", carrier
        assert pair(read(call)) == pair(read_trace([call])) == (ASKED, ANSWER), carrier


@pytest.mark.parametrize(
    "reply",
    [
        [{"role": "thinking", "content": DRAFT}],
        assistant(f"<think>{DRAFT}"),
        {"output": [item(DRAFT, phase="commentary")]},
        gemini({"text": DRAFT, "thought": True}),
        [{"type": "thinking", "thinking": DRAFT}],
    ],
)
def test_thinking_with_no_answer_is_a_skip_that_says_so(reply):
    for carrier in CARRIERS:
        conversation = read(carried(carrier, REQUEST, json.dumps(reply)))
        assert conversation.source("output") is None, carrier
        assert "only the model's thinking" in conversation.why_missing("generation"), carrier
        assert not conversation.awaits_logs


@pytest.mark.parametrize(
    "attributes",
    [
        {
            **CALL,
            "gen_ai.prompt": ASKED,
            "gen_ai.completion": "".join(f"data: {json.dumps(each)}\n\n" for each in CHUNKS) + "data: [DONE]",
        },
        {
            "openinference.span.kind": "LLM",
            "input.value": ASKED,
            "llm.output_messages.0.message.content": DRAFT,
            "llm.output_messages.1.message.content": ANSWER,
            "output.value": json.dumps(REPLIES["commentary"]),
        },
        {
            "llm.input_messages.0.message.role": "user",
            "llm.input_messages.0.message.content": ASKED,
            "llm.output_messages.0.message.content": json.dumps(REPLIES["anthropic blocks"]),
        },
        {
            "ai.operationId": "ai.streamText.doStream",
            "ai.prompt.messages": json.dumps(REQUEST),
            "ai.response.text": f"<thinking>{DRAFT}</thinking> {ANSWER}",
        },
        {
            "gen_ai.request.model": "small",
            "lk.chat_ctx": json.dumps({"items": [{"type": "message", "role": "user", "content": [ASKED]}]}),
            "lk.response.text": ANSWER,
        },
        {"gen_ai.request.messages": json.dumps(REQUEST[1]), "gen_ai.response.text": json.dumps([ANSWER])},
        {**CALL, "gen_ai.prompt": ["Be brief.", ASKED], "gen_ai.completion": [ANSWER]},
        {
            **CALL,
            "gen_ai.prompt": f'["Say "hi",\nthen go.", "{ASKED}", "", ""]',
            "gen_ai.completion": f'["{ANSWER}"]',
        },
        {"langfuse.observation.type": "span", **CALL, "input": ASKED, "output": ANSWER},
    ],
    ids=["events", "raw copy", "no kind", "vercel", "livekit", "sentry", "arrays", "spring", "default type"],
)
def test_a_librarys_own_way_of_writing_a_call(attributes):
    assert describe(span(attributes)).role == "call"
    assert pair(read(span(attributes))) == (ASKED, ANSWER)


def test_spring_ais_unescaped_json_stays_one_text():
    written = '{"a": "b", "c": ["d", "e", "f"]}'
    call = span(
        {**CALL, "gen_ai.prompt": f'["Be brief.", "{written}"]', "gen_ai.completion": f'["{written}"]'}
    )
    assert pair(read(call)) == (written, written)
    assert read(call).system == "Be brief."


@pytest.mark.parametrize(
    "own",
    [
        '["red", "blue"]',
        '{"response": "Yes", "done": true}',
        '[{"type": "text", "text": "a"}, {"type": "chart"}]',
    ],
)
def test_a_models_own_json_stays_whole(own):
    assert read(carried("earliest", REQUEST, own)).source("generation") == own


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (json.dumps({"candidates": [], "promptFeedback": {"blockReason": "SAFETY"}}), "known shape"),
        (json.dumps({"said": ANSWER, "usage": {"total_tokens": 9}}), "known shape"),
        (str([{"type": "thinking", "thinking": DRAFT}, text(ANSWER)]), "json.dumps"),
        ("ChatCompletion(id='chatcmpl-1', choices=[])", "json.dumps"),
    ],
)
def test_a_response_that_cannot_be_opened_is_not_judged_as_the_reply(reply, cause):
    for carrier in ("earliest", "langfuse", "pipecat", "sentry"):
        conversation = read(carried(carrier, REQUEST, reply))
        assert pair(conversation) == (ASKED, None), carrier
        assert cause in conversation.why_missing("generation"), carrier


def test_texts_that_were_apart_stay_apart():
    asked = {"role": "user", "content": [text("Read this."), text("Is it true?")]}
    reply = assistant([text("I will look."), {"type": "server_tool_use"}, text("Yes.")])
    assert pair(read(chat([asked], reply))) == ("Read this.\nIs it true?", "I will look.\nYes.")


def test_earlier_thinking_is_not_history_but_a_users_tags_are_their_words():
    history = [said("user", "Hi"), said("thinking", DRAFT), said("assistant", f"<think>{DRAFT}</think>Hello")]
    conversation = read(chat([*history, said("user", "<think>a</think>?")], ANSWER))
    assert conversation.source("input") == "user: Hi\nassistant: Hello\nuser: <think>a</think>?"


PICTURE = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "file:///a.png"}}]}
TOOL_TURNS = [assistant("", tool_calls=[{"name": "look"}]), {"role": "tool", "content": "Done"}]


@pytest.mark.parametrize(
    "later",
    [
        [PICTURE],
        [PICTURE, *TOOL_TURNS],
        [{"role": "user", "content": [{"type": "input_audio", "input_audio": {"data": "AAAA"}}]}],
        [said("user", " ")],
        [said("user", "[Filtered]")],
        [said("system", "The caller is silent. Check on them.")],
        [said("customer", ASKED)],
    ],
)
def test_an_answered_question_never_stands_in_for_a_later_turn(later):
    first = chat(turns("Coffee?"), "By the gate.", at=(0, 10))
    for carrier in CARRIERS:
        call = carried(carrier, [*turns("Coffee?", "By the gate."), *later], ANSWER)
        for conversation in (read(call), read_trace([first, call])):
            assert pair(conversation) == (None, ANSWER), carrier
            assert "last message" in conversation.why_missing("query")


@pytest.mark.parametrize(
    "later", [[PICTURE], [*TOOL_TURNS, PICTURE], [assistant("One moment."), *TOOL_TURNS], [assistant("It")]]
)
def test_a_question_that_is_still_open_is_the_query(later):
    assert read(chat([said("user", ASKED), *later], ANSWER)).source("query") == ASKED


@pytest.mark.parametrize("history", [(), ("Coffee?", "By the gate.")], ids=["stateless", "stateful"])
@pytest.mark.parametrize("root", [{}, {"input.value": "Coffee?"}], ids=["bare", "first question"])
def test_a_conversation_in_one_trace_pairs_the_last_reply_with_its_question(history, root):
    spans = [
        span(root, at=(0, 99)),
        chat(turns("Coffee?"), "By the gate.", at=(10, 20)),
        chat(turns(*history, ASKED), ANSWER, at=(30, 40)),
    ]
    assert pair(read_trace(spans)) == pair(read_session(spans)) == (ASKED, ANSWER)
    assert read_trace(spans).source("history") == "user: Coffee?\nassistant: By the gate."


@pytest.mark.parametrize(
    "last",
    [turns(ASKED, "Action: look", "Observation: nine"), TOOL_TURNS[1:]],
    ids=["observation", "history kept by the provider"],
)
def test_a_tools_result_is_not_a_new_question(last):
    spans = [chat(turns(ASKED), "Action: look", at=(10, 20)), chat(last, ANSWER, at=(30, 40))]
    assert pair(read_trace(spans)) == (ASKED, ANSWER)


def test_a_skip_names_what_looks_like_content_and_quotes_none_of_it():
    attributes = {"app.prompt": ASKED, "app.said": ANSWER, "app.input": 7, "gen_ai.output.type": "text"}
    for marks in (CALL, {}):
        reason = read(span(marks | attributes)).why_missing("generation")
        assert "content: app.prompt, app.said. " in reason
        assert "variableMapping" in reason
        assert ANSWER not in reason
    reason = read(chat(turns(ASKED), None, {"app.said": ANSWER})).why_missing("generation")
    assert "content: app.said. " in reason
