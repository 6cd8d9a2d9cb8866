"""Credentials that change during a run: one thread fetches the next for every request."""

from __future__ import annotations

import asyncio
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future

from rowcall.errors import JobError, Paused, ReasonCode
from rowcall.providers.credentials.base import Credential, Headers, TokenServerDown
from rowcall.providers.credentials.secrets import Scrubber

EARLY_S = 300.0  # renewal starts this long before expiry, or halfway through a shorter life
SPACING_S = 0.5  # the least time between two fetches, whatever asks for them
WAIT_S = 60.0  # the longest that a request waits for one fetch

_TRAVEL_S = 10.0  # a credential with less time left may expire on its way
_LONGEST_RETRY_S = 30.0
_LOOKS = 3  # a key is often withdrawn a moment before its successor is in place
_REMEMBERED = 8  # credentials, since a slow reply may echo one that has been replaced
# What the clouds' libraries send to a token server, whose error may quote it.
_SECRET_VARIABLES = (
    "AZURE_CLIENT_SECRET",
    "AZURE_CLIENT_CERTIFICATE_PASSWORD",
    "AZURE_PASSWORD",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
)


class SignInFailed(Exception):
    """A source gave no credential. The message is a library's, and may hold secrets."""


class SourceDown(SignInFailed):
    """The token server could not be reached, or had trouble of its own."""


class NothingFound(SignInFailed):
    """No credentials are set up. A metadata server that is down looks the same."""


class RenewedCredentials:
    """Credentials from `source`, a blocking function that raises `SignInFailed` or `JobError`.

    It is called ahead of expiry, at least every `longest_s`, and after a refusal. Requests wait
    for it only when they have nothing valid to send. One event loop may use an instance.

    `name` and `advice` are for messages: what the credentials are, and how to set them up.
    """

    def __init__(
        self,
        source: Callable[[], Credential],
        *,
        name: str,
        advice: str = "",
        remedy: str,
        longest_s: float = math.inf,
    ) -> None:
        self.fixed_headers: Headers = {}
        self.account: Headers = {}
        self.secrets: tuple[str, ...] = ()
        self.remedy = remedy
        self._source, self._name, self._advice, self._longest_s = source, name, advice, longest_s
        self._recent: deque[Credential] = deque(maxlen=_REMEMBERED)
        # By the wall clock, which goes on while a laptop sleeps, as a token's life does.
        self._renew_at = self._usable_until = 0.0
        self._next_fetch_at = 0.0  # by the monotonic clock
        self._fetching: Future[TokenServerDown | JobError | None] | None = None

    async def current(self) -> Credential:
        now = time.time()
        if now >= self._usable_until:
            await self._wait_for_fetch()
        elif now >= self._renew_at:
            self._start_fetch()
        return self._recent[-1]

    async def renew(self, refused: Credential) -> bool:
        for looks_left in reversed(range(_LOOKS)):
            if self._recent[-1] != refused:
                break
            self._usable_until = 0.0
            try:
                await self._wait_for_fetch()
            except Paused:
                if not looks_left:
                    raise
        return self._recent[-1] != refused

    def fetch(self) -> Credential:
        try:
            credential = self._source()
        except SignInFailed as error:
            raise self._explain(error) from None  # its cause is not scrubbed
        self._keep(credential)
        return credential

    def _keep(self, credential: Credential) -> None:
        # A request may take the credential as soon as it is listed, so it is made a secret first.
        others = [each for each in self._recent if each != credential]
        recent = deque([*others, credential], _REMEMBERED)
        self.secrets = tuple(secret for each in recent for secret in each.secrets)
        self._recent = recent
        now = time.time()
        # If our clock says that it has expired already, the server's clock decides.
        life_s = max(credential.expires_at - now, 2 * SPACING_S)
        self._renew_at = now + min(life_s - min(EARLY_S, life_s / 2), self._longest_s)
        self._usable_until = now + life_s - min(_TRAVEL_S, life_s / 10)

    async def _wait_for_fetch(self) -> None:
        try:
            async with asyncio.timeout(WAIT_S):
                error = await asyncio.wrap_future(self._start_fetch())
        except TimeoutError:
            raise TokenServerDown(f"Cannot get {self._name}: no answer in {WAIT_S:g} s.") from None
        if isinstance(error, JobError):
            raise Paused.because_of(error, str(error))
        if error:
            raise TokenServerDown(str(error))  # not shared, as each gets a traceback

    def _start_fetch(self) -> Future[TokenServerDown | JobError | None]:
        if self._fetching is None or self._fetching.done():
            future: Future[TokenServerDown | JobError | None] = Future()
            self._fetching = future
            future.set_running_or_notify_cancel()  # so that no waiter cancels it for the others
            # Not the loop's executor, whose threads would hold up the exit if a server hangs.
            name = "rowcall-credentials"
            threading.Thread(target=self._run_fetch, args=[future], name=name, daemon=True).start()
        return self._fetching

    def _run_fetch(self, future: Future[TokenServerDown | JobError | None]) -> None:
        time.sleep(max(self._next_fetch_at - time.monotonic(), 0))
        error = None
        try:
            self.fetch()
        except (TokenServerDown, JobError) as failure:
            error = failure
        except Exception as unforeseen:  # the waiting requests must hear of it
            error = self._explain(unforeseen)
        if error:
            now = time.time()
            left_s = self._usable_until - now
            self._renew_at = now + min(left_s / 4, _LONGEST_RETRY_S, self._longest_s)
        self._next_fetch_at = time.monotonic() + SPACING_S
        future.set_result(error)

    def _explain(self, error: Exception) -> TokenServerDown | JobError:
        """An outage if the error may pass, and otherwise an error with the remedy."""
        scrub = Scrubber([*self.secrets, *(os.environ.get(name, "") for name in _SECRET_VARIABLES)])
        said = f"Cannot get {self._name}: {scrub(str(error)).rstrip('.') or type(error).__name__}."
        if "certificate verify failed" in str(error):  # which no wait will mend
            remedy = "If a proxy uses a private authority, name its PEM file in REQUESTS_CA_BUNDLE."
            return JobError(f"{said} {remedy}", reason_code=ReasonCode.KEY)
        if isinstance(error, SourceDown):
            return TokenServerDown(said)
        said = f"{said} {self._advice}".strip()
        if isinstance(error, NothingFound) and self._recent:  # they were there a while ago
            return TokenServerDown(said)
        return JobError(said, reason_code=ReasonCode.KEY)
