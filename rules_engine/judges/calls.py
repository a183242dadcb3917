"""How requests become calls, for live traffic and datasets alike: sharing, retrying and asking again."""

import random
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from rules_engine.judges.judge import BadRequest, JudgeError, JudgeReply, Usage
from rules_engine.rules.questions import Answer, Request, Unreadable

LONGEST_RETRY_SECONDS = 300.0
#: About two million tokens, which no judge takes.
MAX_REQUEST_BYTES = 8 << 20

Key = TypeVar("Key")
#: What came of one request: its answer with its share of the call, or why the call gave no reply.
Attempt = tuple[Answer, Usage] | JudgeError


def share_calls(requests: Mapping[Key, tuple[str, Request]]) -> list[list[Key]]:
    """The keys of each call, for requests about one target that are given with their connections' ids."""
    calls: dict[Hashable, list[Key]] = defaultdict(list)
    for position, (key, (connection_id, request)) in enumerate(requests.items()):
        shared = request.sharing_key if len(requests) > 1 else None
        calls[position if shared is None else (connection_id, shared)].append(key)
    return list(calls.values())


async def ask_together(
    send: Callable[[Request], Awaitable[JudgeReply]], requests: Sequence[Request], *, split: bool = True
) -> list[Attempt]:
    """Asks requests in one call, and gives what came of each.

    With `split`, a call that the judge finds bad is made again for each request, so that one rule's bad
    question does not fail the rules that share its call.
    """
    first, *others = requests
    try:
        reply = await send(first.joined(others) if others else first)
    except JudgeError as error:
        if split and others and isinstance(error, BadRequest):
            return [(await ask_together(send, [request]))[0] for request in requests]
        return [error] * len(requests)
    return list(zip(reply.answers, _shares(reply.usage, len(requests)), strict=True))


def asks_again(answer: Answer, *, was_unreadable: bool) -> bool:
    """Whether to put the request once more. An unreadable answer gets one second chance."""
    return isinstance(answer, Unreadable) and not was_unreadable


def retry_delay(attempts: int, hint: float | None) -> float:
    """The seconds until the next try: about one, then twice as many each time, and at least the hint."""
    return max(min(2.0**attempts, LONGEST_RETRY_SECONDS) * random.uniform(0.75, 1.25), hint or 0.0)


def _shares(usage: Usage, count: int) -> list[Usage]:
    """A shared call's tokens and cost in equal parts, which add up to the whole."""
    if count == 1:
        return [usage]

    def part(total: int | None, index: int) -> int | None:
        return None if total is None else total // count + (index < total % count)

    cost = None if usage.cost_usd is None else usage.cost_usd / count
    tokens = ((part(usage.input_tokens, index), part(usage.output_tokens, index)) for index in range(count))
    return [
        replace(usage, input_tokens=read, output_tokens=written, cost_usd=cost) for read, written in tokens
    ]
