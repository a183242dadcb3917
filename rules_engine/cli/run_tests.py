"""`spanjudge test`."""

from pathlib import Path
from typing import Annotated

import typer


def register(app: typer.Typer) -> None:
    app.command("test")(run_tests)


def run_tests(
    tests: Annotated[Path, typer.Argument(help="A tests.json, in Openlayer's format.")],
    data: Annotated[Path, typer.Option(help="The dataset: CSV, TSV, JSON or JSON Lines.")],
    connection: Annotated[
        str, typer.Option(help="The judge: a connection in the database, or local.", show_default=False)
    ] = "",
    database: Annotated[
        str | None,
        typer.Option(help="Where connections are read, if it exists.", show_default="spanjudge.db"),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
    junit: Annotated[Path | None, typer.Option(help="Also write JUnit XML to this file.")] = None,
    strict: Annotated[
        bool,
        typer.Option("--strict", help="Fail when a test is skipped, or under 90% of its rows are judged."),
    ] = False,
    cache: Annotated[Path, typer.Option(help="The folder that keeps verdicts between runs.")] = Path(
        ".spanjudge"
    ),
    fresh: Annotated[bool, typer.Option("--fresh", help="Forget the verdicts of these criteria.")] = False,
    retries: Annotated[int, typer.Option(min=0, max=20, help="Further tries of a call that fails.")] = 4,
    concurrency: Annotated[
        int | None, typer.Option(min=1, max=1024, help="Calls at once.", show_default="the connection's")
    ] = None,
    encoding: Annotated[str, typer.Option(help="The dataset's encoding.", show_default="UTF-8")] = "",
    header_line: Annotated[
        int | None, typer.Option(min=1, help="The line of a table's header.", show_default="found")
    ] = None,
) -> None:
    """Run pass-rate tests on a dataset, with no server. Exits 0 passed, 1 failed, 2 bad input, 3 error."""
    from rules_engine.cli.release_gate import Options, gate

    options = Options(
        tests=tests,
        data=data,
        connection=connection,
        database=database,
        as_json=as_json,
        junit=junit,
        strict=strict,
        cache=cache,
        fresh=fresh,
        retries=retries,
        concurrency=concurrency,
        encoding=encoding,
        header_line=header_line,
    )
    raise typer.Exit(gate(options))
