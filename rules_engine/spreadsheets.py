"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

#: Without it, Excel reads UTF-8 as the system's code page.
BYTE_ORDER_MARK = "\ufeff"

#: Where a formula could start: at the start of a cell or, since a spreadsheet that expects semicolons or
#: tabs ignores our quotes in the middle of its line, after one of those or a line break.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"']{0,100}[=+\-@＝＋－＠])|^(?='*[\x00-\x1f])")
_ESCAPE = re.compile(r"(?:^|(?<=[;\t\r\n]))'(?=[\s\"']{0,200}[=+\-@＝＋－＠])|^'(?='*[\x00-\x1f])")
#: A table with this column was written by `csv_lines`, and its cells are read back as they were.
ESCAPED_COLUMN = "formulasEscaped"


def csv_lines(rows: Iterable[Sequence[Any]]) -> str:
    """Text is quoted, and an apostrophe keeps it from being read as a formula. Numbers stay numbers."""
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([_cell(value) for value in row] for row in rows)
    return text.getvalue()


def unescaped(cell: Any) -> Any:
    return _ESCAPE.sub("", cell) if isinstance(cell, str) else cell


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return _FORMULA.sub("'", value) if isinstance(value, str) else value
