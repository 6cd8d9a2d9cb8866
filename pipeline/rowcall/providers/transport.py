"""The one place where a model call touches the network, and the rules for every connection.

It uses pyreqwest directly, since passing httpx's types through it costs about as much as the rest
of a row. Only the Batch APIs use httpx.
"""

from __future__ import annotations

import asyncio
import os
import re
import resource
import ssl
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TypeVar

from pyreqwest.bytes import Bytes
from pyreqwest.client import BaseClientBuilder, ClientBuilder
from pyreqwest.exceptions import DetailedPyreqwestError, RequestTimeoutError
from pyreqwest.http import Url
from pyreqwest.request import RequestBuilder
from pyreqwest.response import Response
from pyreqwest.runtime import runtime_worker_threads

from rowcall.errors import Failure, JobError, Kind
from rowcall.providers import addresses
from rowcall.providers.exchange import OutOfSockets, Unreachable
from rowcall.providers.findings import connections
from rowcall.providers.wires.replies.rate_limits import HeaderLookup

MAX_REPLY_BYTES = 16 * 2**20  # after decompression; over ten times any model's longest answer

_MAX_STREAM_BYTES = 8 * MAX_REPLY_BYTES  # each token comes wrapped in an event
# More than the cores, since a thread that has a reply waits for the GIL, and reads nothing then.
_NETWORK_THREADS = 8
_COPIED_BYTES = 32 * 2**10  # a larger body costs more to copy than to lend
_CONNECT_TIMEOUT_S = 20.0
# Under the 5 s after which uvicorn and llama.cpp hang up, so that no request races their close.
_IDLE_TIMEOUT_S = 4.0
# A flex request is silent for many minutes, and Azure drops a connection that is idle for four.
_KEEPALIVE_S = 30.0
_OPEN_FILES = (65_536, 10_240)  # macOS refuses more than the second
_FILES_FOR_A_CLIENT = 4
_OUT_OF_SOCKETS = re.compile(r"too many open files|assign requested address", re.IGNORECASE)

_users: list[int] = []  # the processes that have made a client: those it was forked from, and this

Builder = TypeVar("Builder", bound=BaseClientBuilder)


class Transport:
    """An HTTP client that POSTs JSON to one URL, with no retries and no redirects.

    It speaks HTTP/1.1, with a connection for each request in flight. HTTP/2 would queue
    requests behind the server's cap on streams, where the flow control cannot see them.
    """

    def __init__(
        self,
        url: str,
        headers: Mapping[str, str],
        *,
        timeout_s: float,
        scrub: Callable[[str], str],
        remedy: str,
    ) -> None:
        self._address = addresses.public_address(url)
        self._timeout_s = timeout_s
        self._scrub = scrub
        self._remedy = remedy
        _allow_many_sockets()
        try:
            self._url = Url(url)
            self.url = str(self._url)  # as it is sent, which is what a signature must cover
            self._client = configured(ClientBuilder(), url, headers, timeout_s).build()
        except (ValueError, RuntimeError) as cause:
            check_free_files(self._address, cause)
            raise JobError(
                f"Cannot set up a connection to {self._address}: {scrub(str(cause))}. "
                "Check model.base_url, and SSL_CERT_FILE if it is set."
            ) from None

    async def post(
        self, body: bytes, headers: Mapping[str, str] | None = None
    ) -> tuple[int, bytes, HeaderLookup]:
        """The reply's status, body and headers. Raises `Failure` if there is no whole reply."""
        try:
            # Streaming costs no more than reading whole, and lets us stop an endless body.
            async with self._request(body, headers).build_streamed() as response:
                content = await response.body_reader.read(MAX_REPLY_BYTES + 1)
        except DetailedPyreqwestError as error:
            raise self._translate(error) from None  # the cause quotes the URL's query
        return self._whole(response, content)

    async def stream(
        self, body: bytes, take: Callable[[bytes], None], headers: Mapping[str, str] | None = None
    ) -> tuple[int, bytes | None, HeaderLookup]:
        """As `post`, but a streamed body goes to `take` as it comes, and None stands for it.

        Leaving early, by an error or by cancellation, closes the connection.
        """
        request = self._request(body, headers).streamed_read_buffer_limit(0)
        try:
            async with request.build_streamed() as response:
                media_type = _header(response, "content-type") or ""
                if response.status != 200 or media_type.startswith("application/json"):
                    content = await response.body_reader.read(MAX_REPLY_BYTES + 1)
                    return self._whole(response, content)
                size = 0
                while (piece := await response.body_reader.read_chunk()) is not None:
                    _honour_cancellation()
                    if (size := size + len(piece)) > _MAX_STREAM_BYTES:
                        raise self._too_long(response, _MAX_STREAM_BYTES)
                    take(piece.to_bytes())
        except DetailedPyreqwestError as error:
            raise self._translate(error) from None
        return response.status, None, partial(_header, response)

    def _request(self, body: bytes, headers: Mapping[str, str] | None) -> RequestBuilder:
        request = self._client.post(self._url)
        # Text is copied. Bytes are lent, and a network thread must wait for the GIL to return them.
        if len(body) <= _COPIED_BYTES:
            request = request.body_text(body.decode())
        else:
            request = request.body_bytes(body)
        return request.headers(headers) if headers else request

    def _whole(self, response: Response, content: Bytes | None) -> tuple[int, bytes, HeaderLookup]:
        if content is not None and len(content) > MAX_REPLY_BYTES:
            raise self._too_long(response, MAX_REPLY_BYTES)
        return response.status, content.to_bytes() if content else b"", partial(_header, response)

    def _too_long(self, response: Response, limit_bytes: int) -> Failure:
        message = f"The reply from {self._address} is over {limit_bytes >> 20} MiB."
        return Failure(Kind.TRANSPORT, message, status=response.status)

    async def close(self) -> None:
        await self._client.close()

    def _translate(self, error: DetailedPyreqwestError) -> Failure:
        causes = causes_of(error)
        root = self._scrub(causes[-1])
        if _OUT_OF_SOCKETS.search(root):
            return OutOfSockets(f"The connection to {self._address} failed: {root}.")
        # The error's class is no guide: a connection dropped mid-request is a ConnectError too.
        if "client error (Connect)" in causes:
            found = connections.of_connection(self._address, causes, self._remedy)
            return Unreachable(f"Cannot connect to {self._address}: {root}. {found.remedy}", found)
        if isinstance(error, RequestTimeoutError):
            message = f"No whole reply within {self._timeout_s:g} s (limits.timeout)."
            return Failure(Kind.TIMEOUT, message)
        return Failure(Kind.TRANSPORT, f"The connection to {self._address} failed: {root}.")


