"""Bring an ended batch into the ledger."""

from __future__ import annotations

import math
from contextlib import aclosing
from dataclasses import dataclass
from itertools import groupby
from typing import IO

from rowcall.askers import AnswerDetails
from rowcall.backends.batch.client import BatchClient
from rowcall.backends.batch.released import with_steps
from rowcall.backends.batch.state import BatchState
from rowcall.backends.batch.store import BatchRow, SubmittedBatch, line_name
from rowcall.engine.asking.driver import Arrival, Outcome, answer_row
from rowcall.engine.asking.recorder import Recorder
from rowcall.engine.asking.senders import DeferringSender
from rowcall.engine.attachments import stand_ins
from rowcall.engine.row import Row
from rowcall.errors import Failure, Kind, Paused, ReasonCode, Throttled
from rowcall.flow.attribution import LONG_RUN
from rowcall.providers import Reply, Request, says_too_long
from rowcall.providers.batch import Batch, BatchApi, ResultLine
from rowcall.providers.exchange import Declined
from rowcall.storage.journal import MemoryJournal
from rowcall.storage.scratch import scratch_file

_DOWNLOADS = 3
_TRIES = 4  # fewer than live, since each may take a day


class _Results:
    """A batch's lines by name, kept on disk."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self._places: dict[str, tuple[int, int, int]] = {}

    async def download(self, api: BatchApi, batch: Batch) -> None:
        """Fetch the lines, more than once if some are missing, since those are bought again."""
        for _ in range(_DOWNLOADS):
            async with aclosing(api.results(batch)) as lines:
                async for name, status, body in lines:
                    if self._places.get(name, [0])[0] != 200:
                        self._places[name] = status, self._scratch.tell(), len(body)
                        self._scratch.write(body)
            answered = sum(status == 200 for status, _, _ in self._places.values())
            if answered >= batch.answered:
                return
        if not answered:
            message = f"Batch {batch.id} has {batch.answered:,} answers, but none was served"
            raise Failure(Kind.TRANSPORT, message)

    def line(self, name: str) -> ResultLine | None:
        if (place := self._places.get(name)) is None:
            return None
        status, offset, size = place
        self._scratch.seek(offset)
        return ResultLine(name, status, self._scratch.read(size))


async def collect(
    state: BatchState, client: BatchClient, submitted: SubmittedBatch, batch: Batch
) -> None:
    with scratch_file() as scratch:
        results = _Results(scratch)
        await results.download(client.apis[submitted.route], batch)
        collector = _Collector(state, client, submitted, batch, results)
        await collector.record_all()
    if batch.refusal:
        await state.refused(submitted, batch.refusal, collector.spent)
        return
    await state.close(submitted, collector.spent)
    if batch.cancelled and not submitted.cancelled:
        state.stop_submitting(
            Paused(f"Batch {batch.id} was cancelled at the provider.", ReasonCode.INTERRUPTED)
        )
    if collector.lines:
        state.ran(submitted)
    elif not batch.cancelled:
        state.came_to_nothing("ended without a result for any of its rows")


@dataclass
class _Collector:
    """Hands each line of results to its row's driver."""

    state: BatchState
    client: BatchClient
    submitted: SubmittedBatch
    batch: Batch
    results: _Results
    lines: int = 0  # that had a result
    spent: int = 0  # of the batch's budget

    async def record_all(self) -> None:
        state, name = self.state, self.submitted.name
        for part, chunk in enumerate(state.store.rows(self.submitted)):
            journal, unfinished, failed_anew = MemoryJournal(), [], 0
            recorder = self.client.recorder(journal)
            for _, run in groupby(chunk, lambda entry: entry.request):
                group = list(run)
                if len(group) == 1 and group[0].wanted is None:
                    group = [await with_steps(group[0], self.client, recorder)]
                for entry, arrivals in zip(group, self._arrivals(group), strict=True):
                    outcome = await self._advance(entry, arrivals, recorder)
                    if outcome.status == "pending":
                        unfinished.append(_for_next_round(entry, arrivals, outcome))
                    elif outcome.failure and not entry.row.failed_before:
                        failed_anew += not (entry.row.divisible and outcome.too_large)
            await state.seal(f"batch-{name}-{part:04}", journal.records, failed_anew)
            state.waiting.update(name, unfinished)

    async def _advance(
        self, entry: BatchRow, arrivals: list[Arrival], recorder: Recorder
    ) -> Outcome:
        if not arrivals:
            return Outcome("pending", AnswerDetails(), steps=entry.row.steps)
        routes = self.client.routes.all
        return await answer_row(entry.row, routes, DeferringSender(), recorder, arrivals, stand_ins)

    def _arrivals(self, group: list[BatchRow]) -> list[list[Arrival]]:
        """For each row of a group, what its lines have brought."""
        first, rows = group[0], [entry.row for entry in group]
        steps = first.wanted or ["shared"]
        asked = self.client.routes.opening(rows, self.submitted.route)
        arrivals: list[Arrival] = []
        for number, step in enumerate(steps):
            line = self.results.line(line_name(self.submitted.name, first.row, number))
            reserved = math.ceil(first.reserved / len(steps))
            if line is None:
                self.spent += reserved if self.batch.whole else 0
            elif arrival := self._read(line, asked, first, step, reserved):
                arrival.elapsed_s = 0 if arrivals else self.batch.seconds
                arrivals.append(arrival)
        if len(group) > 1 and arrivals and arrivals[0].step:
            return [[part] for part in self.client.routes.share_out(rows, arrivals[0])]
        return [arrivals] * len(group)

    def _read(
        self, line: ResultLine, asked: Request, entry: BatchRow, step: str, reserved: int
    ) -> Arrival | None:
        """Count a line's cost. Returns None if its error is the whole job's."""
        route, self.lines = self.submitted.route, self.lines + 1
        outcome = self.client.apis[route].wire.decode(line.status, line.body, asked)
        if self.client.charges:
            self.spent += self.client.charges[route].settled(outcome, reserved)
        if isinstance(outcome, Reply):
            self.state.tally.usage.add(outcome.usage)
            return Arrival(step, outcome)
        if entry.row.divisible and _is_too_long(outcome):  # however many are, the job goes on
            return Arrival(step, outcome)
        if isinstance(outcome, Declined) and (paused := _pause_for(outcome, entry.row, self.batch)):
            if self.submitted.job == self.state.public:
                self.state.stop_submitting(paused)
            return None
        worth_another_try = outcome.kind.transient or outcome.kind is Kind.INVALID
        again = worth_another_try and entry.troubles + 1 < _TRIES
        return Arrival(None if again else step, outcome, 0 if isinstance(outcome, Throttled) else 1)


def _for_next_round(entry: BatchRow, arrivals: list[Arrival], outcome: Outcome) -> BatchRow:
    row = entry.row._replace(steps=outcome.steps)
    if not arrivals:
        return BatchRow(row, entry.troubles, entry.alone)
    troubled = any(arrival.step is None for arrival in arrivals)
    return BatchRow(row, entry.troubles + 1 if troubled else 0, entry.alone)


def _is_too_long(error: Failure) -> bool:
    blames_row = isinstance(error, Declined) and error.hint == "row"
    return blames_row and error.kind is Kind.REJECTED and says_too_long(error.status, str(error))


def _pause_for(error: Declined, row: Row, batch: Batch) -> Paused | None:
    """Why the job must pause, unless the batch's other rows show that the error is this row's."""
    if error.about_the_account or error.hint == "credit":  # credit can run out midway
        return error.pause
    if batch.answered:
        return None
    if error.blames_the_job or (batch.size >= LONG_RUN and not row.failed_before):
        return Paused.because_of(
            error.pause, f"{error.pause} If these rows are at fault, --set mode=live will show it."
        )
    return None
