"""What `spanjudge test` does: checking its input, running each test with progress, and the verdict."""

import asyncio
import json
import os
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from rules_engine.cli.terminal import err, plain, say
from rules_engine.errors import Invalid
from rules_engine.offline.answer_cache import open_cache
from rules_engine.offline.dataset_run import DatasetRun
from rules_engine.offline.datasets.dataset import Dataset
from rules_engine.offline.tests_file import read_tests
from rules_engine.offline.wording import junit, report_lines
from rules_engine.server.settings import load_settings
from rules_engine.store.configuration import StoredConnection
from rules_engine.store.read_only import read_connections
from rules_engine.suites.definition import Definition
from rules_engine.suites.judging import ChosenJudge, choose_judge
from rules_engine.suites.report import Report, RowCounts, report_of, rows_of

_STYLES = {"passing": "bold green", "failing": "bold red", "error": "bold red", "skipped": "bold yellow"}
_LOG_EVERY_SECONDS = 5.0
#: How long calls under way may go on after an interrupt.
_GRACE_SECONDS = 5.0


@dataclass(frozen=True, slots=True)
class Options:
    tests: Path
    data: Path
    connection: str
    database: str | None
    as_json: bool
    junit: Path | None
    strict: bool
    cache: Path
    fresh: bool
    retries: int
    concurrency: int | None
    encoding: str
    header_line: int | None


class _Interrupted(Exception):
    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def gate(options: Options) -> int:
    """Returns the exit code."""
    entries = _prepared(options)
    runs = [entry for entry in entries if isinstance(entry, DatasetRun)]
    try:
        finished = iter(asyncio.run(_run_all(runs, options)) if runs else ())
    except _Interrupted as interrupt:
        _tell("Interrupted. The verdicts so far are kept: run the command again, without --fresh, to go on.")
        return 128 + interrupt.signal_number
    reports = [entry if isinstance(entry, Report) else next(finished) for entry in entries]
    if options.strict:
        reports = [report.strictly() for report in reports]
    if options.as_json:
        print(json.dumps({"tests": [report.model_dump() for report in reports]}, indent=2))
    else:
        _print(reports)
    for report in reports:
        if report.coverage_warning and report.status_message != report.coverage_warning:
            _tell(f"Warning: {report.name}: {report.coverage_warning}", "yellow")
    if options.junit:
        _write(options.junit, junit(reports, options.tests.name))
    statuses = {report.status for report in reports if report.run} or {"skipped"}
    if "error" in statuses:
        return 3
    return int("failing" in statuses or (options.strict and "skipped" in statuses))


def _prepared(options: Options) -> list[DatasetRun | Report]:
    """Everything that can be wrong with the input comes out here, before any call."""
    tests = read_tests(options.tests)
    variables = [name for test in tests if isinstance(test, Definition) for name in test.variables]
    dataset = Dataset(options.data, variables, options.encoding, options.header_line)
    if dataset.note:
        _tell(dataset.note)
    connections = _connections(options.database)
    entries: list[DatasetRun | Report] = []
    for index, test in enumerate(tests):
        if isinstance(test, Report):
            entries.append(test)
            continue
        chosen = _choice(options, index, test, connections)
        for warning in (*test.warnings, *chosen.warnings(test)):
            _tell(f"Warning: {test.name}: {warning}", "yellow")
        if chosen.connection:
            entries.append(DatasetRun(test, chosen, dataset, os.environ, options.retries))
        else:
            entries.append(report_of(test, RowCounts(rows=dataset.size), chosen, os.environ))
    if options.junit:
        if options.junit.resolve() in (options.tests.resolve(), options.data.resolve()):
            raise Invalid("--junit", f"{options.junit} is an input", "Name another file.")
        _write(options.junit, b"")
    return entries


def _connections(database: str | None) -> list[StoredConnection]:
    settings = load_settings(database=database)
    if "database" not in settings.model_fields_set and not Path(settings.database).exists():
        return []
    return read_connections(settings.database, settings.secret_key.get_secret_value())


def _choice(
    options: Options, index: int, test: Definition, connections: list[StoredConnection]
) -> ChosenJudge:
    try:
        return choose_judge(options.connection or test.connection, connections, os.environ)
    except Invalid as error:
        field = "--connection" if options.connection else f"{options.tests}: [{index}].connection"
        remedy = error.remedy if connections else "Use local, or give the --database that holds it."
        raise Invalid(field, error.problem, remedy) from None


async def _run_all(runs: Sequence[DatasetRun], options: Options) -> list[Report]:
    """A first signal lets the calls under way finish, and a second does not."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    signals: list[int] = []

    def interrupt(number: int) -> None:
        loop.call_later(0 if signals else _GRACE_SECONDS, task.cancel)
        signals.append(number)
        for run in runs:
            run.stop("the run was interrupted")

    reports = []
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            before = signal.signal(number, lambda heard, _frame: loop.call_soon_threadsafe(interrupt, heard))
            stack.callback(signal.signal, number, before)
        cache = stack.enter_context(open_cache(options.cache, time.time()))
        if options.fresh:
            cache.forget(question for run in runs for question in run.questions)
        for run in runs:
            try:
                with _progress(run) as on_row:
                    reports.append(await run.run(cache, options.concurrency, on_row))
            except asyncio.CancelledError:
                if not signals:
                    raise
            if signals:
                raise _Interrupted(signals[0])
    return reports


@contextmanager
def _progress(run: DatasetRun) -> Iterator[Callable[[], None]]:
    """A bar on a terminal, and a line now and then in a log."""
    name, total, due = run.test.name, run.tally.sampled, time.monotonic() + _LOG_EVERY_SECONDS

    def log() -> None:
        reused = f", {run.reused:,} from the cache" if run.reused else ""
        _tell(f"{name}: {run.done:,} of {rows_of(total)}{reused}")

    def log_if_due() -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _LOG_EVERY_SECONDS
            log()

    if err.is_terminal:
        columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn())
        with Progress(*columns, TimeRemainingColumn(), console=err, transient=True) as bar:
            task = bar.add_task(plain(name[:40]).plain, total=total)
            yield lambda: bar.advance(task)
    else:
        yield log_if_due
    log()


def _print(reports: Sequence[Report]) -> None:
    for report in reports:
        say(f"{report.status.upper() if report.run else 'NOT RUN'}  {report.name}", _STYLES[report.status])
        for line in report_lines(report):
            say(f"  {line}")
        say()
    counts = Counter(report.status if report.run else "not run" for report in reports)
    say(", ".join(f"{count} {status}" for status, count in counts.items()))


def _tell(text: str, style: str = "") -> None:
    err.print(plain(text, style), soft_wrap=True)


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise Invalid("--junit", f"{path} cannot be written: {error.strerror}") from None
