"""Certifying a rule's gate from what is stored, and applying it."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from rules_engine.config.editing import Editor
from rules_engine.errors import Conflict, Invalid
from rules_engine.pipeline.runtime import Runtime
from rules_engine.rules.sampling import draw
from rules_engine.stats.calibration import Calibration, Checked
from rules_engine.stats.even_gate import Dated, EvenCalibration, calibrate_evenly, even_labels, gate_periods
from rules_engine.stats.periods import Drawn
from rules_engine.store import calibrations, judged, labels
from rules_engine.store.sql import Tx
from rules_engine.store.tables.results import Score
from rules_engine.store.tables.trust import CalibrationRow
from rules_engine.trust.basis import Basis, basis_of, labelled_scores
from rules_engine.trust.costs import escalation_cost
from rules_engine.trust.estimates import gaps
from rules_engine.trust.labelling import oldest_drawable
from rules_engine.trust.periods import Covered, as_utc, covered_by, draws_of, periods_of, uneven_labels
from rules_engine.trust.second_opinions import second_judge, second_opinions

Against = Literal["labels", "dependent"]

#: This many verdicts without confidence, and none with, show that the judge gives none.
_NEVER_SURE = 10


@dataclass(frozen=True, slots=True)
class Goal:
    target_error: float
    delta: float
    against: Against
    dependent_id: str | None = None
    #: Only targets from this time on count.
    start: float | None = None


@dataclass(frozen=True, slots=True)
class Certificate:
    """A calibration, which may have certified nothing, with all that it rests on."""

    goal: Goal
    calibration: Calibration
    #: How many of its labels were left once every period had its fair share.
    even_labels: int
    #: The scores that it speaks for. None unless it certified a gate.
    covered: Covered | None
    explanation: str
    basis: Basis
    #: The dependent rule that it was made against.
    second: Basis | None
    #: In dollars for each unsure verdict. None when unknown.
    escalation_cost: float | None
    warnings: list[str]


@dataclass(frozen=True, slots=True)
class _Evidence:
    """Randomly drawn verdicts, checked against labels or against a second judge."""

    noun: str
    #: Each score, and whether it is wrong.
    checked: list[tuple[Score, bool]]
    drawn: list[Drawn]
    #: When the chance of being drawn changed, apart from the sittings in `drawn`.
    changes: list[float]
    #: Scores that were written before this cannot be checked any more.
    horizon: float
    warnings: list[str]


def certify(tx: Tx, runtime: Runtime, rule_id: str, goal: Goal) -> Certificate:
    catalog, basis = runtime.catalogs.load(tx), basis_of(tx, runtime, rule_id).during(goal.start, None)
    require_gate(basis)
    second = None
    if goal.dependent_id and goal.against != "dependent":
        raise Invalid("dependentRuleId", "has no use against labels", "Set against to dependent.")
    if goal.against == "dependent":
        second = basis_of(tx, runtime, second_judge(catalog, rule_id, goal.dependent_id).id)
        second.require_passing()
    evidence = _from_audits(tx, basis, second) if second else _from_labels(tx, runtime, basis)
    scores, _ = judged.sample(tx, basis.population)

    # Old scores that have too few labels, and can get no more, must not stand in the way for ever.
    splits = {
        since: periods_of(scores, evidence.drawn, since, evidence.changes)
        for since in (0.0, evidence.horizon)
    }
    since = max(splits, key=lambda since: even_labels(gate_periods(splits[since])))
    dated = [
        Dated(
            score.created_at, draw(score.target, f"even:{rule_id}"), Checked(score.confidence or 0.0, wrong)
        )
        for score, wrong in evidence.checked
        if score.created_at >= since
    ]
    confidences = Counter(score.confidence or 0.0 for score in scores)
    found = calibrate_evenly(
        splits[since], dated, confidences, target_error=goal.target_error, delta=goal.delta
    )
    result, explanation = _explained(found, scores)
    covered = covered_by(found.periods, scores, since) if result.confidence is not None else None
    explanation += " " + promise(goal, second.revision.rule.name if second else None, result.confidence)
    uneven = uneven_labels(splits[since], evidence.noun)
    if covered and covered.partial:
        uneven.append(f"The certificate rests on only {covered}, and holds for traffic like theirs.")
    return Certificate(
        goal=goal,
        calibration=replace(result, labels=len(evidence.checked)),
        even_labels=result.labels,
        covered=covered,
        explanation=explanation.strip(),
        basis=basis,
        second=second,
        escalation_cost=escalation_cost(tx, catalog, rule_id),
        warnings=gaps(tx, basis) + evidence.warnings + uneven,
    )


def _from_labels(tx: Tx, runtime: Runtime, basis: Basis) -> _Evidence:
    pairs, warnings = labelled_scores(tx, basis, random=True), []
    if unused := labels.total(tx, basis.population.rule_id) - len(pairs):
        warnings.append(
            f"Labels left out: {unused:,}. Only random ones count, "
            "on the scored round, under the present question, filters and model."
        )
    checked = [(score, score.would_pass != label.random_passed) for label, score in pairs]
    return _Evidence("random label", checked, draws_of(pairs), [], oldest_drawable(runtime), warnings)


def _from_audits(tx: Tx, basis: Basis, second: Basis) -> _Evidence:
    """Audits are drawn as the scores come, so they all count as one sitting that never ends."""
    opinions = second_opinions(tx, basis, second)
    drawn = [Drawn(score.created_at, math.inf) for score, _ in opinions.checked]
    newest = max((score.created_at for score, _ in opinions.checked), default=0.0)
    horizon = max((change for change in opinions.changes if change <= newest), default=0.0)
    return _Evidence("second opinion", opinions.checked, drawn, opinions.changes, horizon, opinions.warnings)


def _explained(found: EvenCalibration, scores: Sequence[Score]) -> tuple[Calibration, str]:
    """The calibration, and its outcome in words."""
    result = found.calibration
    if recent := found.worsened:
        return result, (
            f"No gate can be certified: the judge has got worse. Of the newest {recent.labels:,} sure "
            f"verdicts that were checked, from {as_utc(recent.since)} on, {recent.wrong:,} failed the "
            "check. Calibrate with a start from which the traffic is as it is today."
        )
    if len(scores) >= _NEVER_SURE and not result.curve and not any(score.confidence for score in scores):
        never = replace(result, outcome="error_too_high", labels_needed=None)
        return never, "No gate can be certified: every verdict of this judge has a confidence of 0."
    return result, result.explanation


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
    if (current.question, current.model) != (basis.question, basis.model) or current.traffic_changed(
        basis.revision.started_at
    ):
        raise Conflict(
            "The rule's question, filters or model changed during the calibration. Calibrate again."
        )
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
