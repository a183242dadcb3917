"""Diagnostics on the wire."""

from typing import Literal

from rules_engine.schemas.base import Reply

DiagnosticKind = Literal[
    "paused_connection",
    "unreachable",
    "no_connection",
    "no_match",
    "skips",
    "declines",
    "fails",
    "capped",
    "drifted",
    "budget",
]


class Diagnostic(Reply):
    kind: DiagnosticKind
    #: Null for a paused or unreachable connection, which is named once however many rules use it.
    rule_id: str | None
    connection_id: str
    message: str
    remedy: str
