"""One run of a job: check, plan, execute and publish."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from rowcall.engine.batch import with_batches
from rowcall.engine.budget import Account
from rowcall.engine.changes import Change, LastRun
from rowcall.engine.crew import Crew, LocalCrew, unwritable
from rowcall.engine.foreman import Foreman
from rowcall.engine.packing import choose_size
from rowcall.engine.plan import Plan, Selector, unanswered
from rowcall.engine.presence import note_start, present
from rowcall.engine.progress import Progress, Tally
from rowcall.engine.publish import InputChanged, publish
from rowcall.engine.published import Published
from rowcall.engine.retry import Retry
from rowcall.engine.subject import Subject
from rowcall.engine.summary import Packing, Summary
from rowcall.errors import JobError, Paused
from rowcall.job import Job
from rowcall.storage import Index, Location, hold, seal_leftovers

if TYPE_CHECKING:
    from rowcall.engine.cascade.stage import Stage


class Run:
    """Making one checks the job against its input, and sends and writes nothing."""

    def __init__(
        self,
        job: Job,
        *,
        name: str | None = None,
        sample: int | None = None,
        retry: Retry | None = None,
        crew: Crew | None = None,
        new_budget: bool = False,
    ) -> None:
        self._began = time.monotonic()
        self.job, self.asked = job, retry.asked if retry else job
        self._retry, self._sample, self._new_budget = retry, sample, new_budget
        self.published = Published(Location(job.output), name or ("sample" if sample else None))
        self.ledger = self.published.ledger
        self.subject = Subject(job, self.published, sample)
        self._wording = self.asked.prompt if self.asked.prompt != job.prompt else None
        self.subject.reader.check(self.asked)
        self._crew = with_batches(crew or LocalCrew(), self.asked, self.published.name)
        self._crew.check(self.asked)
        self._foreman = Foreman(self._crew, self.ledger)
        self._cascade: Stage | None = None
        if job.cascade:
            from rowcall.engine.cascade import stage  # it imports scipy

            self._cascade = stage.Stage(job, self.subject, self.published, self._foreman)
        self._plan: Plan | None = None
        self._packing: Packing | None = None
        self._trial = Tally()  # rows asked before the plan, which are not the input's own
        self._activity = "reading the ledger"

    def progress(self) -> Progress:
        tally = self._tally() if self._plan else Tally(usage=self._crew.tally.usage)
        skipped = self._plan.skipped if self._plan else 0
        activity = self._activity or (self._cascade or self._crew).activity
        return Progress(self.subject.source.rows, skipped, tally, activity)

    def interrupt(self) -> None:
        """Send nothing more, keep the requests in flight, and publish."""
        self._activity = "waiting for the requests in flight"
        self._foreman.interrupt()

    def abandon(self) -> None:
        """Give up the requests in flight too."""
        self._foreman.abandon()

    async def execute(self, approve: Callable[[Change], None]) -> Summary:
        """Do the run and return its summary, also when it was paused or interrupted.

        `approve` hears of changed settings before anything is sent, and may raise JobError.
        Raises Paused only if the output could not be written.
        """
        try:
            async with (
                hold(self.ledger, self._foreman.pause),
                present(self.ledger, self.progress, self.interrupt),
            ):
                await asyncio.to_thread(self._open)
                self._activity = ""
                await self._crew.recover(self.ledger)
                self._activity = "reading the ledger"
                index, select = await asyncio.to_thread(self._prepare, approve)
                if self.job.pack == "auto" and not self._retry:
                    await self._foreman.oversee(self._try_packs())
                    index = await asyncio.to_thread(self._index)
                self._plan = plan = Plan(self.subject.reader, index, select, self._wording)
                del index  # it is large, and the plan lets go of it before publishing
                await self._foreman.oversee(self._work(plan))
                self._activity = "writing the results"
                return await asyncio.to_thread(self._conclude, plan)
        except OSError as error:
            raise unwritable(self.ledger, error) from error

    def _open(self) -> None:
        self.ledger.open()
        seal_leftovers(self.ledger)
        self._last = LastRun(self.ledger, self.published.name)
        self.subject.accumulate()
        if self._new_budget:
            self.published.account.delete()

    def _index(self) -> Index:
        return self._cascade.index() if self._cascade else Index(self.ledger)

    def _prepare(self, approve: Callable[[Change], None]) -> tuple[Index, Selector]:
        index, reader = self._index(), self.subject.reader
        select: Selector = unanswered
        if self._retry:
            self._retry.check(self.job, self.subject.source.rows)
            self._last.require_same(self.job, reader, index)
            if self._retry.where:
                self._publish(Plan(reader, index))
            select = self._retry.selector(self.ledger, self.published.results)
        elif change := self._last.change(self.job, reader, index):
            approve(change)
        self._last.remember(self.job, reader)
        note_start(self.published, self.job, self._sample)
        if self.asked.budget:
            self._foreman.account = Account(self.asked.budget, self.published.account)
        return index, select

    async def _try_packs(self) -> None:
        self._activity, rows = "trying sizes of pack", self.subject.source.rows
        try:
            self._packing = await choose_size(self.job, rows, self.published, self._foreman.ask)
        finally:
            self._trial.add(self._crew.tally)

    async def _work(self, plan: Plan) -> None:
        foreman, job = self._foreman, self.asked
        if foreman.stopped:
            return
        self._activity = ""
        if self._packing:
            job = job.model_copy(update={"pack": self._packing.size})
        if self._cascade and not self._retry:
            await self._cascade.work(job, plan)
        else:
            await foreman.ask_all(job, plan.next_rows)

    def _tally(self) -> Tally:
        tally = self._cascade.tally() if self._cascade else self._crew.tally
        return Tally(tally.ok - self._trial.ok, tally.failed - self._trial.failed, tally.usage)

    def _conclude(self, plan: Plan) -> Summary:
        try:
            summary = self._publish(plan)
        except JobError as broken:
            if not plan.due and self._tally() == Tally():
                raise
            raise Paused(f"{broken} All answers so far are kept.") from broken
        tally, paused = self._tally(), self._foreman.paused
        unfinished = summary.pending or plan.due > tally.ok + tally.failed or not plan.complete
        if self._foreman.interrupted:
            summary.outcome = "interrupted"
        elif paused and unfinished:
            summary.outcome, summary.reason = "paused", str(paused)
        else:
            summary.outcome = "finished" if summary.within(self.asked.tolerate) else "failed"
            if self._retry:
                self._retry.finished(self.ledger)
            if not summary.pending:
                self.published.account.delete()
        summary.describe(self.job, tally)
        summary.packing = self._packing
        summary.settings = {name: self.ledger.note("settings", name) for name in summary.settings}
        summary.seconds = round(time.monotonic() - self._began, 3)
        summary.finished_at = datetime.now(UTC).isoformat(timespec="seconds")
        self.published.summary_file.write_json(summary.model_dump(mode="json"))
        return summary

    def _publish(self, plan: Plan) -> Summary:
        """Publish the input as it is now, which may not be the one that was planned."""
        subject = self.subject
        if plan.broken or subject.source.changed():
            self._foreman.paused = self._foreman.paused or InputChanged()
            subject.reopen()
            plan = Plan(subject.reader, Index(self.ledger, ()))
        ids = self._cascade.published_ids(plan) if self._cascade else plan.ids
        summary = publish(plan, ids, self.job, subject.columns, self.published)
        if self._cascade:
            self._cascade.add_to(summary, plan)
        summary.run.dropped = self._last.dropped(subject.reader, plan.ids)
        return summary
