"""Routes for a rule's corrected pass rate, and for its agreement with labels."""

from dataclasses import asdict
from datetime import datetime

from fastapi import APIRouter

from rules_engine.errors import Invalid
from rules_engine.schemas.base import Reply, epoch, moment
from rules_engine.stats.agreement import Agreement
from rules_engine.stats.estimate import FEWEST_LABELS
from rules_engine.stats.intervals import Interval
from rules_engine.store.sql import Tx
from rules_engine.trust.basis import basis_of
from rules_engine.trust.costs import cascade
from rules_engine.trust.estimates import other_agreement, pass_rates, random_agreement
from rules_engine.trust.periods import Covered
from rules_engine.web.parameters import App

router = APIRouter(prefix="/evaluation-rules/{rule_id}", tags=["Trust"])


class Rate(Reply):
    """With its 95% interval. All three are null when there is nothing to count."""

    rate: float | None
    low: float | None
    high: float | None

    @classmethod
    def of(cls, interval: Interval | None) -> "Rate":
        if interval is None:
            return cls(rate=None, low=None, high=None)
        return cls(rate=interval.value, low=interval.low, high=interval.high)


class CoveredOut(Reply):
    """The scores that a figure speaks for: when the first and last were written, and their share of all."""

    start: datetime
    end: datetime
    share: float

    @classmethod
    def of(cls, covered: Covered | None) -> "CoveredOut | None":
        return (
            cls(start=moment(covered.start), end=moment(covered.end), share=covered.share)
            if covered
            else None
        )


class CascadeOut(Reply):
    judged: int
    escalated: int
    last_rule_ids: list[str]
    #: Of the whole chain, audits included. Null when a call had no price.
    cost_usd: float | None
    #: An estimate of sending all that was judged to the last judge instead.
    last_judge_cost_usd: float | None


class EstimateOut(Reply):
    rule_id: str
    #: The model whose scores are counted.
    model: str
    #: Of the rule's sure verdicts.
    judged: Rate
    unsure_share: float | None
    #: Of the scores in `covers`, sure or not. Null until `labelsNeeded` is 0.
    corrected: Rate | None
    #: Periods with no random label are left out, such as the time since the last one was given.
    covers: CoveredOut | None
    labels_only: Rate | None
    #: How many times the labels it would take, without the judge, to be as precise.
    label_multiple: float | None
    labels: int
    labels_needed: int
    #: The scores that were read. With `sampled`, they are a uniform sample of more.
    scores: int
    sampled: bool
    warnings: list[str]
    #: Null unless other rules depend on this one.
    cascade: CascadeOut | None


class ConfusionOut(Reply):
    true_pass: int
    #: The judge passed it, and the label fails it.
    false_pass: int
    true_fail: int
    false_fail: int
    #: The judge was unsure, and the label passes it.
    unsure_pass: int
    unsure_fail: int


class BinOut(Reply):
    low: float
    high: float
    labels: int
    #: The judge's mean chance of a pass, and the share that the labels pass.
    predicted: float
    observed: Rate


class Compared(Reply):
    labels: int
    #: Of the sure verdicts.
    agreement: Rate
    confusion: ConfusionOut
    reliability: list[BinOut]

    @classmethod
    def of(cls, found: Agreement) -> "Compared":
        bins = [
            BinOut(
                low=one.low,
                high=one.high,
                labels=one.labels,
                predicted=one.predicted,
                observed=Rate.of(one.observed),
            )
            for one in found.reliability
        ]
        confusion = ConfusionOut(**asdict(found.confusion))
        return cls(labels=found.labels, agreement=Rate.of(found.rate), confusion=confusion, reliability=bins)


class AgreementOut(Reply):
    rule_id: str
    model: str
    random: Compared
    #: Labels that were not drawn at random. They say nothing of the traffic as a whole.
    other: Compared
    #: What the random labels leave out, or say little about.
    warnings: list[str]


@router.get("/estimate")
async def estimate_rule(
    app: App, rule_id: str, start: datetime | None = None, end: datetime | None = None
) -> EstimateOut:
    """The pass rate as judged, and corrected for the judge's errors by the random labels.

    It counts the scores of the present question, filters and answering model: by default, all of them.
    """
    since, until = epoch(start), epoch(end)
    if since is not None and until is not None and since >= until:
        raise Invalid("start", "is not before the end", "Give an earlier start, or a later end.")

    def read(tx: Tx) -> EstimateOut:
        basis = basis_of(tx, app.runtime, rule_id).during(since, until)
        rates = pass_rates(tx, basis)
        estimate, chain = rates.corrected, cascade(tx, app.runtime.catalogs.load(tx), rule_id, since, until)
        return EstimateOut(
            rule_id=rule_id,
            model=basis.model,
            judged=Rate.of(rates.judged),
            corrected=Rate.of(estimate.corrected) if estimate else None,
            covers=CoveredOut.of(rates.covered),
            labels_only=Rate.of(estimate.labels_only) if estimate else None,
            label_multiple=estimate.label_multiple if estimate else None,
            labels_needed=max(0, FEWEST_LABELS - rates.labels),
            cascade=CascadeOut(**asdict(chain)) if chain else None,
            **{
                name: getattr(rates, name)
                for name in ("unsure_share", "labels", "scores", "sampled", "warnings")
            },
        )

    return await app.database.read(read)


@router.get("/agreement")
async def rule_agreement(app: App, rule_id: str) -> AgreementOut:
    """How the judge's answers to the present question compare with the labels."""

    def read(tx: Tx) -> AgreementOut:
        basis = basis_of(tx, app.runtime, rule_id)
        drawn, warnings = random_agreement(tx, basis)
        kinds = {"random": Compared.of(drawn), "other": Compared.of(other_agreement(tx, basis))}
        return AgreementOut(rule_id=rule_id, model=basis.model, warnings=warnings, **kinds)

    return await app.database.read(read)
