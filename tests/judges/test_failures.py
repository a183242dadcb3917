import asyncio
import socket
import time
from email.utils import formatdate

import httpx
import pytest

from rules_engine.judges.hosted import http
from rules_engine.judges.judge import BadRequest, ConnectionDown, JudgeError, TryLater
from rules_engine.rules.questions import Declined, Unreadable
from tests.fakes import faults
from tests.fakes.faults import raw
from tests.judges.calls import KEY, NOUL, ask, decision, opened

EVERY_PROTOCOL = pytest.mark.parametrize("provider", ["typesafe", "openai", "anthropic"])


def outcome(fake, provider, fault, **fields):
    fake.fail = lambda call: fault
    try:
        return ask(fake, provider, **fields).answers[0]
    except JudgeError as error:
        return error


def error(status, message="", **fields):
    return raw(status, {"error": {"message": message, **fields}})


def gemini(status, message, details=()):
    return raw(status, [{"error": {"code": status, "message": message, "details": details}}])


@EVERY_PROTOCOL
@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (faults.overloaded(), TryLater),
        (faults.rate_limited(), TryLater),
        (faults.bad_key(), ConnectionDown),
        (faults.no_credit(), ConnectionDown),
        (faults.unknown_model(), BadRequest),
        (faults.too_long(), Declined),
        (faults.refusal(), Declined),
        (faults.cut_off(), Declined),
        (faults.rubbish(), Unreadable),
        *[(raw(200, body), Unreadable) for body in ("<html>", b"\xff\x00", [], {}, "")],
    ],
)
def test_each_fault_has_one_outcome_in_every_protocol(fake, provider, fault, expected):
    result = outcome(fake, provider, fault)
    assert type(result) is expected
    tries_other_header = provider == "anthropic" and "refused the key" in str(result)
    assert len(fake.requests) == 1 + tries_other_header


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        *[(raw(status), TryLater) for status in (408, 409, 500, 502, 504, 524)],
        *[(raw(status, {"detail": "No"}), BadRequest) for status in (400, 404, 405, 415, 422)],
        (raw(403, {"detail": {"error_type": "authentication_error"}}), ConnectionDown),
        (raw(413), Declined),
        (raw(422, {"detail": "The state is over the token limit"}), Declined),
        (error(400, '{"detail":{"error_type":"max_tokens_exceeded"}}', code=400), Declined),
        (error(429, code="slow_down"), TryLater),
        (error(429, type="insufficient_quota"), ConnectionDown),
        (error(429, code="project_spend_limit_exceeded"), ConnectionDown),
        (error(429, code="organization_usage_limit_exceeded"), ConnectionDown),
        (error(429, details={"error_code": "enforced_spend_limit_reached"}), ConnectionDown),
        (error(429, "Request too large for this model on tokens per min"), Declined),
        (error(400, "You have reached your specified API usage limits"), ConnectionDown),
        (error(400, "Your credit balance is too low"), ConnectionDown),
        (error(400, "Use max_completion_tokens", code="unsupported_parameter"), BadRequest),
        (error(400, code="content_filter"), Declined),
        (error(403, "Your input was flagged", code=403), Declined),
        (error(403, code="model_not_found"), BadRequest),
        (error(400, type="exceed_context_size_error"), Declined),
        (error(500, "Context size has been exceeded."), Declined),
        (error(200, "Upstream failed", code=502), TryLater),
        (error(200, "No credit", code=402), ConnectionDown),
        (raw(200, {"choices": [{"finish_reason": "error", "error": {"code": 502}}]}), TryLater),
        (gemini(400, "API key not valid."), ConnectionDown),
        (gemini(429, "You exceeded your current quota", [{"quotaId": "RequestsPerMinute"}]), TryLater),
        (gemini(429, "You exceeded your current quota", [{"quotaId": "RequestsPerDay"}]), ConnectionDown),
        (gemini(429, "Your project has exceeded its monthly spending cap."), ConnectionDown),
        (gemini(429, "Your prepayment credits are depleted."), ConnectionDown),
        (
            gemini(429, "You exceeded your current quota, please check your plan and billing details"),
            TryLater,
        ),
        (error(400, "Budget has been exceeded! Current cost: 11"), ConnectionDown),
        (error(400, "The prompt is longer than the maximum model length of 2048"), Declined),
        (raw(400, "", {"x-should-retry": "true"}), TryLater),
        (raw(500, "", {"x-should-retry": "false"}), BadRequest),
    ],
)
def test_the_errors_of_particular_hosts(fake, fault, expected):
    assert type(outcome(fake, "openai", fault)) is expected


@pytest.mark.parametrize(
    ("fault", "seconds"),
    [
        (faults.rate_limited(2), 2),
        (faults.rate_limited(0.25), 0.25),
        (raw(429, "", {"retry-after-ms": "1500", "retry-after": "9"}), 1.5),
        *[(faults.rate_limited(hint), 1) for hint in (None, "soon", "nan", -5)],
        (faults.rate_limited("inf"), 3600),
        (gemini(429, "", [{"retryDelay": "7s"}]), 7),
        (raw(503, "", {"retry-after": "3"}), 3),
        (faults.overloaded(), None),
    ],
)
def test_wait_hints(fake, fault, seconds):
    assert outcome(fake, "openai", fault).wait_seconds == seconds


def test_a_wait_hint_may_be_a_date(fake):
    fault = faults.rate_limited(formatdate(time.time() + 600, usegmt=True))
    assert 480 < outcome(fake, "openai", fault).wait_seconds <= 600


