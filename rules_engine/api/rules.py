"""Routes for rules."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from rules_engine.config.editing import Editor, edit
from rules_engine.config.validation import rule_warnings
from rules_engine.errors import Invalid, NotFound
from rules_engine.rules.filters import stored_filters
from rules_engine.rules.rule import Revision, Rule
from rules_engine.rules.target import Scope
from rules_engine.schemas.base import Body, Listed, Name, NewBody, Reply, moment, new_id, required
from rules_engine.store.catalog import Catalog
from rules_engine.web.parameters import App, ViaOodle

router = APIRouter(prefix="/evaluation-rules", tags=["Rules"])

_SAME_NAME = (
    "name",
    "enabled",
    "target_type",
    "scope",
    "settle_seconds",
    "filters",
    "sampling_rate",
    "audit_rate",
)
_FIELDS = {name: name for name in (*_SAME_NAME, "variable_mapping", "model_params")} | {
    "generation_spans_only": "calls_only",
    "max_invocations_per_hour": "cap",
    "llm_connection_id": "connection_id",
    "depends_on_rule_ids": "parent_ids",
}
_CLEARABLE = ("settle_seconds", "filters", "variable_mapping", "model_params", "depends_on_rule_ids")


class RuleChange(Body):
    name: Name | None = Field(None, description="Also the name of its scores")
    llm_connection_id: Name | None = None
    enabled: bool | None = None
    scope: Scope | None = None
    settle_seconds: float | None = Field(
        None, description="The quiet after which a trace or session is judged"
    )
    target_type: Name | None = Field(None, description="Only stored and echoed")
    generation_spans_only: bool | None = None
    filters: Any = Field(None, description="A list of {name, type, value} or {name, type, multi_value}")
    sampling_rate: float | None = Field(None, description="A fraction above 0, at most 1")
    max_invocations_per_hour: int | None = Field(None, description="0 is no cap")
    variable_mapping: Any = Field(None, description="From variable to source, or to {field, jsonPath}")
    model_params: dict[str, Any] | None = Field(
        None, description="model, decision, and a chat model's settings"
    )
    depends_on_rule_ids: Annotated[list[Name], Field(max_length=100)] | None = None
    audit_rate: float | None = Field(None, description="The share of sure verdicts that dependents see too")

    def default_zero_rate(self) -> list[str]:
        """Reads a rate of 0, which Terraform sends when none is set, as the default. Gives the warning."""
        if self.sampling_rate != 0:
            return []
        self.sampling_rate = 1.0
        return [
            "samplingRate 0 is read as not set, so all matches are judged. To judge none, pause the rule."
        ]

    def applied_to(self, rule: Rule) -> Rule:
        """Terraform sends empty text for what is not set, so that changes nothing."""
        changes = {name: value for name, value in self.sent(_FIELDS, _CLEARABLE).items() if value != ""}
        if "filters" in changes:
            changes["filters"] = stored_filters(changes["filters"])
        if changes.get("parent_ids") is not None:
            changes["parent_ids"] = tuple(dict.fromkeys(changes["parent_ids"]))
        return replace(rule, **changes)


class NewRule(RuleChange, NewBody):
    response_only = (
        "scoreInputRuleIds",
        "evaluatorType",
        "higherIsBetter",
        "scoreType",
        "cleanValue",
        "revision",
        "warnings",
    )
    id: str | None = None
    evaluator_id: Name | None = Field(None, description="The id of a template")
    params: dict[str, Any] | None = None
    dataset_id: str | None = None

    def as_rule(self, rule_id: str, catalog: Catalog) -> Rule:
        if self.params:
            raise Invalid(
                "params", "only code templates have params", "Put a judge's settings in modelParams."
            )
        if self.dataset_id:
            raise Invalid(
                "datasetId", "rules on datasets are not supported", "Use spanjudge test for a dataset."
            )
        name = required(self.name, "name", "Give the rule a name, which its scores will have too.")
        template_id = required(self.evaluator_id, "evaluatorId", "Give the id of a template.")
        template = catalog.templates.get(template_id)
        return self.applied_to(
            Rule(rule_id, name, template_id, "", scope=template.scope if template else "span")
        )


class RuleOut(Reply):
    id: str
    name: str
    evaluator_id: str
    llm_connection_id: str
    enabled: bool
    scope: Scope
    settle_seconds: float | None
    target_type: str
    generation_spans_only: bool
    filters: Any
    sampling_rate: float
    max_invocations_per_hour: int
    variable_mapping: Any
    model_params: Any
    depends_on_rule_ids: list[str] | None
    audit_rate: float
    revision: int
    #: What is allowed, but probably not meant.
    warnings: list[str]
    created_at: datetime
    updated_at: datetime

    @classmethod
    def of(cls, revision: Revision, catalog: Catalog, environ: Mapping[str, str]) -> "RuleOut":
        rule = revision.rule
        fields = {theirs: getattr(rule, ours) for theirs, ours in _FIELDS.items()}
        fields["settle_seconds"] = rule.settle_seconds if rule.scope == "span" else rule.settles_after
        return cls(
            id=rule.id,
            evaluator_id=rule.template_id,
            revision=revision.number,
            warnings=rule_warnings(revision, catalog, environ),
            created_at=moment(rule.created_at),
            updated_at=moment(revision.started_at),
            **fields,
        )


class JoinedRuleOut(RuleOut):
    """With fields of its template, which only reads have."""

    evaluator_type: str = "llm"
    higher_is_better: bool = True
    score_type: str = ""
    clean_value: str = ""

    @classmethod
    def joined(cls, revision: Revision, catalog: Catalog, environ: Mapping[str, str]) -> "JoinedRuleOut":
        template = revision.template
        return cls(
            **dict(RuleOut.of(revision, catalog, environ)),
            higher_is_better=template.higher_is_better,
            score_type=template.score_type,
            clean_value=template.clean_value,
        )


@router.get("")
async def list_rules(
    app: App, kind: Annotated[str, Query(alias="evaluatorType")] = ""
) -> Listed[JoinedRuleOut]:
    catalog = await app.catalog()
    rules = catalog.listed if kind in ("", "llm") else []
    return Listed(data=[JoinedRuleOut.joined(one, catalog, app.runtime.environ) for one in rules])


@router.post("", status_code=201)
async def create_rule(app: App, body: NewRule, via_oodle: ViaOodle = False) -> RuleOut:
    warnings = body.default_zero_rate() if via_oodle else []

    def create(editor: Editor) -> RuleOut:
        saved = editor.save_rule(body.as_rule(new_id(body.id, editor.catalog.rules), editor.catalog))
        return RuleOut.of(saved, editor.catalog, app.runtime.environ)

    created = await edit(app, create)
    created.warnings += warnings
    return created


@router.get("/{rule_id}")
async def get_rule(app: App, rule_id: str) -> JoinedRuleOut:
    catalog = await app.catalog()
    return JoinedRuleOut.joined(catalog.rule(rule_id), catalog, app.runtime.environ)


@router.patch("/{rule_id}")
async def update_rule(app: App, rule_id: str, body: RuleChange, via_oodle: ViaOodle = False) -> RuleOut:
    """Changes the fields that are sent. `enabled` pauses and resumes."""
    warnings = body.default_zero_rate() if via_oodle else []

    def update(editor: Editor) -> RuleOut:
        saved = editor.save_rule(body.applied_to(_users_own(editor.catalog, rule_id)))
        return RuleOut.of(saved, editor.catalog, app.runtime.environ)

    updated = await edit(app, update)
    updated.warnings += warnings
    return updated


@router.delete("/{rule_id}", status_code=204)
async def delete_rule(app: App, rule_id: str) -> None:
    await edit(app, lambda editor: editor.delete_rule(_users_own(editor.catalog, rule_id).id))


def _users_own(catalog: Catalog, rule_id: str) -> Rule:
    rule = catalog.rule(rule_id).rule
    if rule.test_id:
        raise NotFound("This rule belongs to a test. Change the test instead.")
    return rule
