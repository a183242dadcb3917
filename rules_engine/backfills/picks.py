"""Which targets of a period a backfill judges. The estimate and the run both ask here."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from rules_engine.insights.preview import target_of
from rules_engine.pipeline.loading import spans_of
from rules_engine.pipeline.totals import TAKEN
from rules_engine.rules.admission import matching, mismatch, refusal
from rules_engine.rules.filters import parse_filters
from rules_engine.rules.matcher import Matcher
from rules_engine.rules.rule import Revision
from rules_engine.rules.sampling import draw
from rules_engine.rules.target import Target
from rules_engine.store import backfills, configuration, evaluations, settling, spans
from rules_engine.store.backfills import Place
from rules_engine.store.catalog import Catalog
from rules_engine.store.spans import StoredSpan
from rules_engine.store.sql import Tx
from rules_engine.store.tables.work import Evaluation

MICROSECONDS = 1_000_000
#: An evaluation that ended like this has no verdict, and gets another try.
UNJUDGED = ("error", "skipped")

_REFUSED = {"paused": (), "filtered": ("seen",), "sampled_out": (*TAKEN, "sampled_out")}


@dataclass(frozen=True, slots=True)
class Order:
    """What a user asked for. Stored as JSON under these field names."""

    name: str
    rule_ids: Sequence[str]
    start_microseconds: int
    end_microseconds: int
    sample_rate: float = 1.0
    bucket_seconds: int = 3600
    #: As written. They apply besides each rule's own.
    filters: Any = None

    @property
    def start(self) -> float:
        return self.start_microseconds / MICROSECONDS

    @property
    def end(self) -> float:
        return self.end_microseconds / MICROSECONDS


@dataclass(frozen=True, slots=True)
class Pick:
    """A target that a rule is to judge."""

    revision: Revision
    target: Target
    started_at: float
    round: int = 0
    #: The evaluation that failed or was skipped, if there is one.
    again: Evaluation | None = None
    #: The rule's counts that already have this target, and about when.
    counted_as: tuple[str, ...] = ()
    counted_at: float = 0.0
    #: For a dependent rule: the finding, if no rule has taken it up before.
    first_to_follow: Evaluation | None = None


@dataclass(slots=True)
class Picked:
    picks: list[Pick] = field(default_factory=list)
    #: By rule: the targets that match, and those of the sampled ones that have a verdict or await one.
    matched: Counter[str] = field(default_factory=Counter)
    already_judged: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True, slots=True)
class _Match:
    revision: Revision
    target: Target
    started_at: float
    stored: Sequence[StoredSpan]


def pick(tx: Tx, catalog: Catalog, order: Order, rule_ids: Sequence[str], places: Sequence[Place]) -> Picked:
    """A trace or session comes up once, with the first of its spans in the period."""
    by_ids = {(place.trace_id, place.span_id): place for place in places}
    picker = _Picker(tx, catalog, order)
    by_scope = defaultdict(list)
    for rule_id in rule_ids:
        by_scope[catalog.rules[rule_id].rule.scope].append(catalog.rules[rule_id])
    # Only a page of spans is in memory at once, however large they are.
    for stored in spans.in_pages(spans.each_by_ids(tx, by_ids)):
        page = [(by_ids[each.span.trace_id, each.span.span_id], each) for each in stored]
        for scope, revisions in by_scope.items():
            if scope == "span":
                picker.offer(list(picker.span_matches(revisions, page)))
            else:
                for matches in picker.whole_matches(revisions, page):
                    picker.offer(matches)
    picker.picked.picks.sort(key=lambda each: each.started_at)
    return picker.picked


def followers(catalog: Catalog, order: Order, rule_id: str) -> list[Revision]:
    """The rules further down this rule's chain that are running, and that the order does not name."""
    depths = catalog.chains.depths(rule_id)
    below = (
        catalog.rules[one] for one in sorted(depths, key=depths.__getitem__) if one not in order.rule_ids
    )
    return [revision for revision in below if revision.rule.enabled]


