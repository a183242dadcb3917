"""Fits a request's cap on the reply to a host that has refused it, by its name or by its size."""

import re
from typing import Any

_OTHER_NAME = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_UNKNOWN_NAME = re.compile(
    r"unsupported|not supported|unrecognized|unknown (?:name|field|param)|not permitted|extra_forbidden",
    re.IGNORECASE,
)
_COUNTS_THE_CAP = re.compile(
    r"max_(?:completion_|new_|output_)?tokens|(?:in|for) the (?:completion|output)|\d output tokens"
    r"|requested:? (?:about )?\d",
    re.IGNORECASE,
)
_TOO_MANY = re.compile(
    r"too large|context.(?:length|size|window|limit)|greater than|less than|at most"
    r"|must be <=|\d > \d|exceed",
    re.IGNORECASE,
)
_LIMIT = re.compile(r"(?:context length (?:is|of) |max_model_len=|max_total_tokens=|at most |<= )(\d{1,9})")
#: Room for a score and a short justification.
_SMALLEST_CAP = 256
_MAX_LESSONS = 256

Body = dict[str, Any]


class ReplyCap:
    """Remembers, for each model, the refusals that every later request would meet too."""

    def __init__(self, required: bool) -> None:
        self._required = required
        #: From a model and a cap's name and size, to the fields that are sent in the cap's place.
        self._lessons: dict[tuple[str, str, int], Body] = {}

    def fitted(self, body: Body) -> Body:
        """The body, with what has been learned of its model."""
        for _ in range(2):  # A new name, then a new size.
            if (cap := _cap_of(body)) and (instead := self._lessons.get((body["model"], *cap))) is not None:
                body = _with_cap(body, instead)
        return body

    def after_refusal(self, body: Body, status: int, said: str) -> Body | None:
        """The body to send instead, or None when the host's words do not blame the cap."""
        if (cap := _cap_of(body)) is None:
            return None
        name, size = cap
        instead: Body
        if status in (400, 422) and name in said and _UNKNOWN_NAME.search(said) and not self._required:
            instead, lasting = {_OTHER_NAME[name]: size}, True
            self._lessons.pop((body["model"], _OTHER_NAME[name], size), None)
        elif not (_COUNTS_THE_CAP.search(said) and _TOO_MANY.search(said)):
            return None
        elif status in (400, 422) and not self._required:
            # With no cap the host allows what fits, which is less than the cap.
            limit = _LIMIT.search(said)
            instead, lasting = {}, limit is not None and int(limit[1]) <= size
        elif (status in (400, 413, 422) or "too large" in said) and size > _SMALLEST_CAP:
            instead, lasting = {name: max(size // 4, _SMALLEST_CAP)}, False
        else:
            return None
        if lasting:
            if len(self._lessons) >= _MAX_LESSONS:
                self._lessons.clear()
            self._lessons[body["model"], name, size] = instead
        return _with_cap(body, instead)


def _cap_of(body: Body) -> tuple[str, int] | None:
    return next(((name, body[name]) for name in _OTHER_NAME if isinstance(body.get(name), int)), None)


def _with_cap(body: Body, cap: Body) -> Body:
    return {name: value for name, value in body.items() if name not in _OTHER_NAME} | cap