BLOCKS = pytest.mark.parametrize(
    "block", [faults.firewall(), raw(403), raw(403, "error code: 1020"), raw(403, {"message": "Forbidden"})]
)


@BLOCKS
@EVERY_PROTOCOL
def test_a_block_of_every_call_is_not_blamed_on_the_text(fake, provider, block):
    failure = outcome(fake, provider, block)
    assert isinstance(failure, ConnectionDown)
    assert "proxy" in str(failure)


def test_a_block_is_not_blamed_on_the_text_while_the_probe_gets_no_answer(fake):
    fake.fail = lambda call: faults.overloaded() if faults.is_probe(call) else faults.firewall()
    with pytest.raises(TryLater):
        ask(fake, "typesafe")


def test_calls_that_are_blocked_together_share_a_probe_and_count_it_once(fake):
    async def crowd():
        async with opened(fake, "typesafe") as judge:
            return await asyncio.gather(*(judge.ask(decision()) for _ in range(16)))

    fake.fail = lambda call: None if faults.is_probe(call) else faults.firewall()
    fake.delay = 0.2
    replies = asyncio.run(crowd())
    probes = sum(map(faults.is_probe, fake.requests))
    assert sum(reply.usage.cost_usd is not None for reply in replies) == probes < 16


@BLOCKS
def test_a_blocked_text_declines_every_question(fake, block):
    fake.fail = lambda call: None if faults.is_probe(call) else block
    reply = ask(fake, "typesafe", decision(NOUL, NOUL))
    assert ["firewall" in answer.reason for answer in reply.answers] == [True, True]


def test_a_schema_error_keeps_no_span_content(fake):
    detail = [{"loc": ["body", "state"], "msg": "Field required", "input": "private context length"}]
    failure = outcome(fake, "typesafe", raw(422, {"detail": detail}))
    assert isinstance(failure, BadRequest)
    assert "body.state: Field required" in str(failure)
    assert "private" not in str(failure)


@pytest.mark.parametrize("status", [200, 400, 401, 413, 500])
@pytest.mark.parametrize("padding", [0, 285])
def test_errors_are_short_and_hold_no_secret(fake, status, padding):
    said = "x" * padding + f"{KEY} gateway-token \x00" + "y" * 5000
    shown = outcome(fake, "openai", error(status, said), custom_headers={"X-Gate": "Bearer gateway-token"})
    text = shown.reason if isinstance(shown, Declined) else str(shown)
    assert len(text) < 450
    assert not any(secret in text for secret in (KEY[:8], "gateway-token", "\x00"))


def test_a_host_that_echoes_the_key_does_not_get_it_stored(fake):
    fake.model = KEY
    fake.grade = lambda prompt: f'{{"reasoning": "You sent {KEY}", "score": 1}}'
    assert KEY not in repr(ask(fake, "openai"))


def test_a_redirect_is_not_followed(fake):
    failure = outcome(fake, "openai", raw(307, "", {"location": f"{fake.url}/other/chat/completions"}))
    assert isinstance(failure, BadRequest)
    assert len(fake.requests) == 1


def test_a_client_keeps_no_cookies(fake):
    async def twice():
        client = http.HttpClient(1)
        for _ in range(2):
            await client.post(
                httpx.URL(f"{fake.url}/v1/systemone"), {}, b'{"model": "m", "questions": {}}', 10
            )
        await client.close()

    fake.fail = lambda call: raw(200, "", {"set-cookie": "session=1"})
    asyncio.run(twice())
    assert [call.headers.get("cookie") for call in fake.requests] == [None, None]


def test_a_huge_reply_is_not_read(fake):
    assert "over 4 MiB" in outcome(fake, "openai", raw(200, b" " * (http.MAX_REPLY_BYTES + 1))).reason


def test_a_dripping_reply_ends_at_the_deadline_and_frees_its_place_in_the_pool(fake):
    async def twice():
        async with opened(fake, "typesafe", timeout_seconds=1, max_concurrency=1) as judge:
            fake.fail = lambda call: faults.drip(0.01)
            with pytest.raises(TryLater, match="deadline of 1 s"):
                await judge.ask(decision())
            fake.fail = lambda call: None
            return await judge.ask(decision())

    assert asyncio.run(twice()).answers[0].value == 0.95


def test_a_port_with_no_server_is_worth_another_try(fake):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(TryLater, match=r"127\.0\.0\.1"):
            ask(fake, "openai", base_url=f"http://127.0.0.1:{unused.getsockname()[1]}")


@pytest.mark.parametrize("sent", [b"", b"SSH-2.0\r\n\r\n", b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{"])
def test_a_broken_reply_is_worth_another_try(fake, sent):
    async def respond(reader, writer):
        await reader.read(65536)
        writer.write(sent)
        writer.close()

    async def call():
        async with await asyncio.start_server(respond, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            async with opened(fake, "typesafe", base_url=url) as judge:
                await judge.ask(decision())

    with pytest.raises(TryLater):
        asyncio.run(call())


def test_the_pool_carries_the_connections_whole_concurrency(fake):
    async def crowd():
        async with opened(fake, "typesafe", max_concurrency=128) as judge, asyncio.timeout(30):
            calls = asyncio.gather(*(judge.ask(decision()) for _ in range(128)))
            while fake.in_flight < 128:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            fake.release()
            return await calls

    fake.hold()
    assert len(asyncio.run(crowd())) == fake.max_in_flight == 128
