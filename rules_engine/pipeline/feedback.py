"""Feedback: scores from elsewhere, which are posted or come as events. They belong to no rule."""

import re
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from hashlib import blake2b
from typing import Any

from pydantic import ValidationError

from rules_engine.errors import Conflict, Invalid
from rules_engine.rules.target import Target, stored_session_id
from rules_engine.rules.verdict import MIDDLE
from rules_engine.schemas.base import required
from rules_engine.schemas.scores import NewScore
from rules_engine.spans.text import as_text
from rules_engine.store import scores, spans
from rules_engine.store.sql import Tx
from rules_engine.store.tables.results import Score

#: Under such a name, higher is better.
_ABOUT_LIKING = re.compile(r"feedback|thumb|\blike|helpful|satisf", re.IGNORECASE)
_WORDS = {
    **dict.fromkeys(("pass", "up", "thumbs_up", "thumbs-up", "thumbs up", "👍"), True),
    **dict.fromkeys(("fail", "down", "thumbs_down", "thumbs-down", "thumbs down", "👎"), False),
}
#: The column of each field of a posted score that is stored as it came.
_COLUMNS = {
    **{name: name for name in NewScore.model_fields if name in Score.model_fields},
    "agrees_with_expected_output": "agrees_with_expected",
}


def store_feedback(tx: Tx, body: NewScore, now: float, *, may_replace: bool) -> str:
    """Stores a score, and gives its id. Only with `may_replace` can it take the place of a posted one."""
    row = _row(tx, body, now)
    if old := scores.by_id(tx, row["id"]):
        if old.rule_id:
            raise Invalid("id", "belongs to a rule's score", "Leave it out to have one made.")
        if not may_replace:
            if any(getattr(old, name) != row[name] for name in (*_COLUMNS.values(), "target")):
                raise Conflict("A score has this id, and this key may not replace it.")
            return old.id
        scores.remove(tx, [old.id])
    scores.add(tx, [{**row, "created_at": old.created_at if old else now}])
    return str(row["id"])


def store_events(tx: Tx, events: Iterable[tuple[str, str, Mapping[str, Any]]], now: float) -> None:
    """Stores evaluation events, each given with its trace and span. Our own, and failures, are left out."""
    for trace_id, span_id, attributes in events:
        if "spanjudge.score.id" in attributes or "error.type" in attributes:
            continue
        value, label = (attributes.get(f"gen_ai.evaluation.score.{part}") for part in ("value", "label"))
        fields = {
            # A request that is sent again brings no second score.
            "id": blake2b(
                as_text([trace_id, span_id, dict(attributes)]).encode(), digest_size=16
            ).hexdigest(),
            "traceId": trace_id,
            "observationId": span_id,
            "name": as_text(attributes.get("gen_ai.evaluation.name") or "evaluation")[:200],
            "value": value,
            "stringValue": label and as_text(label)[:2000],
            "comment": as_text(attributes.get("gen_ai.evaluation.explanation") or "")[:100_000],
            "source": "EVENT",
        }
        with suppress(ValidationError, Invalid, Conflict):
            store_feedback(tx, NewScore.model_validate(fields), now, may_replace=False)


def _row(tx: Tx, body: NewScore, now: float) -> dict[str, Any]:
    value, text = (None, body.value) if isinstance(body.value, str) else (body.value, body.string_value)
    kind = body.data_type or (
        "BOOLEAN" if isinstance(value, bool) else "CATEGORICAL" if value is None and text else "NUMERIC"
    )
    if kind not in ("NUMERIC", "BOOLEAN"):
        required(text, "stringValue", "A categorical score needs its category.")
    elif value is None or (kind == "BOOLEAN" and value not in (0, 1)):
        raise Invalid(
            "value", "is missing or does not fit", "Give a number (0 or 1 for BOOLEAN), or a stringValue."
        )
    name = required(body.name, "name", "Give the score a name.")
    trace_id, key = body.trace_id or "", (body.trace_id or "") + (body.observation_id or "")
    if body.session_id and not trace_id:
        session = Target("session", "", session_id=stored_session_id(body.session_id))
        trace_id, key = next(iter(spans.traces_of_session(tx, session.session_id, most=1)), ""), session.key
    else:
        required(trace_id, "traceId", "Give the id of the trace.")
    return {
        **scores.BLANK,
        **body.sent(_COLUMNS),
        "id": body.id or str(uuid.uuid4()),
        "name": name,
        "trace_id": trace_id,
        "target": key,
        "source": body.source or "API",
        "data_type": kind,
        "value": None if value is None else float(value),
        "string_value": text,
        "would_pass": _passed(body, name, value, text),
        "updated_at": now,
        "counted_at": now,
    }


def _passed(body: NewScore, name: str, value: float | None, text: str | None) -> bool | None:
    """Whether the score is good news, where that is known: it says so, or its value has a direction."""
    if body.passed is not None or (text or "").lower() in _WORDS:
        return _WORDS[(text or "").lower()] if body.passed is None else body.passed
    better = body.higher_is_better
    if (
        better is None
        and isinstance(body.metadata, dict)
        and isinstance(body.metadata.get("higherIsBetter"), bool)
    ):
        better = body.metadata["higherIsBetter"]
    # A 1 may be the worst of five stars, unless it is a boolean.
    if (
        better is None
        and _ABOUT_LIKING.search(name)
        and (body.data_type == "BOOLEAN" or isinstance(value, bool) or value == 0)
    ):
        better = True
    return None if better is None or value is None or not 0 <= value <= 1 else (value >= MIDDLE) == better
