"""Suggestions for a misspelt name."""

from collections.abc import Iterable
from difflib import get_close_matches


def nearest(name: str, known: Iterable[str], likeness: float = 0.5) -> str | None:
    """The known word that is most like the name, in any letter case. None if none has that likeness."""
    by_lower = {word.lower(): word for word in known}
    found = get_close_matches(name[:100].lower(), by_lower, n=1, cutoff=likeness)
    return by_lower[found[0]] if found else None


def suggest(name: str, known: Iterable[str]) -> str:
    """A remedy that names the nearest known word, or else lists them."""
    words = list(dict.fromkeys(known))
    if word := nearest(name, words):
        return f"Did you mean {word}?"
    return f"Use one of: {', '.join(words)}."
