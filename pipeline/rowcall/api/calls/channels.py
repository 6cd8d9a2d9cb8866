"""The channels that an agent keeps between calls, with their connections and embedded models.

They all live on the shared loop, whichever thread or loop a call comes from. So an agent has one
set of connections and one copy of an embedded model, and its calls share its `limits`.
"""

from __future__ import annotations

import asyncio
import atexit
import itertools
import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from random import SystemRandom
from typing import Any, NamedTuple

from rowcall import providers
from rowcall.api.blocking import on_shared_loop, shared_loop
from rowcall.api.calls.endpoints import open_endpoints
from rowcall.errors import Failure, Paused, ReasonCode
from rowcall.flow import Channel, Limits, Stopped
from rowcall.providers import Chunk, Endpoint, Exchange, Model, Reply, Request, Unreachable, Usage
from rowcall.providers.credentials.base import TokenServerDown

_MOST_KEPT = 4  # for each agent. A call that overrides a model's setting needs another channel.
_UNLOAD_S = 5.0
_JITTER = SystemRandom()  # it needs no seeding, and differs between forked processes


class BrokenStream(Failure):
    """The failure of a reply of which some had been shown already."""


class _Route(NamedTuple):
    """All that a channel is made from. Requests that agree in it share one."""

    model: Model
    limits: Limits
    api_keys: tuple[str | None, ...]  # so that a key that was replaced is not used again


# By process id, and then by the id of their pool, the least recently used first. Only the shared
# loop changes a process's part. A forked child leaves its parent's part untouched, since closing
# or freeing it would wait for threads that the child does not have.
_kept: dict[int, dict[int, dict[_Route, _KeptChannel]]] = {}
_pool_ids = itertools.count()


class ChannelPool:
    """One agent's channels. Each opens at its first request, and closes when the pool is freed."""

    def __init__(self) -> None:
        self._id = next(_pool_ids)
        weakref.finalize(self, _close_soon, self._id).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return ChannelPool, ()  # a copy starts with no channels

    async def send(self, model: Model, limits: Limits, request: Request, usage: Usage) -> Reply:
        """Get one reply, with retries, from any loop. Raises Failure, Paused or JobError.

        `usage` gains the cost of any request that was made to find the cause of an error.
        """
        route = _Route(model, limits, tuple(providers.read_key(model, url) for url in model.urls))
        loop = asyncio.get_running_loop()
        if request.on_chunk and loop is not shared_loop():
            request = replace(request, on_chunk=partial(_call_on, loop, request.on_chunk))
        return await on_shared_loop(self._send(route, request, usage))

    async def close(self) -> None:
        """Close every channel. One that is in use closes when its last request ends."""
        await on_shared_loop(_close(self._id))

    async def _send(self, route: _Route, request: Request, usage: Usage) -> Reply:
        channels = _pools().setdefault(self._id, {})
        channels[route] = channel = channels.pop(route, None) or _KeptChannel(route)
        try:
            return await channel.send(request, usage)
        finally:
            while len(channels) > _MOST_KEPT:
                await channels.pop(next(iter(channels))).close()


