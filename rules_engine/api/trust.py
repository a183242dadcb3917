"""The routes of trust, as one router: labels, calibrations and estimates."""

from fastapi import APIRouter

from rules_engine.api import calibrations, estimates, labels

router = APIRouter()
for _part in (labels, calibrations, estimates):
    router.include_router(_part.router)
