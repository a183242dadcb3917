"""Receiving: from the bytes of an export request to spans on disk, admitted in the same transaction."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from rules_engine.errors import Unavailable
from rules_engine.pipeline.admit import Admissions
from rules_engine.pipeline.runtime import Runtime
from rules_engine.spans.compression import MAX_BODY_BYTES
from rules_engine.spans.log_record import LogRecord
from rules_engine.spans.otlp import Batch, Encoding, decode_logs, decode_traces
from rules_engine.spans.span import Span
from rules_engine.store import evaluations, spans
from rules_engine.store.batcher import Batcher
from rules_engine.store.sql import Tx

_T = TypeVar("_T")
_Received = tuple[Sequence[Span], list[tuple[Any, ...]]]

#: Requests that are being read or stored may hold this much between them.
MAX_BYTES_IN_HAND = 3 * MAX_BODY_BYTES
#: A larger body is decoded in a thread. A smaller one takes less time than the switch would cost.
_INLINE_BYTES: dict[Encoding, int] = {"protobuf": 4 << 20, "json": 256 << 10}


class Ingest:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._bytes_in_hand = 0
        self._commits: Batcher[_Received, None] = Batcher(
            lambda batch: runtime.database.write(self._store, batch)
        )

    @contextmanager
    def holding(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that claims memory for one request, and raises `Unavailable` under overload."""
        held = 0

        def claim(size: int) -> None:
            nonlocal held
            if self._bytes_in_hand + size > MAX_BYTES_IN_HAND:
                raise Unavailable("The server is overloaded. Send the request again shortly.")
            held += size
            self._bytes_in_hand += size

        try:
            yield claim
        finally:
            self._bytes_in_hand -= held

    async def traces(self, body: bytes, encoding: Encoding) -> Batch[Span]:
        """Returns once the spans are on disk. `body` is already inflated."""

        def prepare() -> tuple[Batch[Span], list[tuple[Any, ...]]]:
            batch = decode_traces(body, encoding)
            return batch, spans.rows_of(batch.items)

        batch, rows = await _decoded(prepare, body, encoding)
        if rows:
            stored = self._commits.submit((batch.items, rows))
            try:
                await asyncio.shield(stored)
            except asyncio.CancelledError:  # The sender has left, but its spans hold memory until stored.
                await asyncio.wait([stored])
                raise
        return batch

    async def logs(self, body: bytes, encoding: Encoding) -> Batch[LogRecord]:
        batch = await _decoded(lambda: decode_logs(body, encoding), body, encoding)
        if batch.items:
            await self._runtime.database.write(self._store_logs, batch.items)
        return batch

    async def idle(self) -> None:
        await self._commits.idle()

    def _store(self, tx: Tx, requests: list[_Received]) -> list[None]:
        runtime = self._runtime
        catalog, now = runtime.catalogs.load(tx), runtime.clock()
        new = spans.add(tx, [row for _, rows in requests for row in rows], now)
        fresh: dict[spans.SpanIds, Span] = {}
        for received, _ in requests:
            for span in received:
                if (ids := (span.trace_id, span.span_id)) in new:
                    fresh.setdefault(ids, span)
        if fresh and catalog.first_stage:
            admissions = Admissions(tx, runtime.queue, now)
            admissions.offer_spans(catalog.first_stage, list(fresh.values()))
            admissions.write()
        return [None] * len(requests)

    def _store_logs(self, tx: Tx, records: Sequence[LogRecord]) -> None:
        now = self._runtime.clock()
        spans.add_logs(tx, records, now)
        targets = {record.trace_id + record.span_id for record in records}
        self._runtime.queue.put(tx, evaluations.wake_targets(tx, targets, now))


async def _decoded(decode: Callable[[], _T], body: bytes, encoding: Encoding) -> _T:
    return decode() if len(body) <= _INLINE_BYTES[encoding] else await asyncio.to_thread(decode)
