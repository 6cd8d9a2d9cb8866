"""A task that is cancelled ends, at whatever step of a Redis command it is."""

import asyncio

import pytest
from redis.asyncio.connection import AbstractConnection

from rowcall.backends.cluster.broker import Broker
from testbed.sentinel import SentinelGroup


async def cancel_at_each_step(url):
    async def ask_again_and_again(client):
        for _ in range(200):
            await client.echo("old")

    async with Broker(url).session() as client:
        for steps in range(20):
            assert await client.echo("new") == b"new"  # no earlier reply is left unread
            asking = asyncio.create_task(ask_again_and_again(client))
            for _ in range(steps):
                await asyncio.sleep(0)
            asking.cancel()
            with pytest.raises(asyncio.CancelledError):
                await asking


def test_with_one_server(redis):
    asyncio.run(cancel_at_each_step(redis.url))


def test_with_sentinels(rig):
    asyncio.run(cancel_at_each_step(SentinelGroup(rig).url))


def test_when_the_write_fails_as_well(redis, monkeypatch):
    async def cancel_a_failing_write():
        async def fail(*_):
            asking.cancel()
            monkeypatch.undo()
            raise ConnectionResetError

        async with Broker(redis.url).session() as client:
            await client.ping()
            monkeypatch.setattr(AbstractConnection, "_send_packed_command", fail)
            asking = asyncio.create_task(client.ping())
            with pytest.raises(asyncio.CancelledError):
                await asking

    asyncio.run(cancel_a_failing_write())
