import pytest

from tests.servers import RELEVANCE, B
from tests.traffic import chat


def decision(**settings):
    return {"modelParams": {"decision": settings}}


def test_a_rule_that_cannot_work_is_refused_with_the_field_and_the_remedy(server, judge):
    sound = {"name": "r", "evaluatorId": RELEVANCE, "llmConnectionId": server.connection(judge)["id"]}
    cases = [
        ({"llmConnectionId": "nope"}, "llmConnectionId", "Create a connection"),
        ({"llmConnectionId": ""}, "llmConnectionId", "Create a connection"),
        ({"evaluatorId": "nope"}, "evaluatorId", "id of a template"),
        ({"name": " "}, "name", "Give the rule a name"),
        ({"samplingRate": 50}, "samplingRate", "write 0.5"),
        ({"samplingRate": 0}, "samplingRate", "pause"),
        ({"samplingRate": True}, "samplingRate", "number"),
        ({"sampleRate": 0.5}, "sampleRate", "Did you mean samplingRate?"),
        ({"maxInvocationsPerHour": -1}, "maxInvocationsPerHour", "0 means no cap"),
        ({"maxInvocationsPerHour": 10**30}, "maxInvocationsPerHour", "too large"),
        (
            {"variableMapping": {"query": {"field": "a", "jsonPath": "$["}}},
            "variableMapping.query.jsonPath",
            "like",
        ),
        ({"variableMapping": {"query": "$.question"}}, "variableMapping.query", "jsonPath"),
        ({"filters": [{"name": "span::a", "type": "re", "value": "("}]}, "filters[0].value", "RE2"),
        (
            {"filters": [{"name": "service.name", "type": "eq", "value": "a"}]},
            "filters[0].name",
            "resource::",
        ),
        (
            {"filters": [{"name": "modle", "type": "eq", "value": "a"}]},
            "filters[0].name",
            "Did you mean model?",
        ),
        ({"filters": [{"name": "model", "type": 6, "value": "a"}]}, "filters[0].type", "oneof"),
        ({"filters": [{"name": "model", "type": "oneof", "value": "a"}]}, "filters[0].multi_value", "list"),
        ({"filters": [{"name": "duration_ms", "type": "gt", "value": "1s"}]}, "filters[0].value", "numbers"),
        ({"filters": "model=a"}, "filters", "like"),
        (decision(threshold=1.5), "modelParams.decision.threshold", "0 to 1"),
        (decision(confidence=70), "modelParams.decision.confidence", "0 to 1"),
        (decision(treshold=0.4), "modelParams.decision.treshold", "Did you mean threshold?"),
        (decision(type="score", criteria=list("abcdefghijk")), "modelParams.decision.criteria", "2 to 10"),
        (decision(type="choice", criteria=["a", "b"]), "modelParams.decision.criteria", "object"),
        (decision(type="yesno"), "modelParams.decision.type", "noul"),
        ({"dependsOnRuleIds": ["nope"]}, "dependsOnRuleIds", "existing rules"),
        ({"id": "not-a-uuid"}, "id", "Leave it out"),
    ]
    for change, field, remedy in cases:
        refusal = server.post("/evaluation-rules", sound | change, 400)
        assert refusal["errors"][0]["field"] == field
        assert refusal["message"].startswith(field)
        assert remedy in refusal["message"]
    assert server.get("/evaluation-rules")["data"] == []


def test_cycles_and_mixed_scopes_are_refused(server, judge):
    connection = server.connection(judge)
    first = server.rule(connection, name="A")
    third = server.rule(connection, name="C", after=[server.rule(connection, name="B", after=[first])])
    path = f"/evaluation-rules/{first['id']}"

    assert "cycle" in server.patch(path, {"dependsOnRuleIds": [first["id"]]}, 400)["message"]
    assert "A -> B -> C -> A" in server.patch(path, {"dependsOnRuleIds": [third["id"]]}, 400)["message"]
    assert "same scope" in server.patch(path, {"scope": "trace"}, 400)["message"]


def test_a_mapping_for_no_variable_is_a_warning(server, judge):
    rule = server.rule(server.connection(judge), variableMapping={"generaton": "output"})
    assert "Did you mean generation?" in rule["warnings"][0]


