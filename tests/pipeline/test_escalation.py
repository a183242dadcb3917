import pytest

from tests.fakes import faults
from tests.servers import eventually
from tests.traffic import chat


@pytest.fixture
def jev(server, judge):
    """A decision connection that answers with the number that is the span's reply."""
    judge.decide = lambda state, question: float(state.get("generation", 1))
    return server.connection(judge)


@pytest.fixture
def llm(server, second_judge):
    return server.connection(second_judge, "openai")


def verdicts(server, rule):
    rows = server.get("/verdicts", ruleId=rule["id"])["data"]
    return {row["spanId"]: (row["passed"], row["decidedBy"]) for row in rows}


def test_only_unsure_verdicts_reach_the_dependent(server, jev, llm, second_judge):
    first = server.rule(jev, name="First")
    second = server.rule(llm, after=[first])
    good, bad, edge, unsure = (chat(reply=p) for p in ("0.97", "0.02", "0.85", "0.6"))
    server.judged(good, bad, edge, unsure)

    assert len(second_judge.requests) == 1
    [doubt] = server.scores(first, unsure=True)
    assert (doubt["value"], doubt["comment"], doubt["passed"], doubt["escalated"]) == (
        0.6,
        "unsure",
        None,
        True,
    )
    assert verdicts(server, first) == {
        good.span_id: (True, first["id"]),
        bad.span_id: (False, first["id"]),
        edge.span_id: (True, first["id"]),
        unsure.span_id: (True, second["id"]),
    }
    assert server.outcome(bad, second)["reason"] == "'First' had no finding: its verdict was final."
    totals = server.stats(first)
    assert (totals["passRate"], totals["undecidedShare"], totals["escalated"]) == (
        pytest.approx(2 / 3),
        0.25,
        1,
    )


def test_a_chain_goes_as_deep_as_the_doubt(server, jev):
    chain = []
    for gate in (0.9, 0.7, 0.5, 0.3):
        chain.append(server.rule(jev, after=chain[-1:], modelParams={"decision": {"confidence": gate}}))
    server.judged(third := chat(reply="0.2"), never := chat(reply="0.55"))

    assert verdicts(server, chain[0]) == {third.span_id: (False, chain[2]["id"]), never.span_id: (None, None)}
    assert [len(server.scores(rule)) for rule in chain] == [2, 2, 2, 1]


def test_a_chat_judges_failing_score_stands_until_a_dependent_answers(server, jev, llm, second_judge):
    second_judge.grade = lambda prompt: 0.9 if "0.51" in prompt else 0.1
    first = server.rule(llm)
    second = server.rule(jev, after=[first])
    server.judged(
        passes := chat(reply="0.51"), overturned := chat(reply="0.99"), stands := chat(reply="0.52")
    )

    assert verdicts(server, first) == {
        passes.span_id: (True, first["id"]),
        overturned.span_id: (True, second["id"]),
        stands.span_id: (False, first["id"]),
    }


def test_every_parent_needs_a_finding(server, jev, llm):
    strict = server.rule(jev, modelParams={"decision": {"confidence": 0.9}})
    lax = server.rule(
        jev, server.template("Is {{generation}} good?"), modelParams={"decision": {"confidence": 0.3}}
    )
    child = server.rule(llm, after=[strict, lax])
    server.judged(both := chat(reply="0.5"), chat(reply="0.8"))

    assert [score["observationId"] for score in server.scores(child)] == [both.span_id]


def test_among_siblings_one_failure_fails_the_span(server, jev, llm):
    first = server.rule(jev)
    server.rule(llm, after=[first])
    failing = server.rule(llm, "oodle-managed-toxicity-v1", after=[first])
    server.judged(span := chat(reply="0.5"))

    assert verdicts(server, first) == {span.span_id: (False, failing["id"])}


@pytest.mark.parametrize("fault", [faults.too_long, faults.firewall, faults.refusal])
def test_a_declined_span_escalates_and_does_not_pause_the_connection(server, judge, jev, llm, fault):
    judge.fail = lambda call: None if faults.is_probe(call) else fault()
    first = server.rule(jev)
    second = server.rule(llm, after=[first])
    server.judged(span := chat(reply="0.5"))

    [declined] = server.evaluations(first)
    assert (declined["status"], bool(declined["reason"]), server.scores(first)) == ("declined", True, [])
    assert verdicts(server, first) == {span.span_id: (True, second["id"])}
    assert server.get(f"/llm-connections/{jev['id']}")["status"] == "active"


def test_a_skip_or_a_failure_is_no_finding(server, judge, jev, llm):
    judge.fail = lambda call: faults.unknown_model()
    second = server.rule(llm, after=[server.rule(jev)])
    server.judged(failed := chat(reply="0.5"), skipped := chat(reply=""))

    assert server.evaluations(second) == []
    assert server.outcome(failed, second)["reason"].endswith("its evaluation failed.")
    assert server.outcome(skipped, second)["reason"].endswith("its evaluation was skipped.")


def test_a_dependent_has_filters_of_its_own(server, jev, llm):
    only_billing = [{"name": "service_name", "type": "eq", "value": "billing"}]
    second = server.rule(llm, after=[server.rule(jev)], filters=only_billing)
    server.judged(chat(reply="0.5", service="billing"), other := chat(reply="0.5"))

    assert len(server.scores(second)) == 1
    assert server.outcome(other, second)["outcome"] == "filtered"


@pytest.mark.sqlite_only
def test_an_escalation_waits_for_a_token_for_a_day(start, judge, second_judge):
    judge.decide = lambda state, question: 0.5
    server = start()
    first = server.rule(server.connection(judge))
    second = server.rule(server.connection(second_judge, "openai"), after=[first], maxInvocationsPerHour=1)
    server.send(chat(), chat(), chat())
    eventually(lambda: sum("cap of 1" in one["reason"] for one in server.evaluations(second)) == 2)
    eventually(lambda: server.scores(second))
    server.stop()

    server.clock.ahead = 25 * 3600
    server = start(clock=server.clock)
    server.idle()
    assert sorted(one["status"] for one in server.evaluations(second)) == ["scored", "scored", "skipped"]
    assert server.stats(second, start="2020-01-01T00:00:00Z")["capped"] == 1


def test_an_audit_reaches_the_dependent_and_leaves_the_verdict(server, jev, llm, second_judge):
    second_judge.grade = lambda prompt: 0.0
    first = server.rule(jev, auditRate=1)
    second = server.rule(llm, after=[first])
    server.judged(span := chat(reply="0.99"))

    assert [(score["origin"], score["passed"]) for score in server.scores(second)] == [("audit", False)]
    assert verdicts(server, first) == {span.span_id: (True, first["id"])}
