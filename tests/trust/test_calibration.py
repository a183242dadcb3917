import json

import pytest

from rules_engine.rules.decision import Decision
from rules_engine.rules.questions import DecisionAnswer
from rules_engine.rules.template import Template
from rules_engine.rules.verdict import decide
from tests.servers import eventually
from tests.trust.cases import (
    QUESTION,
    calibrate,
    cases,
    first_rule,
    judge_all,
    label,
    labelled_rule,
    of_rule,
    second_rule,
    usual,
)

OPTIONS = {"type": "choice", "criteria": {"bad": None, "good": None}}
LEVELS = {"type": "score", "criteria": ["bad", "good"]}


def test_the_loosest_gate_that_meets_the_target_is_certified(server, judge, second_judge):
    rule = first_rule(server, judge)
    second = second_rule(server, second_judge, rule, samplingRate=1)
    label(server, rule, judge_all(server, usual()))

    result = calibrate(server, rule, delta=0.05, against="labels", apply=False)
    expected = {"confidence": 0.5, "coverage": 0.75, "labels": 80, "labelsNeeded": 0, "applied": False}
    assert result.items() >= expected.items()
    assert result["errorBound"] == pytest.approx(1 - 0.05 ** (1 / 60))
    each = server.stats(second)["costUsd"] / 40
    assert each > 0
    assert (result["escalationShare"], result["escalationCostPerThousandUsd"]) == (
        0.25,
        pytest.approx(250 * each),
    )
    assert [gate["confidence"] for gate in result["curve"] if gate["certified"]] == [0.9, 0.5]
    assert server.get(f"/evaluation-rules/{rule['id']}")["revision"] == 1
    of_rule(server, rule, "calibration", 404)


def test_labels_that_are_not_random_certify_nothing(server, judge):
    rule = first_rule(server, judge)
    label(server, rule, judge_all(server, usual()), random=False)

    result = calibrate(server, rule, apply=True)
    assert (result["confidence"], result["labels"], result["labelsNeeded"]) == (None, 0, 29)
    assert (result["applied"], result["escalationCostPerThousandUsd"]) == (False, None)
    assert "left out: 80" in result["warnings"][0]


@pytest.mark.parametrize("decision", [OPTIONS, LEVELS], ids=["choice", "scale"])
def test_apply_keeps_the_rest_of_a_decision_that_the_template_holds(server, judge, decision):
    template = server.template(QUESTION, cleanValue="good", modelParams={"decision": decision})
    rule = first_rule(server, judge, template, modelParams={"model": "jev-1"}, auditRate=0.1)
    judge.decide = lambda state, question: [1 - (p := json.loads(state["generation"])["p"]), p]
    label(server, rule, judge_all(server, usual()))
    before = server.get(f"/evaluation-rules/{rule['id']}")

    assert calibrate(server, rule, apply=True).items() >= {"confidence": 0.5, "applied": True}.items()
    after = server.get(f"/evaluation-rules/{rule['id']}")
    assert {name for name in after if after[name] != before[name]} == {"modelParams", "revision", "updatedAt"}
    assert after["modelParams"] == {"model": "jev-1", "decision": decision | {"confidence": 0.5}}
    assert of_rule(server, rule, "calibration")["status"] == "current"
    assert calibrate(server, rule)["labels"] == 80
    bins = of_rule(server, rule, "agreement")["random"]["reliability"]
    assert [one["predicted"] for one in bins] == pytest.approx([0.05, 0.45, 0.6, 0.75, 0.99])
    [kept] = judge_all(server, cases(1, 0.75, True))
    assert server.scores(traceId=kept.span.trace_id)[0]["passed"] is True


def test_a_rule_on_which_lower_is_better_is_read_that_way(server, judge):
    rule = first_rule(server, judge, server.template(QUESTION, higherIsBetter=False))
    label(server, rule, judge_all(server, cases(20, 0.02, True) + cases(10, 0.98, False)))
    assert calibrate(server, rule)["confidence"] == 0.96
    bins = of_rule(server, rule, "agreement")["random"]["reliability"]
    assert [(round(one["predicted"], 2), one["observed"]["rate"]) for one in bins] == [(0.02, 0), (0.98, 1)]


def test_a_gate_of_zero_is_never_offered(server, judge):
    unreliable = DecisionAnswer(0.99, reliable=False)
    assert decide(unreliable, Decision(confidence=0), Template("t", "t", "t")).unsure
    rule = first_rule(server, judge)
    label(server, rule, judge_all(server, cases(30, 0.5, True)))
    assert calibrate(server, rule).items() >= {"confidence": None, "labelsNeeded": None}.items()
    label(server, rule, judge_all(server, cases(30, 0.9, True)))
    assert calibrate(server, rule).items() >= {"confidence": 0.8, "coverage": 0.5, "labels": 60}.items()


