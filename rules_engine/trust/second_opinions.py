"""A dependent judge's answers as second opinions, each with its chance of having been asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from rules_engine.errors import Invalid
from rules_engine.rules.rule import Rule
from rules_engine.rules.sampling import draw
from rules_engine.stats.audits import SecondOpinion, survives
from rules_engine.store import judged
from rules_engine.store.catalog import Catalog
from rules_engine.store.sql import Tx
from rules_engine.store.tables.results import Score
from rules_engine.trust.basis import Basis
from rules_engine.trust.costs import totals
from rules_engine.trust.estimates import unanswered

#: A calibration reads this many of the dependent's newest scores.
MAX_OPINIONS = 10_000


@dataclass(frozen=True, slots=True)
class Opinions:
    """Second opinions that are a uniform draw from the verdicts judged under the same rates."""

    #: Each of the first judge's scores, and whether the second judge disagreed with it.
    checked: list[tuple[Score, bool]]
    #: When the chance of being drawn changed, oldest first.
    changes: list[float]
    #: What they leave out.
    warnings: list[str]


def second_judges(catalog: Catalog, rule_id: str) -> list[Rule]:
    """With another parent too, a dependent's chance of seeing a target is not known."""
    return [rule for rule in catalog.chains.dependents(rule_id) if rule.parents == (rule_id,)]


def second_judge(catalog: Catalog, rule_id: str, wanted: str | None) -> Rule:
    able = second_judges(catalog, rule_id)
    if not able:
        remedy = "Add a rule that depends on it alone and set auditRate, or calibrate against labels."
        raise Invalid("against", "no rule depends on this one alone", remedy)
    named = [rule for rule in able if rule.id == wanted or not wanted]
    if len(named) != 1:
        problem = (
            "is not a rule that depends on this one alone" if wanted else "several rules depend on this one"
        )
        options = ", ".join(f"{rule.id} ({rule.name})" for rule in able)
        raise Invalid("dependentRuleId", problem, f"Name one of: {options}.")
    return named[0]


def paired(tx: Tx, first: Basis, second: Basis, answers: Sequence[Score]) -> list[tuple[Score, Score]]:
    """Each of the dependent's scores after the first judge's score that led to it, in the same order."""
    answers = [one for one in answers if second.population.holds(one) and one.would_pass is not None]
    scores = judged.of_targets(tx, first.population.rule_id, [one.target for one in answers])
    return [
        (score, answer)
        for answer in answers
        if (score := scores.get(answer.target))
        and first.population.holds(score)
        and answer.origin == ("escalation" if score.unsure else "audit")
    ]


def second_opinions(tx: Tx, first: Basis, second: Basis) -> Opinions:
    rule, dependent = first.revision.rule, second.revision.rule
    answers = judged.newest(tx, dependent.id, MAX_OPINIONS)
    # Audits wait behind escalations, so only a stretch in which both were answered is a fair sample.
    since = answers[-1].created_at if len(answers) == MAX_OPINIONS else 0.0
    until = judged.waiting_since(tx, dependent.id)
    checked = []
    for score, answer in paired(tx, first, second, answers):
        then = second.revision_at(score.created_at).rule
        if score.created_at < since or (until and score.created_at >= until) or then.parents != (rule.id,):
            continue
        audit_rate = first.history[score.revision or 0].rule.audit_rate
        opinion = SecondOpinion(
            confidence=score.confidence or 0.0,
            disagreed=score.would_pass != answer.would_pass,
            chance=then.sampling_rate if score.unsure else audit_rate,
            least_chance=min(then.sampling_rate, audit_rate),
            draw=draw(score.target, f"thin:{rule.id}"),
        )
        if survives(opinion):
            checked.append((score, opinion.disagreed))
    changes = [since, second.population.since, *_rate_changes(first), *_rate_changes(second)]

    warnings = []
    if not rule.audit_rate:
        warnings.append("auditRate is 0. Nothing that is judged without audits can count towards the bound.")
    if until:
        warnings.append(f"{dependent.name!r} has work waiting. Only verdicts from before that are counted.")
    if second.revision.filters and dependent.filters != rule.filters:
        warnings.append(f"The bound covers only what passes the filters of {dependent.name!r}.")
    if lost := unanswered(totals(tx, dependent.id, max(since, first.population.since))):
        warnings.append(
            f"{dependent.name!r} left some unanswered: {lost}. The bound assumes those are typical."
        )
    return Opinions(checked, sorted([*changes, until] if until else changes), warnings)


def _rate_changes(basis: Basis) -> list[float]:
    """When the rule's audit rate or sampling rate changed, or it was paused or resumed."""
    rates = [
        (past.started_at, (past.rule.audit_rate, past.rule.sampling_rate, past.rule.enabled))
        for past in basis.history.values()
    ]
    return [at for (_, before), (at, after) in pairwise(rates) if before != after]
