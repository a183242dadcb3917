"""What the chat protocols share: the form of a verdict, and how to find one in a model's words."""

import json
import re
import reprlib
from collections.abc import Iterator
from typing import Any

from rules_engine.judges.judge import BadRequest
from rules_engine.judges.wire import as_number, as_text
from rules_engine.rules.questions import ChatAnswer, ChatRequest, Declined, Request, Unreadable
from rules_engine.spans.text import clean_text

SYSTEM = "You grade the work of an AI system. Reply with one JSON object that holds reasoning and score."
#: Hosts refuse or ignore `minimum` and `maximum`, so the range is checked here instead.
SCHEMA = {
    "type": "object",
    "properties": {
        "reasoning": {"type": "string", "description": "A short justification of the score"},
        "score": {"type": "number", "description": "From 0 to 1"},
    },
    "required": ["reasoning", "score"],
    "additionalProperties": False,
}
CUT_OFF = Declined("the reply was cut off at its token limit. Raise max_tokens in the rule's modelParams")

_MAX_REASONING = 10_000
#: Each start may be read to the end of the text, so their number is bounded.
_MAX_STARTS = 100
_OBJECT_START = re.compile(r'\{\s*"')
_DECIMAL = re.compile(r"\d+(?:\.\d+)?|\.\d+")
#: Models write raw line breaks inside strings.
_DECODER = json.JSONDecoder(strict=False)


def chat_request(request: Request) -> ChatRequest:
    if not isinstance(request, ChatRequest):
        raise BadRequest("this connection is a chat judge, and cannot take a decision question")
    return request


def read_verdict(text: str) -> ChatAnswer | Unreadable:
    """Find the verdict, bare, fenced or among prose. A score is never guessed, rescaled or clamped."""
    text = _after_thinking(text.strip())
    if not text:
        return Unreadable("the reply is empty")
    verdicts = [found for found in _objects(text) if "score" in found]
    if not verdicts:
        return Unreadable("the reply holds no JSON object with a score")
    stated = verdicts[-1]["score"]
    score = _score(stated)
    if score is None:
        return Unreadable(f"the score is {reprlib.repr(stated)}, not a number from 0 to 1")
    # One of them may be quoted from the span, and nothing tells which.
    if len({_score(verdict["score"]) for verdict in verdicts} - {None}) > 1:
        return Unreadable("the reply holds several scores that differ")
    return ChatAnswer(score, clean_text(as_text(verdicts[-1].get("reasoning")).strip()[:_MAX_REASONING]))


def _after_thinking(text: str) -> str:
    # Some chat templates open the block themselves, so that the reply only closes it.
    before, closed, after = text.partition("</think>")
    if text.startswith("<think>") or (closed and not before.startswith(("{", "```"))):
        return after.strip()
    return text


def _objects(text: str) -> Iterator[dict[str, Any]]:
    position = 0
    for _ in range(_MAX_STARTS):
        start = _OBJECT_START.search(text, position)
        if start is None:
            return
        try:
            found, position = _DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            position = start.start() + 1
        else:
            yield {name.lower(): value for name, value in found.items()}


def _score(stated: object) -> float | None:
    if isinstance(stated, str) and _DECIMAL.fullmatch(stated.strip()):
        return as_number(float(stated))
    return as_number(stated)
