"""One run of a job: check, plan, execute and publish."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import asdict
from datetime import UTC, datetime

from rowcall import providers
from rowcall.engine.budget import Account
from rowcall.engine.changes import Change, LastRun
from rowcall.engine.crew import Crew, LocalCrew, unwritable
from rowcall.engine.plan import Plan, Selector, unanswered
from rowcall.engine.presence import present
from rowcall.engine.progress import Progress
from rowcall.engine.publish import InputChanged, publish
from rowcall.engine.published import Published
from rowcall.engine.retry import Retry
from rowcall.engine.row import Row
from rowcall.engine.subject import Subject
from rowcall.engine.summary import Spending, Summary
from rowcall.errors import JobError, Paused
from rowcall.job import Job, digest
from rowcall.providers import Usage
from rowcall.storage import Index, Location, hold, seal_leftovers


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
        self._retry, self._crew = retry, crew or LocalCrew()
        self.published = Published(Location(job.output), name or ("sample" if sample else None))
        self.ledger = self.published.ledger
        self.subject = Subject(job, self.published, sample)
        self._wording = self.asked.template if self.asked.prompt != job.prompt else None
        if self._wording:
            self.subject.reader.columns_of(self._wording)
        self._new_budget = new_budget
        self._crew.check(self.asked)
        self._plan: Plan | None = None
        self._activity = "reading the ledger"
        self._interrupted = False
        self._paused: Paused | None = None
        self._working: asyncio.Task[None] | None = None

    def progress(self) -> Progress:
        skipped = self._plan.skipped if self._plan else 0
        activity = self._activity or self._crew.activity
        return Progress(self.subject.source.rows, skipped, self._crew.tally, activity)

    def interrupt(self) -> None:
        """Send nothing more, keep the requests in flight, and publish."""
        self._interrupted, self._activity = True, "waiting for the requests in flight"
        self._crew.stop()

    def abandon(self) -> None:
        """Give up the requests in flight too."""
        self.interrupt()
        if self._working:
            self._working.cancel()

    async def execute(self, approve: Callable[[Change], None]) -> Summary:
        """Do the run and return its summary, also when it was paused or interrupted.

        `approve` hears of changed settings before anything is sent, and may raise JobError.
        Raises Paused only if the output could not be written.
        """
        try:
            async with (
                hold(self.ledger, self._pause),
                present(self.ledger, self.progress, self.interrupt),
            ):
                await asyncio.to_thread(self._open)
                await self._crew.recover(self.ledger)
                self._plan = plan = await asyncio.to_thread(self._make_plan, approve)
                await self._work(plan)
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

    def _make_plan(self, approve: Callable[[Change], None]) -> Plan:
        index = Index(self.ledger)
        select: Selector = unanswered
        if self._retry:
            self._retry.check(self.job, self.subject.source.rows)
            self._last.require_same(self.job)
            if self._retry.where:
                self._publish(Plan(self.subject.reader, index))
            select = self._retry.selector(self.ledger, self.published.results)
        elif change := self._last.change(self.subject.reader, index):
            approve(change)
        self._last.remember(self.job)
        return Plan(self.subject.reader, index, select, self._wording)

    async def _work(self, plan: Plan) -> None:
        asking = self.asked.asking()
        settings = digest(asking).hex()[:8]
        await asyncio.to_thread(self.ledger.set_note, "settings", settings, asking)
        budget = self.asked.budget
        account = (
            await asyncio.to_thread(Account, budget, self.published.account) if budget else None
        )
        if self._interrupted:
            return
        self._activity = ""
        work = self._crew.work(self.asked, settings, self.ledger, self._due(plan), account)
        self._working = asyncio.create_task(work)
        try:
            await self._working
        except Paused as paused:
            self._paused = self._paused or paused
        except asyncio.CancelledError:
            if not self._interrupted:
                raise

    async def _due(self, plan: Plan) -> AsyncIterator[list[Row]]:
        while not (self._interrupted or self._paused):
            try:
                rows = await asyncio.to_thread(plan.next_rows)
            except JobError as broken:
                self._paused = Paused(str(broken))
                return
            if rows is None:
                return
            if rows:
                yield rows

    def _pause(self, cause: Paused) -> None:
        self._paused = self._paused or cause
        self._crew.stop(cause)

    def _conclude(self, plan: Plan) -> Summary:
        try:
            summary = self._publish(plan)
        except JobError as broken:
            if not plan.due:
                raise
            raise Paused(f"{broken} All answers so far are kept.") from broken
        tally = self._crew.tally
        spent = asdict(tally.usage) | {"cost": tally.usage.cost_usd}
        done = {name: spent[name] for name in Spending.model_fields}
        summary.run = summary.run.model_copy(update=done | {"ok": tally.ok, "failed": tally.failed})
        unfinished = summary.pending or plan.due > tally.ok + tally.failed or not plan.complete
        if self._interrupted:
            summary.outcome = "interrupted"
        elif self._paused and unfinished:
            summary.outcome, summary.reason = "paused", str(self._paused)
        else:
            summary.outcome = "finished" if summary.within(self.asked.tolerate) else "failed"
            if self._retry:
                self._retry.finished(self.ledger)
            if not summary.pending:
                self.published.account.delete()
        summary.settings = {name: self.ledger.note("settings", name) for name in summary.settings}
        if summary.cached_tokens and (price := providers.price_of(self.job.model)):
            cached = Usage(summary.cached_tokens, cached_tokens=summary.cached_tokens)
            summary.saved_by_caching = price.of(Usage(summary.cached_tokens)) - price.of(cached)
        summary.job = self.job.public()
        summary.seconds = round(time.monotonic() - self._began, 3)
        summary.finished_at = datetime.now(UTC).isoformat(timespec="seconds")
        self.published.summary_file.write_json(summary.model_dump(mode="json"))
        return summary

    def _publish(self, plan: Plan) -> Summary:
        """Publish the input as it is now, which may not be the one that was planned."""
        subject = self.subject
        if subject.source.changed():
            self._paused = self._paused or InputChanged()
            subject.reopen()
            plan = Plan(subject.reader, Index(self.ledger, ()))
        summary = publish(plan, self.job, subject.columns, self.published)
        summary.run.dropped = self._last.dropped(self.job, plan.ids)
        return summary