class _Picker:
    def __init__(self, tx: Tx, catalog: Catalog, order: Order) -> None:
        self.picked = Picked()
        self._tx = tx
        self._catalog = catalog
        self._order = order
        self._filters = parse_filters(order.filters)
        self._history = cache(lambda rule_id: configuration.revisions(tx, rule_id))
        self._followers = cache(lambda rule_id: followers(catalog, order, rule_id))
        self._reopened: set[int] = set()

    def span_matches(
        self, revisions: Sequence[Revision], page: Sequence[tuple[Place, StoredSpan]]
    ) -> Iterator[_Match]:
        matcher = Matcher([one.span for _, one in page])
        for revision in revisions:
            for position in sorted(matcher.matching(self._filters, matching(matcher, revision))):
                place, one = page[position]
                yield _Match(revision, Target("span", place.trace_id, place.span_id), place.started_at, [one])

    def whole_matches(
        self, revisions: Sequence[Revision], page: Sequence[tuple[Place, StoredSpan]]
    ) -> Iterator[list[_Match]]:
        """One target at a time, because each may have thousands of spans."""
        targets = {place: target for place, one in page if (target := target_of(revisions[0], one.span))}
        keys = {target.session_id or target.trace_id for target in targets.values()}
        firsts = backfills.first_span_ids(self._tx, revisions[0].rule.scope, keys, self._order.start)
        past = (then for revision in revisions for then in self._history(revision.rule.id))
        filter_lists = [self._filters, *(revision.filters for revision in past)]
        for place, target in targets.items():
            if place.id not in firsts or not (stored := spans_of(self._tx, target, filter_lists)):
                continue
            whole = [one.span for one in stored]
            matcher, latest = Matcher(whole), target._replace(trace_id=whole[-1].trace_id)
            if matcher.matching(self._filters, matcher.foreign):
                taking = (revision for revision in revisions if mismatch(revision, whole) is None)
                yield [_Match(revision, latest, place.started_at, stored) for revision in taking]

    def offer(self, matches: Sequence[_Match]) -> None:
        keys = {match.target.key for match in matches}
        rows: dict[str, dict[str, Evaluation]] = defaultdict(dict)
        for row in sorted(evaluations.of_targets(self._tx, keys), key=lambda row: row.round):
            rows[row.target][row.rule_id] = row
        unsettled = {(row.target, row.rule_id) for row in settling.of_targets(self._tx, keys)}
        for match in matches:
            rule, key = match.revision.rule, match.target.key
            by_rule = rows[key]
            if not all(_has_finding(by_rule.get(parent)) for parent in rule.parents):
                continue
            self.picked.matched[rule.id] += 1
            if draw(key, match.revision.salt) >= self._order.sample_rate:
                continue
            own = by_rule.get(rule.id)
            if (key, rule.id) in unsettled or (own and own.status not in UNJUDGED):
                self.picked.already_judged[rule.id] += 1
                self._reopen_escalations(match, by_rule)
            else:
                self.picked.picks.append(
                    _again(match.revision, match, own) if own else self._new(match, by_rule)
                )

    def _reopen_escalations(self, match: _Match, by_rule: Mapping[str, Evaluation]) -> None:
        """A target is not done while its escalation has failed, or was capped or cancelled."""
        for revision in self._followers(match.revision.rule.id):
            row = by_rule.get(revision.rule.id)
            if row and row.status in UNJUDGED and row.origin != "audit" and row.id not in self._reopened:
                self._reopened.add(row.id)
                self.picked.picks.append(_again(revision, match, row))

    def _new(self, match: _Match, by_rule: Mapping[str, Evaluation]) -> Pick:
        revision, target, rule = match.revision, match.target, match.revision.rule
        if not rule.parents:
            offered = max(one.arrived_at for one in match.stored)
            counted, settled = self._counted_as(match, offered)
            return Pick(revision, target, match.started_at, counted_as=counted, counted_at=offered + settled)
        last = max((by_rule[parent] for parent in rule.parents), key=lambda row: row.finished_at or 0.0)
        followed = any(other.id in by_rule for other in self._catalog.chains.dependents(last.rule_id))
        return Pick(
            revision,
            target,
            match.started_at,
            last.round,
            counted_as=self._counted_as(match, last.finished_at or 0.0)[0],
            counted_at=last.counted_at,
            first_to_follow=None if followed else last,
        )

    def _counted_as(self, match: _Match, at: float) -> tuple[tuple[str, ...], float]:
        """How the rule, as it stood then, counted a target that it left out, and after how many seconds."""
        rule = match.revision.rule
        then = next((one for one in reversed(self._history(rule.id)) if one.started_at <= at), None)
        if then is None or (then.rule.scope, bool(then.rule.parents)) != (rule.scope, bool(rule.parents)):
            return (), 0.0
        refused = refusal(then, match.target, [one.span for one in match.stored])
        capped = (*TAKEN, "capped") if then.rule.cap and not rule.parents else ()
        wait = 0.0 if rule.scope == "span" else then.rule.settles_after
        return _REFUSED[refused.stage] if refused else capped, wait


def _again(revision: Revision, match: _Match, row: Evaluation) -> Pick:
    return Pick(revision, match.target, match.started_at, row.round, row, TAKEN, row.counted_at)


def _has_finding(row: Evaluation | None) -> bool:
    return row is not None and row.finding and row.origin != "audit"
