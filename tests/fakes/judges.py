"""A loopback server that speaks System One, chat completions, OpenAI Decisions and Anthropic Messages."""

import asyncio
import socket
import threading
import time
from collections.abc import Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import orjson
from aiohttp import web

from tests.fakes import faults, replies

_ROUTES = {
    "/v1/systemone": faults.SYSTEM_ONE,
    "/chat/completions": faults.OPENAI,
    "/openai/v1/decisions": faults.OPENAI,
    "/v1/messages": faults.ANTHROPIC,
}


@dataclass(frozen=True)
class Call:
    path: str
    #: Names match in any letter case.
    headers: Mapping[str, str]
    body: Any
    #: `time.monotonic()` on arrival.
    at: float
    query: str = ""


class FakeJudge:
    """Runs in a thread of its own, inside `with`. Every attribute may be changed while it runs."""

    def __init__(self):
        #: Without /v1.
        self.url = ""
        self.requests = []
        self.delay = 0.0
        self.in_flight = 0
        self.max_in_flight = 0
        #: (state, question) to P(yes), a list of probabilities, or a dict that is sent as the answer.
        self.decide = replies.confident
        #: A prompt to a score, or to a str that is sent as the reply's text.
        self.grade = lambda prompt: 0.9
        #: A prompt to the tokens of a reply with log probabilities: each is {text: probability}, said first.
        self.tokens = lambda prompt: [{"Yes": 0.95, "No": 0.05}]
        #: A call to a Fault or None. It is asked as the call arrives, once that is in `requests`.
        self.fail = lambda call: None
        #: The model that replies name. None echoes the request's.
        self.model = None
        self._open = asyncio.Event()
        self._open.set()

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="fake-judge", daemon=True)
        self._thread.start()
        self._run(self._start())
        return self

    def __exit__(self, *exception):
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def hold(self):
        """Record calls, but answer none until `release`."""
        self._loop.call_soon_threadsafe(self._open.clear)

    def release(self):
        self._loop.call_soon_threadsafe(self._open.set)

    @contextmanager
    def down(self):
        """Drop every connection, and refuse new ones for a while."""
        port = self._listener.getsockname()[1]
        self._run(self._hang_up())
        try:
            yield
        finally:
            self._run(self._listen(port))

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(timeout=30)

    async def _start(self):
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await self._listen(port=0)

    async def _listen(self, port):
        self._listener = socket.create_server(("127.0.0.1", port))
        await web.SockSite(self._runner, self._listener, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"

    async def _hang_up(self):
        """Close the port and every connection."""
        # asyncio takes two turns of its loop to hand over a connection that it has accepted, and never closes
        # that connection if the port closes meanwhile. So stop accepting first, and let those turns pass.
        self._loop.remove_reader(self._listener)
        for _ in range(2):
            await asyncio.sleep(0)
        for site in self._runner.sites:
            await site.stop()
        for connection in self._runner.server.connections:
            connection.force_close()

    async def _stop(self):
        await self._hang_up()
        await self._runner.cleanup()
        left = asyncio.all_tasks() - {asyncio.current_task()}
        for task in left:
            task.cancel()
        await asyncio.gather(*left, return_exceptions=True)

    async def _handle(self, request):
        content = await request.content.read()
        try:
            body = orjson.loads(content)
        except ValueError:
            return _response(400, {"detail": {"error_type": "api_usage_error", "message": "Invalid JSON"}})
        call = Call(request.path, request.headers, body, time.monotonic(), request.query_string)
        self.requests.append(call)
        protocol = next((name for end, name in _ROUTES.items() if call.path.endswith(end)), None)
        if protocol is None:
            return _response(404, {"detail": "Not Found"})
        self.in_flight += 1
        self.max_in_flight = max(self.max_in_flight, self.in_flight)
        try:
            fault = self.fail(call)
            await self._open.wait()
            if self.delay:
                await asyncio.sleep(self.delay)
            if fault is not None and fault.drip_seconds is not None:
                return await _drip(request, fault.drip_seconds)
            good = self._reply(protocol, body, tokens=len(content) // 4)
            if fault is None:
                return _response(200, good)
            return _response(*fault.respond(protocol, good), fault.headers)
        finally:
            self.in_flight -= 1

    def _reply(self, protocol, body, tokens):
        model = self.model or body["model"]
        if protocol == faults.SYSTEM_ONE:
            return replies.system_one(body, self.decide, model, tokens)
        if "input" in body:
            return replies.decisions(body, self.decide, model, tokens)
        if body.get("logprobs"):
            return replies.logprobs(body, self.tokens, model, tokens)
        build = replies.openai if protocol == faults.OPENAI else replies.anthropic
        return build(body, self.grade, model, tokens)


def _response(status, body, headers=None):
    is_json = not isinstance(body, str | bytes)
    content = orjson.dumps(body) if is_json else body.encode() if isinstance(body, str) else body
    kind = "application/json" if is_json else "text/plain"
    return web.Response(status=status, body=content, headers={"content-type": kind, **(headers or {})})


async def _drip(request, seconds):
    response = web.StreamResponse(headers={"content-type": "application/json"})
    await response.prepare(request)
    with suppress(ConnectionError):
        while True:
            await response.write(b" ")
            await asyncio.sleep(seconds)
    return response
