"""A model behind HTTP: a wire format joined to the transport."""

from __future__ import annotations

import time
from collections.abc import Callable

import orjson

from rowcall.errors import Failure, Kind
from rowcall.providers.chat import ChatWire
from rowcall.providers.decision import DecisionWire
from rowcall.providers.exchange import Accounting, Chunk, Exchange, Reply, Request
from rowcall.providers.limits import Header, read_quota, read_retry_after_s
from rowcall.providers.messages import MessagesWire
from rowcall.providers.model import Model
from rowcall.providers.ollama import OllamaWire
from rowcall.providers.responses import ResponsesWire
from rowcall.providers.settings import api_of, effective_settings
from rowcall.providers.transport import Transport
from rowcall.providers.wire import NOT_THE_PROTOCOL, Wire

_WIRES: dict[str, type[Wire]] = {
    "chat": ChatWire,
    "responses": ResponsesWire,
    "messages": MessagesWire,
    "ollama": OllamaWire,
    "decision": DecisionWire,
}


def wire_for(
    model: Model, base_url: str, key: str | None, *, tools: bool = False, batch: bool = False
) -> Wire:
    """The wire for requests with or without `tools`. `batch` prices replies as a Batch API does."""
    return _WIRES[api_of(model, tools)](model, base_url, key, batch)


class RemoteEndpoint:
    """An `Endpoint` at `base_url`, which is sent `key` and no other."""

    def __init__(self, model: Model, base_url: str, key: str | None, *, timeout_s: float) -> None:
        vendor = model.vendor
        own = vendor.owns(base_url)
        remedy = "Check the network, and HTTPS_PROXY if it is set." if own else vendor.start

        def line(wire: Wire) -> tuple[Wire, Transport]:
            return wire, Transport(
                wire.url, wire.headers(), timeout_s=timeout_s, scrub=wire.scrub, remedy=remedy
            )

        self._plain = self._with_tools = line(wire := wire_for(model, base_url, key))
        if api_of(model, tools=True) != wire.api:
            self._with_tools = line(wire_for(model, base_url, key, tools=True))
        self.address = wire.address
        self.accounting = Accounting(
            vendor.accounting if own else "used",
            effective_settings(model).get("max_tokens", 0),
            counts_cached=not (own and vendor.wire == "messages"),
        )

    def estimate(self, request: Request) -> int:
        return self._plain[0].estimate(request)

    async def send(self, request: Request) -> Exchange:
        wire, transport = self._with_tools if request.tools else self._plain
        try:
            body = wire.encode(request)
            if request.on_chunk:
                outcome, header = await _stream(wire, transport, body, request, request.on_chunk)
            else:
                status, body, header = await transport.post(body)
                outcome = wire.decode(status, body, request)
        except orjson.JSONEncodeError:
            return Exchange(Failure(Kind.INPUT, "The prompt is not valid Unicode."), {})
        except Failure as failure:
            return Exchange(failure.with_traceback(None), {})
        now = time.time()
        if isinstance(outcome, Failure):
            outcome.retry_after_s = read_retry_after_s(header, now)
            if outcome.kind is Kind.REJECTED and header("x-should-retry") == "true":
                outcome.kind = Kind.SERVER
        return Exchange(outcome, read_quota(header, wire.gauges, now))

    async def close(self) -> None:
        for _, transport in {self._plain, self._with_tools}:
            await transport.close()


async def _stream(
    wire: Wire, transport: Transport, body: bytes, request: Request, show: Callable[[Chunk], None]
) -> tuple[Reply | Failure, Header]:
    stream = wire.open_stream(request)

    def take(data: bytes) -> None:
        try:
            chunks = stream.feed(data) if stream else []
        except NOT_THE_PROTOCOL:
            message = f"The stream from {wire.address} is not a model's answer."
            raise Failure(Kind.TRANSPORT, message) from None
        for chunk in chunks:
            show(chunk)

    status, whole, header = await transport.stream(body, take)
    if whole is not None:  # an error, or a server that does not stream
        outcome = wire.decode(status, whole, request)
        if isinstance(outcome, Reply) and outcome.text:
            show(Chunk("text", outcome.text))
        return outcome, header
    take(b"\n")
    if not (stream and stream.ended):
        raise Failure(Kind.TRANSPORT, f"The stream from {wire.address} ended before its reply did.")
    return wire.decode(status, orjson.dumps(stream.whole), request), header
