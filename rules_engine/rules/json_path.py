"""JSONPath over values that may hold more JSON in their strings."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from jsonpath_ng import JSONPath
from jsonpath_ng.ext.arithmetic import Operation
from jsonpath_ng.ext.parser import parse
from jsonpath_ng.ext.string import Sub

from rules_engine.errors import Invalid
from rules_engine.spans import inner_json
from rules_engine.spans.text import clean_text

MAX_PATH_CHARACTERS = 500
_DEEPEST = 64


class _Object(dict[str, Any]):
    text: str


class _Array(list[Any]):
    text: str


def parse_path(path: Any, place: str) -> JSONPath:
    remedy = "Write it like $.messages[-1].content, or $['a key'] for a key that is not a plain word."
    if not isinstance(path, str) or len(path) > MAX_PATH_CHARACTERS:
        raise Invalid(place, f"is not a JSONPath of at most {MAX_PATH_CHARACTERS} characters", remedy)
    try:
        compiled = _compile(path)
    except Exception as error:  # Besides its own errors, the parser lets those of `re` and `int` through.
        raise Invalid(
            place, f"{path!r} is not a valid JSONPath: {str(error).strip().rstrip('.!')}", remedy
        ) from None
    # These run with no bound on time or memory, on text that strangers write.
    if any(isinstance(node, Operation | Sub) or getattr(node, "op", "") == "=~" for node in _nodes(compiled)):
        raise Invalid(
            place, f"{path!r} uses a regex or arithmetic", "Select with names, indexes and comparisons."
        )
    return compiled


def find(path: JSONPath, value: Any) -> Any:
    """One match gives the bare value, several give a list, and none gives None."""
    opened = _open(value, 0)
    if isinstance(opened, _Object | _Array):
        opened = opened.copy()  # `$` selects the structure; a string further in stays the text that it was.
    try:
        matches = [_close(match.value, 0) for match in path.find(opened) if match.value is not None]
    except (TypeError, ValueError, AttributeError, LookupError, RecursionError):  # A step met the wrong type.
        return None
    return matches[0] if len(matches) == 1 else matches or None


@lru_cache(maxsize=1024)
def _compile(path: str) -> JSONPath:
    return parse(path)


def _nodes(node: Any) -> Iterator[Any]:
    yield node
    if isinstance(node, list | tuple | JSONPath):
        for child in vars(node).values() if isinstance(node, JSONPath) else node:
            yield from _nodes(child)


def _open(value: Any, depth: int) -> Any:
    """The value with the JSON in its strings opened. Levels are counted across strings."""
    if depth > _DEEPEST:
        return value
    if isinstance(value, dict):
        return {key: _open(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_open(item, depth + 1) for item in value]
    if not isinstance(parsed := inner_json.parse(value), dict | list):
        return value
    inner = _open(parsed, depth)
    held = _Object(inner) if isinstance(inner, dict) else _Array(inner)
    held.text = value
    return held


def _close(value: Any, depth: int) -> Any:
    if isinstance(value, str | _Object | _Array):
        return clean_text(value if isinstance(value, str) else value.text)
    if depth > _DEEPEST:
        raise ValueError("nested too deeply")
    if isinstance(value, dict):
        return {clean_text(key): _close(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_close(item, depth + 1) for item in value]
    return value
