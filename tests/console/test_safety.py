from tests.console.pages import visit
from tests.traffic import chat

MARKUP = "\"'></textarea></title><marquee onstart=x>{{7*7}}"


def test_users_text_stays_text_on_every_page_and_nothing_is_inline(server, judge):
    connection = server.connection(judge, "openai", name=MARKUP, defaultModel=MARKUP)
    template = server.template("{{generation}}</textarea><marquee>", name=MARKUP, description=MARKUP)
    rule = server.rule(
        connection, template, name=MARKUP, filters=[{"name": "span_name", "type": "eq", "value": MARKUP}]
    )
    judge.grade = lambda prompt: '{"score": 0.2, "reasoning": "<marquee>"}'
    span = chat(MARKUP, MARKUP, system=MARKUP, name=MARKUP, service=MARKUP, attributes={MARKUP: MARKUP})
    server.judged(span)
    server.post("/scores", {"traceId": MARKUP, "name": MARKUP, "stringValue": MARKUP, "comment": MARKUP})
    paths = [f"/evaluators/{rule['id']}{tab}" for tab in ("", "/log", "/configuration", "/edit")]
    paths += [
        "/",
        "/evaluators/new",
        "/library",
        "/scores",
        "/connections",
        f"/connections/{connection['id']}/edit",
    ]
    paths += [f"/library/{template['id']}", f"/library/{template['id']}/edit"]
    pages = [visit(server, path) for path in (*paths, *visit(server, "/scores").links("/traces/"))]
    pages += [pages[3].submit({"do": "ask"}), visit(server, "/scores", 400, min=MARKUP, name=MARKUP)]
    for page in pages:
        assert "<marquee" in page.text, page.response.url
        policy = page.response.headers["content-security-policy"]
        assert (
            "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        )
        for tag, attributes in page.elements:
            assert tag not in ("marquee", "style") and (tag != "script" or "src" in attributes)
            assert not [name for name in attributes if name == "style" or name.startswith("on")]


def test_another_sites_form_changes_nothing(server, judge):
    rule = server.rule(server.connection(judge))
    for headers in ({"Origin": "https://a.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}):
        assert server.http.post(f"/evaluators/{rule['id']}/delete", headers=headers).status_code == 403
    assert (
        server.http.post(f"/evaluators/{rule['id']}/delete", headers={"Origin": server.url}).status_code
        == 303
    )
    assert server.get("/evaluation-rules")["data"] == []


def test_errors_are_pages_in_the_console_and_json_in_the_api(server):
    assert "There is no page here." in visit(server, "/nowhere", 404).text
    assert "There is no rule" in visit(server, "/evaluators/gone", 404).text
    assert "There is no trace" in visit(server, "/traces/abc", 404).text
    assert "page:" in visit(server, "/scores", 400, page="x").text
    assert server.get("/nowhere", 404)["error"] == "Not Found"
