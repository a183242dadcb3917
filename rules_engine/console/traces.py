"""The page of a trace."""

from fastapi import APIRouter, Request, Response

from rules_engine.console.pages import render
from rules_engine.insights.trace_view import view_trace
from rules_engine.schemas.base import Id
from rules_engine.web.parameters import App

router = APIRouter()


@router.get("/traces/{trace_id:path}")
async def trace_page(request: Request, app: App, trace_id: Id, span: Id = "") -> Response:
    view, catalog = await view_trace(app, trace_id, span), await app.catalog()
    names = {key: revision.rule.name for key, revision in catalog.rules.items()}
    return render(request, "trace.html", trace_id=trace_id, rule_names=names, **vars(view))
