"""A rule's Review tab, where a person labels targets. The judge's answer comes only in reply to a label."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse

from rules_engine.api.labels import MAX_REVIEWED, LabelOut, NewLabel, create_labels, review
from rules_engine.console.drawer import render_tab
from rules_engine.console.forms import Form
from rules_engine.console.pages import HEADERS, link, redirect
from rules_engine.errors import Invalid
from rules_engine.spans.text import as_text
from rules_engine.store import labels
from rules_engine.trust.basis import Basis, basis_of
from rules_engine.trust.labelling import Queue
from rules_engine.web.parameters import App

router = APIRouter()

_BATCH = 20
#: How many targets at the head of the queue were passed over.
Skipped = Annotated[int, Query(ge=0)]


@router.get("/evaluators/{rule_id}/review")
async def review_tab(
    request: Request, app: App, rule_id: str, queue: Queue = "random", skipped: Skipped = 0
) -> Response:
    basis = await app.database.read(basis_of, app.runtime, rule_id)
    found = await review(app, rule_id, queue, skipped + _BATCH)
    wording = basis.revision.question if basis.decides else basis.revision.prompt
    return await render_tab(
        request,
        rule_id,
        "review.html",
        queue=queue,
        skipped=min(skipped, len(found.data), MAX_REVIEWED),
        targets=found.data[skipped:],
        labelled=await app.database.read(labels.total, rule_id, random=queue == "random"),
        question=wording.question(dict.fromkeys(set(wording.variables) - wording.optional, ""))[0],
        passing=_passing(basis),
    )


@router.post("/evaluators/{rule_id}/review")
async def label_target(
    request: Request, app: App, rule_id: str, queue: Queue = "random", skipped: Skipped = 0
) -> Response:
    """The page's script asks for plain text, and stays where it is."""
    form = await Form.posted(request)
    if form.text("passed") not in ("pass", "fail"):
        raise Invalid("passed", "is neither pass nor fail")
    ids = {name: form.raw(name)[:200] for name in ("traceId", "spanId", "sessionId")}
    answer: dict[str, object] = {
        "ruleId": rule_id[:200],
        "passed": form.text("passed") == "pass",
        "random": queue == "random",
    }
    answer["round"] = max(form.whole("round") or 0, 0) if form.text("round") else None
    [label] = (await create_labels(app, [NewLabel.model_validate(ids | answer)])).data
    if request.headers.get("accept") == "text/plain":
        return PlainTextResponse(_comparison(label), headers=HEADERS)
    return redirect(
        link(f"/evaluators/{rule_id}/review", queue=queue, skipped=skipped or None), _comparison(label)
    )


def _passing(basis: Basis) -> str:
    template, decision = basis.revision.template, basis.revision.decision
    if not basis.decides:
        side = "of 0.5 or more" if template.higher_is_better else "under 0.5"
        return f"It passes if it deserves a score {side}."
    if decision.type == "noul":
        answer = "yes" if template.higher_is_better else "no"
        meaning = decision.options.get("true" if template.higher_is_better else "false")
        return f"It passes if the answer is {answer}" + (f": {as_text(meaning)}" if meaning else ".")
    if decision.type == "choice":
        passing = f"It passes if the answer is “{template.clean_value}”. " if template.clean_value else ""
        return f"{passing}The options: {', '.join(decision.options)}."
    middle = len(decision.levels) // 2
    levels = decision.levels[middle:] if template.higher_is_better else decision.levels[:middle]
    return "It passes at these levels: " + ", ".join(f"“{as_text(level)}”" for level in levels) + "."


def _comparison(label: LabelOut) -> str:
    said, judge = f"You said {'pass' if label.passed else 'fail'}.", label.judge
    if label.outdated:
        return f"{said} The {label.scope} has gone on since it was shown, so it will be drawn anew."
    if judge is None or judge.would_pass is None:
        return f"{said} The judge gave no verdict."
    answer = "pass" if judge.would_pass else "fail"
    sureness = "" if judge.confidence is None else f", with confidence {judge.confidence:.2f}"
    if judge.unsure:
        return f"{said} The judge was unsure, and leaned to {answer}{sureness}."
    return f"{said} The judge {'agreed' if judge.would_pass == label.passed else f'said {answer}'}{sureness}."