class _KeptChannel:
    """A model's endpoints, and a channel to them that is replaced after trouble.

    A job's channel pauses for good, and remembers whose fault an error was. This one outlives its
    calls, and neither a pause nor an earlier call's error may decide the fate of a later call.
    """

    def __init__(self, route: _Route) -> None:
        self._endpoints = open_endpoints(route.model, route.limits, route.api_keys)
        self._channel = self._new_channel()
        self._requests = 0  # waiting or in flight
        self._closing = False

    async def send(self, request: Request, usage: Usage) -> Reply:
        self._requests += 1
        try:
            while True:
                # A request that was still waiting when another paused the channel goes again.
                with suppress(Stopped):
                    return await self._send_through(self._channel, request, usage)
        finally:
            self._requests -= 1
            if self._closing:
                await self.close()

    async def close(self, *, keep_endpoints: bool = False) -> None:
        self._closing = True
        if not self._requests:
            await self._channel.close()
            await self._endpoints.release(keep=keep_endpoints)

    async def _send_through(self, channel: Channel, request: Request, usage: Usage) -> Reply:
        """Raises Stopped only if the request never left."""
        try:
            ticket = await channel.admit(request)
        except Stopped:
            await self._replace(channel)
            raise
        reply = None
        try:
            reply = await ticket.send(request)
        except Stopped as stopped:
            raise channel.paused or stopped from None
        finally:
            # Tools run between two requests, and may ask this agent, so no slot is held for them.
            ticket.release()
            if extra := ticket.take_extra_usage():
                usage.add(extra)
            if channel.paused or (reply is None and self._requests == 1):
                await self._replace(channel)
        return reply

    async def _replace(self, channel: Channel) -> None:
        if self._channel is channel:
            self._channel = self._new_channel()
        await channel.close()

    def _new_channel(self) -> Channel:
        endpoints = self._endpoints.all
        alone = len(endpoints) == 1
        wrapped = [_CallEndpoint(each, alone=alone) for each in endpoints]
        return Channel(wrapped, self._endpoints.limits, random=_JITTER)


class _CallEndpoint:
    """An endpoint for a caller who is waiting, and so is told at once what a job would retry."""

    def __init__(self, endpoint: Endpoint, *, alone: bool) -> None:
        self._endpoint, self._alone = endpoint, alone
        self.address, self.accounting = endpoint.address, endpoint.accounting

    def estimate(self, request: Request) -> int:
        return self._endpoint.estimate(request)

    async def send(self, request: Request) -> Exchange:
        listener, shown = request.on_chunk, False

        def show(chunk: Chunk) -> None:
            nonlocal shown
            assert listener
            shown = True
            listener(chunk)

        if listener:
            request = replace(request, on_chunk=show)
        exchange = await self._endpoint.send(request)
        outcome = exchange.outcome
        if shown and isinstance(outcome, Failure):  # a second try would contradict the first
            raise BrokenStream(outcome.kind, str(outcome), status=outcome.status)
        if self._alone and isinstance(outcome, TokenServerDown):
            raise Paused(f"{outcome} Try again in a moment.", ReasonCode.OUTAGE)
        if self._alone and isinstance(outcome, Unreachable):
            raise Paused(f"Nothing answers at {self.address}. {outcome}", ReasonCode.OUTAGE)
        return exchange

    async def close(self) -> None:
        """The endpoint stays open for the next channel."""


def _call_on(
    loop: asyncio.AbstractEventLoop, listener: Callable[[Chunk], None], chunk: Chunk
) -> None:
    with suppress(RuntimeError):  # the reader has left, and its loop is closed
        loop.call_soon_threadsafe(listener, chunk)


def _pools() -> dict[int, dict[_Route, _KeptChannel]]:
    return _kept.setdefault(os.getpid(), {})


async def _close(pool_id: int, *, keep_endpoints: bool = False) -> None:
    for channel in _pools().pop(pool_id, {}).values():
        await channel.close(keep_endpoints=keep_endpoints)


def _close_soon(pool_id: int) -> None:
    """The garbage collector calls this, on any thread, so it cannot wait.

    The endpoints stay open, as the program may be about to make the same agent again.
    """
    if pool_id in _pools():
        asyncio.run_coroutine_threadsafe(_close(pool_id, keep_endpoints=True), shared_loop())


async def _close_embedded() -> None:
    for channels in list(_pools().values()):
        for route in [route for route in channels if route.model.vendor.embedded]:
            if channel := channels.pop(route, None):
                await channel.close()


def _unload_embedded() -> None:
    """Unload every agent's embedded models, and wait for that. A later call loads one again.

    Their threads must end before the interpreter does. A child that inherits llama.cpp without
    its threads crashes as it exits.
    """
    if _pools():
        closing = asyncio.run_coroutine_threadsafe(_close_embedded(), shared_loop())
        with suppress(TimeoutError):
            closing.result(_UNLOAD_S)


atexit.register(_unload_embedded)
os.register_at_fork(before=_unload_embedded)
