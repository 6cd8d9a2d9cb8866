"""One call's work with the Batch APIs: submit, wait and collect, until nothing is left."""

from __future__ import annotations

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager, suppress

from rowcall.backends.batch.client import BatchClients
from rowcall.backends.batch.poller import BatchPoller
from rowcall.backends.batch.released import adopt_conversations
from rowcall.backends.batch.spool import WaitingRows
from rowcall.backends.batch.state import BatchState
from rowcall.backends.batch.submit import Submitter
from rowcall.engine.asking.recorder import AskSpec
from rowcall.engine.context import RunContext
from rowcall.engine.progress import Tally
from rowcall.engine.row import Row
from rowcall.errors import Failure, Paused, ReasonCode
from rowcall.providers import Unreachable
from rowcall.providers.credentials.base import TokenServerDown

_FIRST_WAIT_S = 0.1
_LONGEST_WAIT_S = 60.0


class BatchSession:
    """Submits and collects a variant's batches. With no variant, it can only cancel all."""

    def __init__(
        self,
        spec: AskSpec,
        context: RunContext,
        variant: str | None,
        tally: Tally,
        waiting: WaitingRows,
    ) -> None:
        waiting.clear()
        self._state = BatchState(spec, context, variant, tally, waiting)
        self._clients, self._context = BatchClients(spec), context
        self._stopped = asyncio.Event()
        self._doing = ""
        self._poller: BatchPoller | None = None

    @property
    def activity(self) -> str:
        return self._doing or (self._poller.activity if self._poller else "")

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        try:
            with self._context.stop.listening(lambda _: self._stopped.set()):
                yield
        except (OSError, sqlite3.OperationalError) as error:
            raise Paused(
                f"Cannot keep the batches' files: {error}. Free some disk space, or check your "
                f"access, in {self._context.ledger.output} and in the temporary folder (TMPDIR).",
                ReasonCode.STORAGE,
            ) from error
        finally:
            await self._clients.close()

    async def run(self, chunks: AsyncIterable[list[Row]]) -> None:
        """Get these rows answered. After a stop, the batches go on for a later run to collect."""
        state, self._doing = self._state, "preparing the requests"
        async for rows in chunks:
            state.waiting.add(rows, state.tally)
        submitter = Submitter(state, self._clients.own(), self._context)
        await self._poll_until_done(BatchPoller(state, self._clients, cancelling=False), submitter)
        if state.halt:
            raise state.halt

    async def withdraw(self) -> None:
        """Cancel the outstanding batches, and keep what they finished. Raises Paused."""
        await self._poll_until_done(BatchPoller(self._state, self._clients, cancelling=True), None)
        if self._state.outstanding:
            raise Paused("Not all the batches have been cancelled yet.", ReasonCode.BATCH_PENDING)
        await asyncio.to_thread(self._state.store.sweep)

    async def _poll_until_done(self, poller: BatchPoller, submitter: Submitter | None) -> None:
        state = self._state
        await adopt_conversations(state, self._clients)
        await state.adopt()
        self._poller, self._doing = poller, ""
        wait_s, reached = _FIRST_WAIT_S, False
        failing_since: float | None = None
        while not self._stopped.is_set():
            before = list(state.outstanding)
            try:
                await self._round(state, poller, submitter)
                reached, failing_since = True, None
            except Failure as failure:
                failing_since = failing_since or time.monotonic()
                reached |= isinstance(failure, TokenServerDown)  # the address is not in doubt
                hopeless = not failure.kind.transient or (
                    isinstance(failure, Unreachable) and not reached
                )
                if hopeless or time.monotonic() - failing_since > state.job.limits.outage:
                    raise Paused(
                        f"The Batch API failed. {str(failure).rstrip('.')}.",
                        ReasonCode.OUTAGE if failure.kind.transient else ReasonCode.REJECTED,
                    ) from failure
                self._doing = "waiting out an outage"
            if not state.outstanding and (state.halt or not state.waiting.has_waiting()):
                return
            wait_s = _FIRST_WAIT_S if state.outstanding != before else wait_s * 1.5
            wait_s = min(wait_s, _LONGEST_WAIT_S)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopped.wait(), wait_s)

    async def _round(
        self, state: BatchState, poller: BatchPoller, submitter: Submitter | None
    ) -> None:
        self._doing = ""
        for submitted in list(state.outstanding):
            if not self._stopped.is_set():
                await poller.look(submitted)
        # One batch at a time is put to the test, so that a refusal costs one upload and not all.
        if (
            submitter
            and state.waiting.has_waiting()
            and all(map(poller.accepted, state.outstanding))
        ):
            self._doing = "submitting a batch"
            await submitter.submit()
            self._doing = ""
