"""A server's memory while it reads a past of large calls: python -m benchmarks.large_history [CALLS]

Each call holds an image of 1 MB that does not compress. The estimate of a backfill, the backfill and a
monitoring test's window each get a newly started server, and a fake judge. Linux only.
"""

import base64
import json
import random
import signal
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.watch import watching
from tests.fakes.judges import FakeJudge
from tests.servers import ProcessServer, eventually
from tests.suites.documents import document
from tests.traffic import chat, message

LIMIT_MB = 1000
PATIENCE_SECONDS = 900


def call_with_image(number, image):
    asked = message("user", f"What is in picture {number}?")
    asked["parts"].append({"type": "blob", "modality": "image", "mime_type": "image/png", "content": image})
    return chat(start=time.time() - 600, attributes={"gen_ai.input.messages": json.dumps([asked])})


def order(rule):
    end = int(time.time() * 1e6)
    return {"name": "past", "evaluatorIds": [rule["id"]], "startTime": end - 7200 * 10**6, "endTime": end}


def estimate(server, rule):
    return server.post("/v2/backfills/estimate", order(rule), 200)["calls"]


def backfill(server, rule):
    path = f"/v2/backfills/{server.post('/v2/backfills', order(rule), 200)['id']}"
    return ended(lambda: server.get(path), lambda run: run["finishedAt"])["scored"]


def window(server, _rule):
    path = f"/tests/{server.post('/tests', document())['id']}"
    return ended(lambda: server.get(path)["lastResult"], lambda last: last and last["status"] != "running")[
        "judged"
    ]


def ended(read, has_ended):
    def check():
        time.sleep(0.5)
        return has_ended(found := read()) and found

    return eventually(check, PATIENCE_SECONDS)


@contextmanager
def serving(folder):
    server = ProcessServer(folder / "spanjudge.db", folder / "server.log")
    server.http.timeout = PATIENCE_SECONDS
    try:
        yield server
    finally:
        server.stop(signal.SIGTERM)


def main(calls=2000):
    image = base64.b64encode(random.Random(0).randbytes(750_000)).decode()
    with tempfile.TemporaryDirectory() as name, FakeJudge() as judge:
        with serving(Path(name)) as server:
            for first in range(0, calls, 10):
                server.send(*(call_with_image(n, image) for n in range(first, min(first + 10, calls))))
            rule = server.rule(server.connection(judge, isDefault=True))
        within = True
        for work in (estimate, backfill, window):
            with serving(Path(name)) as server, watching(server) as watch:
                counted = work(server, rule)
            within &= watch.peak_mb <= LIMIT_MB and counted == calls
            figures = f"{watch.peak_mb:.0f} MB, slowest /healthz {watch.slowest_health_seconds:.2f} s"
            print(f"{work.__name__}: {counted:,} of {calls:,} calls, {figures}", flush=True)
    return int(not within)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
