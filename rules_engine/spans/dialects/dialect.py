"""What a dialect provides."""

from collections.abc import Callable
from dataclasses import dataclass

from rules_engine.spans.content import Content
from rules_engine.spans.facts import Role
from rules_engine.spans.span import Span


@dataclass(frozen=True, slots=True)
class Dialect:
    """One way of describing model calls.

    A span is in the dialect when it has one of the `markers`. `role` and `models` (the requested one, then
    the responding one) run for every span received, so they never decode messages. `read` adds to
    `content` whatever it still lacks. `capture` tells a user how to turn content on.
    """

    name: str
    markers: tuple[str, ...]
    role: Callable[[Span], Role]
    models: Callable[[Span], tuple[str, str]]
    read: Callable[[Span, Role, Content], None]
    capture: str
    sends_logs: bool = False
