"""Who does a run's work: this process, or a cluster."""

from __future__ import annotations

from collections.abc import AsyncIterable
from typing import Protocol

from rowcall import providers
from rowcall.engine.execute import Executor
from rowcall.engine.progress import Tally
from rowcall.engine.row import Row
from rowcall.errors import Paused, within
from rowcall.job import Job
from rowcall.storage import FileJournal, Ledger


class Crew(Protocol):
    @property
    def tally(self) -> Tally:
        """The work done so far."""

    @property
    def activity(self) -> str:
        """What the crew is waiting for, in a few words."""

    def check(self, job: Job) -> None:
        """Raise JobError if this crew could not do the job."""

    async def recover(self, ledger: Ledger) -> None:
        """Bring into the ledger whatever an earlier run left with this crew."""

    async def work(
        self, job: Job, settings: str, ledger: Ledger, batches: AsyncIterable[list[Row]]
    ) -> None:
        """Ask for the rows and seal their records. Raises Paused if it cannot finish."""

    def stop(self, cause: Paused | None = None) -> None:
        """Make `work` end once the requests in flight are kept."""


class LocalCrew:
    def __init__(self) -> None:
        self.tally = Tally()
        self._executor: Executor | None = None

    @property
    def activity(self) -> str:
        return self._executor.activity if self._executor else ""

    def check(self, job: Job) -> None:
        for setting, model in job.models.items():
            with within(setting):
                providers.check_key(model)

    async def recover(self, ledger: Ledger) -> None:
        """Nothing: local journals are sealed by every run, whatever its crew."""

    async def work(
        self, job: Job, settings: str, ledger: Ledger, batches: AsyncIterable[list[Row]]
    ) -> None:
        executor = self._executor = Executor(job, settings)
        try:
            journal = FileJournal(ledger, lambda error: executor.stop(unwritable(ledger, error)))
            async with journal.writing():
                await executor.run(batches, journal, self.tally)
        finally:
            await executor.close()
        if executor.paused:
            raise executor.paused

    def stop(self, cause: Paused | None = None) -> None:
        if self._executor:
            self._executor.stop(cause)


def unwritable(ledger: Ledger, error: OSError) -> Paused:
    return Paused(
        f"Cannot write to {ledger.output}: {error.strerror or error}. "
        "Free some disk space, or check your access to it."
    )