def test_only_scores_of_the_present_question_and_model_count(server, judge):
    template = server.template(QUESTION)
    rule, _ = labelled_rule(server, judge, template)
    changes = {
        "modelParams": {"decision": {"threshold": 0.6}},
        "variableMapping": {"generation": "query"},
    }
    for field, value in changes.items():
        server.change(rule, **{field: value})
        assert calibrate(server, rule)["labels"] == 0
        server.change(rule, **{field: None})
    server.change(rule, name="renamed", samplingRate=0.999999, modelParams={"decision": {"confidence": 0.2}})
    assert calibrate(server, rule)["labels"] == 80

    judge.model = "jev-2"
    label(server, rule, judge_all(server, cases(3, 0.9, True)))
    assert calibrate(server, rule).items() >= {"labels": 3, "model": "jev-2"}.items()
    server.patch(f"/eval-templates/{template['id']}", {"prompt": "Is {{generation}} kind?"})
    assert calibrate(server, rule)["labels"] == 0


def test_what_cannot_be_calibrated_is_refused_with_the_cause(server, judge):
    chatting = server.rule(server.connection(judge, "openai"))
    choosing = first_rule(server, judge, modelParams={"decision": OPTIONS})
    alone = first_rule(server, judge)
    refusals = [
        (chatting, {}, "chat judge"),
        (choosing, {}, "cleanValue"),
        (alone, {"against": "dependent"}, "no rule depends"),
        (alone, {"targetError": 5}, "For 5%, give 0.05"),
        (alone, {"delta": 0}, "delta"),
        (alone, {"against": "people"}, "against"),
        (alone, {"target": 0.1}, "not a known field"),
    ]
    for rule, body, cause in refusals:
        assert cause in calibrate(server, rule, 400, **body)["message"]
    calibrate(server, {"id": "nope"}, 404)


def test_audits_certify_disagreement_with_the_dependent(server, judge, second_judge):
    rule = first_rule(server, judge)
    second = second_rule(server, second_judge, rule)
    judge_all(server, usual())
    unaudited = calibrate(server, rule, against="dependent")
    assert (unaudited["confidence"], unaudited["labels"]) == (None, 0)
    assert "auditRate is 0" in unaudited["warnings"][0]

    server.change(rule, auditRate=1)
    judge_all(server, usual())
    result = calibrate(server, rule, against="dependent")
    expected = {"confidence": 0.5, "labels": 80, "measure": "disagreement", "dependentRuleId": second["id"]}
    assert result.items() >= expected.items()
    assert all("not error" in one["explanation"] for one in (result, unaudited))

    second_rule(server, second_judge, rule)
    assert "several" in calibrate(server, rule, 400, against="dependent")["message"]
    assert calibrate(server, rule, against="dependent", dependentRuleId=second["id"])["confidence"] == 0.5


@pytest.mark.parametrize(("audit_rate", "sampling_rate"), [(0.25, 1), (1, 0.25)])
def test_escalations_and_audits_count_alike_whatever_their_chances(
    server, judge, second_judge, audit_rate, sampling_rate
):
    rule = first_rule(server, judge, auditRate=audit_rate)
    second = second_rule(server, second_judge, rule, samplingRate=sampling_rate)
    judge_all(server, cases(200, 0.99, True) + cases(200, 0.6, True))
    server.change(rule, auditRate=0.9)
    server.change(second, samplingRate=0.9)

    sure, both = (gate["labels"] for gate in calibrate(server, rule, against="dependent")["curve"])
    # 50 of each, give or take 6.
    assert 20 < sure < 85
    assert 20 < both - sure < 85


def test_verdicts_whose_audits_may_be_waiting_are_left_out(server, judge, second_judge):
    rule = first_rule(server, judge, auditRate=1)
    second = second_rule(server, second_judge, rule, maxInvocationsPerHour=12)
    judge_all(server, cases(10, 0.99, True))
    server.send(*(case.span for case in cases(6, 0.6, True)))
    eventually(lambda: (len(server.scores(rule)), len(server.scores(second))) == (16, 12))

    result = calibrate(server, rule, against="dependent")
    assert 10 <= result["labels"] <= 12
    assert "work waiting" in result["warnings"][0]
