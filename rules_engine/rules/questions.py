"""What a judge is asked, and what it answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

DecisionType = Literal["noul", "choice", "score"]


@dataclass(frozen=True, slots=True)
class Question:
    """One question for a decision judge. It names fields of the state in backticks."""

    instructions: str
    type: DecisionType = "noul"
    #: A choice's options, in the user's order, or a noul's "true" and "false", with their descriptions.
    options: Mapping[str, Any] = field(default_factory=dict)
    #: A scale's levels, lowest first.
    levels: tuple[Any, ...] = ()


@dataclass(frozen=True, slots=True)
class DecisionRequest:
    """Questions about one state, which a decision judge answers in one call."""

    model: str
    state: Mapping[str, Any]
    questions: tuple[Question, ...]


@dataclass(frozen=True, slots=True)
class ChatRequest:
    """A filled prompt, which already ends with the request for JSON."""

    model: str
    prompt: str
    #: The user's `modelParams` without `model` and `decision`. They override the connection's.
    params: Mapping[str, Any] = field(default_factory=dict)


Request = DecisionRequest | ChatRequest


@dataclass(frozen=True, slots=True)
class DecisionAnswer:
    """A decision judge's answer to one question, already checked against that question."""

    #: P(yes) for a noul, the option for a choice, and the position from 0 to n - 1 for a scale.
    value: float | str
    #: One per option or level, in the question's order. Empty for a noul, or if the host gave none.
    probabilities: tuple[float, ...] = ()
    #: The host's own figure. It gates a verdict only when there are no probabilities.
    reported_confidence: float | None = None
    #: False when the judge knows that the answer cannot be relied on, which makes it unsure.
    reliable: bool = True
    #: True when the judge saw only part of the state.
    truncated: bool = False


@dataclass(frozen=True, slots=True)
class ChatAnswer:
    score: float
    reasoning: str


@dataclass(frozen=True, slots=True)
class Declined:
    """No verdict for this span: a refusal, a content filter, a firewall, or too long a text."""

    reason: str


@dataclass(frozen=True, slots=True)
class Unreadable:
    """The judge replied, but not with an answer that can be used."""

    reason: str


Answer = DecisionAnswer | ChatAnswer | Declined | Unreadable
