"""Make a redis-py client for an address. With Sentinel, it follows the master."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Any

import redis
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import Sentinel, SentinelConnectionPool
from redis.backoff import NoBackoff

from rowcall.backends.cluster.connection.address import Address, Server
from rowcall.backends.cluster.connection.cancellation import keep_cancellations
from rowcall.errors import suggest

TIMEOUT_S = 3.0
SENTINEL_TIMEOUT_S = 1.0  # shorter, as there is another to ask
_ASK_EVERY_S = 0.5


class Unusable(redis.RedisError):
    """Redis is set up in a way that rowcall cannot use. The message has the remedy."""


def connect(address: Address) -> Redis:
    """Make a client, which connects when it is first used."""
    settings: dict[str, Any] = {
        "db": address.db,
        **address.login,
        **_socket_settings(address, TIMEOUT_S),
        # One retry renews a dropped connection, or one to a master that has become a replica.
        # A timeout is not retried: the coordinator would count the wait as the workers' silence.
        "retry": Retry(NoBackoff(), 1, (redis.ConnectionError, redis.ReadOnlyError)),
        "max_connections": 10_000,
    }
    if address.master_name:
        client = Redis.from_pool(MasterPool(address, **settings))
    else:
        client = Redis(**address.servers[0]._asdict(), **settings)
    keep_cancellations(client.connection_pool)
    return client


def sentinel_settings(address: Address) -> dict[str, Any]:
    """The keywords of redis-py with which to connect to a sentinel."""
    return address.sentinel_login | _socket_settings(address, SENTINEL_TIMEOUT_S)


def _socket_settings(address: Address, timeout_s: float) -> dict[str, Any]:
    timeouts = {"socket_timeout": timeout_s, "socket_connect_timeout": timeout_s}
    return {**timeouts, "ssl": bool(address.tls), **address.tls}


class MasterPool(SentinelConnectionPool):
    """Connections to whichever server the sentinels call the master.

    redis-py asks them only when a connection fails. But after a planned failover, the old master
    takes writes for some ten seconds more. A worker that stayed there would seem dead to a
    coordinator that had moved, and its rows would be bought again. So this pool keeps asking.
    """

    def __init__(self, address: Address, **settings: Any) -> None:
        manager = Sentinel(address.servers, sentinel_kwargs=sentinel_settings(address))
        super().__init__(address.master_name, manager, **settings)  # type: ignore[no-untyped-call]
        for sentinel in manager.sentinels:
            keep_cancellations(sentinel.connection_pool)
        self._sentinels = list(zip(address.servers, manager.sentinels, strict=True))
        self._following: asyncio.Task[None] | None = None

    async def get_master_address(self) -> Server:
        """The master that was last named, so a run goes on while no sentinel answers."""
        if self.master_address is None:
            self.master_address = await self._find_master()
        self._following = self._following or asyncio.create_task(self._follow())
        return Server(*self.master_address)

    async def ensure_connection(self, connection: Any) -> None:
        if not self.owns_connection(connection):
            await connection.disconnect(nowait=True)
        await super().ensure_connection(connection)

    async def aclose(self) -> None:
        if self._following:
            self._following.cancel()
            await asyncio.wait([self._following])
        await self.sentinel_manager.aclose()
        await super().aclose()

    async def _follow(self) -> None:
        while True:
            await asyncio.sleep(_ASK_EVERY_S)
            with suppress(redis.RedisError):
                self.master_address = await self._find_master()

    async def _find_master(self) -> Server:
        """Ask each sentinel in turn. The one that answers is asked first the next time."""
        errors: list[redis.RedisError] = []
        for server, sentinel in list(self._sentinels):
            try:
                master = await self._ask(server, sentinel)
            except redis.RedisError as error:
                errors.append(error)
            else:
                self._sentinels.sort(key=lambda pair: pair[1] is not sentinel)
                return master
        raise next((error for error in errors if isinstance(error, Unusable)), errors[0])

    async def _ask(self, server: Server, sentinel: Any) -> Server:
        try:
            if master := await sentinel.sentinel_get_master_addr_by_name(self.service_name):
                host, port = master
                return Server(redis.utils.str_if_bytes(host), port)
            known = await sentinel.sentinel_masters()
        except redis.AuthenticationError as error:
            raise Unusable(
                f"The sentinel at {server} did not accept the login. Give the sentinels' own as "
                "the options sentinel_password and, if they have users, sentinel_username."
            ) from error
        except redis.exceptions.NoPermissionError as error:
            raise Unusable(
                f"The sentinel at {server} will not name the master to this user. Allow it "
                "+sentinel|get-master-addr-by-name and +sentinel|masters."
            ) from error
        except redis.ResponseError as error:
            raise Unusable(
                f"{server} is not a sentinel. Give the sentinels' addresses, usually with port "
                "26379, or else write redis://."
            ) from error
        raise Unusable(
            f"The sentinel at {server} knows no master named '{self.service_name}'. "
            + (suggest(self.service_name, known) if known else "It monitors none.")
        )
