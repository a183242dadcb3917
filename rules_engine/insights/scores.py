"""Listing, reading and posting scores."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby

from rules_engine.errors import Invalid, NotFound
from rules_engine.insights.search import Candidates, in_batches, matching_rows
from rules_engine.pipeline.pipeline import Pipeline
from rules_engine.rules.filters import Filter
from rules_engine.rules.target import Target
from rules_engine.schemas.base import Page, moment, required
from rules_engine.schemas.scores import FailureSummary, NewScore, ScoreList, ScoreOut
from rules_engine.store import evaluations, scores, spans
from rules_engine.store.scores import Failures, ScoreQuery
from rules_engine.store.sql import Tx
from rules_engine.store.tables.results import Score

#: A count that no running total gives stops this far past the page.
_MAX_COUNTED = 10_000
#: Failures that another try cannot mend unless something is changed.
_PERMANENT = ("bad_request", "no_connection")
_SHOWN_COLUMNS = ScoreOut.model_fields.keys() & Score.model_fields.keys()
#: The column of each field of a posted score that is stored as it came.
_POSTED_COLUMNS = {
    **{name: name for name in NewScore.model_fields if name in Score.model_fields},
    "agrees_with_expected_output": "agrees_with_expected",
}


@dataclass(frozen=True, slots=True)
class ScoreSearch(ScoreQuery):
    """Selects scores by their own columns, and by filters on the spans that were judged."""

    filters: Sequence[Filter] = ()


async def list_scores(pipeline: Pipeline, search: ScoreSearch, page: Page) -> ScoreList:
    """A page of scores, newest first, with a summary of the failures that the search selects."""

    def read(tx: Tx) -> ScoreList:
        if search.filters:
            candidates = Candidates(tx, in_batches(partial(scores.after, tx, search)))
            found, meta = candidates.select(lambda batch: matching_rows(tx, batch, search.filters), page)
        else:
            found = scores.page(tx, search, page.limit, page.offset)
            total, exact = scores.total(tx, search, page.offset + page.limit + _MAX_COUNTED)
            meta = page.meta(total, exact=exact)
        by_name = groupby(_failures(tx, search), key=lambda failures: failures.name)
        summary = [_summary(list(group)) for _, group in by_name]
        return ScoreList(data=scores_out(tx, found), meta=meta, summary=summary)

    return await (pipeline.database.search if search.filters else pipeline.database.read)(read)


async def score_names(pipeline: Pipeline) -> list[str]:
    return await pipeline.database.read(scores.names)


async def get_score(pipeline: Pipeline, score_id: str) -> ScoreOut:
    return await pipeline.database.read(_score, score_id)


async def create_score(pipeline: Pipeline, body: NewScore) -> ScoreOut:
    """Stores a score from elsewhere. It replaces a posted score of the same id."""
    kind = body.data_type or ("CATEGORICAL" if body.value is None and body.string_value else "NUMERIC")
    if kind == "CATEGORICAL":
        required(body.string_value, "stringValue", "A categorical score needs its category.")
    elif body.value is None or (kind == "BOOLEAN" and body.value not in (0, 1)):
        raise Invalid(
            "value", "is missing or does not fit", "Give a number (0 or 1 for BOOLEAN), or a stringValue."
        )
    score_id, now = body.id or str(uuid.uuid4()), pipeline.runtime.clock()
    row = {
        **scores.BLANK,
        **body.sent(_POSTED_COLUMNS),
        "id": score_id,
        "name": required(body.name, "name", "Give the score a name."),
        "trace_id": required(body.trace_id, "traceId", "Give the id of the trace."),
        "target": body.trace_id + (body.observation_id or ""),
        "source": body.source or "API",
        "data_type": kind,
        "updated_at": now,
        "counted_at": now,
    }

    def write(tx: Tx) -> ScoreOut:
        if (old := scores.by_id(tx, score_id)) and old.rule_id:
            raise Invalid("id", "belongs to a rule's score", "Leave it out to have one made.")
        scores.remove(tx, [score_id] if old else [])
        scores.add(tx, [{**row, "created_at": old.created_at if old else now}])
        return _score(tx, score_id)

    return await pipeline.database.write(write)


def scores_out(tx: Tx, found: Sequence[Score]) -> list[ScoreOut]:
    """Converts scores, and marks those of traces and sessions that have got a span since they were asked."""
    wholes = [score for score in found if score.rule_id and Target.of(score.target).scope != "span"]
    rows = evaluations.of_targets(tx, {score.target for score in wholes})
    asked_at = {row.id: row.created_at for row in rows}
    last_arrival = cache(lambda key: spans.last_arrival(tx, Target.of(key)) or 0.0)
    outdated = {
        score.id
        for score in wholes
        if asked_at.get(score.evaluation_id or 0, score.created_at) < last_arrival(score.target)
    }
    return [score_out(score, outdated=score.id in outdated) for score in found]


def score_out(score: Score, *, outdated: bool = False) -> ScoreOut:
    # A posted score's ids may have any form.
    span_id = score.target.removeprefix(score.trace_id)
    posted = Target("span" if span_id else "trace", score.trace_id, span_id)
    target = Target.of(score.target) if score.rule_id else posted
    derived = {
        "evaluator_name": score.name if score.rule_id else "",
        "rule_id": score.rule_id or None,
        "outdated": outdated,
        "scope": target.scope,
        "observation_id": target.span_id or None,
        "session_id": target.session_id or None,
        "comment": "" if score.status else score.comment,
        "passed": None if score.unsure else score.would_pass,
        "agrees_with_expected_output": score.agrees_with_expected,
        "error_type": score.error_class,
        "error_message": score.comment if score.status else "",
        "permanent": score.error_class in _PERMANENT,
        "created_at": moment(score.created_at),
        "updated_at": moment(score.updated_at),
    }
    return ScoreOut.model_validate({name: getattr(score, name) for name in _SHOWN_COLUMNS} | derived)


def _summary(by_class: list[Failures]) -> FailureSummary:
    return FailureSummary(
        evaluator_name=by_class[0].name,
        count=sum(failures.total for failures in by_class),
        permanent=all(failures.error_class in _PERMANENT for failures in by_class),
        last_seen=moment(max(failures.last_seen for failures in by_class)),
        error_classes={failures.error_class: failures.total for failures in by_class},
    )


def _failures(tx: Tx, search: ScoreSearch) -> list[Failures]:
    """The newest failures that a search selects, by name and class."""
    unfiltered = scores.failures(tx, search)
    if not (search.filters and unfiltered):
        return unfiltered
    newest = scores.page(tx, replace(search, failed=True), scores.SUMMARISED_FAILURES)
    times = defaultdict(list)
    for score in matching_rows(tx, newest, search.filters):
        times[score.name, score.error_class].append(score.created_at)
    return [Failures(*kind, len(when), max(when)) for kind, when in sorted(times.items())]


def _score(tx: Tx, score_id: str) -> ScoreOut:
    if (score := scores.by_id(tx, score_id)) is None:
        raise NotFound(f"There is no score with the id {score_id[:100]!r}.")
    return scores_out(tx, [score])[0]
