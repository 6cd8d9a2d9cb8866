"""Requests to the services behind the built-in tools, each within its rate limit."""

from __future__ import annotations

import asyncio
import os
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, NamedTuple

from rowcall.agents.asker import Pacer

if TYPE_CHECKING:
    import httpx

_TRIES = 3
_TIMEOUT_S = 20.0
_LONGEST_WAIT_S = 30.0
LONGEST_TURN_S = _TIMEOUT_S + _LONGEST_WAIT_S
MAX_REPLY_BYTES = 5_000_000


class Service(NamedTuple):
    name: str
    url: str
    gap_s: float  # between the end of one request and the start of the next
    key_env: str | None = None


class Unavailable(Exception):
    """The service gave no answer."""


class Services:
    def __init__(self, pacer: Pacer) -> None:
        self._pacer = pacer

    async def get(self, service: Service, parameters: dict[str, str | int]) -> bytes:
        import httpx

        for _ in range(_TRIES):
            async with self._pacer(service.name, service.gap_s):
                try:
                    async with asyncio.timeout(_TIMEOUT_S):
                        response, body = await self._fetch(service, parameters)
                except (httpx.HTTPError, TimeoutError) as error:
                    trouble = type(error).__name__
                    continue
                if response.is_success:
                    return body
                trouble = f"HTTP {response.status_code}"
                if response.status_code != 429 and not response.is_server_error:
                    break
                # The turn is held meanwhile, since the wait is asked of every row.
                if (wait_s := response.headers.get("retry-after", "")).isdecimal():
                    await asyncio.sleep(min(float(wait_s), _LONGEST_WAIT_S))
        raise Unavailable(f"{service.name} did not answer ({trouble})")

    async def close(self) -> None:
        if "_client" in vars(self):
            await self._client.aclose()

    async def _fetch(
        self, service: Service, parameters: dict[str, str | int]
    ) -> tuple[httpx.Response, bytes]:
        # Only the operator can move a service. A job that could would reach any host.
        url = os.environ.get(f"ROWCALL_{service.name.upper()}_URL", service.url)
        key = service.key_env and os.environ.get(service.key_env, "").strip()
        headers = {"x-api-key": key} if key else {}
        body = bytearray()
        async with self._client.stream("GET", url, params=parameters, headers=headers) as response:
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    raise Unavailable(f"{service.name} sent over {MAX_REPLY_BYTES:,} bytes")
        return response, bytes(body)

    @cached_property
    def _client(self) -> httpx.AsyncClient:
        import httpx

        contact = os.environ.get("ROWCALL_CONTACT")
        agent = f"rowcall/{version('rowcall')}" + (f" ({contact})" if contact else "")
        return httpx.AsyncClient(headers={"user-agent": agent}, timeout=None)
