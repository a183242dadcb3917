"""Statements on erasures, and those that take a person's text out of every table."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import orjson
from sqlalchemy import delete, exists, insert, or_, select, update

from rules_engine.rules.facets import LEFT_OUT, Facet
from rules_engine.store import outbox
from rules_engine.store.sql import Tx, among, count, fetch
from rules_engine.store.tables.alerts import ALERTS, AlertRow
from rules_engine.store.tables.exports import OUTBOX, OutboxRow
from rules_engine.store.tables.facets import FACET_COUNTS, FACET_HOLDERS, FACET_VALUES
from rules_engine.store.tables.results import LABELS, SCORES
from rules_engine.store.tables.security import ERASURES, ErasureRow
from rules_engine.store.tables.telemetry import LOGS, SPANS
from rules_engine.store.tables.work import EVALUATIONS, SETTLING, Evaluation

ERASED = "Erased."

_E, _S, _V, _H = EVALUATIONS.c, SCORES.c, FACET_VALUES.c, FACET_HOLDERS.c


def add(tx: Tx, /, **columns: Any) -> None:
    tx.execute(insert(ERASURES).values(columns))


def change(tx: Tx, erasure_id: str, **columns: Any) -> None:
    tx.execute(update(ERASURES).where(ERASURES.c.id == erasure_id).values(columns))


def by_id(tx: Tx, erasure_id: str, *, lock: bool = False) -> ErasureRow | None:
    query = select(ERASURES).where(ERASURES.c.id == erasure_id)
    return next(iter(fetch(tx, ErasureRow, query.with_for_update() if lock else query)), None)


def page(tx: Tx, limit: int, offset: int) -> tuple[list[ErasureRow], int]:
    """A page of erasures, newest first, and how many there are."""
    query = select(ERASURES).order_by(ERASURES.c.created_at.desc(), ERASURES.c.id)
    return fetch(tx, ErasureRow, query.limit(limit).offset(offset)), count(tx, query)


def oldest_running(tx: Tx) -> str | None:
    query = select(ERASURES.c.id).where(ERASURES.c.finished_at.is_(None)).order_by(ERASURES.c.created_at)
    return next(iter(tx.scalars(query.limit(1))), None)


def sessions_of(tx: Tx, trace_ids: Collection[str]) -> set[str]:
    named = select(SPANS.c.session_id).where(
        SPANS.c.trace_id.in_(trace_ids), SPANS.c.session_id.concat("") != ""
    )
    return set(tx.scalars(named.distinct()))


def targets_of(tx: Tx, evaluation_ids: Collection[int]) -> list[Evaluation]:
    return fetch(tx, Evaluation, select(_E.target, _E.trace_id).where(among(_E.id, evaluation_ids)))


def remove_telemetry(tx: Tx, trace_ids: Collection[str]) -> dict[str, int]:
    gone = list(tx.scalars(delete(SPANS).where(SPANS.c.trace_id.in_(trace_ids)).returning(SPANS.c.trace_id)))
    logs = tx.execute(delete(LOGS).where(LOGS.c.trace_id.in_(trace_ids))).rowcount
    return {"traces": len(set(gone)), "spans": len(gone), "logs": logs}


def remove_texts(
    tx: Tx, trace_ids: Collection[str], session_keys: Collection[str], rows: Sequence[Evaluation]
) -> dict[str, int]:
    """Blanks or deletes what was said about these traces and sessions, whose evaluations are `rows`."""
    ids = [row.id for row in rows]
    quoting = _E.status.concat("").in_(("declined", "error"))
    tx.execute(update(EVALUATIONS).where(among(_E.id, ids), quoting).values(reason=ERASED))
    tx.execute(delete(SETTLING).where(SETTLING.c.target.in_([*trace_ids, *session_keys])))
    own = or_(_S.trace_id.in_(trace_ids), among(_S.evaluation_id, ids))
    if session_keys:  # A score that was posted on a session names any of its traces, or none.
        own |= (_S.rule_id == "") & _S.target.in_(session_keys)
    comments = tx.execute(update(SCORES).where(own, _S.comment != "").values(comment="")).rowcount
    written = (_S.data_type.in_(("TEXT", "CORRECTION")), _S.string_value != "")
    comments += tx.execute(update(SCORES).where(own, *written).values(string_value="")).rowcount
    labels = delete(LABELS).where(LABELS.c.trace_id.in_(trace_ids) | LABELS.c.target.in_(session_keys))
    waiting = select(OUTBOX).where(OUTBOX.c.trace_id.in_({*trace_ids, *(row.trace_id for row in rows)}))
    exports = [
        message.id
        for message in fetch(tx, OutboxRow, waiting)
        if message.trace_id in trace_ids or orjson.loads(message.payload)["target"] in session_keys
    ]
    return {
        "comments": comments,
        "labels": tx.execute(labels).rowcount,
        "exports": outbox.remove(tx, exports),
    }


def remove_facet_values(tx: Tx, value_ids: Collection[int], *, unless_held: bool) -> set[Facet]:
    """Deletes facet values with their totals, and gives those that went."""
    unheld = [~exists().where(_H.value_id == _V.id, _H.bits != 0)] if unless_held else []
    statement = delete(FACET_VALUES).where(among(_V.id, value_ids), _V.value != LEFT_OUT, *unheld)
    gone = {
        value_id: (name, value)
        for value_id, name, value in tx.execute(statement.returning(_V.id, _V.name, _V.value))
    }
    for table in (FACET_COUNTS, FACET_HOLDERS):
        tx.execute(delete(table).where(among(table.c.value_id, gone)))
    return set(gone.values())


def remove_mentions(tx: Tx, gone: Collection[Facet]) -> int:
    """Takes the cause out of the alerts that name these facets. Gives how many waiting notices went too."""

    def names_one(case: Mapping[str, Any]) -> bool:
        return any(
            (each["name"], each["value"]) in gone for each in (case.get("slice") or {}).get("filters", ())
        )

    for row in fetch(tx, AlertRow, select(ALERTS)):
        if names_one(case := orjson.loads(row.document)):
            case |= {"slice": None, "text": case["text"].replace(case["slice"]["summary"], "erased")}
            tx.execute(
                update(ALERTS).where(ALERTS.c.id == row.id).values(document=orjson.dumps(case).decode())
            )
    notices = fetch(tx, OutboxRow, select(OUTBOX).where(OUTBOX.c.destination == "webhook"))
    return outbox.remove(tx, [row.id for row in notices if names_one(orjson.loads(row.payload)["data"])])
