"""Running the timed jobs. Intervals are kept by the monotonic clock, which no setting of the date moves."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rules_engine.errors import Unavailable

if TYPE_CHECKING:
    from rules_engine.queue.postgres_links import TimedJobLocks

log = logging.getLogger(__name__)

#: A worker asks this often for a job that another holds, and checks that it still holds one that it runs.
_TURN_SECONDS = 2.0


@dataclass
class _TimedJob:
    seconds: float
    name: str
    run: Callable[[], Awaitable[object]]
    on_every_node: bool
    last_fault: str = ""


class Scheduler:
    def __init__(self) -> None:
        #: In a cluster, it says which jobs are this node's.
        self.turns: TimedJobLocks | None = None
        self._jobs: list[_TimedJob] = []
        self._loops: list[asyncio.Task[None]] = []
        self._stopping = False

    def add(
        self, seconds: float, name: str, job: Callable[[], Awaitable[object]], *, on_every_node: bool
    ) -> None:
        """Call it before `start`."""
        self._jobs.append(_TimedJob(seconds, name, job, on_every_node))

    def start(self, *, work: bool) -> None:
        """With `work` off, only the jobs of every node run."""
        self._loops = [
            asyncio.create_task(self._repeat(job)) for job in self._jobs if work or job.on_every_node
        ]

    async def stop(self) -> None:
        self._stopping = True
        for loop in self._loops:
            loop.cancel()
        await asyncio.gather(*self._loops, return_exceptions=True)
        if self.turns:
            await self.turns.close()

    async def _repeat(self, job: _TimedJob) -> None:
        while not self._stopping:
            due = time.monotonic() + job.seconds
            try:
                if job.on_every_node or self.turns is None:
                    await job.run()
                elif await self.turns.is_ours(job.name):
                    await _run_while_ours(job, self.turns)
                else:
                    due = min(due, time.monotonic() + _TURN_SECONDS)
                job.last_fault = ""
            except Exception as error:
                unforeseen = not isinstance(error, Unavailable)
                fault = repr(error) if unforeseen else "unavailable"
                if fault != job.last_fault:  # Or an outage would fill the log.
                    log.warning("The timed job %s failed: %s", job.name, error, exc_info=unforeseen)
                job.last_fault = fault
            if not self._stopping:
                await asyncio.sleep(max(due - time.monotonic(), 0.01))


async def _run_while_ours(job: _TimedJob, turns: "TimedJobLocks") -> None:
    """A node that was stalled for long has lost the job, and must not go on beside its new holder."""
    running = asyncio.ensure_future(job.run())
    try:
        while not running.done():
            await asyncio.wait([running], timeout=_TURN_SECONDS)
            if not running.done() and not await turns.is_ours(job.name):
                return
        running.result()
    finally:
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)
