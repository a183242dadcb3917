"""Routes for templates."""

from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter
from pydantic import Field, field_validator

from rules_engine.config.editing import Editor, edit
from rules_engine.errors import Invalid
from rules_engine.rules.target import Scope
from rules_engine.rules.template import Template
from rules_engine.schemas.base import Body, Name, NewBody, Page, Paged, Reply, moment, new_id, required
from rules_engine.web.parameters import App, ViaOodle, paging

router = APIRouter(prefix="/eval-templates", tags=["Templates"])

_UNSUPPORTED_TYPES = ("code", "webhook", "output_comparer")
_SAME_NAME = (
    "name",
    "prompt",
    "question",
    "description",
    "higher_is_better",
    "score_type",
    "clean_value",
    "scope",
)
_FIELDS = {name: name for name in (*_SAME_NAME, "model_params", "output_schema")} | {
    "default_mapping": "mapping",
    "vars": "listed_variables",
}


class TemplateChange(Body):
    name: Name | None = None
    prompt: str | None = Field(None, description="Text with {{variable}} placeholders")
    question: str | None = Field(None, description="The wording for decision judges, if it is not the prompt")
    description: str | None = Field(None, max_length=2000)
    higher_is_better: bool | None = None
    score_type: Literal["", "numeric", "boolean", "categorical"] | None = None
    clean_value: str | None = Field(None, description="The option of a choice that passes")
    model_params: dict[str, Any] | None = None
    output_schema: Any = None
    default_mapping: dict[str, str] | None = Field(None, description="Sources for unmapped variables")
    scope: Scope | None = Field(None, description="The scope of a rule that names none")
    vars: list[str] | None = Field(None, description="Only stored and echoed. By default, the prompt's")

    @field_validator("vars", mode="before")
    @classmethod
    def _names_or_nothing(cls, written: Any) -> Any:
        return (
            written if isinstance(written, list) and all(isinstance(name, str) for name in written) else None
        )

    def applied_to(self, template: Template, *, via_oodle: bool = False) -> Template:
        """A prompt that comes without `vars` drops the stored ones. Terraform then expects none back."""
        changes = self.sent(_FIELDS, clearable=("model_params", "output_schema"))
        if self.prompt and self.vars is None:
            changes["listed_variables"] = [] if via_oodle else None
        kept = {name for name in ("name", "prompt", "score_type") if changes.get(name) == ""}
        return replace(template, **{name: value for name, value in changes.items() if name not in kept})


class NewTemplate(TemplateChange, NewBody):
    response_only = ("version", "category", "model", "managed")
    id: str | None = None
    type: str = "llm"
    source_code: str | None = None
    source_code_language: str | None = None
    params: list[Any] | None = None
    library_pins: dict[str, Any] | None = None

    def as_template(self, template_id: str, *, via_oodle: bool = False) -> Template:
        check_type(self.type)
        if self.source_code or self.params or self.library_pins:
            raise Invalid(
                "sourceCode", "code templates are not supported", "Send a prompt, without code or params."
            )
        return self.applied_to(
            Template(template_id, required(self.name, "name", "Give the template a name."), ""),
            via_oodle=via_oodle,
        )


class TemplateOut(Reply):
    id: str
    name: str
    type: str = "llm"
    managed: bool
    prompt: str
    question: str
    vars: list[str]
    description: str
    category: str
    higher_is_better: bool
    score_type: str
    clean_value: str
    model_params: Any
    output_schema: Any
    default_mapping: dict[str, str]
    scope: Scope
    version: int
    created_at: datetime

    @classmethod
    def of(cls, template: Template) -> "TemplateOut":
        fields = {theirs: getattr(template, ours) for theirs, ours in _FIELDS.items()}
        if template.listed_variables is None:
            fields["vars"] = list(template.variables)
        return cls(
            id=template.id,
            managed=template.managed,
            category=template.category,
            version=template.version,
            created_at=moment(template.created_at),
            **fields,
        )


class TemplateList(Paged[TemplateOut]):
    code_eval_enabled: bool = False


def check_type(kind: str) -> None:
    """As at Oodle, a type that is not recognised means llm."""
    if kind in _UNSUPPORTED_TYPES:
        raise Invalid("type", f"{kind} templates are not supported", "Use the type llm, with a prompt.")


@router.get("")
async def list_templates(app: App, page: Annotated[Page, paging(200)]) -> TemplateList:
    templates = list((await app.catalog()).templates.values())
    shown = templates[page.offset : page.offset + page.limit]
    return TemplateList(data=[TemplateOut.of(one) for one in shown], meta=page.meta(len(templates)))


@router.post("", status_code=201)
async def create_template(app: App, body: NewTemplate, via_oodle: ViaOodle = False) -> TemplateOut:
    def create(editor: Editor) -> Template:
        template_id = new_id(body.id, editor.catalog.templates)
        return editor.save_template(body.as_template(template_id, via_oodle=via_oodle))

    return TemplateOut.of(await edit(app, create))


@router.get("/{template_id}")
async def get_template(app: App, template_id: str) -> TemplateOut:
    return TemplateOut.of((await app.catalog()).template(template_id))


@router.patch("/{template_id}")
async def update_template(
    app: App, template_id: str, body: TemplateChange, via_oodle: ViaOodle = False
) -> TemplateOut:
    saved = await edit(
        app,
        lambda editor: editor.save_template(
            body.applied_to(editor.catalog.template(template_id), via_oodle=via_oodle)
        ),
    )
    return TemplateOut.of(saved)


@router.delete("/{template_id}", status_code=204)
async def delete_template(app: App, template_id: str) -> None:
    await edit(app, lambda editor: editor.delete_template(template_id))
