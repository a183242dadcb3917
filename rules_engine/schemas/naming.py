"""Finding a rule or a connection in a list by what people call it."""

from collections.abc import Sequence
from typing import Any

from rules_engine.errors import Invalid
from rules_engine.rules.spelling import suggest


def named(things: Sequence[dict[str, Any]], wanted: str, noun: str = "rule") -> dict[str, Any]:
    """Finds one by id, by name or owner/name, or else by name in any letter case."""
    found = [
        each for each in things if wanted in (each["id"], each["name"], f"{each.get('owner')}/{each['name']}")
    ]
    found = found or [each for each in things if each["name"].casefold() == wanted.casefold()]
    if len(found) > 1:
        ids = ", ".join(each["id"] for each in found[:5])
        raise Invalid("", f"{len(found)} {noun}s are named {wanted!r}", f"Give the id of one: {ids}.")
    if not found:
        remedy = (
            suggest(wanted, [each["name"] for each in things]) if things else f"The server has no {noun}s."
        )
        raise Invalid("", f"There is no {noun} {wanted!r}", remedy)
    return found[0]
