"""Routes for scores."""

from dataclasses import replace
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from fastapi.responses import StreamingResponse

from rules_engine.insights import scores
from rules_engine.insights.scores import ScoreSearch
from rules_engine.insights.scores_csv import DOWNLOAD_HEADERS, scores_csv
from rules_engine.schemas.base import Page, epoch
from rules_engine.schemas.scores import NewScore, ScoreList, ScoreOrder, ScoreOut
from rules_engine.web.parameters import (
    App,
    FiltersQuery,
    SpanIdQuery,
    TraceIdQuery,
    VariablesQuery,
    paging,
    query_filters,
)

router = APIRouter(tags=["Scores"])


async def _search(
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
) -> ScoreSearch:
    if name and evaluator_name and name != evaluator_name:
        return ScoreSearch(name="")  # No score has both names, and none has an empty name.
    names = (name or evaluator_name or None, rule_id or None, trace_id or None, span_id or None)
    bounds = (epoch(start), epoch(end), least, most)
    return ScoreSearch(*names, *bounds, unsure=unsure, passed=passed, filters=query_filters(filters))


_Search = Annotated[ScoreSearch, Depends(_search)]


@router.get("/v2/scores")
async def list_scores(
    app: App,
    page: Annotated[Page, paging(2000)],
    search: _Search,
    order: ScoreOrder = "newest",
    variables: VariablesQuery = False,
) -> ScoreList:
    """Newest first. A failed evaluation is a row with the status `error` and no value."""
    return await scores.list_scores(app, replace(search, order=order), page, seen=variables)


@router.get(
    "/v2/scores.csv", response_class=StreamingResponse, responses={200: {"content": {"text/csv": {}}}}
)
async def export_scores(app: App, search: _Search) -> StreamingResponse:
    """Every score that the parameters select, however many, for a spreadsheet."""
    return StreamingResponse(scores_csv(app, search), media_type="text/csv", headers=DOWNLOAD_HEADERS)


@router.get("/scores/{score_id}")
async def get_score(app: App, score_id: str) -> ScoreOut:
    return await scores.get_score(app, score_id)


@router.post("/scores", status_code=201)
async def create_score(app: App, body: NewScore) -> ScoreOut:
    """Stores a score from elsewhere, such as a user's thumbs-up."""
    return await scores.create_score(app, body)
