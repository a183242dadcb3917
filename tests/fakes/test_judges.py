import gc
import socket
import threading
from contextlib import suppress

import httpx

from tests.fakes.judges import FakeJudge


def test_a_judge_that_goes_down_while_it_is_called_leaves_no_socket_open(recwarn):
    done = threading.Event()

    def knock(port):
        while not done.wait(0.0005):
            with suppress(OSError):
                socket.create_connection(("127.0.0.1", port), timeout=1).close()

    with FakeJudge() as judge:
        caller = threading.Thread(target=knock, args=(httpx.URL(judge.url).port,), daemon=True)
        caller.start()
        try:
            for _ in range(200):
                with judge.down():
                    pass
                done.wait(0.001)
        finally:
            done.set()
            caller.join()
        assert httpx.post(f"{judge.url}/nowhere", json={}, trust_env=False).status_code == 404
    gc.collect()

    assert [str(warning.message) for warning in recwarn] == []
