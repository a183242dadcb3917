"""`spanjudge apply`, `export` and `schema`, and the file that `serve --config` applies."""

import difflib
import json
import logging
import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from rules_engine.cli.client import DEFAULT_URL, Client, UrlOption
from rules_engine.cli.terminal import err, plain, say
from rules_engine.errors import Invalid

if TYPE_CHECKING:
    from rules_engine.config.file.text import ConfigFile
    from rules_engine.pipeline.pipeline import Pipeline

log = logging.getLogger(__name__)

_SIGNS = {"create": ("+", "green"), "update": ("~", "yellow"), "delete": ("-", "red")}
_SECRET_CHANGES = {(False, True): "(set)", (True, True): "(changed)", (True, False): "(removed)"}
_EXPORT_NOTE = (
    "# Keys are not exported. Where a JUDGE_* variable is not set, a server keeps the value it has.\n"
)


def register(app: typer.Typer) -> None:
    for command in (apply, export, schema):
        app.command()(command)


def apply(
    file: Annotated[Path, typer.Argument(help="YAML or JSON. - is standard input.")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the difference, and change nothing.")
    ] = False,
    prune: Annotated[bool, typer.Option("--prune", help="Delete what the file does not list.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the changes as JSON.")] = False,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Make the server's connections, templates, rules and tests what a file says: all of it, or none."""
    source, document, warnings = _load(file, os.environ)
    with Client(url) as client:
        try:
            applied = client.call("POST", "/configuration/apply", document, dryRun=dry_run, prune=prune)
        except Invalid as error:
            raise (error if error.field else source.refusal(error)) from None
    applied["warnings"] = [source.locate(warning) for warning in warnings + applied["warnings"]]
    if as_json:
        print(json.dumps(applied, indent=2))
        return
    for change in applied["changes"]:
        sign, style = _SIGNS[change["action"]]
        say(f"{sign} {change['kind']} {change['name']}", style)
        for field in change["fields"]:
            for line in _field_lines(field, change["action"] == "create"):
                say(f"    {line}")
    for warning in applied["warnings"]:
        err.print(plain(f"Warning: {warning}", "yellow"), soft_wrap=True)
    say(_summary(applied))


def export(
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A file to write.")] = None,
    form: Annotated[
        Literal["yaml", "json"] | None,
        typer.Option("--format", help="By default yaml, or json for a .json file."),
    ] = None,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Print the server's configuration as a file for apply. It holds no key."""
    from rules_engine.config.file.text import as_json, as_yaml

    with Client(url) as client:
        document = client.call("GET", "/configuration")
    if form == "json" or (form is None and output and output.suffix.lower() == ".json"):
        text = as_json(document)
    else:
        secrets = any(entry.keys() & {"apiKey", "customHeaders"} for entry in document["connections"])
        text = (_EXPORT_NOTE if secrets else "") + as_yaml(document)
    if output is None:
        sys.stdout.buffer.write(text.encode())
        return
    try:
        output.write_bytes(text.encode())
    except OSError as error:
        raise Invalid(str(output), f"cannot be written: {error.strerror}") from None


def schema() -> None:
    """Print the JSON Schema of the configuration file, for editors."""
    from rules_engine.config.file.schema import file_schema

    print(json.dumps(file_schema(), indent=2))


async def apply_at_start(pipeline: "Pipeline", path: Path) -> None:
    from rules_engine.config.file import applying

    source, document, warnings = _load(path, pipeline.runtime.environ)
    try:
        applied = await applying.apply(pipeline, document)
    except Invalid as error:
        raise source.refusal(error) from None
    for warning in warnings + applied.warnings:
        log.warning("%s", source.locate(warning))
    log.info("%s: %s", path, _summary(applied.model_dump(by_alias=True)))


def _load(path: Path, environ: Mapping[str, str]) -> "tuple[ConfigFile, Any, list[str]]":
    """The file, its document with the variables filled in, and warnings."""
    from rules_engine.config.file.environment import with_variables
    from rules_engine.config.file.text import MAX_BYTES, parse

    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            source = parse(str(path), file.read(MAX_BYTES + 1))
    except OSError as error:
        raise Invalid(str(path), f"cannot be read: {error.strerror}") from None
    if not isinstance(source.document, dict):
        remedy = "Its top level has the lists connections, templates, rules and tests."
        raise Invalid(f"{path}:1", "this is not a configuration", remedy)
    try:
        return source, *with_variables(source.document, environ)
    except Invalid as error:
        raise source.refusal(error) from None


def _field_lines(change: Mapping[str, Any], created: bool) -> Iterator[str]:
    field, before, after = change["field"], change["before"], change["after"]
    if created and field == "name":
        return
    if change["secret"]:
        yield f"{field}: {_SECRET_CHANGES[before, after]}"
    elif created:
        text = _shown(after)
        yield f"{field}: {text if len(text) <= 100 else text[:99] + '…'}"
    elif isinstance(before, str) and isinstance(after, str) and "\n" in before.strip() + after.strip():
        yield f"{field}:"
        lines = difflib.unified_diff(before.split("\n"), after.split("\n"), lineterm="", n=1)
        yield from (f"  {line}" for line in list(lines)[3:])
    else:
        yield f"{field}: {_shown(before)} -> {_shown(after)}"


def _shown(value: Any) -> str:
    return "(default)" if value is None else json.dumps(value, ensure_ascii=False)


def _summary(applied: Mapping[str, Any]) -> str:
    counts = Counter(change["action"] for change in applied["changes"])
    if not counts:
        return f"No changes: {applied['unchanged']} unchanged."
    parts = [
        f"{counts[action]} to {action}" if applied["dryRun"] else f"{counts[action]} {action}d"
        for action in _SIGNS
        if counts[action]
    ]
    lead = "Dry run, so nothing was changed: " if applied["dryRun"] else "Applied: "
    return f"{lead}{', '.join(parts)}, {applied['unchanged']} unchanged."
