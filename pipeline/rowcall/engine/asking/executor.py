"""Send rows live and journal what comes back. Local runs and cluster workers both use this."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import AsyncIterable, Awaitable, Sequence
from contextlib import suppress

from rowcall import providers
from rowcall.askers import AnswerDetails, Pacer, QueuedPacer
from rowcall.engine.asking.driver import Arrival, answer_row
from rowcall.engine.asking.recorder import AskSpec, Recorder, RowCost
from rowcall.engine.asking.routes import Routes
from rowcall.engine.asking.senders import DeferringSender, LiveSender
from rowcall.engine.budget import BudgetedEndpoint, BudgetShare, Charges, Earmark
from rowcall.engine.progress import Tally
from rowcall.engine.row import Row
from rowcall.errors import Failure, Paused, ReasonCode
from rowcall.flow import Channel, Limits, Observer, Stopped, Ticket
from rowcall.job import Budget
from rowcall.providers import Model, Reply, Request
from rowcall.storage import Journal

log = logging.getLogger(__name__)
_WARM_UP_S = 15.0
_CHECKS_AT_ONCE = 256


def open_channel(
    model: Model,
    limits: Limits,
    budget: Budget | None,
    share: BudgetShare,
    observer: Observer | None = None,
) -> Channel:
    """The one path of requests to a model: within its limits, and within any budget."""
    limits = limits.fitted_to(model)
    endpoints = providers.connect(model, timeout_s=limits.timeout)
    if budget:
        charges = Charges(model, budget)
        endpoints = [BudgetedEndpoint(endpoint, charges, share) for endpoint in endpoints]
    return Channel(endpoints, limits, observer=observer)


class Executor:
    """One job's live traffic in one process. Making it needs a running event loop."""

    def __init__(
        self, spec: AskSpec, *, pacer: Pacer | None = None, observer: Observer | None = None
    ) -> None:
        job = self._job = spec.job
        self._spec = spec
        self.share = BudgetShare()  # under a budget, whoever runs the executor must fund it
        self._tool_turns = QueuedPacer(pacer)
        self.routes = Routes(spec, self._tool_turns)
        self.channels = [
            open_channel(route.model, job.limits, job.budget, self.share, observer)
            for route in self.routes.all
        ]
        self._charges = None
        if job.budget and self.routes.usual_requests > 1:
            self._charges = Charges(self.routes.all[0].model, job.budget)
        self._checks = asyncio.Semaphore(_CHECKS_AT_ONCE)
        self._stopped = False
        self._first_task: asyncio.Task[None] | None = None
        self._warm_by = 0.0

    @property
    def paused(self) -> Paused | None:
        return next((channel.paused for channel in self.channels if channel.paused), None)

    @property
    def activity(self) -> str:
        channel = self.channels[0]
        words = ["throttled"] if channel.throttled else []
        if channel.waiting_for == "outage":
            words.append("waiting out an outage")
        elif channel.waiting_for:
            words.append(f"waiting for the {channel.waiting_for}")
        return ", ".join(words)

    def recorder(self, journal: Journal, tally: Tally) -> Recorder:
        return Recorder(self._spec, journal, tally)

    def stop(self, cause: Paused | None = None) -> None:
        """Send nothing more. Requests in flight are awaited and kept."""
        self._stopped = True
        for channel in self.channels:
            channel.stop(cause)
        self._tool_turns.stop()
        self.share.close()

    async def close(self) -> None:
        for channel in self.channels:
            await channel.close()
        await self.routes.close()

    async def run(self, chunks: AsyncIterable[Sequence[Row]], recorder: Recorder) -> None:
        """Return once each row is final, or the executor has stopped and nothing is in flight."""
        async with asyncio.TaskGroup() as tasks:
            with suppress(Stopped):
                async for rows in chunks:
                    for group in self.routes.groups(rows):
                        await self.launch(group, recorder, tasks)

    async def launch(
        self, group: Sequence[Row], recorder: Recorder, tasks: asyncio.TaskGroup
    ) -> None:
        """Wait until the group's request may be sent, and only then give it a task.

        So memory follows the work in flight. Raises Stopped.
        """
        row = group[0]
        if row.stored:
            await self._checks.acquire()
            if self._stopped:
                self._checks.release()
                raise Stopped
            task = tasks.create_task(self._guard(self.routes.recheck(row, recorder), row))
            task.add_done_callback(lambda _: self._checks.release())
            return
        if self._warm_by and self._first_task:
            await asyncio.wait([self._first_task], timeout=self._warm_by - time.monotonic())
            self._warm_by = 0
        request = self.routes.opening(group)
        if len(group) > 1:
            failed_before = all(each.failed_before for each in group)
            ticket = await self.channels[0].admit(
                request, failed_before=failed_before, divisible=True
            )
            work = self._ask_together(group, request, ticket, recorder, tasks)
        else:
            earmark = await self._earmark(request) if self._charges else None
            try:
                ticket = await self.channels[0].admit(request, failed_before=row.failed_before)
            except BaseException:
                if earmark:
                    earmark.release()
                raise
            work = self._ask_alone(row, request, ticket, recorder, earmark)
        task = tasks.create_task(self._guard(work, row))
        if self._first_task is None:
            self._first_task = task
            # A provider caches a prefix only once it has answered it, so the rest wait for that.
            if providers.caches_prefix(self._job.model, request):
                self._warm_by = time.monotonic() + _WARM_UP_S

    async def _earmark(self, request: Request) -> Earmark:
        assert self._charges
        each = self.share.likely(self._charges.bound(request))
        return await self.share.earmark(each, self.routes.usual_requests)

    async def _ask_alone(
        self,
        row: Row,
        request: Request,
        ticket: Ticket,
        recorder: Recorder,
        earmark: Earmark | None,
    ) -> None:
        on_reply = earmark.use if earmark else None
        sender = LiveSender(
            self.channels, ticket, failed_before=row.failed_before, on_reply=on_reply
        )
        opening = None if row.files else request  # which has only stand-ins for the files
        outcome = None
        try:
            outcome = await answer_row(row, self.routes.all, sender, recorder, opening=opening)
        finally:
            is_divided = row.divisible and outcome and outcome.too_large
            sender.finish(None if is_divided else outcome)  # which is then no failure
            if earmark:
                earmark.release()
        if outcome.status == "pending":
            raise Stopped
        if outcome.failure and outcome.failure.kind in self._job.pause_on:
            kind = outcome.failure.kind
            raise Paused(
                f"Row {row.name(self._job.repeat)} failed as {kind}, which is in `pause_on`.",
                ReasonCode.FAILED_ROWS,
            )

    async def _ask_together(
        self,
        group: Sequence[Row],
        request: Request,
        ticket: Ticket,
        recorder: Recorder,
        tasks: asyncio.TaskGroup,
    ) -> None:
        """Send a request that rows share. Those that it does not settle are then asked again."""
        began, routes = time.monotonic(), self.routes.all
        result: Reply | Failure
        try:
            try:
                result = await ticket.send(request)
            except Failure as failure:
                result = failure
            if extra := ticket.take_extra_usage():
                await recorder.record(group[0], "pending", RowCost(usage=extra), AnswerDetails())
            whole = Arrival(None, result, ticket.attempts, time.monotonic() - began)
            parts = zip(group, self.routes.share_out(group, whole), strict=True)
            outcomes = await asyncio.gather(
                *(
                    answer_row(row, routes, DeferringSender(), recorder, [part])
                    for row, part in parts
                )
            )
            left = [row for row, ended in zip(group, outcomes, strict=True) if ended.status != "ok"]
            for _ in range(len(group) - len(left)):
                ticket.finish(failed=False)
        finally:
            ticket.release()
        self._warm_by = 0  # or the first group's rows would wait for their own task
        for smaller in self.routes.regroup(left, result):
            await self.launch(smaller, recorder, tasks)

    async def _guard(self, work: Awaitable[None], row: Row) -> None:
        try:
            await work
        except Stopped:
            self.stop(self.paused)
        except Paused as paused:
            self.stop(paused)
        except Exception as error:  # a bug must not cost the other rows their paid answers
            log.debug("row %d broke", row.number, exc_info=True)
            self.stop(
                Paused(
                    f"Row {row.name(self._job.repeat)} met a fault in rowcall: {error!r}"[:500],
                    ReasonCode.OTHER,
                )
            )
