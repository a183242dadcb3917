"""Spans judged a second, the wait for a score, and the memory that a backlog takes."""

import re
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import orjson

from benchmarks.load import BATCH, batches, post_all
from benchmarks.rig import fresh_server, memory_mb, standard_judge
from rules_engine.spans.otlp import decode_traces
from tests.servers import B, eventually

QUESTIONS = ["answer", "contradict", "repeat", "go beyond", "match the tone of"]


def scores_stored(server):
    return server.get("/v2/scores", limit=1)["meta"]["totalItems"]


def throughput(count, provider="typesafe", rules=1):
    """Scores a second from the first request sent to the last score stored, and judge calls a span."""
    bodies = list(batches(count + 1))
    with standard_judge() as judge, fresh_server() as server:
        connection = server.connection(judge, provider, maxConcurrency=128)
        for verb in QUESTIONS[:rules]:
            server.rule(connection, server.template(f"Does {{{{generation}}}} {verb} {{{{query}}}}?"))
        post_all(server.url, bodies[:1], 1)
        server.idle()
        started, spans = time.perf_counter(), len(bodies) * BATCH
        post_all(server.url, bodies[1:], 1)
        while scores_stored(server) < spans * rules:
            assert time.perf_counter() - started < 600
            time.sleep(0.1)
        return count * BATCH * rules / (time.perf_counter() - started), len(judge.requests) / spans


def latency(seconds, rate=50):
    """The p95, in ms, from acknowledgement to readable score, and that of the judge's calls alone."""
    with standard_judge() as judge, fresh_server() as server:
        server.rule(server.connection(judge, maxConcurrency=128), maxInvocationsPerHour=100_000)
        post_all(server.url, batches(1, 8), 1)
        server.idle()
        acknowledged, seen, done = {}, {}, threading.Event()

        def watch():
            http = HTTPConnection("127.0.0.1", server.port)
            while not done.wait(0.005):
                http.request("GET", f"{B}/v2/scores?limit=8")
                for score in orjson.loads(http.getresponse().read())["data"]:
                    seen.setdefault(score["traceId"], time.perf_counter())

        with ThreadPoolExecutor(1) as pool:
            watcher, http = pool.submit(watch), HTTPConnection("127.0.0.1", server.port)
            bodies, started = list(batches(seconds * rate, 1)), time.perf_counter()
            for number, body in enumerate(bodies):
                time.sleep(max(0, started + number / rate - time.perf_counter()))
                http.request("POST", "/v1/traces", body, {"Content-Type": "application/x-protobuf"})
                http.getresponse().read()
                acknowledged[decode_traces(body, "protobuf").items[0].trace_id] = time.perf_counter()
            server.idle()
            time.sleep(0.1)
            done.set()
            watcher.result()
        # A score that the watcher missed counts as seen at the very end.
        waits = [(seen.get(trace, time.perf_counter()) - at) * 1000 for trace, at in acknowledged.items()]
        return _p95(waits), _p95([score["latencyMs"] for score in server.scores()])


def backlog_memory(sizes):
    """Peak MB with each number of evaluations waiting, while the judge works on them slowly."""
    peaks, sent = [], 0
    with standard_judge() as judge, fresh_server() as server:
        server.rule(server.connection(judge, maxConcurrency=2))
        for size in sizes:
            count = (size - sent) // BATCH + 8
            post_all(server.url, batches(count), 2)
            sent += count * BATCH
            scored = scores_stored(server)
            eventually(lambda before=scored: scores_stored(server) > before + 10)
            depth = re.search(r"^spanjudge_queue_depth.* (\S+)$", server.http.get("/metrics").text, re.M)
            assert float(depth[1]) >= size
            peaks.append(memory_mb(server.process.pid, "VmHWM"))
    return peaks


def _p95(values):
    return statistics.quantiles(values, n=20)[-1]
