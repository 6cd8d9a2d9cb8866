"""Let a task be cancelled while it sends a Redis command.

redis-py writes under `asyncio.wait_for`, which in Python 3.11 drops a cancellation that comes as
the write ends. A task that polls Redis until it is cancelled would then never end.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable

from redis.asyncio.connection import AbstractConnection, ConnectionPool


def keep_cancellations(pool: ConnectionPool) -> None:
    """Have the pool make connections that pass every cancellation on."""
    original = pool.connection_class
    pool.connection_class = type(original.__name__, (_CancellableConnection, original), {})


class _CancellableConnection(AbstractConnection):
    async def send_packed_command(
        self, command: bytes | str | Iterable[bytes], check_health: bool = True
    ) -> None:
        before = _cancellations()
        try:
            await super().send_packed_command(command, check_health)
        finally:
            if _cancellations() > before:
                await self.disconnect(nowait=True)  # or the next command would read this reply
                raise asyncio.CancelledError


def _cancellations() -> int:
    task = asyncio.current_task()
    return task.cancelling() if task else 0
