"""Alerts on rules. Each final verdict moves its rule's watches, and a timed job tells users what changed.

A watch is updated in the transaction that stores the verdict, and an alert in the one that queues its notice.
So a restart loses nothing, and a cluster sends each notice once.
"""

import uuid
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

import orjson

from rules_engine.durations import DAY
from rules_engine.formats import percent
from rules_engine.insights.causes import top_slice
from rules_engine.monitoring.unreachable import UNREACHABLE, announce_connections
from rules_engine.pipeline.pipeline import Pipeline
from rules_engine.pipeline.runtime import FinalVerdict, Notice, Runtime
from rules_engine.rules.alerts import AlertCondition
from rules_engine.rules.rule import Revision
from rules_engine.schemas.alerts import AlertCase, AlertOut, AlertStatus
from rules_engine.schemas.base import Page, Paged, moment
from rules_engine.stats.rate_watch import RateWatch
from rules_engine.store import alerts, counts
from rules_engine.store.catalog import Catalog
from rules_engine.store.sql import Tx
from rules_engine.store.tables.alerts import WatchRow

#: A new watch for a drop takes its usual rate from this much of the past.
_PAST_SECONDS = 7 * DAY


async def list_alerts(
    pipeline: Pipeline, rule_id: str | None, status: AlertStatus | None, page: Page
) -> Paged[AlertOut]:
    """A page of alerts, newest first."""
    alerting = None if status is None else status == "alerting"

    def read(tx: Tx) -> Paged[AlertOut]:
        data = [
            AlertOut(
                **dict(AlertCase.model_validate_json(row.document)),
                id=row.id,
                rule_id=row.rule_id,
                status="alerting" if row.recovered_at is None else "recovered",
                started_at=moment(row.started_at),
                recovered_at=None if row.recovered_at is None else moment(row.recovered_at),
            )
            for row in alerts.page(tx, rule_id, alerting, page.limit, page.offset)
        ]
        return Paged(data=data, meta=page.meta(alerts.total(tx, rule_id, alerting)))

    return await pipeline.database.read(read)


def observe(runtime: Runtime, tx: Tx, catalog: Catalog, verdicts: Sequence[FinalVerdict]) -> None:
    """Shows new verdicts to their rules' watches."""
    rule_ids, now, rows = {verdict.rule_id for verdict in verdicts}, runtime.clock(), []
    stored = alerts.watches(tx, rule_ids)
    for rule_id in rule_ids:
        own = [verdict for verdict in verdicts if verdict.rule_id == rule_id]
        for condition in catalog.rules[rule_id].alerts:
            row = stored.get((rule_id, str(condition)))
            watch = _watch(row) if row else _new_watch(tx, catalog.rules[rule_id], condition)
            take = {"below": watch.observe_below, "drop": watch.observe_drop}.get(condition.kind)
            for verdict in own:
                if take and verdict.passed is not None:
                    take(verdict.passed, verdict.counted_at, condition.threshold)
            rows.append(_row(rule_id, condition, watch, now))
    alerts.put_watches(tx, rows)


async def announce(runtime: Runtime) -> None:
    """The timed job that begins and ends watches, and sends a notice for each alert that begins or ends."""
    database = runtime.database
    catalog, stored = await database.peek(runtime.catalogs.load), await database.peek(alerts.watches)
    wanted = {(each.rule.id, str(kind)): (each, kind) for each in catalog.listed for kind in each.alerts}
    for key, (revision, condition) in wanted.items():
        if (row := stored.get(key)) is None:
            await database.write(_begin, runtime, revision, condition)
        elif _holds(row, revision, condition, runtime.clock()) != bool(row.alert_id):
            case = None if row.alert_id else await database.read(_case, runtime, revision, condition, row)
            await database.write(_announce, runtime, revision, condition, row, case)
    for key in stored.keys() - wanted.keys():
        if key[1] != UNREACHABLE:
            await database.write(_forget, runtime, key)
    await announce_connections(runtime, catalog, stored)


def _holds(row: WatchRow, revision: Revision, condition: AlertCondition, now: float) -> bool:
    if condition.kind != "silentMinutes":
        return _watch(row).alerting
    # A rule that has just been resumed gets its full time. An edit ends no alert.
    heard_at = row.heard_at if row.alert_id else max(row.heard_at, revision.started_at)
    return revision.rule.enabled and now - heard_at >= condition.threshold * 60


