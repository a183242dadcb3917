"""Routes for labels, and for the targets to label next."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from fastapi import Body as InBody
from pydantic import Field

from rules_engine.api.evaluations import TargetOut, target_fields
from rules_engine.errors import Invalid, NotFound, TooLarge
from rules_engine.rules.target import Target, stored_session_id
from rules_engine.schemas.base import Id, Listed, Name, NewBody, Page, Paged, Reply, moment
from rules_engine.store import judged, labels
from rules_engine.store.sql import Tx
from rules_engine.store.tables.results import Label, Score
from rules_engine.trust import labelling
from rules_engine.trust.basis import MAX_LABELS, basis_of
from rules_engine.trust.labelling import Given, Queue
from rules_engine.web.parameters import App, SpanIdQuery, TraceIdQuery, paging

router = APIRouter(tags=["Trust"])

MAX_REVIEWED = 100
RuleIdQuery = Annotated[Name, Query(alias="ruleId")]


class NewLabel(NewBody):
    response_only = ("scope", "values", "judge", "outdated")
    rule_id: Name
    trace_id: Id | None = None
    span_id: Id | None = Field(None, description="For a rule that judges spans")
    session_id: str | None = Field(None, description="For a rule that judges sessions, or else a traceId")
    passed: bool = Field(description="Whether it truly passes the rule")
    random: bool = Field(False, description="Vouches that it was drawn uniformly from all that was judged")
    random_passed: bool | None = Field(None, description="As in the list of labels, which can so be restored")
    round: int | None = Field(
        None, ge=0, description="The round of a trace or session that was shown. By default, the scored one"
    )

    def given(self) -> Given:
        drawn = self.passed if self.random_passed is None else self.random_passed
        ids = (self.trace_id or "", self.span_id or "", self.session_id or "")
        return Given(self.rule_id, *ids, self.passed, drawn if self.random else None, self.round)


class JudgeSaid(Reply):
    #: Whether its answer passes, however sure it was.
    would_pass: bool | None
    unsure: bool
    confidence: float | None


class LabelOut(TargetOut):
    rule_id: str
    passed: bool
    random: bool
    #: The answer of the random draw, which statistics use. A later label that is not random leaves it.
    random_passed: bool | None
    #: The round of a trace or session that was labelled, if known.
    round: int | None
    #: Whether a later round has been scored. The label then settles no verdict, and feeds no statistic.
    outdated: bool
    #: Null while the rule has no score here, and when the label is outdated.
    judge: JudgeSaid | None
    created_at: datetime


class ReviewItem(TargetOut):
    rule_id: str
    #: What to send with its label.
    random: bool
    #: What the judge was shown, by variable.
    values: dict[str, Any]
    #: Only for a trace or session: the round that is shown. Send it back with the label.
    round: int | None = Field(None, exclude_if=lambda round: round is None)


class Review(Listed[ReviewItem]):
    queue: Queue


async def _bounded_list(request: Request) -> None:
    """Runs before the labels are validated, so that too many are refused quickly."""
    if request.headers.get("content-type", "").startswith("application/json") and await request.body():
        body = await request.json()
        if not isinstance(body, list):
            raise Invalid("", "The body is not a list", "Send a JSON list of labels, even for one.")
        if len(body) > MAX_LABELS:
            raise TooLarge(f"One request takes at most {MAX_LABELS:,} labels. Send them in parts.")


@router.post("/labels", status_code=201, dependencies=[Depends(_bounded_list)])
async def create_labels(app: App, body: Annotated[list[NewLabel], InBody()]) -> Listed[LabelOut]:
    """Stores all of the labels or, if one cannot be kept, none. Each replaces its target's earlier label."""
    given = [one.given() for one in body]
    targets = await app.database.read(labelling.find_targets, app.runtime, given)
    await app.database.write(labelling.save, given, targets, app.runtime.clock())

    def read(tx: Tx) -> Listed[LabelOut]:
        stored = {
            (one.rule_id, one.target): one for one in labels.of_targets(tx, {one.key for one in targets})
        }
        keys = dict.fromkeys((one.rule_id, target.key) for one, target in zip(given, targets, strict=True))
        return Listed(data=_described(tx, [stored[key] for key in keys if key in stored]))

    return await app.database.read(read)


@router.get("/labels")
async def list_labels(
    app: App, page: Annotated[Page, paging(2000)], rule_id: RuleIdQuery, random: bool | None = None
) -> Paged[LabelOut]:
    """Newest first. Labels outlive their rule."""

    def read(tx: Tx) -> Paged[LabelOut]:
        found = labels.page(tx, rule_id, page.limit, page.offset, random=random)
        return Paged(data=_described(tx, found), meta=page.meta(labels.total(tx, rule_id, random=random)))

    return await app.database.read(read)


@router.delete("/labels", status_code=204)
async def delete_labels(
    app: App,
    rule_id: RuleIdQuery,
    trace_id: TraceIdQuery = None,
    span_id: SpanIdQuery = None,
    session_id: Annotated[str | None, Query(alias="sessionId")] = None,
    every: Annotated[bool, Query(alias="all", description="Delete all of the rule's labels")] = False,
) -> None:
    """Deletes the label of one span, trace or session, named as in the list."""
    if every == bool(trace_id or span_id or session_id):
        raise Invalid("", "Name one target by its ids, or give all=true, but not both")
    target = Target(
        "session" if session_id else "span",
        trace_id or "",
        span_id or "",
        stored_session_id(session_id or ""),
    )
    if not await app.database.write(labels.remove, rule_id, None if every else target.key) and not every:
        raise NotFound("The rule has no label with those ids.")


@router.get("/evaluation-rules/{rule_id}/review")
async def review(
    app: App, rule_id: str, queue: Queue = "random", limit: Annotated[int, Query(ge=1)] = 20
) -> Review:
    """The next targets to label, with nothing of the judge's answers.

    `random` is drawn from all that the rule judged, first from the periods that are short of labels: label
    it from the top, and skip none.
    `undecided` is what no judge of the chain could decide, newest first.
    """

    def read(tx: Tx) -> Review:
        basis = basis_of(tx, app.runtime, rule_id)
        found = labelling.to_review(tx, app.runtime, basis, queue, min(limit, MAX_REVIEWED))
        shared = {"rule_id": rule_id, "random": queue == "random"}
        items = (
            target_fields(item.target) | shared | {"values": dict(item.values), "round": item.round}
            for item in found
        )
        return Review(queue=queue, data=[ReviewItem.model_validate(item) for item in items])

    return await app.database.read(read)


def _described(tx: Tx, found: Sequence[Label]) -> list[LabelOut]:
    scores: dict[str, dict[str, Score]] = {}
    standing: dict[str, set[str]] = {}
    for rule_id in {label.rule_id for label in found}:
        keys = [label.target for label in found if label.rule_id == rule_id]
        standing[rule_id] = {label.target for label in labels.standing_on(tx, keys, [rule_id])}
        scores[rule_id] = judged.of_targets(tx, rule_id, standing[rule_id])
    described = []
    for label in found:
        score = scores[label.rule_id].get(label.target)
        fields = {
            **target_fields(Target.of(label.target, label.trace_id)),
            **{name: getattr(label, name) for name in ("rule_id", "passed", "random_passed", "round")},
            "outdated": label.target not in standing[label.rule_id],
            "random": label.random_passed is not None,
            "judge": {name: getattr(score, name) for name in JudgeSaid.model_fields} if score else None,
            "created_at": moment(label.created_at),
        }
        described.append(LabelOut.model_validate(fields))
    return described
