"""The official clients accept the fake judges, errors included, and agree with our own reading."""

import asyncio
import json

import anthropic
import openai
import pytest
import typesafe_sdk as typesafe
from typesafe_sdk._schemas import models as typesafe_schema

from rules_engine.judges.connection import Connection
from rules_engine.judges.providers import open_judge
from rules_engine.rules.questions import ChatRequest, DecisionRequest, Question
from tests.fakes import faults
from tests.fakes.judges import FakeJudge

MESSAGES = [{"role": "user", "content": "Grade this."}]
DECISION = DecisionRequest(
    "jev-latest",
    {"generation": "It closes at four."},
    (
        Question("Is `generation` polite?", options={"true": "Courteous", "false": "Rude"}),
        Question("What is `generation`?", "choice", options={"answer": "It informs", "other": None}),
        Question("How full is `generation`?", "score", levels=("Empty", "Partial", "Full")),
    ),
)


@pytest.fixture
def fake():
    with FakeJudge() as fake:
        yield fake


def call_typesafe(fake, state="Hello", questions=None):
    retry = typesafe.RetryPolicy(max_retries=0)
    with typesafe.TypeSafeClient(api_key="key", base_url=fake.url, compression=False, retry=retry) as client:
        return client.system_one(state, questions or {"q": typesafe.Noul(instructions="Is it polite?")})


def call_openai(fake, **body):
    with openai.OpenAI(
        api_key="key", base_url=f"{fake.url}/v1", max_retries=0, _strict_response_validation=True
    ) as client:
        return client.chat.completions.create(**{"model": "gpt-6-luna", "messages": MESSAGES, **body})


def call_anthropic(fake, **body):
    with anthropic.Anthropic(
        api_key="key", base_url=fake.url, max_retries=0, _strict_response_validation=True
    ) as client:
        return client.messages.create(
            **{"model": "claude-haiku-5-5", "max_tokens": 100, "messages": MESSAGES, **body}
        )


def call_ours(fake, provider, request):
    async def call():
        judge = open_judge(Connection("c", "c", provider, f"{fake.url}/v1", "key"), {})
        try:
            return await judge.ask(request)
        finally:
            await judge.close()

    return asyncio.run(call())


def test_our_request_and_the_fakes_reply_fit_typesafes_schema(fake):
    reply = call_ours(fake, "typesafe", DECISION)
    typesafe_schema.SystemOneRequest.model_validate(fake.requests[0].body)
    assert len(typesafe_schema.SystemOneResponse.model_validate_json(reply.raw).answers) == 3


def test_our_parser_agrees_with_typesafes(fake):
    decided = {"noul": 0.31, "choice": [0.2, 0.8], "score": [0.02, 0.18, 0.8]}
    fake.decide = lambda state, question: decided[question["type"]]
    ours = call_ours(fake, "typesafe", DECISION)
    sent = fake.requests[0].body
    theirs = call_typesafe(fake, sent["state"], sent["questions"])
    noul, choice, score = theirs.answers.values()
    assert [a.value for a in ours.answers] == [noul.noul, choice.choice, score.score] == [0.31, "other", 1.78]
    assert ours.answers[1].probabilities == (choice.probabilities["answer"], choice.probabilities["other"])
    assert ours.answers[2].probabilities == tuple(p for _, p in sorted(score.probabilities.items()))
    assert ours.answers[2].reported_confidence == score.confidence == 0.67
    assert (ours.usage.model, ours.usage.output_tokens) == (theirs.model, theirs.usage.output_tokens)


@pytest.mark.parametrize(
    ("provider", "call", "headers"),
    [
        ("openai", call_openai, ["authorization"]),
        ("anthropic", call_anthropic, ["authorization", "anthropic-version"]),
    ],
)
def test_an_official_chat_client_sends_what_we_send(fake, provider, call, headers):
    call_ours(fake, provider, ChatRequest("a-model", "Grade this."))
    call(fake, **fake.requests[0].body)
    ours, theirs = fake.requests
    assert (ours.path, ours.body) == (theirs.path, theirs.body)
    assert [ours.headers[name] for name in headers] == [theirs.headers[name] for name in headers]


def test_chat_clients_read_the_grade(fake):
    fake.grade = lambda prompt: 0.4
    assert json.loads(call_openai(fake).choices[0].message.content)["score"] == 0.4
    assert json.loads(call_anthropic(fake).content[0].text)["score"] == 0.4


@pytest.mark.parametrize(
    ("fault", "from_typesafe", "from_openai", "from_anthropic"),
    [
        (faults.overloaded(), "InternalServer", "InternalServer", "Overloaded"),
        (faults.rate_limited(2), "RateLimit", "RateLimit", "RateLimit"),
        (faults.bad_key(), "Authentication", "Authentication", "Authentication"),
        (faults.no_credit(), "API", "RateLimit", "APIStatus"),
        (faults.firewall(), "PermissionDenied", "PermissionDenied", "PermissionDenied"),
        (faults.too_long(), "BadRequest", "BadRequest", "BadRequest"),
        (faults.unknown_model(), "BadRequest", "NotFound", "NotFound"),
    ],
)
def test_each_client_raises_its_own_error(fake, fault, from_typesafe, from_openai, from_anthropic):
    fake.fail = lambda call: fault
    with pytest.raises(getattr(typesafe, f"TypeSafe{from_typesafe}Error")):
        call_typesafe(fake)
    with pytest.raises(getattr(openai, f"{from_openai}Error")):
        call_openai(fake)
    with pytest.raises(getattr(anthropic, f"{from_anthropic}Error")):
        call_anthropic(fake)


def test_clients_read_a_refusal_and_a_cut_off(fake):
    fake.fail = lambda call: faults.refusal()
    assert call_typesafe(fake).answers == {}
    assert call_openai(fake).choices[0].message.refusal
    assert call_anthropic(fake).stop_reason == "refusal"
    fake.fail = lambda call: faults.cut_off()
    assert call_openai(fake).choices[0].finish_reason == "length"
    assert call_anthropic(fake).stop_reason == "max_tokens"
