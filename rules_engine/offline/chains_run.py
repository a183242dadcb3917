"""Running production's chains on a dataset and on its baseline, and deciding whether a release may go."""

from bisect import insort
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from rules_engine.errors import Invalid
from rules_engine.formats import clip, percent
from rules_engine.judges import kinds
from rules_engine.offline.answer_cache import AnswerCache
from rules_engine.offline.dataset_run import DatasetRule, DatasetRun, RowResult
from rules_engine.offline.datasets.dataset import Dataset
from rules_engine.offline.datasets.row import Row
from rules_engine.offline.row_subject import RowSubject
from rules_engine.rules.chain import Chains, chain_verdict
from rules_engine.schemas.evals import Baseline, EvalReport, RuleReport
from rules_engine.schemas.reports import rows_of
from rules_engine.spans.text import as_text
from rules_engine.stats.intervals import proportion_interval, require_share
from rules_engine.stats.paired import compare_paired

_ROWS_SHOWN = 10


@dataclass(frozen=True, slots=True)
class ReleaseGate:
    min_pass_rate: float | None = None
    #: The share of the rows that must pass or fail.
    min_coverage: float = 0.9

    def __post_init__(self) -> None:
        require_share("min_pass_rate", self.min_pass_rate or 0.0)
        require_share("min_coverage", self.min_coverage)


@dataclass(slots=True)
class Tally:
    """What one chain made of one dataset."""

    #: By each row's key, or its place, for the rows that passed or failed.
    passed: dict[str, bool] = field(default_factory=dict)
    #: The failing rows that come first, with their positions.
    failures: list[tuple[int, str]] = field(default_factory=list)
    #: The rows without a verdict, by why, with the first one's reason.
    left_out: Counter[str] = field(default_factory=Counter)
    reasons: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class _KeyedRow(RowSubject):
    position: int = 0
    key: str = ""


class ChainsRun:
    """Every chain on one dataset. Rows are streamed: only each one's key and verdicts are kept."""

    def __init__(self, name: str, dataset: Dataset, key: str, engine: DatasetRun) -> None:
        """Raises `Invalid` for a key that is blank or repeated."""
        self.name, self.size, self.engine = name, dataset.size, engine
        self._dataset, self._key = dataset, key
        #: Where each key is.
        self.places: dict[str, str] = {}
        for subject in self._subjects() if key else ():
            where = f"{dataset.path}, {subject.row.place}"
            if not subject.key:
                raise Invalid(where, f"the key {key} is blank", "Give every row one.")
            if self.places.setdefault(subject.key, subject.row.place) != subject.row.place:
                problem = f"the key {subject.key[:100]!r} is also that of {self.places[subject.key]}"
                raise Invalid(where, problem, "Name a column that differs in every row.")

    def check_pairs_with(self, other: "ChainsRun") -> None:
        """Raises `Invalid` unless the baseline has the same rows."""
        if not self._key and self.size != other.size:
            problem = f"has {rows_of(other.size)}, and {self._dataset.path} has {self.size:,}"
            raise Invalid(str(other._dataset.path), problem, "Without a key, rows pair by position.")
        for has, lacks in ((self, other), (other, self)):
            if alone := [key for key in has.places if key not in lacks.places]:
                problem = (
                    f"lacks {rows_of(len(alone))} of {has._dataset.path}, such as the key {alone[0][:100]!r}"
                )
                raise Invalid(str(lacks._dataset.path), problem, "Run both versions on the same inputs.")

    async def report(self, cache: AnswerCache | None, on_row: Callable[[], None]) -> dict[str, Tally]:
        """The tally of each chain, by its first rule's id."""
        rules = [each.revision.rule for each in self.engine.rules]
        depths = {rule.id: Chains(rules).depths(rule.id) for rule in rules if not rule.parents}
        tallies = {rule_id: Tally() for rule_id in depths}

        def record(subject: _KeyedRow, results: Mapping[str, RowResult]) -> None:
            for rule_id, chain in depths.items():
                _count(
                    tallies[rule_id],
                    subject,
                    chain,
                    {key: each for key, each in results.items() if key in chain},
                )
            on_row()

        await self.engine.judge(self._subjects(), record, cache)
        for tally in tallies.values() if self.engine.done < self.size else ():
            tally.left_out["error"] += self.size - self.engine.done
            tally.reasons["error"] = self.engine.stop_reason or "the file changed while it was read"
        return tallies

    def _subjects(self) -> Iterator[_KeyedRow]:
        for position, row in enumerate(self._dataset.rows(), 1):
            subject = _KeyedRow.of(row)
            key = subject.row.value(self._key) if self._key else f"row {position}"
            yield replace(subject, position=position, key="" if key is None else as_text(key).strip())


def needed_columns(rules: Sequence[DatasetRule], key: str) -> list[str]:
    """The variables without which a rule could judge no row."""
    names = [key] if key else []
    for rule in rules:
        revision, blank = rule.revision, RowSubject.of(Row("", {}))
        missing = kinds.prepare(revision, blank, rule.connection, {}).missing
        # A check that needs nothing would pass every row of a file that has none of its columns.
        names += missing or list(revision.sources)[: revision.built_in == "check"]
    return list(dict.fromkeys(names))


