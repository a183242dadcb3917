"""Replacing personal data and secrets with placeholders, such as <EMAIL_1>."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from typing_extensions import TypedDict

from rules_engine.errors import Invalid
from rules_engine.rules import patterns, personal_data
from rules_engine.rules.personal_data import Found
from rules_engine.rules.spelling import suggest
from rules_engine.rules.variables import Source, Subject
from rules_engine.spans.text import as_text

MAX_ENTRIES = 50
_EXAMPLE = 'Write it like ["email", "card", {"pattern": "ACME-[0-9]+"}].'
_DEEPEST = 200


class WrittenPattern(TypedDict):
    """A regular expression, in RE2 syntax."""

    pattern: str


WrittenRedaction = list[Literal["email", "phone", "card", "iban", "ip", "secret"] | WrittenPattern]


class Redactor:
    """Redacts one request. A value gets the same placeholder in all of its fields."""

    def __init__(self, written: Any, field: str = "redact") -> None:
        """Raises `Invalid`, for this field, unless `written` lists kinds and patterns."""
        if not isinstance(written, list | tuple) or len(written) > MAX_ENTRIES:
            raise Invalid(field, f"is not a list of at most {MAX_ENTRIES} entries", _EXAMPLE)
        self._kinds, self._patterns = set[str](), list[Any]()
        for index, entry in enumerate(written):
            if entry in personal_data.KINDS:
                self._kinds.add(entry)
            elif (
                isinstance(entry, dict) and entry.keys() == {"pattern"} and isinstance(entry["pattern"], str)
            ):
                self._patterns.append(patterns.compiled(entry["pattern"], f"{field}[{index}].pattern"))
            else:
                remedy = suggest(entry, personal_data.KINDS) if isinstance(entry, str) else _EXAMPLE
                raise Invalid(f"{field}[{index}]", "is neither a kind nor a pattern", remedy)
        self._numbers: dict[str, dict[str, int]] = defaultdict(dict)

    def text(self, text: str) -> str:
        found = personal_data.find(text, self._kinds)
        if self._patterns:
            matches = (match for pattern in self._patterns for match in pattern.finditer(text) if match[0])
            found = personal_data.without_overlaps(
                [*found, *(Found(m.start(), m.end(), "pattern", m[0]) for m in matches)]
            )
        pieces, end = [], 0
        for each in found:
            known = self._numbers[each.kind]
            pieces += [
                text[end : each.start],
                f"<{each.kind.upper()}_{known.setdefault(each.value, len(known) + 1)}>",
            ]
            end = each.end
        return "".join([*pieces, text[end:]])

    def value(self, value: Any, depth: int = 0) -> Any:
        """Redacts JSON, with its keys and numbers. It raises on what it cannot get to the bottom of."""
        if depth > _DEEPEST:
            raise ValueError("nested too deeply to redact")
        if isinstance(value, dict):
            return {self.text(str(key)): self.value(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item, depth + 1) for item in value]
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, float) and not value.is_integer():
            return value
        return value if (redacted := self.text(text := as_text(value))) == text else redacted

    def values(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.value(value) for name, value in variables.items()}


@dataclass(frozen=True, slots=True)
class RedactedSubject(Subject):
    """A subject whose variables are redacted as they are read, before any filter could cut a value in two."""

    inner: Subject
    redactor: Redactor

    def read(self, sources: Mapping[str, Source]) -> dict[str, Any]:
        return self.redactor.values(self.inner.read(sources))

    def why_missing(self, source: Source) -> str:
        return self.inner.why_missing(source)


def listed_kinds(text: str, field: str) -> list[str]:
    """The kinds in a list with commas, as flags and variables have it. The word all means every kind."""
    kinds = [word for word in re.split(r"[\s,]+", text.lower()) if word]
    kinds = list(personal_data.KINDS) if kinds == ["all"] else kinds
    Redactor(kinds, field)
    return kinds
