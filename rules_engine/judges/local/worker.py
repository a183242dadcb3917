"""The local model's process. It reads JSON lines, first a model's name and then calls, and answers each."""

import json
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from rules_engine.judges.judge import BadRequest, JudgeError
from rules_engine.judges.local.process import ENCODERS

Message = dict[str, Any]


def main() -> None:
    # Whatever a library prints must not land among the replies.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    calls: queue.SimpleQueue[Message] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(calls,), daemon=True).start()
    try:
        _serve(calls.get, lambda message: print(json.dumps(message), file=replies))
    finally:
        # An orderly exit would wait on the lock of standard input, which the listener holds.
        os._exit(1)


def _listen(calls: queue.SimpleQueue[Message]) -> None:
    """End the process as soon as its parent has gone, even in the middle of a download."""
    try:
        for line in sys.stdin.buffer:
            calls.put(json.loads(line))
    finally:
        os._exit(0)


def _serve(receive: Callable[[], Message], send: Callable[[Message], None]) -> None:
    try:
        results_of = _load(receive()["model"])
        send({"ready": True})
        while True:
            call = receive()
            started = time.perf_counter()
            results = results_of(call)
            send({"results": results, "latency_ms": round((time.perf_counter() - started) * 1000)})
    except JudgeError as error:
        send({"error": str(error), "bad_request": isinstance(error, BadRequest)})
    except Exception as error:
        problem = f"the local model failed ({type(error).__name__}: {str(error)[:200]})"
        remedy = "Check its files, and that SPANJUDGE_CACHE_DIR can be written and has room"
        send({"error": f"{problem}. {remedy}", "bad_request": False})


def _load(model: str) -> Callable[[Message], Any]:
    if model.startswith(ENCODERS):
        from rules_engine.judges.learned.training import results

        return results
    from rules_engine.judges.local.files import converted
    from rules_engine.judges.local.model import Model

    return Model(converted(model)).results


if __name__ == "__main__":
    main()
