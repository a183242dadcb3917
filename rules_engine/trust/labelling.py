"""Taking labels in, and choosing the targets that a person labels next."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from rules_engine.errors import Invalid
from rules_engine.insights.preview import target_of
from rules_engine.insights.verdicts import chain_verdicts
from rules_engine.pipeline.loading import load_target
from rules_engine.pipeline.runtime import Runtime
from rules_engine.rules.render import render
from rules_engine.rules.rule import Revision
from rules_engine.rules.target import Target, stored_session_id
from rules_engine.stats.periods import steer
from rules_engine.store import evaluations, judged, labels, settling, spans
from rules_engine.store.sql import Tx, chunks
from rules_engine.trust.basis import Basis, labelled_scores
from rules_engine.trust.periods import draws_of, periods_of

Queue = Literal["random", "undecided"]

#: The undecided targets are sought among this many of the rule's newest evaluations.
UNDECIDED_AMONG = 10_000
#: Drawn beyond the limit, to stand in for targets whose spans have expired.
_SPARE = 20
_SESSION_SPANS = 200
#: A person reads a conversation in its order, whatever the order of the question's variables.
_READ_AT = {"history": 1, "input": 1, "query": 2, "tool_calls": 3, "generation": 4, "output": 4}


@dataclass(frozen=True, slots=True)
class Given:
    """A label as its author wrote it."""

    rule_id: str
    trace_id: str
    span_id: str
    session_id: str
    passed: bool
    #: Its answer as a random draw. None if it was not drawn.
    random_passed: bool | None
    #: The round that its author was shown. None for the one that has the score.
    round: int | None = None

    @property
    def random(self) -> bool:
        return self.random_passed is not None


@dataclass(frozen=True, slots=True)
class ToReview:
    """It holds nothing of any judge's answer."""

    target: Target
    #: What the judge was shown, by variable.
    values: Mapping[str, Any]
    #: The round that was scored. None for a span, which has only one, and for a target with no score.
    round: int | None


def find_targets(tx: Tx, runtime: Runtime, given: Sequence[Given]) -> list[Target]:
    """What each label is about. Raises `Invalid`, under the label's position, for one that cannot be kept."""
    rules = runtime.catalogs.load(tx).rules
    targets = []
    for at, label in enumerate(given):
        if label.rule_id not in rules:
            raise Invalid(f"[{at}].ruleId", f"there is no rule {label.rule_id!r}", "Give the id of a rule.")
        targets.append(_target(tx, rules[label.rule_id], label, at))
    rows = evaluations.of_targets(tx, {target.key for target in targets})
    known = {row.target: row.trace_id for row in rows}
    last_round = {row.target: row.round for row in sorted(rows, key=lambda row: row.round)}
    answers: dict[tuple[str, str, bool], bool] = {}
    for at, (label, target) in enumerate(zip(given, targets, strict=True)):
        if answers.setdefault((label.rule_id, target.key, label.random), label.passed) != label.passed:
            problem = f"an earlier label in the list says the opposite of the same {target.scope}"
            raise Invalid(f"[{at}].passed", problem, "Keep one of the two.")
        if not (trace_id := known.get(target.key) or _stored_trace(tx, target)):
            name = target.session_id or target.span_id or target.trace_id
            within = f" in the trace {target.trace_id!r}" if target.span_id else ""
            problem = f"there is no {target.scope} {name!r}{within}"
            raise Invalid(f"[{at}].{target.scope}Id", problem, "Check the ids. Old spans may have expired.")
        if label.round and label.round > last_round.get(target.key, 0):
            problem = f"the {target.scope} has no round {label.round}"
            raise Invalid(f"[{at}].round", problem, "Give the round that Review gave, or none.")
        targets[at] = target._replace(trace_id=trace_id)
    return targets


def save(tx: Tx, given: Sequence[Given], targets: Sequence[Target], now: float) -> None:
    """Each replaces its target's earlier label, unless that one is about a later round.

    The answer of a draw is replaced only by another, and goes when its round does.
    """
    for rule_id in sorted({label.rule_id for label in given}):
        own = [(label, to) for label, to in zip(given, targets, strict=True) if label.rule_id == rule_id]
        keys = {target.key for _, target in own}
        rounds = judged.scored_rounds(tx, rule_id, keys)
        standing = {label.target for label in labels.standing_on(tx, keys, [rule_id])}
        stored = {label.target for label in labels.of_targets(tx, keys) if label.rule_id == rule_id}
        kinds: dict[bool, dict[str, dict[str, Any]]] = defaultdict(dict)
        for label, target in own:
            round = rounds.get(target.key) if label.round is None else label.round
            if target.key in standing and (round or 0) < rounds.get(target.key, 0):
                continue
            row = {"rule_id": rule_id, "target": target.key, "trace_id": target.trace_id, "round": round}
            drawn = {"random_passed": label.random_passed} if label.random else {}
            kinds[label.random][target.key] = {**row, **drawn, "passed": label.passed, "created_at": now}
        for key in stored - standing:
            labels.remove(tx, rule_id, key)
        for random in (True, False):
            labels.put(tx, list(kinds[random].values()))


