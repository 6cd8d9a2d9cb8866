"""Batch mode as a backend. Every run has one, so the rest is imported only when it is needed."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from rowcall.backends.batch.spool import WaitingRows
from rowcall.backends.batch.store import BatchStore
from rowcall.engine.asking.recorder import AskSpec
from rowcall.engine.backend import Outstanding, refuse_code, require_access
from rowcall.engine.context import RunContext
from rowcall.engine.progress import Tally
from rowcall.engine.row import Row
from rowcall.errors import within
from rowcall.job import Job, settings_hash
from rowcall.storage import CodeDigest, Ledger

if TYPE_CHECKING:
    from rowcall.backends.batch.session import BatchSession


class BatchBackend:
    """A `Backend` whose work goes on at the provider when the run stops."""

    def __init__(self, job: Job, *, allow_code: bool = False) -> None:
        """`job` lends its key and its code to the batches of earlier runs."""
        self._job, self._allow_code = job, allow_code
        self.tally = Tally()
        self._session: BatchSession | None = None

    @property
    def activity(self) -> str:
        return self._session.activity if self._session else ""

    def check(self, job: Job) -> None:
        from rowcall.providers import batch

        for setting, model in job.models.items():
            with within(setting):
                batch.check(model)

    def check_access(self, job: Job) -> None:
        require_access(job, allow_code=self._allow_code)

    async def code_digest(self, job: Job, context: RunContext) -> CodeDigest:
        return job.code_digest()

    async def run(
        self, spec: AskSpec, chunks: AsyncIterable[list[Row]], context: RunContext
    ) -> None:
        self.tally = Tally()
        async with self._open(spec, context, context.variant) as session:
            await session.run(chunks)

    @staticmethod
    def outstanding(ledger: Ledger) -> Outstanding | None:
        if not (batches := BatchStore(ledger).outstanding()):
            return None
        stores = {batch.variant: BatchStore(ledger, batch.variant) for batch in batches}
        held_by = {variant: store.row_ids for variant, store in stores.items()}
        return Outstanding("batches", len(batches), "at the provider", held_by)

    async def recover(self, context: RunContext) -> None:
        """Cancel the variant's batches, unless this run is in batch mode and goes on with them."""
        if context.backends[0] is not self:
            await self._withdraw(context, context.variant)

    async def cancel(self, context: RunContext) -> None:
        await self._withdraw(context, None)

    async def _withdraw(self, context: RunContext, variant: str | None) -> None:
        if await asyncio.to_thread(BatchStore(context.ledger, variant).files):
            if not self._allow_code:  # a batch's answers are validated here, even with a broker
                refuse_code(self._job)
            spec = AskSpec(self._job, settings_hash(self._job.asking()))
            async with self._open(spec, context, variant) as session:
                await session.withdraw()

    @asynccontextmanager
    async def _open(
        self, spec: AskSpec, context: RunContext, variant: str | None
    ) -> AsyncIterator[BatchSession]:
        from rowcall.backends.batch.session import BatchSession

        self._session = BatchSession(spec, context, variant, self.tally, self._waiting)
        try:
            async with self._session.opened():
                yield self._session
        finally:
            self._session = None

    @cached_property
    def _waiting(self) -> WaitingRows:
        return WaitingRows()
