"""All traffic of one job to one model, in one process."""

from __future__ import annotations

import asyncio
import contextlib
import random
from collections import deque
from collections.abc import Sequence
from typing import Literal

from rowcall.errors import Kind, Paused, Throttled
from rowcall.flow.limits import Limits
from rowcall.providers.exchange import Endpoint, Reply, Request


class Stopped(Exception):
    """The channel no longer admits requests. The row stays pending."""


class Channel:
    def __init__(self, endpoints: Sequence[Endpoint], limits: Limits) -> None:
        self.paused: Paused | None = None
        self.waiting_for: Literal["request limit", "token limit", "server", "outage"] | None = None
        self.throttled = False
        self.in_flight = 0
        self._endpoints = endpoints
        self._limits = limits
        self._slots = limits.concurrency or 256
        self._waiters: deque[asyncio.Future[None]] = deque()
        self._stopped = asyncio.Event()

    async def admit(self, request: Request, *, failed_before: bool = False) -> Ticket:
        ticket = Ticket(self)
        await ticket._acquire()
        return ticket

    def stop(self, cause: Paused | None = None) -> None:
        self.paused = self.paused or cause
        self._stopped.set()
        while self._waiters:
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_result(None)

    def share(self, fraction: float, slots: int | None) -> None:
        self._slots = self._limits.concurrency or 256 if slots is None else slots

    async def close(self) -> None:
        for endpoint in self._endpoints:
            await endpoint.close()


class Ticket:
    def __init__(self, channel: Channel) -> None:
        self.attempts = 0
        self.troubled = False
        self._channel = channel
        self._held = False

    async def _acquire(self) -> None:
        channel = self._channel
        while not channel._stopped.is_set():
            if self._held:
                return
            if channel.in_flight < channel._slots:
                channel.in_flight += 1
                self._held = True
                return
            channel._waiters.append(waiter := asyncio.get_running_loop().create_future())
            await waiter
        self.release()
        raise Stopped

    async def send(self, request: Request) -> Reply:
        channel, tries = self._channel, 0
        while True:
            await self._acquire()
            try:
                outcome, _ = await channel._endpoints[0].send(request)
            except Paused as cause:
                channel.stop(cause)
                continue
            if not isinstance(outcome, Throttled):
                self.attempts += 1
                tries += 1
            if isinstance(outcome, Reply):
                return outcome
            self.troubled |= outcome.kind.transient
            if not outcome.kind.transient or tries >= (3 if outcome.kind is Kind.TIMEOUT else 6):
                raise outcome
            self.release()
            with contextlib.suppress(TimeoutError):
                wait_s = outcome.retry_after_s or random.uniform(0.05, 0.1) * 2**tries
                await asyncio.wait_for(channel._stopped.wait(), wait_s)

    def release(self) -> None:
        if self._held:
            self._held = False
            self._channel.in_flight -= 1
            while self._channel._waiters:
                if not (waiter := self._channel._waiters.popleft()).done():
                    return waiter.set_result(None)
        return None

    def finish(self, *, failed: bool) -> None:
        self.release()
