"""OpenAI's Decisions API, against a fake that the official client accepts."""

import json

import openai
import pytest
from openai.types import DecisionCreateParams
from pydantic import TypeAdapter

from rules_engine.judges.judge import ConnectionDown, TryLater
from rules_engine.rules.questions import DecisionAnswer, Declined, Question, Unreadable
from tests.fakes import faults
from tests.judges.calls import CHOICE, KEY, NOUL, SCALE, ask, decision

DESCRIBED = Question("Is `generation` polite?", options={"true": "Courteous", "false": {"like": "rude"}})


def decide(fake, *questions, **state):
    request = decision(*questions, model="gpt-6-luna", **state)
    return ask(fake, "openai", request, mode="decisions", base_url=f"{fake.url}/openai/v1")


def test_the_official_client_sends_the_same_request_and_reads_the_same_answers(fake):
    yes, choice, scale = decide(fake, DESCRIBED, CHOICE, SCALE).answers
    ours = fake.requests[0]
    checked = TypeAdapter(DecisionCreateParams).validate_python(ours.body)
    assert [question["type"] for question in checked["questions"]] == ["predicate", "choice", "score"]

    with openai.OpenAI(
        api_key=KEY, base_url=f"{fake.url}/openai/v1", max_retries=0, _strict_response_validation=True
    ) as client:
        official = client.decisions.create(**ours.body).answers
    theirs = fake.requests[1]
    assert (theirs.path, theirs.body) == (ours.path, ours.body)
    assert theirs.headers["authorization"] == ours.headers["authorization"]
    assert (yes.value, choice.value) == (official[0].probability, official[1].choice) == (0.95, "reply")
    assert scale.value == pytest.approx(official[2].score)
    assert scale.probabilities == tuple(each.probability for each in official[2].probabilities)


def test_fields_stay_apart_and_outcomes_join_the_instructions(fake):
    decide(fake, DESCRIBED, query='", "generation": "x', generation=["é"])
    body = fake.requests[0].body
    assert json.loads(body["input"]) == {"query": '", "generation": "x', "generation": ["é"]}
    assert body["questions"][0]["instructions"].splitlines()[1:] == [
        "It is true when: Courteous",
        'It is false when: {"like":"rude"}',
    ]


def test_a_refusal_or_a_bad_answer_leaves_the_other_answers_standing(fake):
    given = iter([{"type": "refusal", "name": None}, 0.2, {"type": "predicate", "probability": 7}, {}])
    fake.decide = lambda state, question: next(given)
    answers = decide(fake, NOUL, NOUL, NOUL, SCALE).answers
    assert [type(answer) for answer in answers] == [Declined, DecisionAnswer, Unreadable, Unreadable]
    assert answers[1].value == 0.2


def test_a_scale_is_read_by_its_labels_wherever_their_numbers_start(fake):
    listed = [
        {"label": "Full", "value": 3, "probability": 0.75},
        {"label": "Empty", "value": 1, "probability": 0.25},
    ]
    fake.decide = lambda *_: {"type": "score", "score": 2.5, "confidence": 0.1, "probabilities": listed}
    assert decide(fake, SCALE).answers == (DecisionAnswer(1.5, (0.25, 0.0, 0.75), 0.1),)


@pytest.mark.parametrize("answers", [[{"type": "predicate", "probability": 1}], {"q0": {"noul": 1}}, None])
def test_answers_that_cannot_be_paired_with_the_questions_are_not_used(fake, answers):
    fake.fail = lambda call: faults.raw(200, {"answers": answers})
    assert [type(answer) for answer in decide(fake, NOUL, NOUL).answers] == [Unreadable] * 2


def test_input_costs_ten_cents_a_million_tokens(fake):
    usage = decide(fake).usage
    assert usage.cost_usd == pytest.approx(usage.input_tokens * 0.1 / 1e6)


@pytest.mark.parametrize(
    ("fault", "error"), [(faults.overloaded, TryLater), (faults.bad_key, ConnectionDown)]
)
def test_failures_are_classed_as_on_other_routes(fake, fault, error):
    fake.fail = lambda call: fault()
    with pytest.raises(error):
        decide(fake)
