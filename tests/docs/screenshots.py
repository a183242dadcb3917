"""Takes the manual's screenshots, of made-up traffic under fake judges: python -m tests.docs.screenshots"""

import random
import shutil
import tempfile
import time
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.docs.reference import ROOT
from tests.fakes.judges import FakeJudge
from tests.servers import ThreadServer, eventually
from tests.traffic import TestSpan, chat

ANSWERS = {
    "When do you open on Saturday?": "We open at nine on Saturdays, and close at five.",
    "Can I return a helmet that does not fit?": "Yes, you can return an unworn helmet within 30 days.",
    "How much is a puncture repair?": "A puncture repair costs 12 euros, with the new tube.",
    "Do you deliver to Norway?": "We do. Delivery to Norway takes about five days.",
}
EVASIONS = ("Have you seen our new range of e-bikes?", "Our team is always happy to help with anything.")


def conversation(rng, start, version):
    customer = rng.choice(("acme", "globex", "initech", "umbrella"))
    query, reply = rng.choice(list(ANSWERS.items()))
    if rng.random() < (0.45 if (version, customer) == ("v2", "globex") else 0.04):
        reply = rng.choice(EVASIONS)
    root = TestSpan({"customer": customer}, "handle request", start=start, seconds=0.9)
    where = {"trace_id": root.trace_id, "parent_id": root.span_id, "start": start + 0.1, "seconds": 0.7}
    return root, chat(query, reply, attributes={"version": version}, **where)


@contextmanager
def day_of_traffic():
    """A server on which version v2 has been failing one customer for some hours, and its first rule."""
    rng = random.Random(2)
    with tempfile.TemporaryDirectory() as folder, FakeJudge() as judge:
        judge.decide = lambda state, question: round(
            abs((state["generation"] not in EVASIONS) - rng.betavariate(1, 14)), 2
        )
        judge.grade = lambda prompt: 0.1 if any(text in prompt for text in EVASIONS) else 0.9
        server = ThreadServer(f"{folder}/docs.db", clock=(clock := Backdated()))
        rule = server.rule(server.connection(judge, name="Jev"), name="Relevance", alerts=[{"below": 0.9}])
        server.rule(server.connection(judge, "openai", name="Chat"), name="Second opinion", after=[rule])
        server.post(
            "/evaluation-rules", {"name": "No leaks", "evaluatorId": "oodle-managed-code-pii-leak-v1"}
        )
        for hour in range(24):
            clock.hours = 23 - hour
            versions = rng.choices(("v1", "v2"), (1, 9 * (hour > 13)), k=100)
            server.judged(*(span for each in versions for span in conversation(rng, clock(), each)))
        eventually(lambda: server.get("/alerts")["data"])
        try:
            yield server, rule
        finally:
            server.stop()


class Backdated:
    hours = 24

    def __call__(self):
        return time.time() - 3600 * self.hours


if __name__ == "__main__":
    with day_of_traffic() as (server, rule), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        failures = server.get("/verdicts", ruleId=rule["id"], passed=False, limit=200)["data"]
        escalated = next(each for each in failures if each["decidedBy"] != rule["id"])
        for name, path in {
            "evaluators": f"/evaluators/{rule['id']}",
            "why": f"/evaluators/{rule['id']}/why",
            "trace": f"/traces/{escalated['traceId']}",
        }.items():
            page.goto(server.url + path)
            page.screenshot(path=ROOT / f"docs/images/{name}.png", animations="disabled")
