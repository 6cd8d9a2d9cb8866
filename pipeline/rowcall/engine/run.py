"""One run of a job: recover, plan, ask and publish."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AsyncExitStack
from typing import Any

import numpy as np

from rowcall.engine.backend import Backend
from rowcall.engine.budget import BudgetLedger, finish_budget, restart_budget
from rowcall.engine.chains.skips import SKIPS, has_reason
from rowcall.engine.context import RunContext
from rowcall.engine.examples.picker import ExamplePicker
from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.output.heartbeat import heartbeat
from rowcall.engine.output.history import RunHistory
from rowcall.engine.output.publish import InputChanged, publish
from rowcall.engine.output.summary import PartitionChanges, Summary
from rowcall.engine.partitions.choosing import choose_scope
from rowcall.engine.partitions.noting import note_published, tidy_ledger
from rowcall.engine.planning.changes import LastRun
from rowcall.engine.planning.consent import Change, emptied_input
from rowcall.engine.planning.job_input import JobInput
from rowcall.engine.planning.plan import Plan, Selector, unanswered
from rowcall.engine.planning.recheck import recheck
from rowcall.engine.planning.retry import Retry
from rowcall.engine.process import collecting_rarely
from rowcall.engine.progress import Progress, Tally
from rowcall.engine.strategy import StrategyFor, row_states
from rowcall.errors import JobError, Paused, ReasonCode, RowcallError
from rowcall.flow import Stopped
from rowcall.storage import ANSWERED, NO_ID, Index, lock_output, unwritable

Approve = Callable[[Change], None]


class Run:
    """One run of a job that has been checked against its input. It can be executed once."""

    def __init__(
        self,
        job_input: JobInput,
        published: PublishedFiles,
        strategy_for: StrategyFor,
        backends: Sequence[Backend],
        *,
        retry: Retry | None = None,
        new_budget: bool = False,
        overridden: Sequence[str] = (),
    ) -> None:
        """Make a run that sends through the first backend. The others only recover earlier work."""
        self._began = time.monotonic()
        self.job = job_input.job
        self.asked = retry.asked if retry else self.job  # the job as its rows are sent
        self.input, self.published, self.ledger = job_input, published, published.ledger
        self.written = published  # where the results go, once that is known
        self._strategy_for, self._strategy = strategy_for, strategy_for(self.job, published)
        self._retry, self._new_budget, self._overridden = retry, new_budget, overridden
        self._context = RunContext(self.job, published, backends)
        if pool := job_input.pool(self.asked):
            self._context.examples = ExamplePicker(pool, self.ledger.paths.example_vectors)
        self._history = RunHistory(published, "retry" if retry else "run")
        self._plan: Plan | None = None
        self._working: asyncio.Task[None] | None = None
        self._changes = PartitionChanges()
        self._final_activity = ""

    def progress(self) -> Progress:
        skipped = self._plan.skipped if self._plan else 0
        activity = self._final_activity or self._context.activity
        left_alone = self.input.scope.untouched_rows
        rows = self.input.source.rows + left_alone
        return Progress(rows, skipped + left_alone, self._context.tally, activity)

    def interrupt(self) -> None:
        """Send nothing more, wait for the requests in flight, and publish."""
        self._final_activity = "waiting for the requests in flight"
        self._context.stop.set()

    def terminate(self) -> None:
        """Interrupt the run, and give it only a few seconds after the requests in flight."""
        self.interrupt()
        self._context.cutoff.begin()

    def abandon(self) -> None:
        """Interrupt the run without waiting for the requests in flight."""
        self.interrupt()
        if self._working:
            self._working.cancel()

    async def execute(self, approve: Approve) -> Summary:
        """Do the run and return its summary, also when it was paused or interrupted.

        `approve` is called with each costly change before anything is sent, and raises JobError to
        refuse it. Raises Paused only if the results could not be written, and Terminated if
        `terminate` left no time for that.
        """
        context = self._context
        try:
            with self.published.noting_refusal():
                async with AsyncExitStack() as stack:
                    async with context.cutoff.enforced():  # a dead run's claim is waited out
                        await stack.enter_async_context(lock_output(self.ledger, context.stop.set))
                    context.number = await asyncio.to_thread(self._history.begin)
                    return await self._logged(self._work(approve))
        except OSError as error:
            raise unwritable(self.ledger, error) from error

    async def _logged(self, work: Coroutine[Any, Any, Summary]) -> Summary:
        """Do the work, and add to the history how it ended."""
        try:
            summary = await work
        except (RowcallError, OSError) as error:
            cause = unwritable(self.ledger, error) if isinstance(error, OSError) else error
            await asyncio.to_thread(self._history.end, cause, self._context.tally)
            raise
        await asyncio.to_thread(self._history.end, summary, self._context.tally)
        return summary

    async def _work(self, approve: Approve) -> Summary:
        cutoff = self._context.cutoff
        async with heartbeat(self.ledger, self.progress, self.interrupt), cutoff.enforced():
            last = await asyncio.to_thread(self._read_last)
            await self._until_stopped(self._catch_up())
            await asyncio.to_thread(self._choose_scope, last)
            await self._until_stopped(self._recheck())
            index, select = await asyncio.to_thread(self._begin, last, approve)
            asking = self._ask(index, select)
            del index  # it is large, and is let go of before publishing
            await self._until_stopped(asking)
            self._final_activity = "writing the results"
            return await asyncio.to_thread(self._conclude, last)

    async def _until_stopped(self, work: Coroutine[Any, Any, None]) -> None:
        """Return when the work has ended, whether it finished, paused or was abandoned."""
        stop, self._working = self._context.stop, asyncio.create_task(work)
        try:
            with collecting_rarely():
                await self._working
        except Stopped:
            pass
        except Paused as paused:
            stop.set(paused.with_traceback(None))
        except asyncio.CancelledError:
            if not stop.interrupted:
                raise
        self._context.cutoff.check()

    def _read_last(self) -> LastRun:
        """Add any accumulated rows to the input, and read what the last run noted."""
        self.input.catch_up()
        self.input.accumulate(self._strategy.other_columns)
        last = LastRun(self.input, self.published, self._strategy, self._strategy_for)
        if self.job.has_code_digest:
            self.ledger.code = last.code  # until `_catch_up` has the current digest
        return last

    async def _catch_up(self) -> None:
        """Bring the ledger up to date with earlier runs, and with edits to the job's code."""
        context = self._context
        for backend in context.backends:
            await backend.recover(context)
        if self.job.has_code_digest:
            before = self.ledger.code
            self.ledger.code = await context.backends[0].code_digest(self.job, context)
            if self.ledger.code.validators and not before.validators:
                await asyncio.to_thread(self.ledger.adopt_code)

    def _choose_scope(self, last: LastRun) -> None:
        if last.backfilling or last.edits():  # the results may be held back, and must be whole
            self.input.include(self.input.scope.untouched)
        choose_scope(self.input, self.published, self._strategy, self._context, self._retry)
        self._strategy.recall(self.input.renderer, self.ledger)

    async def _recheck(self) -> None:
        self._context.announce("reading the ledger")
        await asyncio.to_thread(self.ledger.prune_steps)
        await recheck(self.input, self._strategy, self._context)
        self._context.announce("reading the ledger")

    def _begin(self, last: LastRun, approve: Approve) -> tuple[Index, Selector]:
        """Get any consent, and note that the run has started.

        Returns the ledger's index, and the function that picks the rows to send.
        """
        index = Index(self.ledger)
        select: Selector = unanswered
        if self._context.examples and self.input.scope.spans:
            self._context.examples.check()
        if emptied := emptied_input(self.input, self.published):
            if self._retry:
                raise JobError(
                    f"{emptied} Restore the input, or use `rowcall run`.",
                    reason_code=ReasonCode.BAD_INPUT,
                )
            approve(emptied)
        if self._retry:
            select = self._select_for(self._retry, last, index)
        else:
            change = last.change(index)
            asks_anew = self.job.on_change == "ask" and last.edits()
            if (change or asks_anew) and self.published.results.exists():
                last.backfilling = True
                self.published.partial()  # raises now if a variant has that folder
            if change:
                approve(change)
        # A retry announces nothing, and a run that is stopped has not checked every answer.
        last.unannounced = "validators" in last.edits() and bool(self._retry or self._context.stop)
        self.input.store()
        self._strategy.remember()
        last.remember()
        self.published.note_start(
            self.job, self.input.sample, self._context.number, self._overridden
        )
        if self._new_budget:
            restart_budget(self.asked.budget, self.published)
        if self.asked.budget:
            self._context.budget = BudgetLedger.of(self.asked.budget, self.published)
        return index, select

    def _select_for(self, retry: Retry, last: LastRun, index: Index) -> Selector:
        """Check a retry, and return the function that picks its rows."""
        retry.check(self.input)
        # A backfill of kept answers needs no run in between, unless the change leaves rows due.
        if not (retry.where and self.job.on_change == "keep") or last.change(index):
            last.require_same(index)
        matching = np.empty(0, np.int64)
        if retry.where:
            self._publish(plan := Plan(self.input.renderer), last)
            matching = retry.matching(
                self.ledger, self.written.results, self.input.scope, plan.ids, self._context.number
            )
        return retry.selector(matching, self.input)

    async def _ask(self, index: Index, select: Selector) -> None:
        """Make the plan and have its due rows answered."""
        context, strategy, calls = self._context, self._strategy, self._context.calls
        idle = self.input.scope.untouched and not self.input.scope.spans
        if idle and not any(backend.outstanding(self.ledger) for backend in context.backends):
            return
        if not self._retry:
            await strategy.prepare(self.input, context)
        if context.calls != calls:  # `prepare` has added to the ledger
            index = Index(self.ledger)
        self._plan = plan = self._make_plan(index, select)
        del index
        context.announce("")
        if self._retry:
            await strategy.retry(plan, context, self.asked)
        else:
            await strategy.run(plan, context)
        # A strategy may store answers that the job's own validators have not seen.
        rejected = await recheck(self.input, strategy, context)
        if rejected and not self._retry:
            context.done.ok -= rejected
            await strategy.run(self._make_plan(Index(self.ledger), select), context)

    def _make_plan(self, index: Index, select: Selector) -> Plan:
        wording = self.asked.prompt if self.asked.prompt != self.job.prompt else None
        states_of = row_states(self._strategy, index)
        return Plan(self.input.renderer, states_of, select, wording, self._context.number)

    def _conclude(self, last: LastRun) -> Summary:
        """Publish the tables, decide the run's outcome, and write its summary."""
        plan = self._plan or Plan(self.input.renderer)
        tally, stop = self._context.tally, self._context.stop
        self.ledger.prune_steps()
        try:
            if self.input.scope.spans and not stop.interrupted:
                tidy_ledger(self.input, self.ledger)
            summary = self._publish(plan, last)
        except JobError as broken:
            if not plan.due and tally == Tally():
                raise
            raise Paused.because_of(broken, f"{broken} All answers so far are kept.") from broken
        unfinished = summary.pending or plan.due > tally.ok + tally.failed or not plan.complete
        if self._context.budget:
            summary.budget = self._context.budget.balance()
        if stop.interrupted:
            summary.mark_interrupted()
        elif stop.paused and unfinished:
            summary.mark_paused(stop.paused)
        else:
            if not summary.within(self.asked.tolerate):
                summary.mark_failed(self.asked.tolerate)
            if self._retry:
                self._retry.finished(self.ledger)
            if not summary.pending:
                finish_budget(self.published)
        summary.describe(self.job, tally)
        summary.seconds = round(time.monotonic() - self._began, 3)
        summary.run.number = self._context.number
        self.written.summary_file.write_json(summary.model_dump(mode="json"))
        if last.backfilling and self.written is self.published:
            last.backfilling = False
            last.remember()
            self.published.partial().delete()
        return summary

    def _publish(self, plan: Plan, last: LastRun) -> Summary:
        """Publish the input as it is now, which may not be the one that was planned."""
        if plan.broken or self.input.source.overwritten():
            self._context.stop.set(InputChanged())
            self.input.reopen()
            self.ledger.focus(None)
            self._strategy.recall(self.input.renderer, self.ledger)
            plan = Plan(self.input.renderer)
        # Half a table under new settings must not replace a whole one under the old.
        held_back = last.backfilling and self._is_incomplete(plan)
        self.written = self.published.partial() if held_back else self.published
        before_placing = self._context.cutoff.before_placing
        made = publish(plan, self.input, self._strategy, self.written, before_placing)
        if not held_back:
            number = self._context.number
            made.summary.run.dropped = note_published(
                made, plan, self.input, self._strategy, self.published, number
            )
        if self.input.partition_by:  # a retry with `where` publishes twice
            self._changes.add(made.placed.written, made.placed.removed)
            made.summary.partitions = self._changes
        return made.summary

    def _is_incomplete(self, plan: Plan) -> bool:
        """Whether rows are still to be asked, or the new settings have failed every row."""
        asked = ~has_reason(plan.finish(), *SKIPS)
        ids = plan.ids[asked]
        states = row_states(self._strategy, Index(self.ledger))(ids)
        pending = (states < ANSWERED) & (ids != NO_ID)
        return bool(pending.any() or (len(states) and not (states == ANSWERED).any()))
