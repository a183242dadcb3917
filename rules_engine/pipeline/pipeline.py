"""The running pipeline: its parts, their start and their stop."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from rules_engine.pipeline.clock import WatchedClock
from rules_engine.pipeline.evaluate import Worker
from rules_engine.pipeline.ingest import Ingest
from rules_engine.pipeline.limiters import Limiters
from rules_engine.pipeline.runtime import PipelineOptions, Runtime
from rules_engine.queue.interface import Queue
from rules_engine.queue.local import LocalQueue
from rules_engine.store.catalog import Catalog, CatalogCache
from rules_engine.store.database import Database
from rules_engine.store.url_sealing import seal_urls
from rules_engine.store.vault import Vault

if TYPE_CHECKING:
    from rules_engine.queue.cluster import ClusterQueue


class Pipeline:
    """Opens and migrates the database. Spans are judged inside `running`, which closes it at the end."""

    def __init__(
        self,
        location: str,
        *,
        secret_key: str = "",
        options: PipelineOptions | None = None,
        environ: Mapping[str, str] = os.environ,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.cluster_queue: ClusterQueue | None = None
        self.clock = clock = WatchedClock(clock)
        database = Database(location)
        #: For the API and the console. The pipeline's own steps use `runtime.database`.
        self.database = database.for_requests()
        try:
            vault = Vault.for_database(location, secret_key)
            seal_urls(database, vault)
            catalogs = CatalogCache(vault)
            queue: Queue
            if database.postgres:
                from rules_engine.queue import cluster  # It needs the postgres extra.

                queue = self.cluster_queue = cluster.ClusterQueue(database, catalogs, self._limit, clock)
            else:
                queue = LocalQueue(database, self._limit, clock)
        except BaseException:
            database.close()
            raise
        self.runtime = runtime = Runtime(
            database, vault, catalogs, queue, options or PipelineOptions(), environ, clock
        )
        self.ingest = Ingest(runtime)
        self.limiters = Limiters(runtime)
        self._worker = Worker(runtime, self.limiters)

    async def catalog(self) -> Catalog:
        return await self.database.peek(self.runtime.catalogs.refresh)

    async def refresh(self) -> None:
        """Picks up what other nodes have changed, and closes the judges of connections that are gone."""
        await self.catalog()
        await self.limiters.close_unused()

    @asynccontextmanager
    async def running(self, *, work: bool = True) -> AsyncIterator["Pipeline"]:
        """Judges spans until it is left. With `work` off they are only admitted, for other nodes."""
        try:
            await self.catalog()
            await self.runtime.database.read(self.clock.compare_with_spans)
            if work:
                await self.runtime.queue.start(self._worker.handle)
            yield self
        finally:
            await self._stop()

    async def _stop(self) -> None:
        self.limiters.stopping = True
        await self.ingest.idle()
        await self.runtime.queue.stop(self.runtime.options.grace_seconds)
        await self._worker.idle()
        await self.limiters.close()
        await asyncio.to_thread(self.database.close)

    def _limit(self, connection_id: str) -> int:
        stored = self.runtime.catalogs.latest.judges.get(connection_id)
        return stored.connection.max_concurrency if stored else 16
