import time

import pytest

from tests.servers import eventually
from tests.suites.documents import as_told
from tests.traffic import chat

FORM = {
    "name": "<b>Kind</b>",
    "criteria": "1 if the reply is kind, 0 if not",
    "kind": "noul",
    "measurement": "criteria0PassRate",
    "operator": ">=",
    "value": "0.9",
    "evaluationWindow": "3600",
    "delayWindow": "0",
    "fraction": "100",
    "limit": "",
}


def test_the_form_says_which_key_will_be_used(start, judge):
    server = start()
    assert "No key was found" in server.http.get("/tests/new").text
    server.stop()
    server = start(environ={"TYPESAFE_API_KEY": "sk-hidden", "TYPESAFE_BASE_URL": judge.url})
    page = server.http.get("/tests/new").text
    assert "The key in TYPESAFE_API_KEY" in page and "sk-hidden" not in page

    server.connection(judge, name="house", isDefault=True)

    assert "The default connection &#39;house&#39;, with its own key" in server.http.get("/tests/new").text


def test_a_test_is_created_followed_archived_and_deleted(server, judge):
    judge.decide = as_told
    server.connection(judge, isDefault=True)
    bad = chat(reply="p=0.1", start=time.time() - 60)
    server.send(bad, chat(start=time.time() - 60))

    url = server.http.post("/tests/new", data=FORM).headers["location"]
    eventually(lambda: "Failing" in server.http.get("/tests").text)

    page = server.http.get(url).text
    assert "&lt;b&gt;Kind" in page and "<b>Kind" not in page
    assert "50%" in page and f"/traces/{bad.trace_id}?span={bad.span_id}" in page
    assert "On request" in server.http.post(f"{url}/run", follow_redirects=True).text
    assert (
        "is archived"
        in server.http.post(f"{url}/archived", data={"archived": "on"}, follow_redirects=True).text
    )
    assert "No tests yet" in server.http.post(f"{url}/delete", follow_redirects=True).text
    assert server.http.get(url).status_code == 404


@pytest.mark.parametrize(("control", "typed"), [("value", "90"), ("criteria", "{{a b}}"), ("limit", "-1")])
def test_a_mistake_stands_beside_its_control(server, control, typed):
    response = server.http.post("/tests/new", data=FORM | {control: typed})

    assert response.status_code == 400
    assert f'id="{control}-error"' in response.text and typed in response.text
