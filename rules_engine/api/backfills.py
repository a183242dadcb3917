"""Routes for backfills."""

from fastapi import APIRouter

from rules_engine.backfills import runs
from rules_engine.backfills.estimate import estimate
from rules_engine.schemas.backfills import (
    BackfillEstimate,
    BackfillList,
    BackfillOut,
    DeletedBackfill,
    NewBackfill,
    StartedBackfill,
)
from rules_engine.web.parameters import App

router = APIRouter(prefix="/v2/backfills", tags=["Backfills"])


@router.get("")
async def list_backfills(app: App) -> BackfillList:
    """Lists the backfills, newest first."""
    return await runs.list_backfills(app)


@router.post("")
async def create_backfill(app: App, body: NewBackfill) -> StartedBackfill:
    return await runs.create_backfill(app, body)


@router.post("/estimate")
async def estimate_backfill(app: App, body: NewBackfill) -> BackfillEstimate:
    """Estimates the calls and cost of the backfill that this body would create. An unknown price is null."""
    return await estimate(app, body)


@router.get("/{backfill_id}")
async def get_backfill(app: App, backfill_id: str) -> BackfillOut:
    return await runs.get_backfill(app, backfill_id)


@router.post("/{backfill_id}/cancel")
async def cancel_backfill(app: App, backfill_id: str) -> BackfillOut:
    """Stops a backfill. Its scores stay, and what it had not yet judged is left for a later one."""
    return await runs.cancel_backfill(app, backfill_id)


@router.delete("/{backfill_id}")
async def delete_backfill(app: App, backfill_id: str) -> DeletedBackfill:
    """Removes a finished backfill from the list. Its scores stay."""
    return await runs.delete_backfill(app, backfill_id)
