"""A shard's journal in Redis, where it outlives the worker's machine."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from redis import RedisError
from redis.asyncio import Redis

from rowcall.storage import Ledger, Location, Record

_GATHER_S = 0.004  # replies that arrive together share one round trip
_RETRY_S = 0.2


class RedisJournal:
    def __init__(self, redis: Redis, shard: str, leased: Callable[[], bool]) -> None:
        self._redis, self._shard, self._leased = redis, shard, leased
        self._lines: list[bytes] = []
        self._pushed = 0
        self._next_push: asyncio.Task[None] | None = None
        self._pushing = asyncio.Lock()

    async def append(self, record: Record) -> None:
        """Without Redis this holds the row's slot, so no more is bought than can be lost."""
        self._lines.append(record.line())
        self._next_push = self._next_push or asyncio.create_task(self._push())
        await self._next_push

    async def seal(self, ledger: Ledger) -> None:
        await asyncio.to_thread(ledger.seal, self._shard, self._lines)
        with suppress(RedisError):
            await self._redis.delete(_key(self._shard))

    async def _push(self) -> None:
        await asyncio.sleep(_GATHER_S)
        async with self._pushing:
            self._next_push = None
            lines, self._pushed = self._lines[self._pushed :], len(self._lines)
            while True:
                with suppress(RedisError):
                    await self._redis.rpush(_key(self._shard), b"".join(lines))
                    return
                if not self._leased():
                    return  # the shard is about to be sealed from memory
                await asyncio.sleep(_RETRY_S)


async def salvage(redis: Redis, ledger: Ledger, shard: str) -> None:
    """Seal what a worker left in Redis. Any record that it sealed too still counts once."""
    chunks = cast(list[bytes], await redis.lrange(_key(shard), 0, -1))
    await asyncio.to_thread(ledger.seal, f"{shard}-salvaged", b"".join(chunks).splitlines())
    await redis.delete(_key(shard))


def segments_of(ledger: Ledger, shard: str) -> list[Location]:
    return [file for file in map(ledger.segment, (shard, f"{shard}-salvaged")) if file.exists()]


def _key(shard: str) -> str:
    return f"rowcall:journal:{shard}"
