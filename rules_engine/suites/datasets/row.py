"""A row of a dataset, and how a placeholder finds its column."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from unicodedata import normalize

#: Of one cell of a table, or one row of JSON.
MAX_CHARACTERS = 8_000_000


@dataclass(frozen=True, slots=True)
class Row:
    #: Where the user finds it, such as "line 12".
    place: str
    values: Mapping[str, Any]

    def value(self, variable: str) -> Any:
        """None when the column is missing or blank."""
        if variable in self.values:
            found = self.values[variable]
        else:
            wanted = plain_name(variable)
            found = next((value for name, value in self.values.items() if plain_name(name) == wanted), None)
        return None if is_blank(found) else found


def is_blank(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else value in (None, [], {})


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """So that `{{model_output}}` finds the column "Model Output"."""
    return re.sub(r"[\W_]+", "_", normalize("NFKC", name).casefold()).strip("_") or name
