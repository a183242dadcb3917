"""What the chat protocols share: the form of a verdict, and how to find one in a model's words."""

import json
import re
import reprlib
from collections.abc import Iterator
from itertools import islice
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
_LOOSE_SCORE = re.compile(r'"score"\s*:\s*"?([\d.]+)', re.IGNORECASE)
#: Models write raw line breaks inside strings.
_DECODER = json.JSONDecoder(strict=False)


def chat_request(request: Request) -> ChatRequest:
    if not isinstance(request, ChatRequest):
        raise BadRequest("this connection is a chat judge, and cannot take a decision question")
    return request


def read_verdict(text: str) -> ChatAnswer | Unreadable:
    """Find the verdict, bare, fenced or among prose. A score is never guessed, rescaled or clamped."""
    text = text.strip()
    if text.startswith("<think>"):
        text = text.partition("</think>")[2].strip()
    if not text:
        return Unreadable("the reply is empty")
    verdicts: list[dict[str, Any]] = []
    loose: list[str] = []
    for piece in _pieces(text):
        if isinstance(piece, str):
            # Some chat templates open the thinking block themselves, so that the reply only closes it.
            _, closed, prose = piece.rpartition("</think>")
            if closed:
                verdicts, loose = [], []
            loose += _LOOSE_SCORE.findall(prose)
        elif "score" in piece:
            verdicts.append(piece)
    if not verdicts:
        return Unreadable("the reply holds no JSON object with a score")
    stated = verdicts[-1]["score"]
    score = _score(stated)
    if score is None:
        return Unreadable(f"the score is {reprlib.repr(stated)}, not a number from 0 to 1")
    # One of them may be quoted from the span, even from within broken JSON, and nothing tells which.
    if set(map(_score, [*loose, *(verdict["score"] for verdict in verdicts)])) - {None, score}:
        return Unreadable("the reply holds several scores that differ")
    return ChatAnswer(score, clean_text(as_text(verdicts[-1].get("reasoning")).strip()[:_MAX_REASONING]))


def _pieces(text: str) -> Iterator[str | dict[str, Any]]:
    """The text's JSON objects, with names in lower case, and the prose between them."""
    done = 0
    for start in islice(_OBJECT_START.finditer(text), _MAX_STARTS):
        if start.start() < done:
            continue
        try:
            found, end = _DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            continue
        yield text[done : start.start()]
        yield {name.lower(): value for name, value in found.items()}
        done = end
    yield text[done:]


def _score(stated: object) -> float | None:
    if isinstance(stated, str) and _DECIMAL.fullmatch(stated.strip()):
        return as_number(float(stated))
    return as_number(stated)
