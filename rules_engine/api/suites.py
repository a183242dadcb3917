"""Routes for monitoring tests and their results."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import ConfigDict, Field

from rules_engine.config.editing import Editor, edit
from rules_engine.errors import NotFound
from rules_engine.monitoring import editing, windows
from rules_engine.monitoring.editing import StoredTest
from rules_engine.monitoring.serving_rules import rule_ids
from rules_engine.monitoring.window_run import Progress
from rules_engine.pipeline.runtime import Runtime
from rules_engine.schemas.base import Body, Listed, Page, Paged, Reply, moment, new_id
from rules_engine.store import evaluations, suites
from rules_engine.store.evaluations import EvaluationQuery
from rules_engine.store.sql import Tx
from rules_engine.store.tables.suites import ResultRow
from rules_engine.suites.definition import KEYS
from rules_engine.suites.fields import Fields
from rules_engine.suites.judging import current_judge
from rules_engine.suites.report import JudgeUsed, Report, Status, rows_of
from rules_engine.web.parameters import App, paging

router = APIRouter(prefix="/tests", tags=["Tests"])

_SHORT_WINDOW_SECONDS = 60


class TestBody(Body):
    """Openlayer's test object, which may also have our `connection` and `filters`."""

    model_config = ConfigDict(extra="allow")

    def document(self) -> dict[str, Any]:
        """Without the fields of replies, which clients feed back."""
        written = {key: value for key, value in (self.model_extra or {}).items() if key not in _RESPONSE_ONLY}
        Fields(written, "", KEYS)
        return written


class ResultOut(Report):
    id: str
    test_id: str
    #: True for a run that was asked for.
    manual: bool
    window_start: datetime
    window_end: datetime
    created_at: datetime
    finished_at: datetime | None
    run: bool = Field(default=True, exclude=True)

    @classmethod
    def of(cls, tx: Tx, runtime: Runtime, stored: StoredTest, row: ResultRow) -> "ResultOut":
        running = row.status == "running"
        report = _so_far(tx, runtime, stored, row) if running else Report.model_validate_json(row.document)
        return cls(
            **dict(report),
            id=row.id,
            test_id=row.test_id,
            manual=row.manual,
            window_start=moment(row.window_start),
            window_end=moment(row.window_end),
            created_at=moment(row.created_at),
            finished_at=None if row.finished_at is None else moment(row.finished_at),
        )


class TestOut(Reply):
    """The test object as it was written, and these fields."""

    model_config = ConfigDict(extra="allow")

    id: str
    name: str
    #: That of the last result.
    status: Status | None
    #: Whether the newest window that passed or failed did fail.
    failing: bool
    last_result: ResultOut | None
    #: None while it is archived.
    next_run_at: datetime | None
    #: The one that the next run would get.
    judge: JudgeUsed
    #: Each criterion's scores and evaluations have its id here as their `ruleId`.
    rule_ids: list[str]
    warnings: list[str]
    created_at: datetime
    updated_at: datetime

    @classmethod
    def of(cls, tx: Tx, runtime: Runtime, stored: StoredTest) -> "TestOut":
        test, row = stored.definition, stored.row
        choice = current_judge(
            test.connection, runtime.catalogs.load(tx).connections.values(), runtime.environ
        )
        last = next(
            (ResultOut.of(tx, runtime, stored, one) for one in suites.results(tx, stored.id, 1)), None
        )
        due = row.next_start + test.window_seconds + test.delay_seconds
        warnings = [*test.warnings, *choice.warnings(test)]
        if test.window_seconds < _SHORT_WINDOW_SECONDS:
            warnings.append(
                f"evaluationWindow is in seconds, so the test runs every {test.window_seconds:g} s."
            )
        if choice.connection is None:
            warnings.append(f"The test is skipped for now. {choice.description}")
        return cls(
            **{key: value for key, value in stored.document.items() if key in KEYS and key != "name"},
            id=stored.id,
            name=stored.name,
            status=last.status if last else None,
            failing=row.failing,
            last_result=last,
            next_run_at=None if test.archived else moment(due),
            judge=JudgeUsed.of(choice, test, runtime.environ),
            rule_ids=rule_ids(stored.id, test),
            warnings=warnings,
            created_at=moment(row.created_at),
            updated_at=moment(row.updated_at),
        )


