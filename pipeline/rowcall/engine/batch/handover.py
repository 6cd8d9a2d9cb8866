"""Where every run meets batch mode. The rest is imported only by a run that has batches."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable

from rowcall.engine.batch.orders import Orders
from rowcall.engine.budget import Account
from rowcall.engine.crew import Crew, LocalCrew
from rowcall.engine.progress import Tally
from rowcall.engine.row import Row
from rowcall.errors import Paused
from rowcall.job import Job
from rowcall.storage import Ledger


def with_batches(live: Crew, job: Job) -> Crew:
    """The crew for the job's mode. Neither sends a row that is in an outstanding batch."""
    if job.mode == "live":
        return _AfterBatches(live, job)
    from rowcall.engine.batch.crew import BatchCrew

    return BatchCrew(live)


def outstanding(ledger: Ledger) -> int:
    """How many batches have not been collected."""
    return len(Orders(ledger).outstanding())


async def withdraw(ledger: Ledger, job: Job) -> int:
    """Cancel the outstanding batches, keep what they finished, and return how many there were.

    The output folder must be held. Raises Paused.
    """
    if count := await asyncio.to_thread(outstanding, ledger):
        from rowcall.engine.batch.crew import BatchCrew

        await BatchCrew(LocalCrew()).withdraw(job, ledger)
    return count


class _AfterBatches:
    """A live crew that starts once no batch is outstanding."""

    def __init__(self, live: Crew, job: Job) -> None:
        self._live, self._job = live, job
        self._withdrawing: Crew | None = None
        self._paused: Paused | None = None

    @property
    def tally(self) -> Tally:
        return self._live.tally

    @property
    def activity(self) -> str:
        return (self._withdrawing or self._live).activity

    def check(self, job: Job) -> None:
        self._live.check(job)

    async def recover(self, ledger: Ledger) -> None:
        await self._live.recover(ledger)
        if not await asyncio.to_thread(Orders(ledger).any_files):
            return
        from rowcall.engine.batch.crew import BatchCrew

        self._withdrawing = crew = BatchCrew(self._live)
        try:
            await crew.withdraw(self._job, ledger)
        except Paused as paused:
            self._paused = paused  # raised by `work`, so that the run still publishes
        finally:
            self._withdrawing = None

    async def work(
        self,
        job: Job,
        settings: str,
        ledger: Ledger,
        batches: AsyncIterable[list[Row]],
        account: Account | None = None,
    ) -> None:
        if self._paused:
            raise self._paused
        await self._live.work(job, settings, ledger, batches, account)

    def stop(self, cause: Paused | None = None) -> None:
        (self._withdrawing or self._live).stop(cause)
