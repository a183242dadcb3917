"""What a test came to: the counts as they grow row by row, and the report that is made of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from rules_engine.stats.intervals import Sums, mean_interval, proportion_interval
from rules_engine.suites.criteria import Criterion, CriterionType
from rules_engine.suites.definition import Definition, Threshold
from rules_engine.suites.judging import ChosenJudge, JudgeOrigin

WORST_ROWS = 5
#: A result that rests on a smaller share of the sampled rows gets a warning.
MIN_COVERAGE = 0.9
#: Unrounded, the mean of a hundred times 0.95 misses a threshold of 0.95.
_MEAN_DIGITS = 9

Status = Literal["running", "passing", "failing", "skipped", "error"]
Fate = Literal["judged", "declined", "skipped", "failed"]


@dataclass(frozen=True, slots=True)
class Judgement:
    """What became of one criterion on one row."""

    fate: Fate
    #: The probability of a 1, or the point on the scale.
    answer: float | None = None
    reason: str = ""
    truncated: bool = False


class Document(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True)


class FailingRow(Document):
    #: Such as "line 12" in a dataset. For a span, its trace id and span id with a slash between.
    row: str
    answer: float
    excerpt: str = ""


class FateCounts(Document):
    judged: int = 0
    declined: int = 0
    #: A value that a criterion names was missing or blank.
    skipped: int = 0
    #: The judge gave no usable reply.
    failed: int = 0

    def count(self, fate: Fate) -> None:
        setattr(self, fate, getattr(self, fate) + 1)


class CriterionCounts(FateCounts):
    passed: int = 0
    #: The failing rows that are furthest from passing.
    worst: list[FailingRow] = Field(default_factory=list)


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
        self.worst = sorted(rows, key=lambda one: (sign * one.answer, len(one.row), one.row))[:WORST_ROWS]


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
        for fate in {one.fate for one in judgements}:
            self.count(fate)
        self.truncated += any(one.truncated for one in judgements)
        for criterion, tally, one in zip(test.criteria, self.criteria, judgements, strict=True):
            tally.count(one.fate)
            if one.answer is None:
                self.reasons.setdefault(one.fate, f"{one.reason.rstrip('.')} ({row}).")
            else:
                tally.add(criterion, one.answer, row, excerpt)

    def spend(self, cost_usd: float | None) -> None:
        if cost_usd is not None:
            self.cost_usd = (self.cost_usd or 0.0) + cost_usd


class Bounds(Document):
    low: float
    high: float


class JudgeUsed(Document):
    source: JudgeOrigin
    description: str
    model: str = ""

    @classmethod
    def of(cls, chosen: ChosenJudge, test: Definition, environ: Mapping[str, str]) -> "JudgeUsed":
        return cls(source=chosen.source, description=chosen.description, model=chosen.model(test, environ))


class CriterionReport(CriterionCounts):
    name: str
    key: str
    kind: CriterionType


class ThresholdReport(Document):
    measurement: str
    operator: str
    value: float
    #: None when there is no measurement.
    holds: bool | None


class Report(FateCounts):
    name: str
    status: Status
    status_message: str
    #: False for what is only listed: another kind of test, or one of another mode.
    run: bool = True
    rows: int = 0
    sampled: int = 0
    #: The least share of the sampled rows that a threshold rests on. None when nothing was measured.
    coverage: float | None = None
    measurements: dict[str, float] = Field(default_factory=dict)
    #: 95%, by measurement.
    intervals: dict[str, Bounds] = Field(default_factory=dict)
    thresholds: list[ThresholdReport] = Field(default_factory=list)
    criteria: list[CriterionReport] = Field(default_factory=list)
    judge: JudgeUsed | None = None
    #: None when no call had a known price.
    cost_usd: float | None = None
    #: Why rows were left out or cut short, with the first of each kind.
    notes: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)

    @property
    def coverage_warning(self) -> str:
        """Empty unless the test passed or failed on too few of its rows."""
        if (
            self.coverage is None
            or self.coverage >= MIN_COVERAGE
            or self.status not in ("passing", "failing")
        ):
            return ""
        judged = f"{round(self.coverage * self.sampled):,} of {rows_of(self.sampled)}"
        return f"Only {judged} got a verdict. A coverage under {MIN_COVERAGE:.0%} says little about the rest."

    def strictly(self) -> "Report":
        """The same report, but failing if it passed on too few of its rows."""
        if self.status != "passing" or not self.coverage_warning:
            return self
        return self.model_copy(update={"status": "failing", "status_message": self.coverage_warning})


def report_of(test: Definition, tally: RowCounts, chosen: ChosenJudge, environ: Mapping[str, str]) -> Report:
    tallies = tally.criteria or [CriterionSums() for _ in test.criteria]
    measurements, intervals = {}, {}
    for position, (criterion, one) in enumerate(zip(test.criteria, tallies, strict=True)):
        rate = mean = proportion_interval(one.passed, one.judged)
        if criterion.kind == "score":
            mean = mean_interval(
                Sums(one.judged, one.total, one.squares), criterion.lowest, criterion.highest
            )
        for name, found in ((f"criteria{position}PassRate", rate), (f"criteria{position}MeanScore", mean)):
            if found:
                measurements[name] = found.value if found is rate else round(found.value, _MEAN_DIGITS)
                intervals[name] = Bounds(low=found.low, high=found.high)
    status, message = _status(test, tally, measurements)
    if chosen.connection is None and not tally.sampled:
        message = chosen.description
    least_judged = min(tallies[threshold.position].judged for threshold in test.thresholds)
    report = Report(
        name=test.name,
        status=status,
        status_message=message,
        **tally.model_dump(include={*FateCounts.model_fields, "rows", "sampled"}),
        coverage=least_judged / tally.sampled if measurements else None,
        measurements=measurements,
        intervals=intervals,
        thresholds=[
            ThresholdReport(
                measurement=one.measurement,
                operator=one.operator,
                value=one.value,
                holds=one.holds(measurements[one.measurement]) if one.measurement in measurements else None,
            )
            for one in test.thresholds
        ],
        criteria=[
            CriterionReport(name=criterion.label, key=criterion.key, kind=criterion.kind, **one.model_dump())
            for criterion, one in zip(test.criteria, tallies, strict=True)
        ],
        judge=JudgeUsed.of(chosen, test, environ),
        cost_usd=tally.cost_usd,
        notes=_left_out(tally, status),
        warnings=[*test.warnings, *chosen.warnings(test)],
    )
    if report.coverage_warning:
        report.warnings.append(report.coverage_warning)
    return report


def _status(test: Definition, tally: RowCounts, measurements: dict[str, float]) -> tuple[Status, str]:
    if not tally.sampled:
        return "skipped", "The sample took no row." if tally.rows else "There was nothing to judge."
    measured = [threshold for threshold in test.thresholds if threshold.measurement in measurements]
    if missed := [threshold for threshold in measured if not _could_hold(test, threshold, tally)]:
        message = _comparisons(test, missed, measurements)
        if tally.failed:
            message += f" The judge failed on {rows_of(tally.failed)}, which could not change that."
        return "failing", message
    if tally.failed:
        counted = f"{tally.failed:,} of {rows_of(tally.sampled)}"
        return "error", f"The judge failed on {counted}: {tally.reasons['failed']}"
    for threshold in test.thresholds:
        if threshold.measurement not in measurements:
            fate = "declined" if tally.criteria[threshold.position].declined else "skipped"
            label = test.criteria[threshold.position].label
            return "error", f"No row was judged on {label}. The first was {fate}: {tally.reasons[fate]}"
    return "passing", _comparisons(test, test.thresholds, measurements)


def _could_hold(test: Definition, threshold: Threshold, tally: RowCounts) -> bool:
    """Whether any answers for the rows on which the judge failed would meet the threshold."""
    criterion, counts = test.criteria[threshold.position], tally.criteria[threshold.position]
    rows = tally.sampled - counts.declined - counts.skipped if tally.failed else counts.judged
    unanswered = rows - counts.judged
    if criterion.kind == "score" and threshold.measurement.endswith("MeanScore"):
        ends = (criterion.lowest, criterion.highest)
        low, high = (round((counts.total + unanswered * end) / rows, _MEAN_DIGITS) for end in ends)
    else:
        low, high = counts.passed / rows, (counts.passed + unanswered) / rows
    return threshold.holds(low) or threshold.holds(high) or low < threshold.value < high


def _comparisons(test: Definition, thresholds: Sequence[Threshold], measurements: dict[str, float]) -> str:
    return " ".join(_compared(test, each, measurements[each.measurement]) for each in thresholds)


def _compared(test: Definition, threshold: Threshold, measured: float) -> str:
    label, name = test.criteria[threshold.position].label, threshold.measurement
    subject = name if name.startswith(label) else f"{name} ({label})"
    comparison = "exactly" if threshold.operator == "is" else threshold.operator
    return f"{subject} is {measured:g}, and must be {comparison} {threshold.value:g}."


def rows_of(count: int) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"


def _left_out(tally: RowCounts, status: Status) -> list[str]:
    """Notes on the rows that were not judged whole. An error's own message covers those that failed."""
    found = [
        f"Left out as {fate}: {rows_of(count)}. The first: {tally.reasons[fate]}"
        for fate in ("declined", "skipped", "failed")
        if (count := getattr(tally, fate)) and tally.judged and (fate != "failed" or status != "error")
    ]
    if tally.truncated:
        found.append(f"The judge saw only part of {rows_of(tally.truncated)}.")
    return found


Tally = RowCounts  # moved
