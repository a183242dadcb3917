"""The list of rules, and the drawer that opens over it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse

from rules_engine.console.pages import render
from rules_engine.pipeline.pipeline import Pipeline
from rules_engine.pipeline.runtime import DAY
from rules_engine.rules.rule import Revision
from rules_engine.store import counts
from rules_engine.store.catalog import Catalog
from rules_engine.store.counts import Counts


@dataclass(frozen=True, slots=True)
class Row:
    revision: Revision
    #: How far below the start of its chain it stands.
    depth: int
    #: Of the last 24 hours.
    counts: Counts


async def render_tab(
    request: Request, rule_id: str, template: str, /, status: int = 200, **context: Any
) -> HTMLResponse:
    """Renders a template that extends drawer.html. It also gets `revision`, `rule` and `catalog`."""
    app: Pipeline = request.app.state.pipeline
    catalog = await app.catalog()
    revision = catalog.rule(rule_id)
    shared = {"revision": revision, "rule": revision.rule, "catalog": catalog}
    return render(request, template, status, **{**shared, **context}, rule_rows=await rule_rows(app, catalog))


async def rule_rows(app: Pipeline, catalog: Catalog) -> list[Row]:
    now = app.runtime.clock()
    totals = await app.database.read(counts.by_rule, now - DAY, now + 1)
    return [Row(one, depth, totals.get(one.rule.id, Counts())) for one, depth in chain_order(catalog)]


def chain_order(catalog: Catalog) -> Iterator[tuple[Revision, int]]:
    """Each rule once, with its depth. A dependent comes under its first parent."""
    listed = {one.rule.id for one in catalog.listed}
    under: dict[str, list[Revision]] = {}
    for one in reversed(catalog.listed):
        under.setdefault(next((key for key in one.rule.parents if key in listed), ""), []).append(one)
    waiting = [(one, 0) for one in under.get("", [])]
    while waiting:
        one, depth = waiting.pop()
        yield one, depth
        waiting += [(child, depth + 1) for child in under.get(one.rule.id, [])]
