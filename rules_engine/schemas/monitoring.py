"""Monitoring tests and their results, as the API takes and gives them."""

from datetime import datetime

from pydantic import ConfigDict, Field

from rules_engine.schemas.base import Body, Reply
from rules_engine.schemas.reports import JudgeUsed, Report, Status


class TestBody(Body):
    """Openlayer's test object, which may also have our `connection` and `filters`."""

    model_config = ConfigDict(extra="allow")


class ResultOut(Report):
    """The report on one window of a test."""

    id: str
    test_id: str
    #: True for a run that was asked for.
    manual: bool
    window_start: datetime
    window_end: datetime
    created_at: datetime
    finished_at: datetime | None
    run: bool = Field(default=True, exclude=True)


class TestOut(Reply):
    """The test object as it was written, and these fields."""

    model_config = ConfigDict(extra="allow")

    id: str
    name: str
    #: That of the last result.
    status: Status | None
    #: Whether the newest window that passed or failed did fail.
    failing: bool
    last_result: ResultOut | None
    #: None while it is archived.
    next_run_at: datetime | None
    #: The one that the next run would get.
    judge: JudgeUsed
    #: Each criterion's scores and evaluations have its id here as their `ruleId`.
    rule_ids: list[str]
    warnings: list[str]
    created_at: datetime
    updated_at: datetime
