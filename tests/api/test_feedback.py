"""Feedback from the API, the Python client, the Langfuse SDK and evaluation events."""

import subprocess
import sys

import pytest

import spanjudge
from tests.exports.receivers import Receiver
from tests.servers import clean_environ, eventually
from tests.traffic import chat

LANGFUSE = """
import sys
from langfuse import Langfuse

langfuse = Langfuse(public_key="pk", secret_key="sender", base_url=sys.argv[1])
assert langfuse.auth_check()
with langfuse.start_as_current_observation(name="chat", as_type="generation", input="Hi") as span:
    span.score(name="user-feedback", value=0, data_type="BOOLEAN", comment="Rude")
    span.score_trace(name="topic", value="billing")
langfuse.shutdown()
"""

PYDANTIC_EVALS = """
import asyncio, sys
from dataclasses import dataclass
from opentelemetry import _logs, trace
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from pydantic_evals.evaluators import Evaluator
from pydantic_evals.online import evaluate, wait_for_evaluations

provider = LoggerProvider()
provider.add_log_record_processor(SimpleLogRecordProcessor(OTLPLogExporter(sys.argv[1] + "/v1/logs")))
_logs.set_logger_provider(provider)
trace.set_tracer_provider(TracerProvider())

@dataclass
class IsLong(Evaluator):
    def evaluate(self, ctx):
        return len(ctx.output) > 100

@evaluate(IsLong())
async def answer(question):
    return "No."

async def main():
    with trace.get_tracer("app").start_as_current_span("request"):
        await answer("Why?")
    await wait_for_evaluations()

asyncio.run(main())
"""


def run(program, *arguments):
    result = subprocess.run(
        [sys.executable, "-c", program, *arguments],
        env=clean_environ(),
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert result.returncode == 0, result.stderr


def test_the_langfuse_sdk_scores_with_the_ingest_key(start):
    server = start(api_key="admin", ingest_key="sender")
    run(LANGFUSE, server.url)
    scores = {score["name"]: score for score in server.scores()}
    assert (scores["user-feedback"]["passed"], scores["user-feedback"]["comment"]) == (False, "Rude")
    assert (scores["topic"]["stringValue"], scores["topic"]["passed"]) == ("billing", None)
    assert scores["user-feedback"]["observationId"] == server.get("/spans")["data"][0]["spanId"]


def test_the_events_of_pydantic_evals_become_scores(server):
    run(PYDANTIC_EVALS, server.url)
    assert [(score["name"], score["passed"], score["source"]) for score in server.scores()] == [
        ("IsLong", False, "EVENT")
    ]


def test_our_own_events_are_not_feedback(start, judge):
    with Receiver() as receiver:
        server = start(environ={"SPANJUDGE_EXPORT_ENDPOINT": receiver.url})
        server.rule(server.connection(judge))
        server.judged(chat())
        body = eventually(lambda: receiver.accepted)[0].body
    assert server.http.post(
        "/v1/logs", content=body, headers={"Content-Type": "application/x-protobuf"}
    ).is_success
    assert len(server.scores()) == 1


def test_the_ingest_key_replaces_nothing_and_adds_to_no_totals(start, judge):
    server, span = start(api_key="admin", ingest_key="sender"), chat()
    rule = server.rule(server.connection(judge))
    server.judged(span, chat())
    before = server.stats(rule)["chain"]
    with spanjudge.Client(server.url, "sender") as client:
        score = client.feedback(span.trace_id, False, span_id=span.span_id, name=rule["name"])
        for taken in (score.id, server.scores(rule)[0]["id"]):
            with pytest.raises(spanjudge.SpanjudgeError):
                client.call(
                    "POST", "/scores", {"id": taken, "traceId": span.trace_id, "name": "x", "value": 1}
                )
        with pytest.raises(spanjudge.NotAllowed):
            client.rules()
    assert score.passed is False and server.stats(rule)["chain"] == before
    disputed = server.get(f"/evaluation-rules/{rule['id']}/review", queue="disputed")["data"]
    assert [item["spanId"] for item in disputed] == [span.span_id]


def test_a_list_keeps_its_good_scores(server):
    good = {"traceId": "a" * 32, "name": "stars", "value": 4}
    found = server.post("/scores", [good, {"name": "no trace", "value": 1}], 207)
    assert (found["accepted"], found["errors"][0]["message"][:11]) == (1, "[1] traceId")
    assert server.scores()[0]["passed"] is None
