"""Small builders for calling a judge once."""

import asyncio
from contextlib import asynccontextmanager

from rules_engine.judges.connection import Connection
from rules_engine.judges.kinds import KINDS
from rules_engine.judges.providers import open_judge
from rules_engine.rules.questions import ChatRequest, DecisionRequest, Question

KEY = "sk-test-0123456789/abcdef"
NOUL = Question("Is `generation` polite?")
CHOICE = Question("What is `generation`?", "choice", options={"reply": "It informs", "other": None})
SCALE = Question("How full is `generation`?", "score", levels=("Empty", "Partial", "Full"))


def connection(provider, **fields):
    return Connection("id", "name", provider, **fields)


def decision(*questions, model="jev-latest", **state):
    return DecisionRequest(model, state or {"generation": "Hello."}, questions or (NOUL,))


def chat(prompt="Grade this.", model="gpt-6-luna", **params):
    return ChatRequest(model, prompt, params)


@asynccontextmanager
async def opened(fake, provider, environ=None, **fields):
    fields = {"base_url": f"{fake.url}/v1", "api_key": KEY, **fields}
    judge = open_judge(connection(provider, **fields), environ or {})
    try:
        yield judge
    finally:
        await judge.close()


def ask(fake, provider, request=None, environ=None, **fields):
    async def call():
        async with opened(fake, provider, environ, **fields) as judge:
            return await judge.ask(request or (chat() if KINDS[provider].name == "chat" else decision()))

    return asyncio.run(call())
