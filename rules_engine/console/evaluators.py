"""The list of rules, and a rule's overview, execution log and configuration."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, get_args

from fastapi import APIRouter, Path, Query, Request, Response

from rules_engine.api.evaluations import EvaluationOut, retry_evaluation
from rules_engine.api.rules import RuleChange, delete_rule, update_rule
from rules_engine.api.scores import ScoreOut
from rules_engine.api.stats import Stats, rule_stats
from rules_engine.config.validation import rule_warnings
from rules_engine.console import trust
from rules_engine.console.drawer import render_tab, rule_rows
from rules_engine.console.forms import Form
from rules_engine.console.pages import local_path, redirect, render
from rules_engine.console.periods import PERIODS, seconds_of
from rules_engine.console.plots import Line
from rules_engine.insights.diagnostics import troubles
from rules_engine.insights.search import MAX_COUNTED
from rules_engine.judges.providers import PROVIDERS, model_for
from rules_engine.rules.rule import Revision
from rules_engine.schemas.base import Page, moment
from rules_engine.store import evaluations, scores, spans
from rules_engine.store.catalog import Catalog
from rules_engine.store.evaluations import EvaluationQuery, Status
from rules_engine.store.scores import ScoreQuery
from rules_engine.store.sql import Tx
from rules_engine.store.tables.results import Score
from rules_engine.web.parameters import App, paging

router = APIRouter()

#: The histogram is of this many of the period's newest scores.
HISTOGRAM_SCORES = 2000
_BINS = 20


@router.get("/")
@router.get("/evaluators")
async def evaluators_page(request: Request, app: App) -> Response:
    catalog = await app.catalog()
    return render(
        request,
        "evaluators.html",
        catalog=catalog,
        rule_rows=await rule_rows(app, catalog),
        troubles=await app.database.read(troubles, app.runtime, catalog.listed),
        has_spans=bool(await app.database.read(spans.last_arrived, 1)),
    )


@router.get("/evaluators/{rule_id}")
async def overview_tab(request: Request, app: App, rule_id: str, period: str = "24h") -> Response:
    catalog, end = await app.catalog(), app.runtime.clock()
    revision, start = catalog.rule(rule_id), end - seconds_of(period)
    stats = await rule_stats(app, rule_id, moment(start))
    query = ScoreQuery(rule_id=rule_id, start=start)
    newest = await app.database.read(scores.page, query, HISTOGRAM_SCORES)
    decides = is_decision_rule(revision, catalog)
    # Only a decision judge reports a confidence, which tells its scores from an earlier connection's.
    alike = [one for one in newest if not one.status and (one.confidence is not None) == decides]
    return await render_tab(
        request,
        rule_id,
        "rule_overview.html",
        periods=PERIODS,
        period=period,
        stats=stats,
        lines=_lines(stats),
        answers=revision.decision.type if decides else "chat",
        bins=_bins(alike),
        options=Counter(one.string_value for one in alike if one.value is None).most_common(12),
        troubles=await app.database.read(troubles, app.runtime, [revision]),
        warnings=rule_warnings(revision, catalog, app.runtime.environ),
        corrected=await trust.overview_fragment(app, rule_id, start, end),
        trust_notices=await trust.notices(app, rule_id),
    )


@router.get("/evaluators/{rule_id}/log")
async def log_tab(
    request: Request,
    app: App,
    rule_id: str,
    page: Annotated[Page, paging(200)],
    status: Annotated[Status | None, Query()] = None,
) -> Response:
    catalog, query = await app.catalog(), EvaluationQuery(rule_id, status=status)
    most = page.offset + MAX_COUNTED

    def read(tx: Tx) -> tuple[list[tuple[EvaluationOut, ScoreOut | None]], int]:
        rows = evaluations.page(tx, query, page.limit, page.offset)
        found = scores.of_evaluations(tx, [row.id for row in rows])
        pairs = ((row, found.get(row.id)) for row in rows)
        shown = [
            (EvaluationOut.of(row, catalog, one), ScoreOut.of(one) if one else None) for row, one in pairs
        ]
        return shown, evaluations.total(tx, query, most)

    entries, total = await app.database.read(read)
    context = {"entries": entries, "shown": status, "statuses": get_args(Status)}
    return await render_tab(
        request, rule_id, "rule_log.html", 200, meta=page.meta(total, exact=total < most), **context
    )


@router.get("/evaluators/{rule_id}/configuration")
async def configuration_tab(request: Request, app: App, rule_id: str) -> Response:
    catalog = await app.catalog()
    revision = catalog.rule(rule_id)
    stored = catalog.connections.get(revision.rule.connection_id)
    return await render_tab(
        request,
        rule_id,
        "rule_configuration.html",
        connection=stored.connection if stored else None,
        model=revision.model or (model_for(stored.connection, app.runtime.environ) if stored else ""),
        decides=is_decision_rule(revision, catalog),
    )


@router.post("/evaluators/{rule_id}/enabled")
async def switch_rule(request: Request, app: App, rule_id: str) -> Response:
    form = await Form.posted(request)
    rule = await update_rule(app, rule_id, RuleChange.model_validate({"enabled": form.checked("enabled")}))
    return redirect(
        local_path(form.text("next")), f"{rule.name} is {'active' if rule.enabled else 'paused'}."
    )


@router.post("/evaluators/{rule_id}/delete")
async def remove_rule(app: App, rule_id: str) -> Response:
    await delete_rule(app, rule_id)
    return redirect("/evaluators", "The evaluator is deleted. Its scores stay.")


@router.post("/evaluations/{evaluation_id}/retry")
async def retry(request: Request, app: App, evaluation_id: Annotated[int, Path(ge=0, lt=2**63)]) -> Response:
    form = await Form.posted(request)
    await retry_evaluation(app, evaluation_id)
    return redirect(local_path(form.text("next")), "The evaluation is queued again.")


def is_decision_rule(revision: Revision, catalog: Catalog) -> bool:
    stored = catalog.connections.get(revision.rule.connection_id)
    return stored is not None and PROVIDERS[stored.connection.provider].kind == "decision"


def _lines(stats: Stats) -> list[Line]:
    drawn = (
        ("Mean score", "mean_value", "accent"),
        ("Pass rate", "pass_rate", "good"),
        ("Undecided share", "undecided_share", "warn"),
    )
    # Quiet steps are left out, or sparse traffic would be dots with no line.
    busy = [point for point in stats.series if point.scored or point.declined]
    return [
        Line(name, [(point.start, getattr(point, field)) for point in busy], tone, dashed=tone == "warn")
        for name, field, tone in drawn
    ]


def _bins(newest: Sequence[Score]) -> list[int]:
    # Rounding keeps 0.35, which is 6.999... twentieths, in the bin that starts at 0.35.
    found = Counter(
        min(int(round(one.value * _BINS, 9)), _BINS - 1) for one in newest if one.value is not None
    )
    return [found[index] for index in range(_BINS)]
