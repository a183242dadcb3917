"""What a rule's statistics rest on: its present question, and the model that now answers it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256

import orjson

from rules_engine.errors import Invalid
from rules_engine.judges.providers import PROVIDERS, model_for
from rules_engine.pipeline.runtime import Runtime
from rules_engine.rules.rule import Revision
from rules_engine.rules.verdict import MIDDLE
from rules_engine.store import configuration, judged, labels
from rules_engine.store.catalog import Catalog
from rules_engine.store.judged import Population
from rules_engine.store.sql import Tx
from rules_engine.store.tables.results import Label, Score

#: Statistics read this many of the newest labels of each kind.
MAX_LABELS = 10_000
_RECENT = 100


@dataclass(frozen=True, slots=True)
class Basis:
    revision: Revision
    #: Whether the judge is a decision judge.
    decides: bool
    #: A digest of all that gives a score its meaning. The gate is no part of it.
    question: str
    population: Population
    #: Every revision of the rule by its number, oldest first.
    history: Mapping[int, Revision]
    #: The latest scores for which the present model was asked, newest first.
    recent: Sequence[Score]

    @property
    def model(self) -> str:
        return self.population.model

    @property
    def can_pass(self) -> bool:
        choice = self.decides and self.revision.decision.type == "choice"
        return not choice or bool(self.revision.template.clean_value)

    def require_passing(self) -> None:
        if not self.can_pass:
            problem = (
                f"{self.revision.rule.name!r} is a choice with no cleanValue, so nothing passes or fails"
            )
            raise Invalid("", problem, "Set its template's cleanValue to the option that passes.")

    def during(self, start: float | None, end: float | None) -> "Basis":
        return replace(self, population=replace(self.population, start=start, end=end))

    def prediction(self, score: Score) -> float:
        """The judge's chance that the target passes. A chat judge has none, so its score stands in."""
        decision, template, spread = self.revision.decision, self.revision.template, score.probabilities
        if score.value is None:
            chance = spread.get(template.clean_value, 0.0) if spread else float(bool(score.would_pass))
        else:
            high = score.value
            if decision.type == "score" and spread:
                high = sum(p for level, p in spread.items() if int(level) / (len(spread) - 1) >= MIDDLE)
            chance = high if template.higher_is_better else 1 - high
        return min(max(chance, 0.0), 1.0)


def basis_of(tx: Tx, runtime: Runtime, rule_id: str, edited: Catalog | None = None) -> Basis:
    """The answering model is that of the newest score. Until one comes, it is the model that is asked for.

    Within an edit, give the editor's catalog: loading one there would cache it before the edit is done.
    """
    catalog = edited or runtime.catalogs.load(tx)
    revision, latest = catalog.rule(rule_id), judged.newest(tx, rule_id, _RECENT)
    if stored := catalog.connections.get(revision.rule.connection_id):
        decides = PROVIDERS[stored.connection.provider].kind == "decision"
        asked = revision.model or model_for(stored.connection, runtime.environ)
    else:
        decides = not latest or latest[0].confidence is not None
        asked = latest[0].requested_model if latest else revision.model
    recent = [score for score in latest if score.requested_model == asked]
    question = _digest(revision, decides)
    history = {one.number: one for one in configuration.revisions(tx, rule_id)}
    same = [one for one in history.values() if _digest(one, decides) == question]
    numbers = frozenset(one.number for one in same)
    population = Population(rule_id, numbers, recent[0].model if recent else asked, same[0].started_at)
    return Basis(revision, decides, question, population, history, recent)


def labelled_scores(tx: Tx, basis: Basis, *, random: bool) -> list[tuple[Label, Score]]:
    """The labels of one kind whose targets are in the population, each with its score."""
    rule_id = basis.population.rule_id
    found = labels.page(tx, rule_id, MAX_LABELS, random=random)
    scores = judged.of_targets(tx, rule_id, [label.target for label in found])
    pairs = ((label, scores.get(label.target)) for label in found)
    return [(label, score) for label, score in pairs if score and basis.population.holds(score)]


def _digest(revision: Revision, decides: bool) -> str:
    """Calibrations store it: a change to what goes in makes them all stale."""
    template, decision = revision.template, revision.decision
    wording = revision.question if decides else revision.prompt
    sources = {name: revision.sources[name] for name in wording.variables}
    asked: list[object] = [template.prompt]
    if decides:
        asked = [template.question or template.prompt, decision.type, decision.options, decision.levels]
        asked.append({"noul": decision.threshold, "choice": template.clean_value}.get(decision.type))
    mapping = {name: (source.field, source.path_text) for name, source in sources.items()}
    meaning = [*asked, mapping, template.higher_is_better, revision.rule.scope]
    return sha256(orjson.dumps(meaning, option=orjson.OPT_SORT_KEYS)).hexdigest()
