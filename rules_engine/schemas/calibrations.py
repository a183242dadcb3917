"""Certifying a rule's gate, and the calibration that was applied, on the wire."""

from datetime import datetime
from typing import Literal

from pydantic import Field, computed_field

from rules_engine.schemas.base import Name, NewBody, Reply
from rules_engine.schemas.estimates import CoveredOut
from rules_engine.stats.calibration import Outcome

Against = Literal["labels", "dependent"]
GateStatus = Literal["current", "stale", "drifted", "overridden"]


class Calibrate(NewBody):
    target_error: float = Field(0.05, description="The share of sure verdicts that may be wrong")
    delta: float = Field(0.05, description="The chance that the promise fails")
    against: Against = Field(
        "labels", description="Against the dependent, the bound is on disagreement with it, not on error"
    )
    dependent_rule_id: Name | None = Field(None, description="Needed when several rules depend on this one")
    start: datetime | None = Field(None, strict=False, description="Count only targets from this time on")
    apply: bool = Field(False, description="Set the rule's gate, if one is certified")
    expected_confidence: float | None = Field(None, description="Apply no other gate than this one")


class Terms(Reply):
    """What a calibration was asked for, and the gate that it certified, if any."""

    rule_id: str
    target_error: float
    delta: float
    against: Against
    dependent_rule_id: str | None
    #: The model that answered.
    model: str
    confidence: float | None
    coverage: float | None
    error_bound: float | None
    labels: int

    @computed_field  # type: ignore[prop-decorator]
    @property
    def measure(self) -> str:
        """What is bounded: "error" against labels, and only "disagreement" against the dependent."""
        return "error" if self.against == "labels" else "disagreement"


class GateOut(Reply):
    """What one gate would do."""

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
    applied: bool = False
    #: The rule's gate before this call.
    previous_confidence: float
    warnings: list[str]
    #: Strictest gate first.
    curve: list[GateOut]


class AppliedOut(Terms):
    applied_at: datetime
    status: GateStatus
    stale: bool
    #: Empty while the status is "current".
    warning: str
    #: The latest audits since it was applied, and those of them on which the dependent disagreed.
    audits: int
    disagreements: int