def check_free_files(address: str, cause: Exception) -> None:
    """Raise `JobError` if a client could not be made for want of open files.

    The library's own error may only say that it found no certificates, so this tries to open some.
    """
    with suppress(OSError), ExitStack() as files:
        for _ in range(_FILES_FOR_A_CLIENT):
            files.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        if not _OUT_OF_SOCKETS.search(str(cause)):
            return
    raise JobError(
        f"Cannot connect to {address}, because this process has too many open files. "
        "Close some, or raise its limit (ulimit -n)."
    ) from None


def _honour_cancellation() -> None:
    """Raise a cancellation that the library dropped, as it does just when a read completes."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


def causes_of(error: DetailedPyreqwestError) -> list[str]:
    """An error's messages, from the outermost, which quotes the URL's secrets, to the root."""
    return [cause["message"] for cause in error.details["causes"] or ()] or [error.message]


def _header(response: Response, name: str) -> str | None:
    try:
        return response.get_header(name)
    except ValueError:  # not ASCII, so nothing that we could use
        return None


def configured(builder: Builder, url: str, headers: Mapping[str, str], timeout_s: float) -> Builder:
    """A client for one address, with rowcall's rules for proxies, trust and redirects.

    It trusts the system's authorities, and those in SSL_CERT_FILE.
    """
    with suppress(RuntimeError):  # the program has started the library's threads its own way
        runtime_worker_threads(_NETWORK_THREADS)
    builder = (
        builder.runtime_multithreaded(_may_use_threads())
        .user_agent("rowcall")
        .default_headers(headers)
        .http1_only()
        .follow_redirects(False)
        .timeout(timedelta(seconds=timeout_s))
        .connect_timeout(timedelta(seconds=min(_CONNECT_TIMEOUT_S, 0.9 * timeout_s)))
        .tcp_keepalive(timedelta(seconds=_KEEPALIVE_S))
        .pool_idle_timeout(timedelta(seconds=_IDLE_TIMEOUT_S))
    )
    if addresses.is_loopback(url):
        builder = builder.no_proxy()
    if url.startswith("https:") and (authorities := _extra_authorities()):
        builder = builder.add_root_certificate_pem(authorities)
    return builder


def _may_use_threads() -> bool:
    """Whether to use the library's threaded runtime, which a fork kills once it is started."""
    if os.getpid() not in _users:
        _users.append(os.getpid())
    forks = _users.index(os.getpid())
    if forks > 1:
        raise JobError(
            "A process that was forked twice, with model calls before each fork, can make none. "
            'Start it with multiprocessing.get_context("spawn").'
        )
    return forks == 0


def _allow_many_sockets() -> None:
    """Raise the soft limit on open files, which is often 1,024 or less."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _OPEN_FILES:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with suppress(ValueError, OSError):
            if 0 <= soft < allowed:
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
            return


def _extra_authorities() -> bytes | None:
    """The PEM file in SSL_CERT_FILE, which the system's own verifier reads on Linux only."""
    if not (bundle := os.environ.get("SSL_CERT_FILE")):
        return None
    try:
        return Path(bundle).read_bytes()
    except OSError as cause:
        raise JobError(
            f"Cannot read {bundle}, named in SSL_CERT_FILE: {cause.strerror}."
        ) from cause


def ssl_context() -> ssl.SSLContext:
    """A TLS context for httpx that trusts what `configured` does, and not httpx's own list."""
    import truststore

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if _extra_authorities():
        context.load_verify_locations(os.environ["SSL_CERT_FILE"])
    return context
