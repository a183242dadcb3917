"""JSON Schema in bounded time: no URL is fetched, patterns run on RE2, and validation has a deadline."""

import threading
import time
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import product
from typing import Any

import orjson
from jsonschema import Draft202012Validator, ValidationError
from jsonschema.protocols import Validator
from jsonschema.validators import extend, validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from rules_engine.errors import Invalid
from rules_engine.formats import clip
from rules_engine.judges.check.requests import CheckFailed, CheckTimedOut
from rules_engine.rules import patterns
from rules_engine.spans import inner_json

MAX_SECONDS = 1.0
_deadline = threading.local()


def checked_schema(schema: Any, place: str) -> Validator:
    """A validator for the schema, or else `Invalid` for the field at `place`."""
    return _validator(orjson.dumps(inner_json.parse(schema)), place)


def violation(validator: Validator, value: Any) -> str:
    """Where the value first breaks the schema, and how. Empty if it fits."""
    _deadline.at = time.monotonic() + MAX_SECONDS
    try:
        error = next(validator.iter_errors(value), None)
    except Unresolvable as unknown:
        raise CheckFailed(f"The schema refers to {clip(unknown.ref, 100)!r}, which is not in it.") from None
    except RecursionError:
        raise CheckFailed("The schema refers to itself without end, or the value is too deep.") from None
    return f"at {clip(error.json_path, 100)}: {clip(error.message, 300)}" if error else ""


@lru_cache(maxsize=256)
def _validator(text: bytes, place: str) -> Validator:
    schema = orjson.loads(text)
    if not isinstance(schema, dict | bool):
        raise Invalid(place, "is not a JSON Schema", 'Write it like {"type": "object"}.')
    named = isinstance(schema, dict) and isinstance(schema.get("$schema"), str)
    draft: Any = validator_for(schema, Draft202012Validator) if named else Draft202012Validator
    if error := next(draft(draft.META_SCHEMA).iter_errors(schema), None):
        raise Invalid(place, f"is not a valid JSON Schema at {error.json_path}: {clip(error.message, 200)}")
    if b'"unevaluatedProperties"' in text and b'"patternProperties"' in text:
        raise Invalid(
            place, "has unevaluatedProperties beside patternProperties", "Use additionalProperties."
        )
    _prepare(schema, place)
    found: Validator = _bounded(draft)(schema, registry=Registry())
    return found


def _prepare(node: Any, place: str) -> None:
    """Checks patterns and references, and drops `$schema`, which would bring back the library's own class."""
    if isinstance(node, dict):
        if isinstance(node.get("$schema"), str):
            del node["$schema"]
        if isinstance(ref := node.get("$ref"), str) and "://" in ref.partition("#")[0]:
            raise Invalid(
                place, f"refers to {clip(ref, 100)!r}, and no URL is fetched", "Put it under $defs."
            )
        keyed = node.get("patternProperties")
        for pattern in (node.get("pattern"), *(keyed if isinstance(keyed, dict) else ())):
            if isinstance(pattern, str):
                patterns.compiled(pattern, place)
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        _prepare(child, place)


def _matches(pattern: str, text: str) -> bool:
    _check_deadline()
    return patterns.compiled(pattern, "schema").search(text) is not None


def _check_deadline() -> None:
    if time.monotonic() > _deadline.at:
        raise CheckTimedOut(f"The schema took more than {MAX_SECONDS:g} s on this value.")


def _pattern(_: Any, pattern: str, value: Any, _schema: Any) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{clip(value, 80)!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, schemas: Any, value: Any, _: Any) -> Iterator[ValidationError]:
    for pattern, key in product(schemas, value if isinstance(value, dict) else ()):
        if _matches(pattern, key):
            yield from validator.descend(value[key], schemas[pattern], path=key)


def _additional_properties(
    validator: Any, allowed: Any, value: Any, schema: Any
) -> Iterator[ValidationError]:
    for key in value if isinstance(value, dict) else ():
        if key in schema.get("properties", ()) or any(
            _matches(p, key) for p in schema.get("patternProperties", ())
        ):
            continue
        if allowed is False:
            yield ValidationError(f"the property {clip(key, 80)!r} is not allowed")
        else:
            yield from validator.descend(value[key], allowed, path=key)


def _unique_items(_: Any, unique: bool, value: Any, _schema: Any) -> Iterator[ValidationError]:
    """The library compares every pair of objects."""
    if (
        unique
        and isinstance(value, list)
        and len({orjson.dumps(each, option=orjson.OPT_SORT_KEYS) for each in value}) < len(value)
    ):
        yield ValidationError("an item is repeated")


@cache
def _bounded(draft: Any) -> Any:
    def timed(keyword: Any) -> Any:
        def run(*arguments: Any) -> Any:
            _check_deadline()
            return keyword(*arguments)

        return run

    ours = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "uniqueItems": _unique_items,
    }
    make: Any = extend
    return make(draft, {name: timed(keyword) for name, keyword in (draft.VALIDATORS | ours).items()})
