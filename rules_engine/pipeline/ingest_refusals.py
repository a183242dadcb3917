"""Export requests that were refused. Senders seldom show an error, so the server logs and counts each."""

import logging
import time
from itertools import product
from typing import Literal, get_args

log = logging.getLogger(__name__)

Transport = Literal["http", "grpc"]
#: `partial` is a request that was accepted, but of which something was rejected or not read.
Reason = Literal["too_large", "invalid", "unauthorized", "unavailable", "partial"]

#: The least time between two log lines for one transport and reason.
QUIET_SECONDS = 10.0


class Refusals:
    def __init__(self) -> None:
        #: Every pair starts at 0, because Prometheus sees no rise in a series that starts at 1.
        self.counts = dict.fromkeys(product(get_args(Transport), get_args(Reason)), 0)
        self._quiet_until: dict[tuple[Transport, Reason], float] = {}

    def note(self, transport: Transport, reason: Reason, sender: str, message: str) -> None:
        kind, now = (transport, reason), time.monotonic()
        self.counts[kind] += 1
        if now >= self._quiet_until.get(kind, now):
            self._quiet_until[kind] = now + QUIET_SECONDS
            outcome = "accepted only in part" if reason == "partial" else "refused"
            line = "An export request from %s over %s was %s (%s, %d so far): %s"
            log.warning(line, sender, transport, outcome, reason, self.counts[kind], message)