def eval_report(
    runs: Sequence[ChainsRun], tallies: Sequence[Mapping[str, Tally]], gate: ReleaseGate
) -> EvalReport:
    """The report, from the run on the data and then, if there is one, the run on the baseline."""
    names = {each.revision.rule.id: each.revision.rule.name for each in runs[0].engine.rules}
    costs = [run.engine.cost_usd for run in runs if run.engine.cost_usd is not None]
    reports = [
        _rule_report(names[key], runs[0].size, [each[key] for each in tallies], gate) for key in tallies[0]
    ]
    return EvalReport(rules=reports, cost_usd=sum(costs) if costs else None)


def _count(
    tally: Tally, subject: _KeyedRow, depths: Mapping[str, int], results: Mapping[str, RowResult]
) -> None:
    verdicts = {
        key: each.verdict for key, each in results.items() if each.verdict and not each.verdict.unsure
    }
    passed, decider = chain_verdict(depths, {key: verdict.would_pass for key, verdict in verdicts.items()})
    if broken := next((each for each in results.values() if each.status == "error"), None):
        status, reason = "error", broken.reason
    elif passed is None or decider is None:
        last = list(results.values())[-1]
        status, reason = "undecided" if last.verdict else last.status, last.reason or "no judge was sure"
    else:
        tally.passed[subject.key] = passed
        if not passed:
            comment = verdicts[decider].comment
            why = "" if comment in ("", "yes", "no") else f" ({clip(' '.join(comment.split()), 200)})"
            insort(
                tally.failures, (subject.position, f"{subject.row.place}: {results[decider].excerpt}{why}")
            )
            del tally.failures[_ROWS_SHOWN:]
        return
    tally.left_out[status] += 1
    tally.reasons.setdefault(status, f"{subject.row.place}: {reason}")


def _rule_report(name: str, rows: int, tallies: Sequence[Tally], gate: ReleaseGate) -> RuleReport:
    own, judged = tallies[0], len(tallies[0].passed)
    rate = proportion_interval(passes := sum(own.passed.values()), judged)
    baseline = _baseline(own, tallies[1]) if tallies[1:] else None
    errors = sum(tally.left_out["error"] for tally in tallies)
    covered = len(own.passed.keys() & tallies[-1].passed.keys())
    faults = []
    # It fails only if it would have, whatever the rows on which the judge failed had come to.
    at_best = (passes + own.left_out["error"]) / max(judged + own.left_out["error"], 1)
    if rate and gate.min_pass_rate is not None and at_best < gate.min_pass_rate:
        faults.append(f"That is under {percent(gate.min_pass_rate)}.")
    if baseline and baseline.high is not None and baseline.high < 0:
        faults.append("It is worse than the baseline, with 95% confidence.")
    if not errors and (covered < gate.min_coverage * rows - 1e-9 or not covered):
        both = " in both versions" if baseline else ""
        faults.append(
            f"Only {covered:,} of {rows_of(rows)} got a verdict{both}, under {percent(gate.min_coverage)}."
        )
    said = (
        [f"{percent(rate.value)} of {rows_of(judged)} pass ({percent(rate.low)} to {percent(rate.high)})."]
        if rate
        else []
    )
    if errors:
        reason = next(tally.reasons["error"] for tally in tallies if tally.left_out["error"])
        said.append(f"The judge failed on {rows_of(errors)}: {reason.rstrip('.')}.")
    return RuleReport(
        name=name,
        status="failing" if faults else "error" if errors else "passing",
        message=" ".join(said + faults),
        rows=rows,
        judged=judged,
        pass_rate=rate.value if rate else None,
        low=rate.low if rate else None,
        high=rate.high if rate else None,
        baseline=baseline,
        failures=[line for _, line in own.failures],
        notes=[
            f"{rows_of(own.left_out[why])} {why}, such as {reason}"
            for why, reason in own.reasons.items()
            if why != "error"
        ],
    )


def _baseline(new: Tally, old: Tally) -> Baseline:
    shared = [key for key in new.passed if key in old.passed]
    fixed = sum(new.passed[key] > old.passed[key] for key in shared)
    broken = sorted(
        (key for key in shared if new.passed[key] < old.passed[key]), key=lambda key: (len(key), key)
    )
    change = compare_paired(fixed, len(broken), len(shared)) if shared else None
    return Baseline(
        pass_rate=fmean(old.passed.values()) if old.passed else None,
        difference=change.difference if change else None,
        low=change.low if change else None,
        high=change.high if change else None,
        fixed=fixed,
        broken=len(broken),
        broken_rows=broken[:_ROWS_SHOWN],
    )


def paired_runs(datasets: Sequence[Dataset], key: str, engine: Callable[[], DatasetRun]) -> list[ChainsRun]:
    """The run on the data, and that on any baseline. Raises `Invalid` where their rows cannot be paired."""
    runs = [ChainsRun(dataset.path.name, dataset, key, engine()) for dataset in datasets]
    for baseline in runs[1:]:
        runs[0].check_pairs_with(baseline)
    return runs
