"""A bound on the text that waits in memory for one connection's judge."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Room:
    """Holds up to `size` bytes. One holder may exceed that when it is alone."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._held = 0
        self._freed = asyncio.Event()
        self._line = asyncio.Lock()

    def fits(self, size: int) -> bool:
        return not self._held or self._held + size <= self._size

    @asynccontextmanager
    async def holding(self, size: int) -> AsyncIterator[None]:
        """What fits enters at once. The rest waits in line."""
        if not self.fits(size):
            async with self._line:
                while not self.fits(size):
                    self._freed.clear()
                    await self._freed.wait()
        self._held += size
        try:
            yield
        finally:
            self._held -= size
            self._freed.set()
