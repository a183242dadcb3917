"""Routes for scores."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import groupby
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from rules_engine.errors import Invalid, NotFound
from rules_engine.insights.explain import outdated_scores
from rules_engine.insights.search import find_scores, matching_scores
from rules_engine.rules.filters import Filter
from rules_engine.rules.target import Scope, Target
from rules_engine.schemas.base import Id, Name, NewBody, Page, Paged, Reply, epoch, moment, required
from rules_engine.store import scores
from rules_engine.store.scores import Failures, ScoreQuery
from rules_engine.store.sql import Tx
from rules_engine.store.tables.results import Score
from rules_engine.web.parameters import App, FiltersQuery, SpanIdQuery, TraceIdQuery, paging, query_filters

router = APIRouter(tags=["Scores"])

#: Failures that another try cannot mend unless something is changed.
_PERMANENT = ("bad_request", "no_connection")
_COPIED = (
    *(
        "id",
        "name",
        "trace_id",
        "data_type",
        "source",
        "status",
        "value",
        "string_value",
        "confidence",
        "unsure",
    ),
    *(
        "probabilities",
        "higher_is_better",
        "escalated",
        "truncated",
        "model",
        "requested_model",
        "input_tokens",
    ),
    *(
        "output_tokens",
        "cost_usd",
        "priced_by",
        "latency_ms",
        "environment",
        "config_id",
        "revision",
        "origin",
    ),
)
Count = Annotated[int, Field(ge=0)]


class NewScore(NewBody):
    response_only = (
        "costUsd",
        "status",
        "evaluatorName",
        "errorClass",
        "errorType",
        "errorMessage",
        "permanent",
    )
    id: Name | None = Field(None, description="Posting the same id again replaces the score")
    trace_id: Id
    name: Name
    observation_id: Id | None = None
    data_type: Literal["", "NUMERIC", "BOOLEAN", "CATEGORICAL"] | None = None
    source: Name | None = None
    value: float | None = None
    string_value: str | None = Field(None, max_length=2000)
    comment: str | None = Field(None, max_length=100_000)
    config_id: Name | None = None
    environment: Name | None = None
    model: Name | None = None
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    latency_ms: Count | None = None
    higher_is_better: bool | None = None
    agrees_with_expected_output: bool | None = None


class ScoreOut(Reply):
    id: str
    name: str
    evaluator_name: str
    rule_id: str | None
    revision: int | None
    origin: str
    scope: Scope
    trace_id: str
    #: The span's id.
    observation_id: str | None
    session_id: str | None
    data_type: str
    source: str
    value: float | None
    string_value: str | None
    comment: str
    confidence: float | None
    probabilities: dict[str, float] | None
    unsure: bool
    passed: bool | None
    higher_is_better: bool | None
    escalated: bool
    truncated: bool
    model: str
    requested_model: str
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    priced_by: str | None
    latency_ms: int | None
    environment: str
    config_id: str
    agrees_with_expected_output: bool | None
    #: Empty, or "error" for an evaluation that failed.
    status: str
    error_class: str
    error_type: str
    error_message: str
    permanent: bool
    created_at: datetime
    updated_at: datetime
    #: True when its trace or session has got more spans since the judge was asked.
    outdated: bool

    @classmethod
    def all_of(cls, tx: Tx, found: Sequence[Score]) -> list["ScoreOut"]:
        outdated = outdated_scores(tx, found)
        return [cls.of(score, outdated=score.id in outdated) for score in found]

    @classmethod
    def of(cls, score: Score, *, outdated: bool = False) -> "ScoreOut":
        # A posted score's ids may have any form.
        span_id = score.target.removeprefix(score.trace_id)
        posted = Target("span" if span_id else "trace", score.trace_id, span_id)
        target = Target.of(score.target) if score.rule_id else posted
        return cls(
            evaluator_name=score.name if score.rule_id else "",
            rule_id=score.rule_id or None,
            outdated=outdated,
            scope=target.scope,
            observation_id=target.span_id or None,
            session_id=target.session_id or None,
            comment="" if score.status else score.comment,
            passed=None if score.unsure else score.would_pass,
            agrees_with_expected_output=score.agrees_with_expected,
            error_class=score.error_class,
            error_type=score.error_class,
            error_message=score.comment if score.status else "",
            permanent=score.error_class in _PERMANENT,
            created_at=moment(score.created_at),
            updated_at=moment(score.updated_at),
            **{name: getattr(score, name) for name in _COPIED},
        )


class FailureSummary(Reply):
    evaluator_name: str
    count: int
    permanent: bool
    last_seen: datetime
    error_classes: dict[str, int]

    @classmethod
    def of(cls, failures: list[Failures]) -> "FailureSummary":
        return cls(
            evaluator_name=failures[0].name,
            count=sum(one.total for one in failures),
            permanent=all(one.error_class in _PERMANENT for one in failures),
            last_seen=moment(max(one.last_seen for one in failures)),
            error_classes={one.error_class: one.total for one in failures},
        )


class ScoreList(Paged[ScoreOut]):
    summary: list[FailureSummary]


@router.get("/v2/scores")
async def list_scores(
    app: App,
    page: Annotated[Page, paging(2000)],
    name: str | None = None,
    evaluator_name: Annotated[str | None, Query(alias="evaluatorName")] = None,
    rule_id: Annotated[str | None, Query(alias="ruleId")] = None,
    trace_id: TraceIdQuery = None,
    span_id: SpanIdQuery = None,
    least: Annotated[float | None, Query(alias="scoreValueMin", allow_inf_nan=False)] = None,
    most: Annotated[float | None, Query(alias="scoreValueMax", allow_inf_nan=False)] = None,
    start: datetime | None = None,
    end: datetime | None = None,
    unsure: bool | None = None,
    passed: bool | None = None,
    filters: FiltersQuery = None,
) -> ScoreList:
    """Newest first. A failed evaluation is a row with the status `error` and no value."""
    if name and evaluator_name and name != evaluator_name:
        return ScoreList(data=[], meta=page.meta(0), summary=[])
    names = (name or evaluator_name or None, rule_id or None, trace_id or None, span_id or None)
    query = ScoreQuery(*names, epoch(start), epoch(end), least, most, unsure, passed)
    parsed = query_filters(filters)

    def read(tx: Tx) -> ScoreList:
        found = find_scores(tx, query, parsed, page.limit, page.offset)
        failures = groupby(_failures(tx, query, parsed), key=lambda each: each.name)
        return ScoreList(
            data=ScoreOut.all_of(tx, found.items),
            meta=page.meta(found.total, exact=found.exact, stopped_early=found.stopped_early),
            summary=[FailureSummary.of(list(group)) for _, group in failures],
        )

    return await (app.database.search if parsed else app.database.read)(read)


@router.get("/scores/{score_id}")
async def get_score(app: App, score_id: str) -> ScoreOut:
    return await app.database.read(_score, score_id)


@router.post("/scores", status_code=201)
async def create_score(app: App, body: NewScore) -> ScoreOut:
    """Stores a score from elsewhere, such as a user's thumbs-up."""
    kind = body.data_type or ("CATEGORICAL" if body.value is None and body.string_value else "NUMERIC")
    if kind == "CATEGORICAL":
        required(body.string_value, "stringValue", "A categorical score needs its category.")
    elif body.value is None or (kind == "BOOLEAN" and body.value not in (0, 1)):
        raise Invalid(
            "value", "is missing or does not fit", "Give a number (0 or 1 for BOOLEAN), or a stringValue."
        )
    same: tuple[str, ...] = (
        "value",
        "string_value",
        "comment",
        "config_id",
        "environment",
        "model",
        "higher_is_better",
    )
    same += ("input_tokens", "output_tokens", "latency_ms")
    score_id, now = body.id or str(uuid.uuid4()), app.runtime.clock()
    row = {
        **scores.BLANK,
        **body.sent({name: name for name in same} | {"agrees_with_expected_output": "agrees_with_expected"}),
        "id": score_id,
        "name": required(body.name, "name", "Give the score a name."),
        "trace_id": required(body.trace_id, "traceId", "Give the id of the trace."),
        "target": body.trace_id + (body.observation_id or ""),
        "source": body.source or "API",
        "data_type": kind,
        "updated_at": now,
        "counted_at": now,
    }

    def write(tx: Tx) -> ScoreOut:
        if (old := scores.by_id(tx, score_id)) and old.rule_id:
            raise Invalid("id", "belongs to a rule's score", "Leave it out to have one made.")
        scores.remove(tx, [score_id] if old else [])
        scores.add(tx, [{**row, "created_at": old.created_at if old else now}])
        return _score(tx, score_id)

    return await app.database.write(write)


def _failures(tx: Tx, query: ScoreQuery, filters: Sequence[Filter]) -> list[Failures]:
    """The newest failures that a search selects, by name and class."""
    unfiltered = scores.failures(tx, query)
    if not (filters and unfiltered):
        return unfiltered
    newest = scores.page(tx, replace(query, failed=True), scores.SUMMARISED_FAILURES)
    times = defaultdict(list)
    for score in matching_scores(tx, newest, filters):
        times[score.name, score.error_class].append(score.created_at)
    return [Failures(*kind, len(seen), max(seen)) for kind, seen in sorted(times.items())]


def _score(tx: Tx, score_id: str) -> ScoreOut:
    if (score := scores.by_id(tx, score_id)) is None:
        raise NotFound(f"There is no score with the id {score_id[:100]!r}.")
    return ScoreOut.all_of(tx, [score])[0]
