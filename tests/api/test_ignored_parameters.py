from tests.servers import RELEVANCE, B


def test_every_read_names_a_parameter_that_it_ignores_and_none_that_it_obeys(server, judge):
    connection = server.connection(judge)
    ids = {
        "rule_id": server.rule(connection)["id"],
        "connection_id": connection["id"],
        "template_id": RELEVANCE,
    }
    answered = 0
    for path, methods in server.http.get("/openapi.json").json()["paths"].items():
        declared = {parameter["name"] for parameter in methods.get("get", {}).get("parameters", ())}
        if "get" not in methods or not path.startswith(B) or path.count("{") > len(declared & ids.keys()):
            continue
        obeyed = {
            name: value for name, value in {"ruleId": ids["rule_id"], "limit": 5}.items() if name in declared
        }
        reply = server.http.get(path.format(**ids), params={**obeyed, "colour": "red"})
        if reply.status_code == 200:
            answered += 1
            assert reply.headers["X-Ignored-Parameters"] == "colour", path
            if not path.endswith((".csv", "/dataset")):
                assert "'colour'" in reply.json()["warnings"][-1], path
    assert answered >= 15


def test_a_misspelt_or_repeated_parameter_is_explained(server):
    reply = server.http.get(
        f"/v1/api/instance/acme/langfuse{B}/v2/scores?rule_id=1&name=a&name=b&%0D%0A%C3%A9=1"
    )

    misspelt, repeated, _ = reply.json()["warnings"]
    assert "ruleId" in misspelt
    assert "only the last" in repeated
    assert reply.headers["X-Ignored-Parameters"] == "rule_id, name, %0D%0A%C3%A9"
    assert "warnings" not in server.get("/v2/scores", name="a")


def test_a_routes_own_warnings_stay_and_a_reply_with_no_body_has_the_header(server, judge):
    path = f"/evaluation-rules/{server.rule(server.connection(judge), auditRate=0.1)['id']}"

    assert ["auditRate" in text for text in server.get(path, x=1)["warnings"]] == [True, False]
    deleted = server.http.delete(f"{B}{path}?force=true")
    assert (deleted.status_code, deleted.headers["X-Ignored-Parameters"]) == (204, "force")
