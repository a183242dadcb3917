"""A connection's budget in dollars."""

import pytest

from tests.backfills.test_backfill import begin, past, until
from tests.console.pages import visit
from tests.fakes import faults
from tests.servers import RELEVANCE, eventually, free_port
from tests.traffic import chat

#: A token costs a tenth of a cent, and a call about 20 cents.
PRICES = {"inputPricePerMillion": 1000, "outputPricePerMillion": 0}


def spending(server, connection):
    return server.get(f"/llm-connections/{connection['id']}")["spending"]


def test_spending_stops_at_the_budget_on_every_node_and_goes_on_next_day(server, judge, start, postgres):
    notices, nodes = [], [server, start(clock=server.clock) if postgres else server]
    for node in set(nodes):
        node.pipeline.runtime.hooks.on_notice.append(lambda tx, notice: notices.append(notice.event))
    connection = server.connection(judge, budgetUsdPerDay=2, **PRICES)
    rule = server.rule(connection)
    for node in nodes:
        node.send(*(chat() for _ in range(30)))
    server.idle()

    stats = server.stats(rule)
    assert 1.5 < stats["costUsd"] <= 2.01 and stats["scored"] + stats["capped"] == 60
    assert spending(server, connection)["todayUsd"] == pytest.approx(stats["costUsd"])
    assert "may not stand for all traffic" in stats["warnings"][0]
    assert "budget" in server.evaluations(rule, status="skipped")[0]["reason"]
    assert sorted(notices) == ["budget.exhausted", "budget.warning"]
    assert "left of its $2.00 a day" in visit(server, "/evaluators").text
    assert "Runs out" in visit(server, "/connections").text

    server.clock.ahead = 86400
    assert spending(server, connection) == {"todayUsd": 0, "leftUsd": 2, "runsOutAt": None}
    server.judged(chat())
    assert len(server.scores(rule)) == stats["scored"] + 1


def test_a_backfill_waits_and_a_raised_budget_wakes_it(server, judge):
    connection = server.connection(judge, budgetUsdPerDay=0.5, **PRICES)
    server.send(*past(20))
    rule = server.rule(connection)
    run = begin(server, rule)
    eventually(
        lambda: {row["reasonCode"] for row in server.evaluations(status="pending")} == {"awaiting_budget"}
    )
    tried = server.post(
        f"/eval-templates/{rule['evaluatorId']}/test-run",
        {"connectionId": connection["id"], "spanData": {"query": "a" * 900, "generation": "b"}},
        200,
    )
    assert "budget" in tried["error"]
    server.put(f"/llm-connections/{connection['id']}", {"budgetUsdPerDay": 100})
    assert until(server, run, lambda found: found["finishedAt"])["scored"] == 20


@pytest.mark.parametrize("fault", ["overloaded", "refused", "timeout"])
def test_only_a_call_that_may_have_been_billed_keeps_its_reservation(server, judge, fault):
    judge.fail = lambda call: faults.drip(0.1) if fault == "timeout" else faults.overloaded()
    elsewhere = {"baseUrl": f"http://127.0.0.1:{free_port()}"} if fault == "refused" else {}
    connection = server.connection(judge, budgetUsdPerDay=5, timeoutSeconds=1, **PRICES, **elsewhere)
    assert not server.post(f"/llm-connections/{connection['id']}/test", status=200)["ok"]
    assert (spending(server, connection)["todayUsd"] > 0) == (fault == "timeout")


def test_a_budget_needs_a_known_price(server, judge):
    body = {"provider": "openai", "defaultModel": "our-own-model", "budgetUsdPerDay": 1}
    assert "needs a price" in server.post("/llm-connections", body, 400)["message"]
    connection = server.connection(judge, "openai", budgetUsdPerDay=1, defaultModel="gpt-4o-mini")
    rule = {
        "name": "r",
        "evaluatorId": RELEVANCE,
        "llmConnectionId": connection["id"],
        "modelParams": {"model": "our-own-model"},
    }
    assert "needs a price" in server.post("/evaluation-rules", rule, 400)["message"]