def test_the_managed_templates_have_oodles_variables_and_are_read_only(server):
    listed = {one["name"]: one for one in server.get("/eval-templates")["data"]}
    expected = {
        "Hallucination": {"query", "generation", "context"},
        "Helpfulness": {"query", "generation"},
        "Relevance": {"query", "generation"},
        "Toxicity": {"generation"},
        "Correctness": {"query", "generation", "ground_truth"},
        "Conciseness": {"query", "generation"},
        "Context Relevance": {"query", "context"},
        "Faithfulness": {"generation", "context"},
    }
    assert {name: set(listed[name]["vars"]) for name in expected} == expected
    assert [name for name in expected if not listed[name]["higherIsBetter"]] == ["Toxicity"]
    assert "read-only" in server.patch(f"/eval-templates/{RELEVANCE}", {"name": "x"}, 400)["message"]
    assert "read-only" in server.delete(f"/eval-templates/{RELEVANCE}", 400)["message"]


def test_a_templates_version_and_variables_follow_its_prompt(server):
    path = f"/eval-templates/{server.template('{{a}}', vars=['echoed'], cleanValue='ok')['id']}"
    renamed = server.patch(path, {"name": "new", "prompt": "", "cleanValue": ""})
    assert (renamed["version"], renamed["vars"], renamed["cleanValue"]) == (1, ["echoed"], "")
    reworded = server.patch(path, {"prompt": "<<b>> {{a}}"})
    assert (reworded["version"], reworded["vars"]) == (2, ["b", "a"])


def test_a_template_change_that_would_break_a_rule_is_refused(server, judge):
    template = server.template("Is {{generation}} fine?")
    rule = server.rule(server.connection(judge), template)
    refusal = server.patch(f"/eval-templates/{template['id']}", {"prompt": "{{generation | upper}}"}, 409)

    assert refusal["dependents"][0]["id"] == rule["id"]
    assert server.get(f"/eval-templates/{template['id']}") == template


@pytest.mark.parametrize("kind", ["webhook", "output_comparer"])
def test_other_kinds_of_template_are_refused_by_name(server, kind):
    assert (
        kind in server.post("/eval-templates", {"name": "t", "type": kind, "sourceCode": "x"}, 400)["message"]
    )
    assert server.post("/eval-templates/validate", {"type": kind}, 200)["valid"] is False


def test_a_connection_needs_only_a_provider_when_its_key_is_in_the_environment(start, judge):
    server = start(environ={"TYPESAFE_API_KEY": "from-env", "TYPESAFE_BASE_URL": judge.url})
    connection = server.post("/llm-connections", {"provider": "typesafe"})
    server.rule(connection)
    server.judged(chat())

    assert (connection["name"], connection["keySource"]) == ("typesafe", "environment")
    assert judge.requests[0].headers["authorization"] == "Bearer from-env"


def test_a_connection_can_be_tried(server, judge):
    result = server.post(f"/llm-connections/{server.connection(judge)['id']}/test", status=200)
    assert (result["ok"], result["model"], len(judge.requests)) == (True, "jev-latest", 1)


def test_bodies_that_are_not_usable_say_why(server):
    def post(content, kind="application/json"):
        response = server.http.post(f"{B}/eval-templates", content=content, headers={"Content-Type": kind})
        return response.status_code, response.json()["message"]

    assert post(b"{")[1].startswith("The body is not valid JSON")
    assert "Content-Type: application/json" in post(b'{"name": "t"}', "application/x-www-form-urlencoded")[1]
    assert post(b'{"name": "t", "prompt": "p", "modelParams": {"a": NaN}}')[0] == 400
    assert post(b'{"outputSchema": ' + b"[" * 100 + b"]" * 100 + b"}")[1].startswith(
        "outputSchema: is nested"
    )
    assert post(b"[" * 100_000)[0] == 400
    assert post(b" " * (17 << 20))[0] == 413


def test_nul_and_half_an_emoji_are_replaced(server):
    body = rb'{"name": "a\u0000b\ud83d", "prompt": "{{query}}"}'
    response = server.http.post(
        f"{B}/eval-templates", content=body, headers={"Content-Type": "application/json"}
    )
    assert response.json()["name"] == "a\ufffdb\ufffd"


def test_the_openapi_document_describes_the_routes(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    assert {f"{B}/evaluation-rules/preview", f"{B}/v2/scores", f"{B}/verdicts", "/healthz"} <= set(paths)
