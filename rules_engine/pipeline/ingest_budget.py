"""The memory that decoded requests share."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class DecodingBudget:
    """Lets requests in, in the order that they came, while their sizes fit."""

    def __init__(self, size: int) -> None:
        self.size = self._free = size
        self._first_in_line = asyncio.Lock()
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def holding(self, size: int) -> AsyncIterator[None]:
        async with self._first_in_line:
            while size > self._free:
                self._freed.clear()
                await self._freed.wait()
            self._free -= size
        try:
            yield
        finally:
            self._free += size
            self._freed.set()
