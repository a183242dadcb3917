"""The list of scores, and its download."""

import csv
import io
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from rules_engine.api.scores import ScoreOut
from rules_engine.console import filter_rows
from rules_engine.console.forms import Form
from rules_engine.console.pages import HEADERS, render
from rules_engine.console.periods import PERIODS, seconds_of
from rules_engine.errors import Invalid
from rules_engine.insights.recent_fields import recently_seen
from rules_engine.insights.search import MAX_CANDIDATES, Found, find_scores, matching_scores
from rules_engine.pipeline.pipeline import Pipeline
from rules_engine.rules.filters import Filter, parse_filters
from rules_engine.schemas.base import Page, epoch
from rules_engine.store import scores, spans
from rules_engine.store.scores import ScoreQuery
from rules_engine.store.sql import Tx
from rules_engine.store.tables.results import Score
from rules_engine.web.parameters import App, paging

router = APIRouter()

_VERDICTS: dict[str, dict[str, Any]] = {
    "": {},
    "pass": {"passed": True},
    "fail": {"passed": False},
    "unsure": {"unsure": True},
    "sure": {"unsure": False, "failed": False},
    "error": {"failed": True},
}
_COLUMNS = (
    *("createdAt", "name", "value", "stringValue", "passed", "unsure", "confidence", "comment", "status"),
    *("errorMessage", "traceId", "observationId", "sessionId", "ruleId", "origin", "model", "inputTokens"),
    *("outputTokens", "costUsd", "latencyMs", "id"),
)
_FORMULA_STARTS = tuple("=+-@＝＋－＠")
_CSV_PAGE = 500


@router.get("/scores")
async def scores_page(request: Request, app: App, page: Annotated[Page, paging(200)]) -> Response:
    form = Form.queried(request)
    found: Found[Score] = Found([], 0)
    with form.checking(filter_rows.places(form)):
        query, filters = _search(app, form)
        reader = app.database.search if filters else app.database.read
        found = await reader(find_scores, query, filters, page.limit, page.offset)
    names = await app.database.read(scores.names)
    return render(
        request,
        "scores.html",
        form=form,
        scores=[ScoreOut.of(one) for one in found.items],
        meta=page.meta(found.total, exact=found.exact, stopped_early=found.stopped_early),
        most_searched=MAX_CANDIDATES,
        names=[(name, name) for name in sorted({*names, form.raw("name")} - {""})],
        has_scores=bool(names),
        has_spans=bool(await app.database.read(spans.last_arrived, 1)),
        rule=(await app.catalog()).rules.get(form.text("ruleId")),
        periods=PERIODS,
        **filter_rows.controls(form, await app.database.read(recently_seen)),
    )


@router.get("/scores.csv")
async def download_scores(request: Request, app: App) -> Response:
    """Every score that the page's filters admit, however many."""
    query, filters = _search(app, Form.queried(request))

    def read(tx: Tx, last: Score | None) -> tuple[str, Score | None]:
        page = scores.after(tx, query, last, _CSV_PAGE)
        kept = matching_scores(tx, page, filters) if filters else page
        rows = (ScoreOut.of(one).model_dump(mode="json", by_alias=True) for one in kept)
        return _lines([row[name] for name in _COLUMNS] for row in rows), page[-1] if page else None

    async def chunks() -> AsyncIterator[str]:
        # Without the byte order mark, Excel reads UTF-8 as the system's code page.
        yield "\ufeff" + _lines([_COLUMNS])
        text, last = await app.database.search(read, None)
        while last:
            yield text
            text, last = await app.database.search(read, last)

    headers = HEADERS | {"Content-Disposition": 'attachment; filename="scores.csv"'}
    return StreamingResponse(chunks(), media_type="text/csv", headers=headers)


def _search(app: Pipeline, form: Form) -> tuple[ScoreQuery, tuple[Filter, ...]]:
    written = filter_rows.read(form)
    if "period" not in form and (form.text("start") or form.text("end")):
        form.set("period", "custom")
    start = end = None
    if (period := form.text("period")) == "custom":
        start, end = epoch(form.time("start")), epoch(form.time("end"))
    elif period:
        start = app.runtime.clock() - seconds_of(period)
    least, most = form.number("min"), form.number("max")
    if start is not None and end is not None and start >= end:
        raise Invalid("end", "is not after the start")
    if least is not None and most is not None and least > most:
        raise Invalid("max", "is below the least value")
    if (verdict := _VERDICTS.get(form.text("verdict"))) is None:
        raise Invalid("verdict", "is not a verdict", f"Use one of {', '.join(filter(None, _VERDICTS))}.")
    name, rule_id = form.raw("name") or None, form.text("ruleId") or None
    query = ScoreQuery(name, rule_id, start=start, end=end, least=least, most=most, **verdict)
    return query, parse_filters(written)


def _lines(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([_cell(value) for value in row] for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    """An apostrophe makes a spreadsheet take the rest as text. Numbers stay numbers."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and (value.lstrip().startswith(_FORMULA_STARTS) or not value[:1].isprintable()):
        return f"'{value}"
    return value
