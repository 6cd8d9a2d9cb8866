"""Ask for the parts of a run's due documents, in as many rounds as it takes, and join them.

A round is one pass over the input. Another follows only if a part turned out too large, or if
edited validators rejected its answer. Between rounds, a run holds the parts' ids but no text.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import orjson
import pyarrow as pa

from rowcall.engine.context import RunContext
from rowcall.engine.planning.ids import RenderedChunk, RowRenderer
from rowcall.engine.planning.plan import Plan, PlanChunk, unanswered
from rowcall.engine.planning.recheck import stored_records
from rowcall.engine.planning.seen import Seen
from rowcall.engine.row import Row
from rowcall.errors import JobError, Paused
from rowcall.flow import Stopped
from rowcall.inputs import input_changed
from rowcall.inputs.tables.stored import in_blocks
from rowcall.job import Job
from rowcall.storage import ANSWERED, ID, NO_ID, STALE, Record, ids_from_hex
from rowcall.storage.records import LatestRuns, has_status
from rowcall.strategies.split.documents import PART, Document, Joiner, seal
from rowcall.strategies.split.parts import PartChunk, PartStates, Splitter, as_text

_RECORDS_AT_A_TIME, _BYTES_AT_A_TIME = 8192, 2 << 20


class Rounds:
    """One run's work on its due documents."""

    def __init__(
        self, job: Job, renderer: RowRenderer, context: RunContext, retry: Job | None = None
    ) -> None:
        """`retry` is the job as a retry asks it. Parts that have failed are then sent again."""
        self._asked, self._retrying = retry or job, retry is not None
        self._renderer, self._context, self._ledger = renderer, context, context.ledger
        self._splitter = Splitter(job, renderer.source, context.ledger)
        self._wording = self._asked.prompt if self._asked.prompt != job.prompt else None
        self._documents: dict[int, Document] = {}  # by their indices in the input, in order
        self._sent, self._rechecked = Seen(), Seen()
        self._handed_out: list[np.ndarray] = []  # the ids of this round's parts
        self._rechecking = False  # whether some of those are only to be checked again

    async def run(self, plan: Plan) -> None:
        """Raises Paused or Stopped, once the documents that are complete have been joined."""
        try:
            await self._ask(self._planned(plan))
            while await asyncio.to_thread(self._may_have_more):
                await self._ask(self._due_again())
        except (Paused, Stopped):
            await self._join(stopped=True)
            raise
        await self._join(stopped=False)

    async def _ask(self, chunks: Iterable[tuple[RenderedChunk, np.ndarray]]) -> None:
        self._handed_out, self._rechecking = [], False
        known = PartStates(self._ledger)
        rows = (rows for chunk, due in chunks for rows in self._rows(chunk, due, known))
        await self._context.ask(self._asked, rows, counts_rows=False, noun="parts")

    def _planned(self, plan: Plan) -> Iterator[tuple[RenderedChunk, np.ndarray]]:
        """Each chunk of the plan, with its due rows flagged. It notes those as documents."""
        for chunk in plan.chunks():
            if chunk.due.any():
                self._ledger.focus(None)  # an edited document's id does not lead to its old parts
            for row, state in zip(chunk.rows(), chunk.states[chunk.due], strict=True):
                answered_in = -1
                if state == ANSWERED:
                    answered_in = int(self._answered_in.of_ids(ids_from_hex([row.id]))[0])
                no_parts = np.empty(0, PART)
                self._documents[row.number] = Document(row.id, row.key_hash, no_parts, answered_in)
            yield chunk.rendered, chunk.due

    def _due_again(self) -> Iterator[tuple[RenderedChunk, np.ndarray]]:
        """As `_planned`, from a new pass over the input that ends with the last document."""
        left = dict(self._documents)
        chunks = self._renderer.chunks(self._wording)
        while left:
            if (chunk := next(chunks, None)) is None:
                raise input_changed()
            due = np.zeros(len(chunk.ids), bool)
            for place, index in enumerate(chunk.indices.tolist()):
                if document := left.pop(index, None):
                    if chunk.ids[place : place + 1].tobytes().hex() != document.id:
                        raise input_changed()
                    due[place] = True
            yield chunk, due

    def _rows(
        self, chunk: RenderedChunk, due: np.ndarray, known: PartStates
    ) -> Iterator[list[Row]]:
        """The due parts of a chunk's due documents, which list them in the ledger first."""
        if not due.any():
            yield []
            return
        rows: list[Row] = []
        found: dict[int, list[tuple[bytes, int, int, bool]]] = {}
        for parts in self._splitter.chunks(chunk, due, known, self._wording):
            rows += self._due_parts(parts)
            ids = parts.rendered.ids.view(PART["id"]).tolist()
            columns = parts.rendered.indices.tolist(), ids, parts.parts, parts.divided.tolist()
            for index, part_id, part, divided in zip(*columns, strict=True):
                found.setdefault(index, []).append((part_id, part.start, part.end, divided))
        for index, listed in found.items():
            in_order = np.array(sorted(listed, key=lambda part: (part[1], -part[2])), PART)
            self._documents[index] = self._documents[index]._replace(parts=in_order)
        begun = {row.number for row in rows}
        seal(self._ledger, (self._documents[index].begun() for index in sorted(begun)))
        yield rows

    def _due_parts(self, parts: PartChunk) -> list[Row]:
        ids, states, indices = parts.rendered.ids, parts.states, parts.rendered.indices
        owners = [self._documents[index] for index in indices.tolist()]
        due = unanswered(indices, states)
        if self._retrying:
            # A part that is newer than its document's answer is of a retry that was cut short.
            answered_in = np.array([owner.answered_in for owner in owners])
            due |= (states > ANSWERED) | (
                (answered_in >= 0) & (self._answered_in.of_ids(ids) <= answered_in)
            )
        due &= ~parts.divided & (ids != NO_ID)
        due[due] = self._sent.count_and_add(ids[due]) == 0
        stale = (states == STALE) & ~due
        stale[stale] = self._rechecked.count_and_add(ids[stale]) == 0
        self._handed_out.append(ids[due])
        self._rechecking |= bool(stale.any())

        def rows_of(flags: np.ndarray) -> list[Row]:
            rows = PlanChunk(parts.rendered, states, flags, self._context.number, None).rows()
            return [
                row._replace(key_hash=self._documents[row.number].key_hash, divisible=True)
                for row in rows
            ]

        records = stored_records(self._ledger, ids[stale])
        pairs = zip(rows_of(stale), records, strict=True)
        return [*rows_of(due), *(row._replace(stored=record.line()) for row, record in pairs)]

    def _may_have_more(self) -> bool:
        """Whether the last round may have made other parts due."""
        ids, known = np.concatenate([np.empty(0, ID), *self._handed_out]), PartStates(self._ledger)
        if self._rechecking or not len(ids):
            return self._rechecking
        return bool(known.cut_off(ids).any() or known.too_long(ids).any())

    @cached_property
    def _answered_in(self) -> LatestRuns:
        """For each id, the run that last answered it before this one."""
        tables = self._ledger.read(("id", "status", "replaces"))
        return LatestRuns(table.filter(has_status(table, "ok")) for table in tables)

    async def _join(self, *, stopped: bool) -> None:
        try:
            await asyncio.to_thread(self._write_documents, stopped=stopped)
        except JobError as broken:  # the input can no longer be read
            raise Paused.because_of(broken, f"{broken} All answers so far are kept.") from broken

    def _write_documents(self, *, stopped: bool) -> None:
        for records in in_blocks(
            self._joined(stopped), _RECORDS_AT_A_TIME, _BYTES_AT_A_TIME, _size
        ):
            seal(self._ledger, records)
            for record in records:
                self._context.done.count(record.status)
        pa.default_memory_pool().release_unused()  # publishing may come in another thread

    def _joined(self, stopped: bool) -> Iterator[Record]:
        # After a stop, the thread that reads the plan may still be adding documents.
        documents = {n: each for n, each in self._documents.copy().items() if len(each.parts)}
        if not documents:
            return
        context, column = self._context, self._splitter.column
        spec = context.spec_of(self._asked)
        joiner = Joiner(spec, column, list(documents.values()), self._ledger, context.number)
        for chunk, due in self._due_again():
            assert chunk.extras, "a document is among its row's cells"
            for place in np.flatnonzero(due).tolist():
                if document := documents.get(int(chunk.indices[place])):
                    cells = orjson.loads(chunk.extras[place].cells or b"{}")
                    cells[column] = as_text(cells[column])
                    yield joiner.record(document, cells, stopped=stopped)


def _size(record: Record) -> int:
    texts = record.response, record.answer, record.places, record.reasoning, record.transcript
    return sum(len(text) for text in texts if text)
