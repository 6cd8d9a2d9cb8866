"""What can be said of a request without sending it. Nothing here needs a key or a network."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Any

import orjson

from rowcall.providers import addresses
from rowcall.providers.credentials import secrets
from rowcall.providers.exchange import Request, Usage
from rowcall.providers.model import Model
from rowcall.providers.remote import wire_for
from rowcall.providers.vendors.settings import model_for
from rowcall.providers.wires.base import Wire

_EMBEDDED_URL = "http://localhost/v1"  # an embedded model has no address until it is loaded


def estimate_tokens(model: Model, request: Request) -> int:
    """A quick guess at the request's input tokens."""
    return _wire(model, request).estimate(request)


def worst_case(model: Model, request: Request, *, batch: bool = False) -> Usage:
    """The most that one request can be billed. The cost is None if a price is not known."""
    return _wire(model, request, batch=batch).worst_case(request)


def caches_prefix(model: Model, request: Request) -> bool:
    """Whether the provider will cache what rows share, so that one request should go first."""
    return _wire(model, request).caches_prefix(request)


def preview(model: Model, request: Request) -> dict[str, Any]:
    """The `url` and `body` of the request as it would be sent, without their secrets."""
    wire = _wire(model_for(model, request), request)
    body = orjson.loads(wire.encode(replace(request, on_chunk=None)))
    extra = {name: body[name] for name in model.extra_body or () if name in body}
    url = addresses.public_address(wire.url) if model.urls else f"local/{model.name}"
    return {"url": url, "body": body | secrets.hide_in_body(extra, in_lists=True)}


def url_for(model: Model, request: Request) -> str:
    """Where the request would be sent, without the address's secrets."""
    return addresses.public_address(_wire(model_for(model, request), request).url)


def _wire(model: Model, request: Request, *, batch: bool = False) -> Wire:
    urls = model.urls
    return _cached_wire(model, urls[0] if urls else _EMBEDDED_URL, bool(request.tools), batch)


@lru_cache(maxsize=64)
def _cached_wire(model: Model, url: str, tools: bool, batch: bool) -> Wire:
    return wire_for(model, url, None, tools=tools, batch=batch)
