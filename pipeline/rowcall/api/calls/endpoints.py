"""The endpoints that agents have open. Agents that reach a model in the same way share them.

Opening a connection takes far longer than a request, and many programs make an agent for each
call. Only the shared loop may use this module's state.
"""

from __future__ import annotations

import os
from typing import NamedTuple

from rowcall import providers
from rowcall.flow import Limits
from rowcall.providers import Model
from rowcall.providers.credentials.keys import cloud_of, read_headers

_MOST_UNUSED = 4  # their connections close by themselves after a few idle seconds
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
# The HTTP client reads these as it is made.
_NETWORK_VARIABLES = (
    *_PROXY_VARIABLES,
    *map(str.lower, _PROXY_VARIABLES),
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
)


class _Way(NamedTuple):
    """All that a model's endpoints are made from."""

    model: Model
    urls: tuple[str, ...]
    limits: Limits
    api_keys: tuple[str | None, ...]
    headers: tuple[str, ...]
    network: tuple[str | None, ...]


# By process id, the least recently opened first. A forked child leaves its parent's untouched.
_shared: dict[int, dict[_Way, OpenEndpoints]] = {}


class OpenEndpoints:
    """A model's endpoints, one for each replica, and a count of the channels that use them."""

    def __init__(self, model: Model, limits: Limits, way: _Way | None) -> None:
        self.limits = limits.fitted_to(model)
        self.all = providers.connect(model, timeout_s=self.limits.timeout)
        self.users = 0
        self._way = way  # None if they are not shared

    async def release(self, *, keep: bool) -> None:
        """Stop using them. The last user closes them, unless it asks to `keep` them for others."""
        self.users -= 1
        if not self.users and not (keep and self._way):
            await self._close()
        while len(unused := [each for each in _open().values() if not each.users]) > _MOST_UNUSED:
            await unused[0]._close()

    async def _close(self) -> None:
        if self._way:
            del _open()[self._way]
        for endpoint in self.all:
            await endpoint.close()


def open_endpoints(model: Model, limits: Limits, api_keys: tuple[str | None, ...]) -> OpenEndpoints:
    """A model's endpoints, to `release` after use. Raises JobError."""
    if _may_share(model):
        headers = tuple(read_headers(model).values())
        network = tuple(map(os.environ.get, _NETWORK_VARIABLES))
        way = _Way(model, tuple(model.urls), limits, api_keys, headers, network)
        endpoints = _open().pop(way, None) or OpenEndpoints(model, limits, way)
        _open()[way] = endpoints
    else:
        endpoints = OpenEndpoints(model, limits, None)
    endpoints.users += 1
    return endpoints


def _may_share(model: Model) -> bool:
    """An embedded model's memory must be freed, and a cloud's identity may have changed unseen."""
    in_process = model.connector or model.vendor.embedded
    return not (in_process or any(cloud_of(model, url) for url in model.urls))


def _open() -> dict[_Way, OpenEndpoints]:
    return _shared.setdefault(os.getpid(), {})
