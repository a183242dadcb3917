"""The running pipeline: its parts, their start and their stop."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import TypeVar

from rules_engine.config.editing import Editor
from rules_engine.pipeline.evaluate import Worker
from rules_engine.pipeline.ingest import Ingest
from rules_engine.pipeline.limiters import Limiters
from rules_engine.pipeline.runtime import Options, Runtime
from rules_engine.pipeline.settle import settle
from rules_engine.queue.interface import Queue
from rules_engine.queue.local import LocalQueue
from rules_engine.server import housekeeping
from rules_engine.server.clock import ClockRecovery, WatchedClock
from rules_engine.server.scheduler import Scheduler
from rules_engine.store.catalog import Catalog, CatalogCache
from rules_engine.store.database import Database
from rules_engine.store.url_sealing import seal_urls
from rules_engine.store.vault import Vault

_T = TypeVar("_T")
_TICK_SECONDS = 0.5
_TRIM_SECONDS = 10.0
_STALL_SECONDS = 2.0


class Pipeline:
    """Opens and migrates the database. Spans are judged inside `running`, which closes it at the end."""

    def __init__(
        self,
        location: str,
        *,
        secret_key: str = "",
        options: Options | None = None,
        environ: Mapping[str, str] = os.environ,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._scheduler = Scheduler()
        self.clock = clock = WatchedClock(clock)
        database = Database(location)
        #: For the API and the console. The pipeline's own steps use `runtime.database`.
        self.database = database.for_requests()
        try:
            vault = Vault.for_database(location, secret_key)
            seal_urls(database, vault)
            catalogs = CatalogCache(vault)
            queue = (
                self._join_cluster(database, catalogs, clock)
                if database.postgres
                else LocalQueue(database, self._limit, clock)
            )
        except BaseException:
            database.close()
            raise
        self.runtime = runtime = Runtime(
            database, vault, catalogs, queue, options or Options(), environ, clock
        )
        self.ingest = Ingest(runtime)
        self.limiters = Limiters(runtime)
        self._worker = Worker(runtime, self.limiters)
        self.every(_TICK_SECONDS, "refresh", self._refresh, on_every_node=True)
        self.every(_TICK_SECONDS, "settle", lambda: settle(runtime))
        self.every(1.0, "probe", self.limiters.probe_paused)
        self.every(
            housekeeping.interval(runtime), "tidy", lambda: housekeeping.tidy(runtime, self.clock.cautious())
        )
        self.every(
            _TICK_SECONDS, "watch the clock", ClockRecovery(runtime, self.clock).run, on_every_node=True
        )

    async def catalog(self) -> Catalog:
        return await self.database.peek(self.runtime.catalogs.refresh)

    async def edit(self, change: Callable[[Editor], _T]) -> _T:
        """Runs `change` in one transaction, off the event loop. If it raises, nothing is changed."""
        result = await self.database.write(lambda tx: change(Editor(tx, self.runtime)))
        await self.catalog()
        return result

    def every(
        self, seconds: float, name: str, job: Callable[[], Awaitable[object]], *, on_every_node: bool = False
    ) -> None:
        """Runs a job from the start, at this interval, and never beside itself: by default, on one worker."""
        self._scheduler.add(seconds, name, job, on_every_node=on_every_node)

    @asynccontextmanager
    async def running(self, *, work: bool = True) -> AsyncIterator["Pipeline"]:
        """With `work` off, spans are stored and admitted, and other nodes judge them."""
        try:
            await self.catalog()
            await self.runtime.database.read(self.clock.compare_with_spans)
            if work:
                await self.runtime.queue.start(self._worker.handle)
            self._scheduler.start(work=work)
            yield self
        finally:
            await self._stop()

    async def _stop(self) -> None:
        self.limiters.stopping = True
        await self._scheduler.stop()
        await self.ingest.idle()
        await self.runtime.queue.stop(self.runtime.options.grace_seconds)
        await self._worker.idle()
        await self.limiters.close()
        await asyncio.to_thread(self.database.close)

    def _join_cluster(self, database: Database, catalogs: CatalogCache, clock: Callable[[], float]) -> Queue:
        # These need the postgres extra.
        from rules_engine.queue.cluster import ClusterQueue
        from rules_engine.queue.postgres_links import TimedJobLocks

        queue = ClusterQueue(database, catalogs, self._limit, clock)
        assert database.server
        self._scheduler.turns = TimedJobLocks(database.server)
        self.every(_TRIM_SECONDS, "trim the queue's log", queue.tidy)
        self.every(_STALL_SECONDS, "end stalled writes", queue.end_stalled_writes, on_every_node=True)
        return queue

    async def _refresh(self) -> None:
        await self.catalog()
        await self.limiters.close_unused()

    def _limit(self, connection_id: str) -> int:
        stored = self.runtime.catalogs.latest.connections.get(connection_id)
        return stored.connection.max_concurrency if stored else 16
