"""Routes that try something out and save nothing: a rule's preview, a template's test run, and validation."""

from dataclasses import replace
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from rules_engine.api.evaluations import TargetOut, target_fields
from rules_engine.api.rules import NewRule
from rules_engine.api.templates import check_type
from rules_engine.config.validation import check_rule, rule_warnings, template_of
from rules_engine.errors import Invalid
from rules_engine.insights.preview import Preview, preview, preview_subject, sample_span
from rules_engine.judges.judge import JudgeError
from rules_engine.pipeline.pipeline import Pipeline
from rules_engine.rules.prompt import parse_prompt
from rules_engine.rules.questions import Declined, Unreadable
from rules_engine.rules.rule import Revision, Rule, compile_rule
from rules_engine.rules.target import Target
from rules_engine.rules.template import Template, check_model_params, check_template
from rules_engine.rules.variables import Subject
from rules_engine.rules.verdict import decide
from rules_engine.schemas.base import Body, Id, Name, NewBody, Reply, required
from rules_engine.spans.reading import read
from rules_engine.spans.span import Span
from rules_engine.store.catalog import Catalog
from rules_engine.store.spans import SpanQuery
from rules_engine.web.parameters import App

router = APIRouter(tags=["Trying out"])

_DRAFT = "test"


class PreviewRequest(NewBody):
    rule: NewRule = Field(description="As for a create, but it needs no name and no connection")
    trace_id: Id | None = None
    span_id: Id | None = None


class PreviewOut(TargetOut):
    matched: bool
    #: Why the span does not match, or why it would be skipped.
    reason: str
    #: Null for a variable that is missing or blank.
    variables: dict[str, Any]
    #: Why each required variable has no value.
    missing: dict[str, str]
    #: The body that the judge would get. Null without a connection, or when a variable is missing.
    request: dict[str, Any] | None
    warnings: list[str]


class InlineSpan(Body):
    model_config = ConfigDict(alias_generator=None)
    span_id: str | None = None
    trace_id: str | None = None
    tags: dict[str, Any] = Field(default_factory=dict)


class TestRun(Body):
    span_id: Id | None = None
    trace_id: Id | None = None
    start_time_us: int | None = None
    end_time_us: int | None = None
    span_data: InlineSpan | None = None
    prompt: str | None = None
    connection_id: Name | None = None
    model: Name | None = None
    model_params: dict[str, Any] | None = None
    variable_mapping: Any = None


class TestRunOut(BaseModel):
    """In snake case, as Oodle's is. A run that failed has only `error`, and what the call took."""

    score: float | None = None
    label: str | None = None
    reasoning: str | None = None
    passed: bool | None = None
    unsure: bool | None = None
    confidence: float | None = None
    probabilities: dict[str, float] | None = None
    truncated: bool | None = None
    raw_output: str | None = None
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    latency_ms: int | None = None
    error: str | None = None


class Validation(Body):
    type: str
    prompt: str | None = None
    model_params: dict[str, Any] | None = None


class ValidationOut(Reply):
    valid: bool
    problems: list[dict[str, str]]
    score_inputs: list[str] = Field(default_factory=list)
    libraries: list[str] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)


@router.post("/evaluation-rules/preview")
async def preview_rule(app: App, body: PreviewRequest) -> PreviewOut:
    """Shows what a draft rule would send for a span: the one named, or else the newest match."""
    catalog = await app.catalog()
    revision = draft_revision(app, catalog, body.rule)
    seen = await preview_stored(app, revision, body.span_id, SpanQuery(trace_id=body.trace_id or None))
    rendering, stored = seen.rendering, catalog.connections.get(revision.rule.connection_id)
    return PreviewOut.model_validate(
        {
            **target_fields(seen.target),
            "matched": seen.mismatch is None,
            "reason": seen.mismatch or rendering.skip_reason,
            "variables": {name: rendering.values.get(name) for name in revision.sources},
            "missing": dict(rendering.missing),
            "request": app.limiters.limiter(stored).judge.body(rendering.request)
            if stored and rendering.request
            else None,
            "warnings": rule_warnings(revision, catalog, app.runtime.environ) if stored else [],
        }
    )