def to_review(tx: Tx, runtime: Runtime, basis: Basis, queue: Queue, limit: int) -> list[ToReview]:
    """The same targets come back until they are labelled, so that reloading cannot pick easier ones."""
    revision = basis.revision
    targets = (_drawn if queue == "random" else _undecided)(tx, runtime, basis, limit + _SPARE)
    rounds: dict[str, int] = {}
    if revision.rule.scope != "span":
        targets = _at_rest(tx, revision.rule.id, targets)
        rounds = judged.scored_rounds(tx, revision.rule.id, [target.key for target in targets])
    found: list[ToReview] = []
    while targets and len(found) < limit:
        some, targets = targets[: limit - len(found)], targets[limit - len(found) :]
        for target in some:
            if one := load_target(tx, target, documents=revision.reads_documents):
                values = render(revision, one.subject, decision=basis.decides, default_model="").values
                order = sorted(values, key=lambda name: _READ_AT.get(revision.sources[name].field, 0))
                found.append(ToReview(target, {name: values[name] for name in order}, rounds.get(target.key)))
    return found


def _at_rest(tx: Tx, rule_id: str, targets: Sequence[Target]) -> list[Target]:
    """Without those whose next round is on its way: a person would see turns that the judge has not."""
    keys = [target.key for target in targets]
    moving = {row.target for row in settling.of_targets(tx, keys) if row.rule_id == rule_id}
    rows = evaluations.of_targets(tx, keys)
    moving |= {row.target for row in rows if row.rule_id == rule_id and row.status == "pending"}
    return [target for target in targets if target.key not in moving]


def oldest_drawable(runtime: Runtime) -> float:
    """Spans from before this time are gone, or kept because they have a label, which is no fair draw."""
    kept = runtime.options.span_retention_seconds
    return runtime.clock() - kept if kept else 0.0


def _drawn(tx: Tx, runtime: Runtime, basis: Basis, limit: int) -> list[Target]:
    """A uniform draw within each period, with the periods that are short of labels first."""
    population = replace(basis.population, since=max(basis.population.since, oldest_drawable(runtime)))
    drawn = draws_of(labelled_scores(tx, replace(basis, population=population), random=True))
    periods = periods_of(judged.sample(tx, population)[0], drawn) if drawn else []
    if len(periods) > 1:
        parts = (population.written(period.after, period.until) for period in periods)
        scores = steer(periods, [judged.next_drawn(tx, part, limit) for part in parts])[:limit]
    else:
        scores = judged.next_drawn(tx, population, limit)
    return [Target.of(score.target, score.trace_id) for score in scores]


def _undecided(tx: Tx, runtime: Runtime, basis: Basis, limit: int) -> list[Target]:
    catalog, rule_id = runtime.catalogs.load(tx), basis.revision.rule.id
    found: dict[str, Target] = {}
    for rows in chunks(judged.findings(tx, rule_id, UNDECIDED_AMONG)):
        verdicts = chain_verdicts(tx, catalog, rule_id, rows)
        found |= {one.target.key: one.target for one in verdicts if one.passed is None and not one.pending}
        if len(found) >= limit:
            break
    return list(found.values())[:limit]


def _target(tx: Tx, revision: Revision, label: Given, at: int) -> Target:
    scope = revision.rule.scope
    if scope == "session" and label.session_id:
        return Target("session", label.trace_id, session_id=stored_session_id(label.session_id))
    needed = [("traceId", label.trace_id, 32), *([("spanId", label.span_id, 16)] if scope == "span" else [])]
    for field, written, digits in needed:
        if len(written) != digits or written.strip("0123456789abcdef"):
            problem = f"{written!r} is not {digits} hexadecimal digits" if written else "is required"
            raise Invalid(f"[{at}].{field}", problem, f"The rule judges {scope}s: name one by its ids.")
    if scope != "session":
        return Target(scope, label.trace_id, label.span_id if scope == "span" else "")
    in_trace = spans.of_trace(tx, label.trace_id, _SESSION_SPANS)
    if session := next(filter(None, (target_of(revision, one.span) for one in in_trace)), None):
        return session
    raise Invalid(f"[{at}].sessionId", "is required, since no stored span of the trace names a session")


def _stored_trace(tx: Tx, target: Target) -> str | None:
    """For a target that no rule has evaluated: a backfill may yet."""
    if target.scope == "session":
        return next(iter(spans.traces_of_session(tx, target.session_id, most=1)), None)
    if target.scope == "trace":
        return target.trace_id if any(spans.of_trace(tx, target.trace_id, 1)) else None
    return target.trace_id if spans.by_ids(tx, [(target.trace_id, target.span_id)]) else None
