"""Connecting the exports to a pipeline."""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from rules_engine.exports.courier import Courier
from rules_engine.exports.settings import otlp_settings, webhook_settings
from rules_engine.exports.webhook import NoticeCourier
from rules_engine.pipeline.pipeline import Pipeline
from rules_engine.pipeline.runtime import DAY, Runtime
from rules_engine.store import meters, outbox, retention
from rules_engine.store.outbox import Destination
from rules_engine.store.sql import Tx

log = logging.getLogger(__name__)

KEPT_SECONDS = 30 * DAY
_TICK_SECONDS = 0.5
_TIDY_SECONDS = 3600.0


@asynccontextmanager
async def exporting(pipeline: Pipeline) -> AsyncIterator[None]:
    """Enter it before the pipeline runs. Raises `Invalid` for a setting that cannot work."""
    runtime = pipeline.runtime
    otlp, webhook = otlp_settings(runtime.environ), webhook_settings(runtime.environ)
    runtime.hooks.on_scores.append(meters.add)
    pipeline.every(_TIDY_SECONDS, "tidy exports", lambda: tidy(runtime, pipeline.clock.cautious()))
    async with AsyncExitStack() as stack:

        async def employ(courier: Courier) -> None:
            stack.push_async_callback(courier.close)
            await runtime.database.write(outbox.reset, courier.destination, runtime.clock())
            pipeline.every(_TICK_SECONDS, f"send to {courier.destination}", courier.drain)

        if otlp:
            from rules_engine.exports.otlp import ScoreCourier  # Only a server that exports loads the SDK.

            await employ(scores := ScoreCourier(runtime, otlp))
            runtime.hooks.on_scores.append(scores.post)
        if webhook:
            await employ(notices := NoticeCourier(runtime, webhook))
            runtime.hooks.on_notice.append(notices.post)
        yield


async def tidy(runtime: Runtime, now: float | None = None) -> None:
    """An unsent score waits as long as scores are kept, which by default is for ever."""
    now = runtime.clock() if now is None else now
    await runtime.database.write(meters.forget_deleted_rules)
    kept: dict[Destination, float] = {"webhook": KEPT_SECONDS}
    if runtime.options.score_retention_seconds:
        kept["otlp"] = max(runtime.options.score_retention_seconds, KEPT_SECONDS)
    for destination, seconds in kept.items():
        while gone := await runtime.database.write(_expire, destination, now - seconds):
            log.warning("%d messages for %s expired after %g days unsent.", gone, destination, seconds / DAY)


def _expire(tx: Tx, destination: Destination, before: float) -> int:
    if gone := outbox.remove(tx, outbox.older(tx, destination, before, retention.STEP)):
        outbox.tally(tx, destination, dropped=gone)
    return gone
