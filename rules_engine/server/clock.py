"""The time of day, watched for jumps, and the timed job that undoes what a jump leaves behind."""

import logging
import math
import threading
import time
from collections.abc import Callable

from rules_engine.pipeline.runtime import DAY, Runtime
from rules_engine.store import clock_repair
from rules_engine.store.clock_repair import SKEW_SECONDS
from rules_engine.store.sql import Tx

log = logging.getLogger(__name__)

#: A jump of more than this is doubted, until the new time has lasted for `_DOUBT_SECONDS`.
_LEAP_SECONDS = 600.0
_DOUBT_SECONDS = 3600.0
#: A start this long after the newest span counts as such a jump.
LONGEST_ABSENCE_SECONDS = 90 * DAY
#: No evaluation or export is put off for longer than a day.
_LONGEST_WAIT_SECONDS = 2 * DAY
_CHECK_SECONDS = 20.0
#: A second look catches what was being written during the first.
_AGAIN_SECONDS = 3.0


class WatchedClock:
    """Tells the time as `wall` does, and compares each reading with the monotonic clock."""

    def __init__(self, wall: Callable[[], float], monotonic: Callable[[], float] = time.monotonic) -> None:
        self._wall = wall
        self._monotonic = monotonic
        self._lock = threading.Lock()
        #: How far the wall clock is ahead of the monotonic one: as last read, and as last believed.
        self._offset = self._believed = wall() - monotonic()
        self._jumped_at = monotonic()
        #: How often the clock went back, and how often that was from a time that was never believed.
        self.steps_back = 0
        self.returns = 0

    def __call__(self) -> float:
        with self._lock:
            now, steady = self._wall(), self._monotonic()
            offset = now - steady
            if abs(offset - self._offset) > SKEW_SECONDS:
                self._jumped_at = steady
                if offset < self._offset:
                    self.steps_back += 1
                    was_doubted = self._offset > self._believed + _LEAP_SECONDS
                    self.returns += was_doubted and offset > self._believed - _LEAP_SECONDS
            self._offset = offset
            if abs(offset - self._believed) <= _LEAP_SECONDS or steady > self._jumped_at + _DOUBT_SECONDS:
                self._believed = offset
            return now

    def cautious(self) -> float:
        """The time to delete by. It leaves out a jump ahead that may yet be taken back."""
        now = self()
        with self._lock:
            return min(now, now - self._offset + self._believed)

    def seems_behind(self) -> bool:
        """Whether it has jumped back, and the new time is still in doubt."""
        self()
        return self._offset < self._believed

    def compare_with_spans(self, tx: Tx) -> None:
        """At start, doubts a time that is far past the stored spans, those of the last hour apart."""
        last_seen = clock_repair.last_arrival(tx, self() - _DOUBT_SECONDS)
        if last_seen is not None and self() - last_seen > LONGEST_ABSENCE_SECONDS:
            self._believed = last_seen - self._monotonic()


class ClockRecovery:
    """Brings back what was put off to a time that the clock has since gone back from."""

    def __init__(self, runtime: Runtime, clock: WatchedClock) -> None:
        self._runtime = runtime
        self._clock = clock
        self._steps_back = self._returns = 0
        self._check_at = -math.inf
        self._restamps = 0

    async def run(self) -> None:
        """Acts at once when the clock goes back. It also looks at start and now and then, for other nodes."""
        database, clock = self._runtime.database, self._clock
        clock()
        steps_back, returns = clock.steps_back, clock.returns
        went_back = steps_back > self._steps_back
        if not went_back and time.monotonic() < self._check_at:
            return
        await database.write(self._end_waits, SKEW_SECONDS if went_back else _LONGEST_WAIT_SECONDS)
        # Only after a jump that was seen to end. Were the clock wrongly behind, all history would look ahead.
        self._restamps = 2 if returns > self._returns else max(0, self._restamps - 1)
        if self._restamps:
            await database.write(lambda tx: clock_repair.restamp(tx, clock()))
        if went_back:
            log.warning("The clock went back. Work that was put off by the earlier time is due again.")
        self._steps_back, self._returns = steps_back, returns
        self._check_at = time.monotonic() + (_AGAIN_SECONDS if went_back else _CHECK_SECONDS)

    def _end_waits(self, tx: Tx, longest_wait: float) -> None:
        runtime, now = self._runtime, self._clock()
        rules = runtime.catalogs.load(tx).rules
        quiet = {rule_id: revision.rule.settles_after for rule_id, revision in rules.items()}
        runtime.queue.put(tx, clock_repair.end_waits(tx, now, longest_wait, quiet))
