"""Send rows and journal what comes back. Local runs and cluster workers both use this."""

from __future__ import annotations

import asyncio
import gc
import time
from collections.abc import AsyncIterable, Iterable
from contextlib import suppress

from rowcall import providers
from rowcall.agents import Notes, Pacer
from rowcall.engine.progress import Tally
from rowcall.engine.row import Row
from rowcall.errors import Failure, Kind, Paused
from rowcall.flow import Channel, Stopped, Ticket
from rowcall.job import Job
from rowcall.providers import Reply, Request, Usage
from rowcall.storage import Journal, Record, Status


def collect_garbage_rarely() -> None:
    """For a process that is all rowcall's. Rows make few cycles, and imports need no scanning."""
    gc.freeze()
    gc.set_threshold(20_000)


class Executor:
    """One job's traffic in one process."""

    def __init__(self, job: Job, settings: str, *, pacer: Pacer | None = None) -> None:
        """`settings` is the short hash that marks each answer. Needs a running event loop."""
        self.settings = settings
        self.askers = [job.asker(model, pacer) for model in job.models.values()]
        self.channels = [
            Channel(providers.connect(model, timeout_s=job.limits.timeout), job.limits)
            for model in job.models.values()
        ]

    @property
    def paused(self) -> Paused | None:
        return next((channel.paused for channel in self.channels if channel.paused), None)

    @property
    def activity(self) -> str:
        channel = self.channels[0]
        waiting = {None: "", "outage": "waiting out an outage"}.get(
            channel.waiting_for, f"waiting for the {channel.waiting_for}"
        )
        return ", ".join(filter(None, ["throttled" * channel.throttled, waiting]))

    def stop(self, cause: Paused | None = None) -> None:
        """Send nothing more. Requests in flight are awaited and kept."""
        for channel in self.channels:
            channel.stop(cause)

    async def close(self) -> None:
        for channel in self.channels:
            await channel.close()

    async def run(
        self, batches: AsyncIterable[Iterable[Row]], journal: Journal, tally: Tally
    ) -> None:
        """Return once each row is final, or the executor has stopped and nothing is in flight."""
        async with asyncio.TaskGroup() as group:
            with suppress(Stopped):
                async for rows in batches:
                    for row in rows:
                        await self.launch(row, journal, tally, group)

    async def launch(
        self, row: Row, journal: Journal, tally: Tally, group: asyncio.TaskGroup
    ) -> None:
        """Wait until the row may be sent, and only then give it a task. Raises Stopped."""
        request = self.askers[0].opening(row.prompt)
        ticket = await self.channels[0].admit(request, failed_before=row.failed_before)
        group.create_task(_Passage(self, row, ticket, journal, tally).run(request))


class _Passage:
    """One row on its way to a final record. Each record holds what was spent since the last."""

    def __init__(
        self, executor: Executor, row: Row, ticket: Ticket, journal: Journal, tally: Tally
    ) -> None:
        self._executor, self._row, self._ticket = executor, row, ticket
        self._journal, self._tally = journal, tally
        self._since = time.monotonic()
        self._attempts_recorded = 0
        self._reply: Reply | None = None  # the latest
        self._unrecorded: Usage | None = None

    async def run(self, request: Request) -> None:
        first = self._ticket
        try:
            try:
                answer = await self._ask(request)
            except Failure as failure:
                await self._record("failed", failure=failure)
                self._tally.failed += 1
                first.finish(failed=True)
            else:
                await self._record("ok", answer=answer)
                self._tally.ok += 1
                first.finish(failed=False)
        except Stopped as stopped:
            self._executor.stop(self._executor.paused)
            if self._unrecorded or self._ticket.attempts or self._ticket.troubled:
                trouble = Failure(Kind.SERVER, str(stopped)) if self._ticket.troubled else None
                await self._record("pending", failure=trouble)
        finally:
            first.release()
            self._ticket.release()

    async def _ask(self, request: Request) -> str | None:
        askers, channels = self._executor.askers, self._executor.channels
        try:
            return await askers[0].converse(request, self._send, Notes(), {})
        except Failure:
            if len(channels) == 1:
                raise
        await self._record("pending")
        # The first slot is held until here, so that rows cannot pile up before a slow fallback.
        first = self._ticket
        self._ticket = await channels[1].admit(request, failed_before=self._row.failed_before)
        first.release()
        self._attempts_recorded, self._reply = 0, None
        return await askers[1].converse(request, self._send, Notes(), {})

    async def _send(self, request: Request) -> Reply:
        if self._unrecorded:
            await self._record("pending")
        self._reply = reply = await self._ticket.send(request)
        self._unrecorded = reply.usage
        return reply

    async def _record(
        self, status: Status, answer: str | None = None, failure: Failure | None = None
    ) -> None:
        now, usage, reply = time.monotonic(), self._unrecorded or Usage(), self._reply
        record = Record(
            self._row.id,
            status,
            time.time_ns() // 1000,
            now - self._since,
            self._ticket.attempts - self._attempts_recorded,
            usage.input_tokens,
            usage.output_tokens,
            usage.cached_tokens,
            usage.reasoning_tokens,
            usage.cost_usd,
            self._executor.settings,
            reply.model if reply else None,
            reply.text if reply else None,
            answer,
            self._row.replaces,
        )
        if failure:
            record = record._replace(
                kind=failure.kind.value,
                message=str(failure),
                http_status=failure.status,
                issues=[issue._asdict() for issue in failure.issues],
            )
        self._since, self._attempts_recorded, self._unrecorded = now, self._ticket.attempts, None
        self._tally.usage.add(usage)
        await self._journal.append(record)
