"""A coordinator's view of the workers, kept fresh."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from redis import RedisError

from rowcall.cluster.board import LEASE_S, Board, Report

_POLL_S = 0.05
_POLL_S_PER_WORKER = 0.002  # a large cluster is read less often, which bounds the time spent on it


class Watch:
    def __init__(self, board: Board, run: str) -> None:
        self._board, self._run = board, run
        self.roster: defaultdict[str, set[str]] = defaultdict(set)
        self.present: dict[str, Report] = {}  # from the latest reading
        self.latest: dict[str, Report] = {}  # with those that have fallen silent
        self.error: RedisError | None = None  # why Redis cannot be read now
        self.read_at = time.monotonic()
        self._heard_at: dict[str, float] = {}
        self._next_reading = asyncio.Event()

    @asynccontextmanager
    async def keeping(self) -> AsyncIterator[None]:
        async with asyncio.TaskGroup() as group:
            polling = group.create_task(self._poll())
            try:
                yield
            finally:
                polling.cancel()

    async def refreshed(self) -> None:
        """Return after a try at posting the roster as it is now, and reading the reports."""
        await self._next_reading.wait()

    def gone(self, worker: str) -> bool:
        """Whether a worker has ended, or has been silent so long that it has stopped sending."""
        return worker not in self.latest or self.latest[worker].state == "gone"

    async def _poll(self) -> None:
        while True:
            reading, self._next_reading = self._next_reading, asyncio.Event()
            try:
                self.present = await self._board.post_roster(self._run, self.roster)
            except RedisError as error:
                self.present, self.error = {}, error
                # Nobody can be heard without Redis, so their silence is counted from its return.
                self._heard_at = dict.fromkeys(self._heard_at, time.monotonic())
            else:
                self._take_in()
            reading.set()
            await asyncio.sleep(max(_POLL_S, _POLL_S_PER_WORKER * len(self.present)))

    def _take_in(self) -> None:
        self.error, self.read_at = None, time.monotonic()
        self.latest |= self.present
        self._heard_at |= dict.fromkeys(self.present, self.read_at)
        for worker, heard_at in list(self._heard_at.items()):
            if self.read_at - heard_at > LEASE_S:
                del self._heard_at[worker], self.latest[worker]
                self.roster.pop(worker, None)
