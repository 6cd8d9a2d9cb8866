"""Reach Redis, directly and through Celery."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from rowcall.errors import JobError, Paused
from rowcall.providers import public_address

if TYPE_CHECKING:
    from celery import Celery
    from redis.asyncio import Redis

BROKER_VARIABLE = "ROWCALL_BROKER"
SHARD_TASK = "rowcall.shard"
_TIMEOUT_S = 3.0


class Broker:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("redis", "rediss") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or not (parts.path.strip("/") or "0").isdigit():
            raise JobError(
                "Write the broker as redis://HOST:6379/0, or as rediss://:PASSWORD@HOST:6379/0 "
                "with any special character in the password percent-encoded."
            )
        if parts.scheme == "rediss":
            # Celery would otherwise skip the check of the server's certificate.
            defaults = {
                "ssl_cert_reqs": "required",
                "ssl_ca_certs": os.environ.get("SSL_CERT_FILE"),
            }
            added = [f"{k}={v}" for k, v in defaults.items() if v and k not in parts.query]
            url = parts._replace(query="&".join(filter(None, [parts.query, *added]))).geturl()
        self.url = url

    def __str__(self) -> str:
        return public_address(self.url)

    def connect(self) -> Redis:
        from redis.asyncio import Redis
        from redis.asyncio.retry import Retry
        from redis.backoff import NoBackoff

        # One retry renews a dropped connection. Callers decide what a longer absence means.
        return Redis.from_url(
            self.url,
            socket_timeout=_TIMEOUT_S,
            socket_connect_timeout=_TIMEOUT_S,
            retry=Retry(NoBackoff(), 1),
            max_connections=10_000,
        )

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Redis]:
        """A connection whose loss, in this task or any that it starts, is a pause."""
        from redis import RedisError

        redis = self.connect()
        try:
            try:
                yield redis
            except ExceptionGroup as group:
                raise _first(group) from None
        except RedisError as error:
            raise Paused(
                f"Cannot use Redis at {self}: {str(error).rstrip('.')}. "
                "Check that it runs, and the address and password in --broker."
            ) from error
        finally:
            await redis.aclose()

    def celery(self) -> Celery:
        from celery import Celery

        app = Celery("rowcall", set_as_current=False)
        app.conf.update(
            broker_read_url=self.url,
            broker_write_url=self.url,
            accept_content=["json"],
            task_ignore_result=True,
            task_publish_retry=False,  # a shard that nobody claims is handed out again
            broker_connection_max_retries=None,
            broker_connection_retry_on_startup=True,
            broker_transport_options={"socket_connect_timeout": _TIMEOUT_S},
        )
        return app


def _first(error: Exception) -> Exception:
    return _first(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error


def queue_of(worker: str) -> str:
    """Each worker has a queue of its own, so that a shard can be cut to its pace."""
    return f"rowcall.{worker}"
