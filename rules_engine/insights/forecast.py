"""What a draft rule would call and cost in a day, if traffic stays as it has been."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import orjson

from rules_engine.insights.preview import preview, target_of
from rules_engine.judges.hosted.prices import Pricer
from rules_engine.judges.hosted.protocol import Tokens
from rules_engine.judges.providers import PROVIDERS, endpoint
from rules_engine.pipeline.pipeline import Pipeline
from rules_engine.pipeline.runtime import DAY, Runtime
from rules_engine.rules.admission import matching
from rules_engine.rules.matcher import Matcher
from rules_engine.rules.questions import Request
from rules_engine.rules.rule import Revision
from rules_engine.rules.target import Target
from rules_engine.spans.span import Span
from rules_engine.store import arrivals, counts, spans
from rules_engine.store.catalog import Catalog
from rules_engine.store.counts import Counts
from rules_engine.store.sql import Tx

#: A first burst of spans is spread over this, or it would promise millions a day.
SHORTEST_PERIOD_SECONDS = 600
#: The sample is this many runs of spans. Runs keep a trace's spans together.
_RUNS, _RUN = 10, 100
_RENDERED = 50
_BYTES_PER_TOKEN = 4
_CHAT_REPLY_TOKENS = 100


@dataclass(frozen=True, slots=True)
class Forecast:
    #: The traffic that it rests on.
    spans: int
    seconds: float
    #: Per day: what matches (for a dependent rule, of its parents' findings), and the calls left of that.
    matches: float
    calls: float
    capped: bool
    #: Of the matches, the share that lacks a variable.
    skipped_share: float
    #: Dollars per day. None when the price is not known.
    cost: float | None


async def forecast(app: Pipeline, revision: Revision, call_cost: float | None = None) -> Forecast | None:
    """None with no span in the last day. `call_cost` is that of a real call, which beats an estimate."""

    def read(tx: Tx) -> tuple[int, float, float, list[Request | None]]:
        return _traffic(tx, app.runtime, revision)

    total, seconds, matches, rendered = await app.database.search(read)
    if not total:
        return None
    rule, requests = revision.rule, [request for request in rendered if request]
    skipped = 1 - len(requests) / len(rendered) if rendered else 0.0
    wanted = matches * rule.sampling_rate * (1 - skipped)
    calls = min(wanted, rule.cap * 24) if rule.cap else wanted
    if call_cost is None:
        call_cost = await _call_cost(app, revision, requests) if calls else 0.0
    cost = None if call_cost is None else calls * call_cost
    return Forecast(total, seconds, matches, calls, calls < wanted, skipped, cost)


def _traffic(tx: Tx, runtime: Runtime, revision: Revision) -> tuple[int, float, float, list[Request | None]]:
    """The spans of the period, its length, the matches per day, and the requests for a few of them."""
    now, catalog = runtime.clock(), runtime.catalogs.load(tx)
    recent = arrivals.since(tx, now - DAY)
    seconds = max(now - recent.since, SHORTEST_PERIOD_SECONDS)
    ends = recent.ids[:: -max(_RUN, len(recent.ids) // _RUNS)]
    runs = (spans.last_arrived(tx, _RUN, end + 1) for end in ends)
    sample = list({one.id: one.span for run in runs for one in run if one.id in recent.ids}.values())
    if not sample:
        return 0, seconds, 0.0, []
    matcher = Matcher(sample)
    matched = _targets(matcher, revision)
    in_period = len(matched) / len(sample) * len(recent.ids)
    if parents := [catalog.rules[key] for key in revision.rule.parents if key in catalog.rules]:
        totals = counts.by_rule(tx, recent.since, now + 1)
        offered = set.intersection(*(set(_targets(matcher, parent)) for parent in parents))
        findings = min(_findings(one, totals.get(one.rule.id, Counts()), catalog) for one in parents)
        in_period = findings * len(offered & matched.keys()) / len(offered) if offered else 0.0
    some = list(matched.values())[:: max(1, math.ceil(len(matched) / _RENDERED))]
    requests = [preview(tx, runtime, revision, span).rendering.request for span in some]
    return len(recent.ids), seconds, in_period * DAY / seconds, requests


def _targets(matcher: Matcher, revision: Revision) -> dict[str, Span]:
    """Each matching target's key, with one of its spans."""
    matches = (matcher.spans[position] for position in sorted(matching(matcher, revision)))
    targets: list[tuple[Target | None, Span]] = [(target_of(revision, span), span) for span in matches]
    return {target.key: span for target, span in targets if target}


def _findings(parent: Revision, totals: Counts, catalog: Catalog) -> float:
    stored = catalog.connections.get(parent.rule.connection_id)
    decides = stored is not None and PROVIDERS[stored.connection.provider].kind == "decision"
    found = totals.unsure if decides else totals.not_passed
    return found + totals.declined + parent.rule.audit_rate * (totals.scored - found)


async def _call_cost(app: Pipeline, revision: Revision, requests: Sequence[Request]) -> float | None:
    stored = (await app.catalog()).connections.get(revision.rule.connection_id)
    if stored is None or not requests:
        return None
    connection, provider = stored.connection, PROVIDERS[stored.connection.provider]
    if provider.wire is None:
        return 0.0
    size = fmean(len(orjson.dumps(app.limiters.limiter(stored).judge.body(request))) for request in requests)
    tokens = Tokens(round(size / _BYTES_PER_TOKEN), _CHAT_REPLY_TOKENS if provider.kind == "chat" else 0)
    pricer = Pricer(connection, endpoint(connection, app.runtime.environ), provider.price_vendor)
    return (await pricer.cost(tokens, None, requests[0].model, requests[0].model))[0]
