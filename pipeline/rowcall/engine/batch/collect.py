"""Bring an ended batch into the ledger."""

from __future__ import annotations

import tempfile
from contextlib import aclosing
from typing import IO

from rowcall.engine.batch.books import Books
from rowcall.engine.batch.clerk import Clerk
from rowcall.engine.batch.orders import Entry, Order, line_name
from rowcall.errors import Failure, Kind
from rowcall.job import Budget
from rowcall.providers import Usage
from rowcall.providers.batch import Batch, BatchApi, Line

_DOWNLOADS = 3


class _Results:
    """A batch's lines by name, kept on disk."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self._places: dict[str, tuple[int, int, int]] = {}

    async def download(self, api: BatchApi, batch: Batch) -> None:
        """A missing answer is bought again, so first make sure that it really is missing."""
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

    def line(self, name: str) -> Line | None:
        if (place := self._places.get(name)) is None:
            return None
        status, offset, size = place
        self._scratch.seek(offset)
        return Line(name, status, self._scratch.read(size))


async def collect(books: Books, clerk: Clerk, order: Order, batch: Batch) -> None:
    with tempfile.TemporaryFile() as scratch:
        results = _Results(scratch)
        await results.download(clerk.api, batch)
        lines, spent = await _record(books, clerk, order, batch, results)
    if batch.refusal:
        await books.refused(order, batch.refusal, spent)
        return
    await books.close(order, spent)
    if batch.cancelled and not order.cancelled:
        books.stop_submitting(f"Batch {batch.id} was cancelled at the provider.")
    if lines:
        books.ran()
    elif not batch.cancelled:
        books.came_to_nothing("ended without a result for any of its rows")


async def _record(
    books: Books, clerk: Clerk, order: Order, batch: Batch, results: _Results
) -> tuple[int, int]:
    """Returns how many rows had a line, and what the batch takes of its budget."""
    budget = Budget(**order.job["budget"]) if order.account else None
    lines = spent = 0
    for part, entries in enumerate(books.orders.entries(order)):
        records, again, failed_anew = [], list[Entry](), 0
        for entry in entries:
            if (line := results.line(line_name(order.name, entry.row))) is None:
                spent += entry.reserved * batch.whole
                again.append(entry)
                continue
            step = await clerk.replayer.take(entry, line, order.settings, batch.seconds)
            records.append(step.record)
            spent += _charge(budget, step.usage, entry.reserved)
            books.tally.usage.add(step.usage or Usage())
            failed_anew += step.record.status == "failed" and not entry.row.failed_before
            if step.again:
                again.append(step.again)
            if step.paused and order.job == books.public:
                books.stop_submitting(step.paused)
        lines += len(records)
        await books.seal(f"batch-{order.name}-{part:04}", records, failed_anew)
        if order.settings == books.settings:  # under others, the conversation starts afresh
            books.backlog.remember(again)
    return lines, spent


def _charge(budget: Budget | None, usage: Usage | None, reserved: int) -> int:
    """What is not known counts at its worst case."""
    if budget is None or (usage and not usage.input_tokens):
        return 0
    amount = budget.amount(usage) if usage else None
    return reserved if amount is None else amount
