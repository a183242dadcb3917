"""Routes for spans and traces."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter

from rules_engine.insights import traces
from rules_engine.schemas.base import Id, Page, Paged, epoch
from rules_engine.schemas.traces import SpanOut, TraceOut
from rules_engine.web.parameters import App, FiltersQuery, TraceIdQuery, paging, query_filters

router = APIRouter(tags=["Spans"])


@router.get("/spans")
async def list_spans(
    app: App,
    page: Annotated[Page, paging(1000)],
    start: datetime | None = None,
    end: datetime | None = None,
    trace_id: TraceIdQuery = None,
    filters: FiltersQuery = None,
) -> Paged[SpanOut]:
    """By their own start time, newest first."""
    search = traces.SpanSearch(epoch(start), epoch(end), trace_id or None, filters=query_filters(filters))
    return await traces.list_spans(app, search, page)


@router.get("/traces/{trace_id}")
async def get_trace(app: App, trace_id: Id) -> TraceOut:
    """The trace with its scores and, for each span and rule, what happened and why."""
    return await traces.get_trace(app, trace_id)
