"""Several teams' files on one server."""


def file_of(owner, *names, connection="judge"):
    return ({"owner": owner} if owner else {}) | {
        "connections": [{"name": "judge", "provider": "typesafe"}] * (connection == "judge"),
        "templates": [{"name": "Kind", "prompt": "Is {{generation}} kind?"}],
        "rules": [{"name": name, "evaluatorId": "Kind", "llmConnectionId": connection} for name in names],
    }


def apply(server, document, status=200, **flags):
    return server.call("POST", "/configuration/apply", document, status=status, **flags)


def rules(server):
    return {(rule["owner"], rule["name"]) for rule in server.get("/evaluation-rules")["data"]}


def test_the_same_names_apply_and_prune_side_by_side(server):
    for owner in ("search", None, "shop"):
        apply(server, file_of(owner, "A", "B"), prune=True)
    assert len(rules(server)) == 6
    apply(server, file_of("search", "A"), prune=True)
    apply(server, file_of(None, "B"), prune=True)
    assert rules(server) == {("search", "A"), (None, "B"), ("shop", "A"), ("shop", "B")}
    for owner in ("search", "", "shop"):
        exported = server.get("/configuration", owner=owner)
        assert exported.get("owner", "") == owner and exported["rules"][0]["llmConnectionId"] == "judge"
        assert apply(server, exported, prune=True)["changes"] == []
    assert "search" in server.get("/configuration", 404, owner="serach")["message"]


def test_a_shared_connection_is_not_pruned_from_under_another_team(server):
    apply(server, file_of("platform"))
    apply(server, file_of("shop", "A", connection="platform/judge"), prune=True)
    assert "'A' uses" in apply(server, {"owner": "platform", "rules": []}, 400, prune=True)["message"]
    assert server.get("/configuration", owner="shop")["rules"][0]["llmConnectionId"] == "platform/judge"


def test_an_id_adopts_what_has_no_owner_and_never_anothers(server):
    apply(server, file_of(None, "A"))
    document = file_of("shop", "A")
    document["rules"][0]["id"] = server.get("/evaluation-rules")["data"][0]["id"]
    apply(server, document)
    assert rules(server) == {("shop", "A")}
    for owner in ("search", None):
        assert "belongs to 'shop'" in apply(server, document | {"owner": owner}, 400)["message"]
