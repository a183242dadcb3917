"""The one place that decides which spans pass which filters."""

from collections import defaultdict
from collections.abc import Iterable, Sequence, Set

from rules_engine.rules.fields import Spellings
from rules_engine.rules.filters import Filter
from rules_engine.spans.reading import describe, is_own
from rules_engine.spans.span import Span


class Matcher:
    """Matches any number of rules against one batch of spans, and answers with positions in the batch.

    A field is read once a span, and a filter is tried once a distinct value, so more rules cost little.
    """

    def __init__(self, spans: Sequence[Span]) -> None:
        self.spans = spans
        self.everything = frozenset(range(len(spans)))
        #: Our own telemetry is never judged, or a rule could feed on its own scores.
        self.foreign = frozenset(i for i, span in enumerate(spans) if not is_own(span))
        self.calls = frozenset(i for i in self.foreign if describe(spans[i]).role == "call")
        self._by_value: dict[str, dict[Spellings, list[int]]] = {}
        self._passing: dict[Filter, Set[int]] = {}

    def matching(self, filters: Iterable[Filter], among: Set[int]) -> Set[int]:
        for one in filters:
            if not among:
                break
            among = among & self.passing(one)
        return among

    def passing(self, one: Filter) -> Set[int]:
        if (found := self._passing.get(one)) is None:
            groups = self._grouped(one).items()
            found = self._passing[one] = {
                i for value, positions in groups if one.accepts(value) for i in positions
            }
        return found

    def _grouped(self, one: Filter) -> dict[Spellings, list[int]]:
        if (groups := self._by_value.get(one.name)) is None:
            groups = self._by_value[one.name] = defaultdict(list)
            for position, span in enumerate(self.spans):
                groups[one.read(span)].append(position)
        return groups


def select(spans: Sequence[Span], filters: Iterable[Filter]) -> list[int]:
    """The positions, in order, of the spans that pass every filter."""
    matcher = Matcher(spans)
    return sorted(matcher.matching(filters, matcher.everything))
