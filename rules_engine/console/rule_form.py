"""Creating and editing a rule, with its preview."""

from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Request, Response

from rules_engine.api.rules import NewRule, RuleChange, create_rule, update_rule
from rules_engine.api.trials import PreviewRequest, draft_revision, judge_once, preview_rule, preview_stored
from rules_engine.console import filter_rows, rule_fields
from rules_engine.console.formats import clip
from rules_engine.console.forms import Form
from rules_engine.console.pages import redirect, render
from rules_engine.errors import Invalid, NotFound
from rules_engine.insights.forecast import forecast
from rules_engine.insights.recent_fields import recently_seen
from rules_engine.judges.providers import PROVIDERS, model_for
from rules_engine.pipeline.pipeline import Pipeline
from rules_engine.rules.rule import Revision, Rule, compile_rule
from rules_engine.spans.conversation import CONVENTIONS, SOURCES
from rules_engine.spans.reading import read
from rules_engine.store.catalog import Catalog
from rules_engine.store.spans import SpanQuery
from rules_engine.store.sql import Tx
from rules_engine.web.parameters import App

router = APIRouter()

_SAMPLES = 20


@router.get("/evaluators/new")
async def new_rule_page(request: Request, app: App, template: str = "", after: str = "") -> Response:
    """With `after`, the form starts as a second opinion on that rule's findings."""
    catalog = await app.catalog()
    if not template:
        return render(request, "rule_chooser.html", templates=list(catalog.templates.values()))
    blank = _blank(catalog, template)
    connections = [stored.connection for stored in catalog.connections.values()]
    wanted = "chat" if after else "decision"
    connections.sort(key=lambda one: (PROVIDERS[one.provider].kind != wanted, not one.is_default))
    rule = replace(
        blank.rule, name=blank.template.name, connection_id=connections[0].id if connections else ""
    )
    if after:
        parent = catalog.rule(after).rule
        rule = replace(rule, name=f"{parent.name}, second opinion", parent_ids=(after,), scope=parent.scope)
        rule = replace(rule, variable_mapping=parent.variable_mapping, calls_only=parent.calls_only)
    return await _page(request, app, blank, rule_fields.form_of(compile_rule(rule, blank.template)))


@router.post("/evaluators/new")
async def post_new_rule(request: Request, app: App) -> Response:
    form = await Form.posted(request)
    return await _posted(request, app, _blank(await app.catalog(), form.text("evaluatorId")), form)


@router.get("/evaluators/{rule_id}/edit")
async def edit_rule_page(request: Request, app: App, rule_id: str) -> Response:
    revision = (await app.catalog()).rule(rule_id)
    return await _page(request, app, revision, rule_fields.form_of(revision))


@router.post("/evaluators/{rule_id}/edit")
async def post_rule(request: Request, app: App, rule_id: str) -> Response:
    return await _posted(request, app, (await app.catalog()).rule(rule_id), await Form.posted(request))


def _blank(catalog: Catalog, template_id: str) -> Revision:
    """What a new rule is until the form says otherwise. It has no id."""
    template = catalog.template(template_id)
    return compile_rule(Rule("", "", template.id, "", scope=template.scope), template)


async def _posted(request: Request, app: Pipeline, old: Revision, form: Form) -> Response:
    decides = form.text("llmConnectionId") in _deciders(await app.catalog())
    fields, action = rule_fields.read_rule(form, old, decides=decides), form.text("do") or "save"
    new = fields | {"evaluatorId": old.template.id}
    if action in ("save", "ask") and not form.text("llmConnectionId"):
        form.refuse(Invalid("llmConnectionId", "Choose a connection"), {"llmConnectionId": "llmConnectionId"})
    if action == "save" and not form.text("name"):
        form.refuse(Invalid("name", "is required", "Its scores will have this name too."))
    tried = None
    with form.checking(rule_fields.places(form)):
        if not form.errors and action in ("preview", "ask"):
            draft = NewRule.model_validate(new | {"id": old.rule.id or None})
            tried = await _try(app, draft, form.text("sample"), ask=action == "ask")
        elif not form.errors and action == "save":
            if old.rule.id:
                saved = await update_rule(app, old.rule.id, RuleChange.model_validate(fields))
            else:
                saved = await create_rule(app, NewRule.model_validate(new))
            return redirect(
                f"/evaluators/{saved.id}", f"{saved.name} is {'saved' if old.rule.id else 'created'}."
            )
    return await _page(request, app, old, form, tried)


async def _try(app: Pipeline, draft: NewRule, sample: str, *, ask: bool) -> dict[str, Any]:
    revision = draft_revision(app, await app.catalog(), draft)
    trace_id, _, span_id = sample.partition("/")
    preview, answer, problem = None, None, ""
    try:
        body = PreviewRequest.model_validate({"rule": draft, "traceId": trace_id, "spanId": span_id})
        preview = await preview_rule(app, body)
        if ask:
            seen = await preview_stored(app, revision, preview.span_id, SpanQuery(trace_id=preview.trace_id))
            answer = await judge_once(app, revision, seen)
    except NotFound as error:
        problem = str(error)
    expected = await forecast(app, revision, answer.cost_usd if answer else None)
    return {"preview": preview, "answer": answer, "problem": problem, "forecast": expected, "draft": revision}


async def _page(
    request: Request, app: Pipeline, old: Revision, form: Form, tried: dict[str, Any] | None = None
) -> Response:
    catalog, environ = await app.catalog(), app.runtime.environ

    def read_recent(tx: Tx) -> dict[str, Any]:
        seen = recently_seen(tx)
        samples = {
            f"{span.trace_id}/{span.span_id}": clip(read(span).query or span.name, 70)
            for span in seen.calls[:_SAMPLES]
        }
        if chosen := form.text("sample"):
            samples.setdefault(chosen, f"Trace {chosen[:8]}")
        groups = {
            "From the conversation": [*SOURCES, "ground_truth"],
            "Messages as JSON": CONVENTIONS,
            "Span attributes, seen lately": [
                one for one in seen.attributes if one not in (*CONVENTIONS, *SOURCES)
            ],
            "Resource attributes, seen lately": seen.resources,
        }
        return {"samples": list(samples.items()), "field_groups": groups, **filter_rows.controls(form, seen)}

    connections = [stored.connection for stored in catalog.connections.values()]
    below = catalog.chains.depths(old.rule.id)
    return render(
        request,
        "rule_form.html",
        form=form,
        old=old,
        tried=tried,
        connections=[(one, model_for(one, environ)) for one in connections],
        deciders=_deciders(catalog),
        models=sorted(
            {name for one in connections for name in (model_for(one, environ), *(one.custom_models or ()))}
            - {""}
        ),
        parents=[one.rule for one in catalog.listed if one.rule.id not in below],
        other_field=rule_fields.OTHER_FIELD,
        **await app.database.read(read_recent),
    )


def _deciders(catalog: Catalog) -> list[str]:
    connections = catalog.connections.items()
    return [key for key, stored in connections if PROVIDERS[stored.connection.provider].kind == "decision"]