def _case(
    tx: Tx, runtime: Runtime, revision: Revision, condition: AlertCondition, row: WatchRow
) -> AlertCase:
    rule, watch, now = revision.rule, _watch(row), runtime.clock()
    case = AlertCase(rule_name=rule.name, kind=condition.kind, threshold=condition.threshold)
    if condition.kind == "silentMinutes":
        case.text = f"The rule {rule.name!r} has given no verdict for {condition.threshold:g} minutes."
        case.url = _link(runtime, rule.id)
        return case
    passed, case.judged, since = watch.case
    case.pass_rate, line = passed / case.judged, f"which is below {percent(condition.threshold)}"
    if condition.kind == "drop":
        case.usual_pass_rate = watch.usual_rate
        line = f"against a usual {percent(watch.usual_rate)}"
    # The verdicts that raised it may be too few to show a cause.
    for start in (since, since - (now - since) * 4, now - DAY):
        if found := top_slice(tx, rule.id, start, now + 1):
            case.slice = found
            break
    cause = f" The likely cause is {case.slice.summary}." if case.slice else ""
    case.text = (
        f"The rule {rule.name!r} passed {percent(case.pass_rate)} of {case.judged:,} verdicts, {line}.{cause}"
    )
    period = {"period": "custom", "start": moment(start if case.slice else since).isoformat()}
    case.url = _link(runtime, rule.id, f"/why?{urlencode(period)}")
    return case


def _announce(
    tx: Tx,
    runtime: Runtime,
    revision: Revision,
    condition: AlertCondition,
    read: WatchRow,
    case: AlertCase | None,
) -> None:
    """Begins the alert that `case` describes or, with none, ends the one that stands."""
    rule, now = revision.rule, runtime.clock()
    row = alerts.watches(tx, [rule.id]).get((rule.id, read.condition))
    if row is None or row.alert_id != read.alert_id:
        return
    alert_id = row.alert_id or str(uuid.uuid4())
    alerts.change_watch(tx, row, alert_id=alert_id if case else None)
    if case:
        alerts.add(tx, alert_id, rule.id, now, case.model_dump_json())
    else:
        alerts.end(tx, alert_id, now)
    told = case or _recovery(runtime, revision, condition, _watch(row))
    details = {"alertId": alert_id, "ruleId": rule.id, **told.model_dump(by_alias=True, exclude={"text"})}
    link = told.url if runtime.options.public_url else ""
    runtime.hooks.notify(tx, Notice("rule.alerting" if case else "rule.recovered", told.text, details, link))


def _recovery(runtime: Runtime, revision: Revision, condition: AlertCondition, watch: RateWatch) -> AlertCase:
    rule, (passed, judged, _) = revision.rule, watch.case
    told = AlertCase(rule_name=rule.name, kind=condition.kind, threshold=condition.threshold, judged=judged)
    told.url, state = _link(runtime, rule.id), "gives verdicts again" if rule.enabled else "is paused"
    if judged:
        told.pass_rate = passed / judged
        state = f"has recovered: it passed {percent(told.pass_rate)} of {judged:,} verdicts"
    told.text = f"The rule {rule.name!r} {state}."
    return told


def _begin(tx: Tx, runtime: Runtime, revision: Revision, condition: AlertCondition) -> None:
    if (revision.rule.id, str(condition)) not in alerts.watches(tx, [revision.rule.id]):
        watch = _new_watch(tx, revision, condition)
        alerts.put_watches(tx, [_row(revision.rule.id, condition, watch, runtime.clock())])


def _forget(tx: Tx, runtime: Runtime, key: tuple[str, str]) -> None:
    """Ends the watch of a condition that was taken away. Its alert ends with no notice."""
    revision = runtime.catalogs.load(tx).rules.get(key[0])
    if (row := alerts.watches(tx, key[:1]).get(key)) and not (
        revision and key[1] in map(str, revision.alerts)
    ):
        alerts.remove_watch(tx, row)
        alerts.end(tx, row.alert_id or "", runtime.clock())


def _new_watch(tx: Tx, revision: Revision, condition: AlertCondition) -> RateWatch:
    watch = RateWatch()
    if condition.kind == "drop":
        past = counts.total(
            tx, revision.rule.id, revision.started_at - _PAST_SECONDS, revision.started_at
        ).chain
        watch.remember(past.passed, past.decided)
    return watch


def _watch(row: WatchRow) -> RateWatch:
    return RateWatch(**orjson.loads(row.document))


def _row(rule_id: str, condition: AlertCondition, watch: RateWatch, now: float) -> dict[str, Any]:
    document = orjson.dumps(watch).decode()
    return {"subject_id": rule_id, "condition": str(condition), "document": document, "heard_at": now}


def _link(runtime: Runtime, rule_id: str, page: str = "") -> str:
    return f"{runtime.options.public_url}/evaluators/{rule_id}{page}"
