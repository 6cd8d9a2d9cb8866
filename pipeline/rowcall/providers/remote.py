"""A model behind HTTP: a wire format joined to the transport."""

from __future__ import annotations

import time

import orjson

from rowcall.errors import Failure, Kind
from rowcall.providers.chat import ChatWire
from rowcall.providers.exchange import Accounting, Exchange, Request
from rowcall.providers.limits import read_quota, read_retry_after_s
from rowcall.providers.messages import MessagesWire
from rowcall.providers.model import Model
from rowcall.providers.ollama import OllamaWire
from rowcall.providers.settings import effective_settings
from rowcall.providers.transport import Transport
from rowcall.providers.wire import Wire

_WIRES: dict[str, type[Wire]] = {"chat": ChatWire, "messages": MessagesWire, "ollama": OllamaWire}


def wire_for(model: Model, base_url: str, key: str | None) -> Wire:
    return _WIRES[model.vendor.wire](model, base_url, key)


class RemoteEndpoint:
    """An `Endpoint` at `base_url`, which is sent `key` and no other."""

    def __init__(self, model: Model, base_url: str, key: str | None, *, timeout_s: float) -> None:
        vendor = model.vendor
        own = vendor.owns(base_url)
        self._wire = wire = wire_for(model, base_url, key)
        self._transport = Transport(
            wire.url,
            wire.headers(),
            timeout_s=timeout_s,
            scrub=wire.scrub,
            remedy="Check the network, and HTTPS_PROXY if it is set." if own else vendor.start,
        )
        self.address = wire.address
        self.accounting = Accounting(
            vendor.accounting if own else "used",
            effective_settings(model).get("max_tokens", 0),
            counts_cached=not (own and vendor.wire == "messages"),
        )

    def estimate(self, request: Request) -> int:
        return self._wire.estimate(request)

    async def send(self, request: Request) -> Exchange:
        wire = self._wire
        try:
            status, body, header = await self._transport.post(wire.encode(request))
        except orjson.JSONEncodeError:
            return Exchange(Failure(Kind.INPUT, "The prompt is not valid Unicode."), {})
        except Failure as failure:
            return Exchange(failure.with_traceback(None), {})
        outcome, now = wire.decode(status, body), time.time()
        if isinstance(outcome, Failure):
            outcome.retry_after_s = read_retry_after_s(header, now)
            if outcome.kind is Kind.REJECTED and header("x-should-retry") == "true":
                outcome.kind = Kind.SERVER
        return Exchange(outcome, read_quota(header, wire.gauges, now))

    async def close(self) -> None:
        await self._transport.close()
