"""Reading a configuration file from disk, with its variables filled in."""

import sys
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from rules_engine.config.file.environment import with_variables
from rules_engine.config.file.text import MAX_BYTES, ConfigFile, parse
from rules_engine.errors import Invalid


def load_file(path: Path, environ: Mapping[str, str]) -> tuple[ConfigFile, dict[str, Any], list[str]]:
    """The file, its document with the variables filled in, and warnings. The path - is standard input."""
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
