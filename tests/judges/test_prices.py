import asyncio

import genai_prices
import pytest

from rules_engine.judges.hosted.prices import Pricer
from rules_engine.judges.hosted.protocol import Tokens
from tests.fakes import faults
from tests.judges.calls import ask, connection

MILLION = Tokens(1_000_000, 1_000_000)


def cost(vendor, echoed, requested="", tokens=MILLION, reported=None, url="http://localhost", **prices):
    pricer = Pricer(connection(vendor, **prices), url, vendor)
    return asyncio.run(pricer.cost(tokens, reported, echoed, requested or echoed))


def test_the_users_price_wins_and_then_the_hosts():
    assert cost("openai", "gpt-6-luna", reported=9, input_price=2, output_price=3) == (5, "connection")
    assert cost("openai", "gpt-6-luna", reported=9) == (9, "response")
    assert cost("openai", "mine", tokens=Tokens(), input_price=0, output_price=0) == (0, "connection")


def test_one_price_is_completed_only_where_the_other_is_known():
    assert cost("typesafe", "mine", input_price=2) == (2, "connection")
    assert cost("anthropic", "claude-haiku-4-5", input_price=2) == (7, "genai-prices")
    assert cost("openai", "mine", input_price=2) == (None, None)


def test_the_model_that_answered_is_priced_before_the_one_that_was_asked():
    assert cost("anthropic", "claude-haiku-4-5", "claude-sonnet-4-6") == (6, "genai-prices")
    assert cost("anthropic", "unlisted", "claude-haiku-4-5") == (6, "genai-prices")


def test_every_jev_has_the_list_price():
    assert cost("typesafe", "jev-1.99.0")[0] == pytest.approx(0.042)
    routed = cost("typesafe", "typesafe/jev-1.14-20261014", url="https://openrouter.ai/api")
    assert routed[0] == pytest.approx(0.042)


def test_an_unknown_cost_is_not_zero():
    assert cost("azure", "my-deployment") == cost("typesafe", "laya") == (None, None)
    assert cost("openai", "gpt-6-luna", tokens=Tokens(100, None)) == (None, None)
    assert cost("openai", "mine", tokens=Tokens(), input_price=1, output_price=1) == (None, None)


@pytest.mark.parametrize("tokens", [Tokens(310, 95), Tokens(5000, 95, 3000, 1000), Tokens(900_000, 95, 100)])
@pytest.mark.parametrize(
    ("vendor", "model"),
    [("openai", "gpt-6-luna"), ("anthropic", "claude-sonnet-4-5"), ("google", "gemini-2.5-pro")],
)
def test_our_sum_is_that_of_genai_prices(vendor, model, tokens):
    usage = genai_prices.Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
    )
    theirs = genai_prices.calc_price(usage, model, provider_id=vendor).total_price
    assert cost(vendor, model, tokens=tokens)[0] == pytest.approx(float(theirs))


def test_a_reply_carries_its_cost_even_when_declined(fake):
    fake.fail = lambda call: faults.refusal()
    usage = ask(fake, "typesafe").usage
    assert usage.cost_usd == pytest.approx(usage.input_tokens * 0.042e-6)
    fake.fail = lambda call: faults.raw(200, {"answers": {}, "usage": {"cost": 0.5}})
    assert ask(fake, "typesafe").usage.cost_usd == 0.5
