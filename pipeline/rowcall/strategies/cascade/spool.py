"""The due rows of a run, kept on disk so that any of them can be asked for, in any order."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from rowcall.engine.context import RunContext
from rowcall.engine.planning.plan import Plan
from rowcall.engine.row import Row, rows_from_table, rows_to_table
from rowcall.job import Job
from rowcall.storage import ID_BYTES, outcomes
from rowcall.storage.vector_file import NO_KEY

_READ_ROWS = 8192


class RowSpool:
    """A run's due rows in a scratch file. A row is named by its position in the input."""

    def __init__(self, plan: Plan, context: RunContext, scratch: IO[bytes]) -> None:
        self.source, self.context, self.ledger = plan.source, context, context.ledger
        self.due = np.zeros(len(plan.ids), bool)
        self.key_hashes = np.full(len(plan.ids), NO_KEY, np.int64)
        self._spooled = np.zeros(len(plan.ids), bool)  # the rows that were due at the start
        self._plan, self._scratch = plan, scratch
        self._chunks: list[tuple[np.ndarray, int, int]] = []  # rows, offset and size

    @property
    def ids(self) -> np.ndarray:
        """Each row's id, once the spool is filled."""
        return self._plan.ids

    def settle(self, cheap: np.ndarray) -> None:
        """Count the flagged rows as answered, and no longer due."""
        self.context.done.ok += int((cheap & self.due).sum())
        self.due &= ~cheap

    def fill(self) -> None:
        """Walk the plan, which also gives `ids` and `key_hashes` their values."""
        start, options = 0, pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        for chunk in self._plan.chunks():
            self.context.announce("reading the input")
            if len(rows := start + np.flatnonzero(chunk.due)):
                table, offset = rows_to_table(chunk.rows()), self._scratch.tell()
                with pa.ipc.new_stream(self._scratch, table.schema, options=options) as writer:
                    writer.write(table)
                self._chunks.append((rows, offset, self._scratch.tell() - offset))
                self.due[rows] = self._spooled[rows] = True
            if chunk.key:  # a row that is not due may still be embedded, to learn from
                hashes = chunk.key_hashes(np.ones_like(chunk.due))
                self.key_hashes[start : start + len(hashes)] = [each or NO_KEY for each in hashes]
            start += len(chunk.due)

    async def send(
        self, job: Job, wanted: np.ndarray, ids: np.ndarray, *, counts_rows: bool = True
    ) -> None:
        """Ask for the flagged rows that were spooled, due or not, and store answers under `ids`."""
        if (wanted & self._spooled).any():
            await self.context.ask(job, self._gather(wanted, ids), counts_rows=counts_rows)

    async def answers(self, rows: np.ndarray) -> pa.Table:
        """The model's `answer` to each row, null where it has none, and when it came."""

        def read() -> pa.Table:
            parts = self.read(self.ids[rows])
            return pa.concat_tables(part.select(["answer", "at"]) for part in parts)

        return await asyncio.to_thread(read)

    def read(self, ids: np.ndarray) -> Iterator[pa.Table]:
        return (found.rows for found in outcomes(self.ledger, ids, _READ_ROWS))

    def flags(self, rows: np.ndarray) -> np.ndarray:
        """A mask over the input that is true at these positions."""
        flags = np.zeros(len(self.ids), bool)
        flags[rows] = True
        return flags

    def _gather(self, wanted: np.ndarray, ids: np.ndarray) -> Iterator[list[Row]]:
        """Read the wanted rows in large chunks, so that packs and shards are full."""
        gathered: list[Row] = []
        size, width = 0, 2 * ID_BYTES
        for rows, offset, length in self._chunks:
            if (chosen := wanted[rows]).any():
                self._scratch.seek(offset)
                table = pa.ipc.open_stream(self._scratch.read(length)).read_all().filter(chosen)
                digits = ids[rows[chosen]].tobytes().hex()
                gathered += [
                    row._replace(id=digits[n * width : (n + 1) * width])
                    for n, row in enumerate(rows_from_table(table))
                ]
                size += table.nbytes
            if size > 1 << 20:
                yield gathered
                gathered, size = [], 0
        yield gathered
