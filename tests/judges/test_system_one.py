import pytest

from rules_engine.judges.judge import BadRequest
from rules_engine.rules.questions import DecisionAnswer, Declined, Unreadable
from tests.fakes import faults
from tests.judges.calls import CHOICE, KEY, NOUL, SCALE, ask, chat, decision


def test_questions_share_one_call_and_keep_their_order(fake):
    fake.model = "jev-1.14.0"
    reply = ask(fake, "typesafe", decision(NOUL, CHOICE, SCALE))
    (call,) = fake.requests
    assert call.headers["Authorization"] == f"Bearer {KEY}"
    assert list(call.body["questions"]["q1"]["criteria"]) == ["reply", "other"]
    assert reply.answers == (
        DecisionAnswer(0.95),
        DecisionAnswer("reply", (0.96, 0.04), 0.92),
        DecisionAnswer(1.94, (0.02, 0.02, 0.96), 0.91),
    )
    assert (reply.usage.model, reply.usage.output_tokens) == ("jev-1.14.0", 30)


@pytest.mark.parametrize(
    ("question", "answer", "outcome"),
    [
        (NOUL, {"type": "refusal"}, Declined),
        (NOUL, {"type": "box"}, Unreadable),
        *[(NOUL, {"type": "noul", "noul": bad}, Unreadable) for bad in (1.2, -0.1, True, "0.5", None)],
        (CHOICE, {"type": "noul", "noul": 0.5}, Unreadable),
        (CHOICE, {"type": "choice", "choice": "unlisted"}, Unreadable),
        (CHOICE, {"type": "choice", "choice": ["reply"]}, Unreadable),
        *[
            (CHOICE, {"type": "choice", "choice": "reply", "probabilities": bad}, Unreadable)
            for bad in ({"reply": 2}, {"unlisted": 1}, {"reply": 0}, [1, 0])
        ],
        (SCALE, {"type": "score", "score": 3}, Unreadable),
    ],
)
def test_one_bad_answer_spoils_only_itself(fake, question, answer, outcome):
    given = iter([answer, 0.8])
    fake.decide = lambda state, asked: next(given)
    bad, good = ask(fake, "typesafe", decision(question, NOUL)).answers
    assert isinstance(bad, outcome)
    assert good == DecisionAnswer(0.8)


def test_a_nan_or_a_missing_answer_leaves_the_rest(fake):
    body = '{"answers": {"q0": {"type": "noul", "noul": NaN}, "q2": {"type": "noul", "noul": 1}}}'
    fake.fail = lambda call: faults.raw(200, body)
    reply = ask(fake, "typesafe", decision(NOUL, NOUL, NOUL))
    assert [type(answer) for answer in reply.answers] == [Unreadable, Declined, DecisionAnswer]
    assert (reply.usage.input_tokens, reply.usage.cost_usd) == (None, None)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"probabilities": {"reply": 0.5, "other": 0.49}}, DecisionAnswer("other", (0.5, 0.49))),
        ({"probabilities": {"other": 1}}, DecisionAnswer("other", (0.0, 1.0))),
        ({"confidence": 0.8}, DecisionAnswer("other", (), 0.8)),
        ({"confidence": 0.3, "x_jev_confidence": 0.8}, DecisionAnswer("other", (), 0.8)),
        ({}, DecisionAnswer("other", reliable=False)),
    ],
)
def test_the_hosts_choice_stands_with_whatever_evidence_it_gives(fake, fields, expected):
    fake.decide = lambda state, question: {"type": "choice", "choice": "other", **fields}
    assert ask(fake, "typesafe", decision(CHOICE)).answers == (expected,)


def test_text_arrives_exactly_and_half_an_emoji_is_repaired(fake):
    text = r"é 你好 C:\new \1 <b> {{query}}"
    ask(fake, "typesafe", decision(generation=text, half="a\ud83d", big=[2**70]))
    assert fake.requests[0].body["state"] == {"generation": text, "half": "a\ufffd", "big": [2**70]}


def test_extra_headers_and_fields_are_sent_but_cannot_change_the_question(fake):
    params = {"provider": {"zdr": True}, "model": "x", "state": "x", "questions": {}, "decision": {}}
    headers = {"TypeSafe-Danger-Zone-Long-Context": "true"}
    ask(fake, "typesafe", default_params=params, custom_headers=headers)
    (call,) = fake.requests
    assert call.headers["typesafe-danger-zone-long-context"] == "true"
    assert call.body == {
        "provider": {"zdr": True},
        "model": "jev-latest",
        "state": {"generation": "Hello."},
        "questions": {"q0": {"type": "noul", "instructions": NOUL.instructions}},
    }


@pytest.mark.parametrize(
    ("provider", "asked"), [("typesafe", chat()), ("openai", decision()), ("azure", chat(model=""))]
)
def test_a_request_that_cannot_work_is_never_sent(fake, provider, asked):
    with pytest.raises(BadRequest):
        ask(fake, provider, asked)
    assert fake.requests == []
