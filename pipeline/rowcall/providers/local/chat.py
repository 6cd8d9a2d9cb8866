"""A GGUF chat model, served by llama.cpp from inside this process."""

from __future__ import annotations

import asyncio
import secrets
from pathlib import Path
from typing import Self

from rowcall.errors import Failure, Kind, Paused, ReasonCode
from rowcall.providers.credentials.kinds import FixedKey
from rowcall.providers.exchange import Endpoint, Exchange, Request
from rowcall.providers.model import Model
from rowcall.providers.remote import RemoteEndpoint

_SLOTS = 4
CONTEXT_TOKENS = 4096
_SILENT = -1


class ChatServer:
    """A llama.cpp server on a loopback port, and the endpoint that asks it."""

    def __init__(self, server: object, endpoint: Endpoint) -> None:
        self._server = server
        self._endpoint = endpoint
        # Rows wait here and not in the server's queue, where their deadline would be running.
        self._slots = asyncio.Semaphore(_SLOTS)

    @classmethod
    async def start(cls, weights: Path, model: Model, timeout_s: float) -> Self:
        key = secrets.token_hex()  # other users of the machine can reach a loopback port too
        context_tokens = model.num_ctx or CONTEXT_TOKENS
        server, address = await asyncio.to_thread(_serve, weights, context_tokens, key)
        url = f"{address}/v1"
        return cls(server, RemoteEndpoint(model, url, FixedKey(model, url, key), timeout_s))

    async def send(self, request: Request) -> Exchange:
        async with self._slots:
            exchange = await self._endpoint.send(request)
        failure = exchange.outcome
        if isinstance(failure, Failure) and "exceeds the available context" in str(failure):
            message = f"{failure} (model.num_ctx)."
            return Exchange(Failure(Kind.REJECTED, message, status=failure.status), {})
        return exchange

    async def close(self) -> None:
        await self._endpoint.close()
        self._server = None  # it has no method for this: it stops when it is freed


def _serve(weights: Path, context_tokens: int, key: str) -> tuple[object, str]:
    """Load the model, and return its server and the server's address."""
    try:
        import xllamacpp
    except ImportError as error:
        raise Paused(
            f"llama.cpp cannot start: {error}. Install the system library that it lacks. On "
            "Debian or Ubuntu, that is usually `apt-get install libgomp1`.",
            ReasonCode.MODEL,
        ) from error

    settings = xllamacpp.CommonParams()
    settings.model.path = str(weights)
    settings.n_parallel = _SLOTS
    settings.n_ctx = _SLOTS * context_tokens
    settings.cache_ram_mib = 0  # past rows' prompts never recur, and would fill 8 GB
    settings.hostnames = ["127.0.0.1"]
    settings.api_keys = [key]
    settings.ui = False
    settings.verbosity = _SILENT
    try:
        server = xllamacpp.Server(settings)
    except RuntimeError as error:
        raise Paused(
            f"llama.cpp cannot load {weights}. Check that it is a whole GGUF chat model. If "
            "memory is short, lower model.num_ctx or choose a smaller model.",
            ReasonCode.MODEL,
        ) from error
    return server, server.listening_address
