"""A job: the unit in which pending evaluations are handed out."""

from enum import IntEnum
from typing import NamedTuple


class Priority(IntEnum):
    """The order in which jobs are handed out: the lowest goes first."""

    LIVE = 0
    AUDIT_OR_TEST = 1
    BACKFILL = 2


class Job(NamedTuple):
    """The pending evaluations of one target on one connection, which may share a request."""

    connection_id: str
    #: `Target.key`.
    target: str
    priority: int = Priority.LIVE
    not_before: float = 0.0
