"""A connection: where a judge is, and how to call it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Connection:
    id: str
    name: str
    provider: str
    #: Empty means the URL that the environment names, or else the provider's own. Its query may hold a key.
    base_url: str = field(default="", repr=False)
    #: Empty means the provider's usual variable, where the URL allows it.
    api_key: str = field(default="", repr=False)
    #: As secret as the key.
    custom_headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    default_model: str = ""
    default_params: Mapping[str, Any] | None = None
    custom_models: tuple[str, ...] | None = None
    enable_default_models: bool = True
    is_default: bool = False
    max_concurrency: int = 16
    #: The deadline of a whole call. None means the provider's default.
    timeout_seconds: float | None = None
    #: Dollars per million tokens. They win over every other source of prices.
    input_price: float | None = None
    output_price: float | None = None
    #: How a chat provider's host is asked for decisions: "decisions" or "logprobs". Empty for the usual way.
    mode: str = ""
    #: The kinds of personal data, and the patterns, that never reach its judge.
    redact: Sequence[Any] | None = None
    budget_usd_per_day: float | None = None
