"""What a test came to: the counts as they grow row by row, and the report that is made of them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from pydantic import Field

from rules_engine.schemas.reports import (
    Bounds,
    CriterionCounts,
    CriterionReport,
    FailingRow,
    Fate,
    FateCounts,
    Report,
    Status,
    ThresholdReport,
    rows_of,
)
from rules_engine.stats.intervals import Sums, mean_interval, proportion_interval
from rules_engine.suites.criteria import Criterion
from rules_engine.suites.definition import Definition, Threshold
from rules_engine.suites.judging import ChosenJudge

WORST_ROWS = 5
#: Unrounded, the mean of a hundred times 0.95 misses a threshold of 0.95.
_MEAN_DIGITS = 9


@dataclass(frozen=True, slots=True)
class Judgement:
    """What became of one criterion on one row."""

    fate: Fate
    #: The probability of a 1, or the point on the scale.
    answer: float | None = None
    reason: str = ""
    truncated: bool = False

    @classmethod
    def unanswered(cls, status: str, reason: str) -> "Judgement":
        """For an evaluation that ended with this status, and no score."""
        fates: dict[str, Fate] = {"error": "failed", "declined": "declined"}
        return cls(fates.get(status, "skipped"), reason=reason)


class CriterionSums(CriterionCounts):
    total: float = 0.0
    squares: float = 0.0

    def add(self, criterion: Criterion, answer: float, row: str, excerpt: str) -> None:
        verdict = criterion.verdict(answer)
        self.total += verdict
        self.squares += verdict * verdict
        if criterion.passes(answer):
            self.passed += 1
            return
        sign = 1 if criterion.passes_above else -1
        rows = [*self.worst, FailingRow(row=row, answer=answer, excerpt=excerpt)]
        # Ties go by place, so that the order in which replies came plays no part.
        self.worst = sorted(rows, key=lambda bad: (sign * bad.answer, len(bad.row), bad.row))[:WORST_ROWS]


class RowCounts(FateCounts):
    """A row counts under each fate that any of its criteria had."""

    criteria: list[CriterionSums] = Field(default_factory=list)
    #: The rows that there were, and those of them that the sample took.
    rows: int = 0
    sampled: int = 0
    truncated: int = 0
    #: The first reason for each fate.
    reasons: dict[str, str] = Field(default_factory=dict)
    cost_usd: float | None = None

    def add(self, test: Definition, row: str, judgements: Sequence[Judgement], excerpt: str = "") -> None:
        self.criteria = self.criteria or [CriterionSums() for _ in test.criteria]
        for fate in {judgement.fate for judgement in judgements}:
            self.count(fate)
        self.truncated += any(judgement.truncated for judgement in judgements)
        for criterion, sums, judgement in zip(test.criteria, self.criteria, judgements, strict=True):
            sums.count(judgement.fate)
            if judgement.answer is None:
                self.reasons.setdefault(judgement.fate, f"{judgement.reason.rstrip('.')} ({row}).")
            else:
                sums.add(criterion, judgement.answer, row, excerpt)

    def spend(self, cost_usd: float | None) -> None:
        if cost_usd is not None:
            self.cost_usd = (self.cost_usd or 0.0) + cost_usd


def report_of(test: Definition, counts: RowCounts, chosen: ChosenJudge, environ: Mapping[str, str]) -> Report:
    """The measurements, their intervals and the status that the counts come to."""
    all_sums = counts.criteria or [CriterionSums() for _ in test.criteria]
    measurements, intervals = {}, {}
    for position, (criterion, sums) in enumerate(zip(test.criteria, all_sums, strict=True)):
        rate = mean = proportion_interval(sums.passed, sums.judged)
        if criterion.kind == "score":
            mean = mean_interval(
                Sums(sums.judged, sums.total, sums.squares), criterion.lowest, criterion.highest
            )
        for name, found in ((f"criteria{position}PassRate", rate), (f"criteria{position}MeanScore", mean)):
            if found:
                measurements[name] = found.value if found is rate else round(found.value, _MEAN_DIGITS)
                intervals[name] = Bounds(low=found.low, high=found.high)
    status, message = _status(test, counts, measurements)
    if chosen.connection is None and not counts.sampled:
        message = chosen.description
    least_judged = min(all_sums[threshold.position].judged for threshold in test.thresholds)
    report = Report(
        name=test.name,
        status=status,
        status_message=message,
        **counts.model_dump(include={*FateCounts.model_fields, "rows", "sampled"}),
        coverage=least_judged / counts.sampled if measurements else None,
        measurements=measurements,
        intervals=intervals,
        thresholds=[
            ThresholdReport(**asdict(threshold), holds=threshold.holds_in(measurements))
            for threshold in test.thresholds
        ],
        criteria=[
            CriterionReport(name=criterion.label, key=criterion.key, kind=criterion.kind, **sums.model_dump())
            for criterion, sums in zip(test.criteria, all_sums, strict=True)
        ],
        judge=chosen.used(test, environ),
        cost_usd=counts.cost_usd,
        notes=_left_out(counts, status),
        warnings=[*test.warnings, *chosen.warnings(test)],
    )
    if report.coverage_warning:
        report.warnings.append(report.coverage_warning)
    return report


def _status(test: Definition, counts: RowCounts, measurements: dict[str, float]) -> tuple[Status, str]:
    if not counts.sampled:
        return "skipped", "The sample took no row." if counts.rows else "There was nothing to judge."
    if (judged := counts.judged) + counts.failed < test.min_sample:
        return "skipped", f"Only {rows_of(judged)} got a verdict, and minSample is {test.min_sample:,}."
    measured = [threshold for threshold in test.thresholds if threshold.measurement in measurements]
    if missed := [threshold for threshold in measured if not _could_hold(test, threshold, counts)]:
        message = _comparisons(test, missed, measurements)
        if counts.failed:
            message += f" The judge failed on {rows_of(counts.failed)}, which could not change that."
        return "failing", message
    if counts.failed:
        counted = f"{counts.failed:,} of {rows_of(counts.sampled)}"
        return "error", f"The judge failed on {counted}: {counts.reasons['failed']}"
    for threshold in test.thresholds:
        if threshold.measurement not in measurements:
            fate = "declined" if counts.criteria[threshold.position].declined else "skipped"
            label = test.criteria[threshold.position].label
            return "error", f"No row was judged on {label}. The first was {fate}: {counts.reasons[fate]}"
    return "passing", _comparisons(test, test.thresholds, measurements)


def _could_hold(test: Definition, threshold: Threshold, counts: RowCounts) -> bool:
    """Whether any answers for the rows on which the judge failed would meet the threshold."""
    criterion, sums = test.criteria[threshold.position], counts.criteria[threshold.position]
    rows = counts.sampled - sums.declined - sums.skipped if counts.failed else sums.judged
    unanswered = rows - sums.judged
    if criterion.kind == "score" and threshold.measurement.endswith("MeanScore"):
        ends = (criterion.lowest, criterion.highest)
        low, high = (round((sums.total + unanswered * end) / rows, _MEAN_DIGITS) for end in ends)
    else:
        low, high = sums.passed / rows, (sums.passed + unanswered) / rows
    return threshold.holds(low) or threshold.holds(high) or low < threshold.value < high


def _comparisons(test: Definition, thresholds: Sequence[Threshold], measurements: dict[str, float]) -> str:
    return " ".join(_compared(test, each, measurements[each.measurement]) for each in thresholds)


def _compared(test: Definition, threshold: Threshold, measured: float) -> str:
    label, name = test.criteria[threshold.position].label, threshold.measurement
    subject = name if name.startswith(label) else f"{name} ({label})"
    comparison = "exactly" if threshold.operator == "is" else threshold.operator
    return f"{subject} is {measured:g}, and must be {comparison} {threshold.value:g}."


def _left_out(counts: RowCounts, status: Status) -> list[str]:
    """Notes on the rows that were not judged whole. An error's own message covers those that failed."""
    found = [
        f"Left out as {fate}: {rows_of(count)}. The first: {counts.reasons[fate]}"
        for fate in ("declined", "skipped", "failed")
        if (count := getattr(counts, fate)) and counts.judged and (fate != "failed" or status != "error")
    ]
    if counts.truncated:
        found.append(f"The judge saw only part of {rows_of(counts.truncated)}.")
    return found
