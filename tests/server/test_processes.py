"""`serve --workers`."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.servers import eventually, free_port, spanjudge
from tests.traffic import chat


def nodes(server):
    children = Path(f"/proc/{server.process.pid}/task/{server.process.pid}/children").read_text().split()
    return [int(pid) for pid in children if "spawn_main" in Path(f"/proc/{pid}/cmdline").read_text()]


def is_running(pid):
    with suppress(OSError):
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    return False


@pytest.mark.postgres_only
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_workers_judge_once_are_replaced_and_end_with_their_parent(spawn, judge, how):
    server = spawn("--workers", 2, "--grpc-port", free_port())
    eventually(lambda: "with OTLP/gRPC" in server.log.read_text(), 90)
    rule = server.rule(server.connection(judge))
    server.judged(*(chat() for _ in range(40)))
    assert len(judge.requests) == len(server.scores(rule)) == 40

    first, _ = nodes(server)
    os.kill(first, signal.SIGKILL)
    running = eventually(lambda: len(found := nodes(server)) == 2 and first not in found and found)
    assert server.stop(how) == (0 if how == signal.SIGTERM else -how)
    eventually(lambda: not any(map(is_running, running)), 90)


@pytest.mark.postgres_only
def test_a_workers_refusal_is_said_once(database):
    result = spanjudge("serve", "--workers", 2, "--port", 0, "--database", database)
    assert (result.returncode, result.stderr.count("is required with PostgreSQL")) == (2, 1)
