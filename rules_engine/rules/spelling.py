"""Suggestions for a misspelt name."""

from collections.abc import Iterable
from difflib import get_close_matches


def suggest(name: str, known: Iterable[str]) -> str:
    """A remedy that names the nearest known word, or else lists them."""
    by_lower = {word.lower(): word for word in known}
    if nearest := get_close_matches(name[:100].lower(), by_lower, n=1, cutoff=0.5):
        return f"Did you mean {by_lower[nearest[0]]}?"
    return f"Use one of: {', '.join(by_lower.values())}."