_RESPONSE_ONLY = {field.alias for field in TestOut.model_fields.values()} - {"name"}


@router.get("")
async def list_tests(app: App) -> Listed[TestOut]:
    def read(tx: Tx) -> list[TestOut]:
        return [TestOut.of(tx, app.runtime, stored) for stored in editing.list_tests(tx)]

    return Listed(data=await app.database.read(read))


@router.post("", status_code=201)
async def create_test(app: App, body: TestBody) -> TestOut:
    """Its first window is the one that has just ended."""

    def create(editor: Editor) -> StoredTest:
        wanted = Fields(body.model_extra or {}, "").text("id", 200)
        test_id = new_id(wanted, {stored.id for stored in editing.list_tests(editor.tx)})
        return editing.save_test(editor, body.document(), test_id)

    return await get_test(app, (await edit(app, create)).id)


@router.get("/{test_id}")
async def get_test(app: App, test_id: str) -> TestOut:
    return await app.database.read(lambda tx: TestOut.of(tx, app.runtime, editing.get_test(tx, test_id)))


@router.patch("/{test_id}")
async def update_test(app: App, test_id: str, body: TestBody) -> TestOut:
    """Replaces the fields that are sent, and removes those sent as null. `archived` pauses and resumes."""

    def update(editor: Editor) -> None:
        sent = body.document()
        merged = editing.get_test(editor.tx, test_id).document | sent
        kept = {key: value for key, value in merged.items() if value is not None or key not in sent}
        editing.save_test(editor, kept, test_id)

    await edit(app, update)
    return await get_test(app, test_id)


@router.delete("/{test_id}", status_code=204)
async def delete_test(app: App, test_id: str) -> None:
    """Its results go with it, and its scores stay."""
    await edit(app, lambda editor: editing.delete_test(editor, test_id))


@router.post("/{test_id}/run", status_code=202)
async def run_test(app: App, test_id: str) -> ResultOut:
    """Starts a run over one window that ends now. The schedule goes on as it was."""
    started = await app.database.write(windows.run_now, app.runtime, test_id)
    return await get_test_result(app, test_id, started.id)


@router.get("/{test_id}/results")
async def list_test_results(app: App, test_id: str, page: Annotated[Page, paging(500)]) -> Paged[ResultOut]:
    """Newest first."""

    def read(tx: Tx) -> Paged[ResultOut]:
        stored, rows = editing.get_test(tx, test_id), suites.results(tx, test_id, page.limit, page.offset)
        data = [ResultOut.of(tx, app.runtime, stored, row) for row in rows]
        return Paged(data=data, meta=page.meta(suites.result_total(tx, test_id)))

    return await app.database.read(read)


@router.get("/{test_id}/results/{result_id}")
async def get_test_result(app: App, test_id: str, result_id: str) -> ResultOut:
    def read(tx: Tx) -> ResultOut:
        stored, row = editing.get_test(tx, test_id), suites.result(tx, result_id)
        if row is None or row.test_id != test_id:
            raise NotFound(f"The test has no result with the id {result_id[:100]!r}.")
        return ResultOut.of(tx, app.runtime, stored, row)

    return await app.database.read(read)


def _so_far(tx: Tx, runtime: Runtime, stored: StoredTest, row: ResultRow) -> Report:
    progress, test = Progress.model_validate_json(row.document), stored.definition
    tally, connections = progress.tally, runtime.catalogs.load(tx).connections
    choice = current_judge(test.connection, connections.values(), runtime.environ)
    message = "Reading the window's spans."
    if progress.stage != "sampling":
        waiting = evaluations.total(tx, EvaluationQuery(run_id=row.run_id, status="pending"))
        message = f"Judging {rows_of(tally.sampled)}. Evaluations that wait: {waiting:,}."
    if (used := connections.get(choice.connection.id if choice.connection else "")) and used.status_reason:
        message += f" The connection is {'paused' if used.paused else 'waiting'}: {used.status_reason}"
    judge = JudgeUsed.of(choice, test, runtime.environ)
    return Report(
        name=test.name,
        status="running",
        status_message=message,
        rows=tally.rows,
        sampled=tally.sampled,
        judge=judge,
    )
