"""The running pipeline: its parts, their start and their stop."""

import asyncio
import logging
import os
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, TypeVar

from apscheduler.schedulers.asyncio import AsyncIOScheduler

from rules_engine.errors import Unavailable
from rules_engine.pipeline import housekeeping
from rules_engine.pipeline.editing import Editor
from rules_engine.pipeline.evaluate import Worker
from rules_engine.pipeline.gates import Gates
from rules_engine.pipeline.ingest import Ingest
from rules_engine.pipeline.runtime import Options, Runtime
from rules_engine.pipeline.settle import settle
from rules_engine.store.catalog import Catalog, CatalogCache
from rules_engine.store.database import Database
from rules_engine.store.local_queue import LocalQueue
from rules_engine.store.queue import Queue
from rules_engine.store.vault import Vault

if TYPE_CHECKING:
    from rules_engine.store.sessions import Turns

log = logging.getLogger(__name__)

_T = TypeVar("_T")
_TICK_SECONDS = 0.5
_TRIM_SECONDS = 10.0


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
        self._scheduler = AsyncIOScheduler(timezone=UTC)
        self._timed: dict[str, asyncio.Task[None]] = {}
        self._turns: Turns | None = None
        self._works = True
        self.database = database = Database(location)
        try:
            vault = Vault.for_database(location, secret_key)
            catalogs = CatalogCache(vault)
            queue = (
                self._join_cluster(catalogs, clock)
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
        self.gates = Gates(runtime)
        self._worker = Worker(runtime, self.gates)
        self.every(_TICK_SECONDS, "refresh", self._refresh, on_every_node=True)
        self.every(_TICK_SECONDS, "settle", lambda: settle(runtime))
        self.every(1.0, "probe", self.gates.probe_paused)
        self.every(housekeeping.interval(runtime), "tidy", lambda: housekeeping.tidy(runtime))

    async def catalog(self) -> Catalog:
        return await self.database.peek(self.runtime.catalogs.load)

    async def edit(self, change: Callable[[Editor], _T]) -> _T:
        """Runs `change` in one transaction, off the event loop. If it raises, nothing is changed."""
        result = await self.database.write(lambda tx: change(Editor(tx, self.runtime)))
        await self.catalog()
        return result

    def every(
        self, seconds: float, name: str, job: Callable[[], Awaitable[object]], *, on_every_node: bool = False
    ) -> None:
        """Runs a job from the start, at this interval, and never beside itself: by default, on one worker."""
        last_fault = ""

        async def run() -> None:
            nonlocal last_fault
            try:
                if on_every_node or self._turns is None or await self._turns.is_ours(name):
                    await job()
                last_fault = ""
            except Exception as error:
                if repr(error) != last_fault:  # Or an outage would fill the log.
                    unforeseen = not isinstance(error, Unavailable)
                    log.warning("The timed job %s failed: %s", name, error, exc_info=unforeseen)
                last_fault = repr(error)

        async def start() -> None:
            idle = name not in self._timed or self._timed[name].done()
            if idle and (on_every_node or self._works) and not self.gates.stopping:
                self._timed[name] = asyncio.create_task(run())

        # `start` itself keeps runs apart. The scheduler's own limit would log a warning on a busy loop.
        lenient = {"misfire_grace_time": None, "coalesce": True, "max_instances": sys.maxsize}
        now = datetime.now(UTC)
        self._scheduler.add_job(start, "interval", seconds=seconds, next_run_time=now, **lenient)

    @asynccontextmanager
    async def running(self, *, work: bool = True) -> AsyncIterator["Pipeline"]:
        """With `work` off, spans are stored and admitted, and other nodes judge them."""
        self._works = work
        try:
            await self.catalog()
            if work:
                await self.runtime.queue.start(self._worker.handle)
            self._scheduler.start()
            yield self
        finally:
            await self._stop()

    async def _stop(self) -> None:
        self.gates.stopping = True
        if self._scheduler.running:
            self._scheduler.pause()  # Its shutdown comes later, and logs an error for a job begun meanwhile.
            self._scheduler.shutdown(wait=False)
        for task in self._timed.values():
            task.cancel()
        await asyncio.gather(*self._timed.values(), return_exceptions=True)
        if self._turns:
            await self._turns.close()
        await self.ingest.idle()
        await self.runtime.queue.stop(self.runtime.options.grace_seconds)
        await self._worker.idle()
        await self.gates.close()
        await asyncio.to_thread(self.database.close)

    def _join_cluster(self, catalogs: CatalogCache, clock: Callable[[], float]) -> Queue:
        # These need the postgres extra.
        from rules_engine.store.cluster_queue import ClusterQueue
        from rules_engine.store.sessions import Turns

        queue = ClusterQueue(self.database, catalogs, self._limit, clock)
        self._turns = Turns(self.database.location)
        self.every(_TRIM_SECONDS, "trim the queue's log", queue.trim_log)
        return queue

    async def _refresh(self) -> None:
        await self.catalog()
        await self.gates.close_unused()

    def _limit(self, connection_id: str) -> int:
        stored = self.runtime.catalogs.latest.connections.get(connection_id)
        return stored.connection.max_concurrency if stored else 16
