"""Keys, changes and erasures on the wire."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from rules_engine.schemas.base import Id, Name, NewBody, Reply

Role = Literal["ingest", "read", "label", "admin"]


class NewKey(NewBody):
    name: Name = Field(description="Who or what holds it. Labels and changes are signed with it")
    role: Role


class KeyOut(Reply):
    id: str
    name: str
    role: str
    created_at: datetime


class CreatedKey(KeyOut):
    #: Given this once: only its hash is stored.
    key: str


class ChangeOut(Reply):
    id: int
    #: The name of the key. "spanjudge" is the server itself, and a server without keys leaves it empty.
    author: str
    #: create, update or delete.
    action: str
    #: connection, template, rule, test or key.
    kind: str
    subject_id: str
    name: str
    #: Of an update, the fields that it changed.
    fields: list[str]
    created_at: datetime


class NewErasure(NewBody):
    """Names whose text is erased, by exactly one id."""

    trace_id: Id | None = None
    session_id: str | None = Field(None, max_length=2000)
    user_id: str | None = Field(None, max_length=2000)


class Removed(Reply):
    traces: int = 0
    spans: int = 0
    logs: int = 0
    comments: int = 0
    #: The verdicts that lost their facets.
    facets: int = 0
    labels: int = 0
    #: Waiting evaluations, which end as skipped.
    evaluations: int = 0
    #: Scores and notices that had not yet been sent on.
    exports: int = 0

    def __str__(self) -> str:
        return ", ".join(f"{name}: {number:,}" for name, number in self if number) or "nothing"


class ErasureOut(Reply):
    id: str
    #: traceId, sessionId or userId. The id itself is not kept.
    kind: str
    status: Literal["running", "done"]
    author: str
    removed: Removed
    created_at: datetime
    finished_at: datetime | None
