"""Certifying a rule's gate from what is stored, and applying it."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal

from rules_engine.errors import Conflict, Invalid
from rules_engine.pipeline.basis import Basis, basis_of, labelled_scores
from rules_engine.pipeline.costs import escalation_cost
from rules_engine.pipeline.editing import Editor
from rules_engine.pipeline.estimates import dated_labels, gaps
from rules_engine.pipeline.opinions import second_judge, second_opinions
from rules_engine.pipeline.runtime import Runtime
from rules_engine.stats.audits import uniform_sample
from rules_engine.stats.calibration import Calibration, Checked, calibrate
from rules_engine.store import calibrations, judged, labels
from rules_engine.store.sql import Tx
from rules_engine.store.tables.trust import CalibrationRow

Against = Literal["labels", "dependent"]

#: This many verdicts without confidence, and none with, show that the judge gives none.
_NEVER_SURE = 10


@dataclass(frozen=True, slots=True)
class Goal:
    target_error: float
    delta: float
    against: Against
    dependent_id: str | None = None


@dataclass(frozen=True, slots=True)
class Certificate:
    """A calibration, which may have certified nothing, with all that it rests on."""

    goal: Goal
    calibration: Calibration
    explanation: str
    basis: Basis
    #: The dependent rule that it was made against.
    second: Basis | None
    #: In dollars for each unsure verdict. None when unknown.
    escalation_cost: float | None
    warnings: list[str]


def certify(tx: Tx, runtime: Runtime, rule_id: str, goal: Goal) -> Certificate:
    catalog, basis = runtime.catalogs.load(tx), basis_of(tx, runtime, rule_id)
    require_gate(basis)
    scores, _ = judged.sample(tx, basis.population)
    second = None
    if goal.dependent_id and goal.against != "dependent":
        raise Invalid("dependentRuleId", "has no use against labels", "Set against to dependent.")
    if goal.against == "dependent":
        second = basis_of(tx, runtime, second_judge(catalog, rule_id, goal.dependent_id).id)
        second.require_passing()
        opinions, warnings = second_opinions(tx, basis, second)
        checked = uniform_sample(opinions)
    else:
        pairs = labelled_scores(tx, basis, random=True)
        checked = [
            Checked(one.confidence or 0.0, one.would_pass != label.random_passed) for label, one in pairs
        ]
        warnings = dated_labels(scores, [score for _, score in pairs])
        if unused := labels.total(tx, rule_id) - len(pairs):
            warnings.append(
                f"Labels left out: {unused:,}. Only random ones count, "
                "on scores of the present question and model."
            )

    confidences = Counter(score.confidence or 0.0 for score in scores)
    # An unreliable answer has a confidence of 0 and stays unsure even under a gate of 0, so none is offered.
    usable = [one for one in checked if one.confidence > 0]
    result = calibrate(usable, confidences, target_error=goal.target_error, delta=goal.delta)
    needed, keepable = result.labels_needed, len(scores) - confidences[0.0]
    if needed and keepable:
        needed = math.ceil(needed * len(scores) / keepable)
    result = replace(result, labels=len(checked), labels_needed=needed)
    explanation = result.explanation
    if not keepable and not usable and len(scores) >= _NEVER_SURE:
        result = replace(result, outcome="error_too_high", labels_needed=None)
        explanation = "No gate can be certified: every verdict of this judge has a confidence of 0."
    explanation += " " + promise(goal, second.revision.rule.name if second else None, result.confidence)
    cost = escalation_cost(tx, catalog, rule_id)
    return Certificate(goal, result, explanation.strip(), basis, second, cost, gaps(tx, basis) + warnings)


def require_gate(basis: Basis) -> None:
    if not basis.decides:
        problem = f"{basis.revision.rule.name!r} asks a chat judge, which has no confidence to gate"
        raise Invalid("", problem, "Calibrate a rule that asks a decision judge.")
    basis.require_passing()


def promise(goal: Goal, dependent: str | None, gate: float | None) -> str:
    """What a certified gate does and does not promise. `dependent` is a rule's name."""
    caveat = (
        f"This bounds disagreement with {dependent!r}, not error: judges share mistakes." if dependent else ""
    )
    if gate is None:
        return caveat
    fault = "disagree" if dependent else "are wrong"
    return (
        f"With probability {(1 - goal.delta) * 100:.10g}%, at most {goal.target_error * 100:g}% of the "
        f"verdicts that it keeps {fault}. That says nothing of escalated ones. {caveat}"
    ).strip()


def apply_gate(editor: Editor, certificate: Certificate) -> None:
    """Changes nothing of the rule but its gate, and starts the watch afresh."""
    result, basis, second, goal = (
        certificate.calibration,
        certificate.basis,
        certificate.second,
        certificate.goal,
    )
    assert result.confidence is not None and result.coverage is not None and result.error_bound is not None
    current = basis_of(editor.tx, editor.runtime, basis.revision.rule.id, editor.catalog)
    if (current.question, current.model) != (basis.question, basis.model):
        raise Conflict("The rule's question or model changed during the calibration. Calibrate again.")
    rule, template = current.revision.rule, current.revision.template
    params = dict(rule.model_params or {})
    # A rule's decision takes the place of its template's whole, so it must carry the rest of that one.
    decision = params.get("decision")
    if decision in (None, ""):
        decision = (template.model_params or {}).get("decision")
    params["decision"] = {**(decision or {}), "confidence": result.confidence}
    editor.save_rule(replace(rule, model_params=params))
    row = CalibrationRow(
        rule_id=rule.id,
        applied_at=editor.now,
        against=goal.against,
        target_error=goal.target_error,
        delta=goal.delta,
        confidence=result.confidence,
        coverage=result.coverage,
        error_bound=result.error_bound,
        labels=result.labels,
        question=basis.question,
        model=basis.model,
        dependent_id=second.revision.rule.id if second else "",
        dependent_question=second.question if second else "",
        dependent_model=second.model if second else "",
        audits="",
        earlier_audits=0,
        read_at=editor.now,
        read_serial=0,
        drift="",
        stale="",
    )
    calibrations.put(editor.tx, row)
