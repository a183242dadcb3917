"""Routes for certifying a rule's gate, and for the calibration that was applied."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import Field

from rules_engine.api.estimates import CoveredOut
from rules_engine.config.editing import edit
from rules_engine.errors import NotFound
from rules_engine.schemas.base import Name, NewBody, Reply, epoch, moment
from rules_engine.stats.calibration import Outcome
from rules_engine.store import calibrations
from rules_engine.trust.calibration import Against, Certificate, Goal, apply_gate, certify
from rules_engine.trust.drift import Standing, Status, standing
from rules_engine.web.parameters import App

router = APIRouter(prefix="/evaluation-rules/{rule_id}", tags=["Trust"])

_NONE_APPLIED = "No calibration has been applied to this rule."
_MEASURES = {"labels": "error", "dependent": "disagreement"}


class Calibrate(NewBody):
    target_error: float = Field(0.05, description="The share of sure verdicts that may be wrong")
    delta: float = Field(0.05, description="The chance that the promise fails")
    against: Against = Field(
        "labels", description="Against the dependent, the bound is on disagreement with it, not on error"
    )
    dependent_rule_id: Name | None = Field(None, description="Needed when several rules depend on this one")
    start: datetime | None = Field(None, strict=False, description="Count only targets from this time on")
    apply: bool = Field(False, description="Set the rule's gate, if one is certified")


class Terms(Reply):
    rule_id: str
    target_error: float
    delta: float
    against: Against
    #: What is bounded: "error" against labels, and only "disagreement" against the dependent.
    measure: str
    dependent_rule_id: str | None
    #: The model that answered.
    model: str
    confidence: float | None
    coverage: float | None
    error_bound: float | None
    labels: int


class GateOut(Reply):
    confidence: float
    coverage: float
    labels: int
    error: float
    error_bound: float
    certified: bool
    escalation_cost_per_thousand_usd: float | None


class CalibrationOut(Terms):
    #: Of the `labels`, those left once every period has its fair share. The tests use these.
    even_labels: int
    #: The scores that the certificate rests on. Null without one.
    covers: CoveredOut | None
    #: Roughly how many more. 0 when certified, and null when more would not help.
    labels_needed: int | None
    outcome: Outcome
    explanation: str
    escalation_share: float | None
    #: For each 1,000 targets judged. Null without a dependent whose price is known.
    escalation_cost_per_thousand_usd: float | None
    #: The same, were all of them to escalate.
    full_escalation_cost_per_thousand_usd: float | None
    applied: bool
    #: The rule's gate before this call.
    previous_confidence: float
    warnings: list[str]
    #: Strictest gate first.
    curve: list[GateOut]

    @classmethod
    def of(cls, certificate: Certificate, applied: bool) -> "CalibrationOut":
        goal, result, basis = certificate.goal, certificate.calibration, certificate.basis

        def cost(coverage: float | None) -> float | None:
            each = certificate.escalation_cost
            return None if each is None or coverage is None else 1000 * each * (1 - coverage)

        copied = ("confidence", "coverage", "error_bound", "labels", "labels_needed", "outcome")
        return cls(
            rule_id=basis.revision.rule.id,
            target_error=goal.target_error,
            delta=goal.delta,
            against=goal.against,
            measure=_MEASURES[goal.against],
            dependent_rule_id=certificate.second.revision.rule.id if certificate.second else None,
            model=basis.model,
            even_labels=certificate.even_labels,
            covers=CoveredOut.of(certificate.covered),
            explanation=certificate.explanation,
            escalation_share=None if result.coverage is None else 1 - result.coverage,
            escalation_cost_per_thousand_usd=cost(result.coverage),
            full_escalation_cost_per_thousand_usd=cost(0.0),
            applied=applied,
            previous_confidence=basis.revision.decision.confidence,
            warnings=certificate.warnings,
            curve=[
                GateOut(
                    confidence=point.gate,
                    coverage=point.coverage,
                    labels=point.labels,
                    error=point.error,
                    error_bound=point.bound,
                    certified=point.certified,
                    escalation_cost_per_thousand_usd=cost(point.coverage),
                )
                for point in result.curve
            ],
            **{name: getattr(result, name) for name in copied},
        )


class AppliedOut(Terms):
    applied_at: datetime
    status: Status
    stale: bool
    #: Empty while the status is "current".
    warning: str
    #: The latest audits since it was applied, and those of them on which the dependent disagreed.
    audits: int
    disagreements: int

    @classmethod
    def of(cls, now: Standing) -> "AppliedOut":
        row = now.row
        copied = set(Terms.model_fields) - {"measure", "dependent_rule_id"}
        return cls(
            measure=_MEASURES[row.against],
            dependent_rule_id=row.dependent_id or None,
            applied_at=moment(row.applied_at),
            status=now.status,
            stale=now.status == "stale",
            warning=now.warning,
            audits=len(row.audits),
            disagreements=row.audits.count("1"),
            **{name: getattr(row, name) for name in copied},
        )


@router.post("/calibrate")
async def calibrate_rule(app: App, rule_id: str, body: Calibrate) -> CalibrationOut:
    """The loosest gate under which the rule's own sure verdicts are wrong at most `targetError` of the time.

    That holds with probability 1 - `delta`, and says nothing of escalated spans. `confidence` is null when no
    gate can be certified. Against the dependent, it bounds disagreement with that judge, not error.
    """
    goal = Goal(body.target_error, body.delta, body.against, body.dependent_rule_id, epoch(body.start))
    certificate = await app.database.read(certify, app.runtime, rule_id, goal)
    if applied := body.apply and certificate.calibration.confidence is not None:
        await edit(app, lambda editor: apply_gate(editor, certificate))
    return CalibrationOut.of(certificate, applied)


@router.get("/calibration")
async def get_calibration(app: App, rule_id: str) -> AppliedOut:
    """The calibration that was last applied, and whether it still holds."""
    (await app.catalog()).rule(rule_id)
    if (now := await app.database.read(standing, app.runtime, rule_id)) is None:
        raise NotFound(_NONE_APPLIED)
    return AppliedOut.of(now)


@router.delete("/calibration", status_code=204)
async def delete_calibration(app: App, rule_id: str) -> None:
    """Ends its watch and its warnings. The gate stays as it is."""
    if not await app.database.write(calibrations.remove, rule_id):
        raise NotFound(_NONE_APPLIED)
