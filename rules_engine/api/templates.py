"""Routes for templates."""

from typing import Annotated

from fastapi import APIRouter

from rules_engine.config import templates
from rules_engine.schemas.base import Page
from rules_engine.schemas.templates import NewTemplate, TemplateChange, TemplateList, TemplateOut
from rules_engine.web.parameters import App, ViaOodle, paging

router = APIRouter(prefix="/eval-templates", tags=["Templates"])


@router.get("")
async def list_templates(app: App, page: Annotated[Page, paging(200)]) -> TemplateList:
    return await templates.list_templates(app, page)


@router.post("", status_code=201)
async def create_template(app: App, body: NewTemplate, via_oodle: ViaOodle) -> TemplateOut:
    return await templates.create_template(app, body, via_oodle=via_oodle)


@router.get("/{template_id}")
async def get_template(app: App, template_id: str) -> TemplateOut:
    return await templates.get_template(app, template_id)


@router.patch("/{template_id}")
async def update_template(
    app: App, template_id: str, body: TemplateChange, via_oodle: ViaOodle
) -> TemplateOut:
    return await templates.update_template(app, template_id, body, via_oodle=via_oodle)


@router.delete("/{template_id}", status_code=204)
async def delete_template(app: App, template_id: str) -> None:
    await templates.delete_template(app, template_id)