@router.post("/eval-templates/{template_id}/test-run", response_model_exclude_none=True)
async def run_template(app: App, template_id: str, body: TestRun) -> TestRunOut:
    """Judges one span. The id `test` means a draft, and a real id fills in what the body leaves out."""
    catalog = await app.catalog()
    template = Template(_DRAFT, _DRAFT, "") if template_id == _DRAFT else catalog.template(template_id)
    if body.prompt and body.prompt != template.prompt:
        template = replace(template, prompt=body.prompt, question="")
    check_template(template)
    connection_id = required(body.connection_id, "connectionId", "Give the id of a connection.")
    if connection_id not in catalog.connections:
        raise Invalid(
            "connectionId", f"there is no connection {connection_id!r}", "Give the id of a connection."
        )
    params = {**(body.model_params or {}), **({"model": body.model} if body.model else {})}
    rule = Rule(
        _DRAFT,
        _DRAFT,
        template.id,
        connection_id,
        variable_mapping=body.variable_mapping,
        model_params=params,
    )
    revision = check_rule(replace(rule, scope=template.scope), template, catalog, app.runtime.environ)
    if body.span_data:
        span = Span.build("1" * 32, "1" * 16, attributes=body.span_data.tags)
        target = Target("span", span.trace_id, span.span_id)
        return await judge_once(
            app, revision, preview_subject(app.runtime, revision, target, Subject(read(span), [span]))
        )
    span_id = required(body.span_id, "spanId", "Give the id of a stored span, or spanData.")
    period = [micros / 1e6 if micros else None for micros in (body.start_time_us, body.end_time_us)]
    query = SpanQuery(period[0], period[1], body.trace_id or None)
    return await judge_once(app, revision, await preview_stored(app, revision, span_id, query))


@router.post("/eval-templates/validate")
async def validate_template(body: Validation) -> ValidationOut:
    try:
        check_type(body.type)
        parse_prompt(body.prompt or "")
        check_model_params(body.model_params)
    except Invalid as error:
        return ValidationOut(valid=False, problems=[{"field": error.field, "message": str(error)}])
    return ValidationOut(valid=True, problems=[])


def draft_revision(app: Pipeline, catalog: Catalog, draft: NewRule) -> Revision:
    rule = draft.model_copy(update={"name": draft.name or "draft"}).as_rule(draft.id or _DRAFT, catalog)
    template = template_of(rule, catalog)
    if not rule.connection_id:
        return compile_rule(rule, template)
    return check_rule(rule, template, catalog, app.runtime.environ)


async def preview_stored(app: Pipeline, revision: Revision, span_id: str | None, query: SpanQuery) -> Preview:
    return await app.database.read(
        lambda tx: preview(tx, app.runtime, revision, sample_span(tx, revision, span_id, query))
    )


async def judge_once(app: Pipeline, revision: Revision, seen: Preview) -> TestRunOut:
    if seen.rendering.request is None:
        return TestRunOut(error=seen.rendering.skip_reason)
    gate = app.limiters.limiter((await app.catalog()).connection(revision.rule.connection_id))
    try:
        reply = await app.limiters.try_out(gate, seen.rendering.request)
    except JudgeError as error:
        return TestRunOut(error=str(error))
    answer = reply.answers[0]
    took = {
        name: getattr(reply.usage, name)
        for name in ("model", "input_tokens", "output_tokens", "cost_usd", "latency_ms")
    }
    if isinstance(answer, Declined | Unreadable):
        return TestRunOut(error=answer.reason, raw_output=reply.raw, **took)
    verdict = decide(answer, revision.decision, revision.template)
    return TestRunOut(
        score=None if isinstance(verdict.value, str) else verdict.value,
        label=verdict.value if isinstance(verdict.value, str) else None,
        reasoning=verdict.comment,
        truncated=verdict.truncated or seen.rendering.truncated,
        raw_output=reply.raw,
        **{name: getattr(verdict, name) for name in ("passed", "unsure", "confidence", "probabilities")},
        **took,
    )
