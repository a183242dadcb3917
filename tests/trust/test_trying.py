"""Trying a candidate on a rule's labels, and judging them again after a change."""

import json

import pytest

from tests.console.pages import visit
from tests.servers import spanjudge
from tests.traffic import message
from tests.trust.cases import QUESTION, cases, first_rule, judge_all, label, of_rule

BETTER = "Is {{generation}} truly good?"


@pytest.fixture
def rule(server, judge):
    """Its judge is wrong on 10 of 40 labels, and right on all under the better wording."""
    rule = first_rule(server, judge)
    judge.decide = lambda state, question: float(
        json.loads(state["generation"])["truth" if "truly" in str(question) else "p"]
    )
    some = cases(30, 0.99, True) + cases(10, 0.99, False)
    for number, case in enumerate(some):
        case.span.attributes["gen_ai.output.messages"] = json.dumps(
            [message("assistant", json.dumps({"p": case.p, "truth": case.truth, "n": number}))]
        )
    rule["cases"] = judge_all(server, some)
    return rule


def test_a_better_prompt_is_found_better_and_nothing_is_saved(server, rule, tmp_path):
    label(server, rule, rule["cases"], random=False)
    (tmp_path / "prompt.txt").write_text(BETTER)
    before = server.scores(), server.get("/configuration")
    found = json.loads(
        spanjudge("try", "rule", "--prompt", tmp_path / "prompt.txt", "--json", "--url", server.url).stdout
    )
    assert (found["present"]["agreement"]["rate"], found["candidate"]["agreement"]["rate"]) == (0.75, 1)
    assert (len(found["fixed"]), found["broken"]) == (10, []) and found["low"] > 0 < found["candidate"][
        "costUsd"
    ]
    assert (server.scores(), server.get("/configuration")) == before


def test_part_of_the_random_labels_is_kept_back(server, rule):
    path = f"/evaluation-rules/{rule['id']}/try"
    assert "no labels" in server.post(path, {"prompt": BETTER}, 400)["message"]
    label(server, rule, rule["cases"])
    found = server.post(path, {"prompt": BETTER}, 200)
    assert found["rows"] + found["keptBack"] == 40 and found["rows"] and found["keptBack"]


def test_a_changed_prompt_keeps_its_labels(server, rule):
    label(server, rule, rule["cases"])
    server.patch(f"/eval-templates/{rule['evaluatorId']}", {"prompt": BETTER})
    visit(server, f"/evaluators/{rule['id']}/labels").submit(action=f"/evaluators/{rule['id']}/rejudge")
    server.idle()
    assert of_rule(server, rule, "agreement")["random"]["agreement"]["rate"] == 1
    assert server.stats(rule)["scored"] == 40
    assert [each["prompt"] for each in of_rule(server, rule, "wordings")["data"]] == [BETTER, QUESTION]
    assert server.post(f"/evaluation-rules/{rule['id']}/rejudge", status=200) == {"retried": 0}


def test_both_forms_try_their_draft(server, rule):
    label(server, rule, rule["cases"], random=False)
    page = visit(server, f"/library/{rule['evaluatorId']}/edit").submit({"prompt": BETTER, "do": "labels"})
    assert "is better: it fixes 10" in page.text
    assert (
        "fixes 0 and breaks 0"
        in visit(server, f"/evaluators/{rule['id']}/edit").submit({"do": "labels"}).text
    )
