"""The input: one or many files, read as one table in batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from rowcall.errors import JobError
from rowcall.storage.inputs.cells import ROW_FAULT, fit, unify
from rowcall.storage.inputs.listing import Listing, list_input
from rowcall.storage.inputs.load import load
from rowcall.storage.inputs.parts import AnsweredPart
from rowcall.storage.inputs.reading import Reading, blaming
from rowcall.storage.location import Location
from rowcall.storage.tables import regroup, rows_per_chunk

ROW_INDEX = "\0index"  # a name that no real column has
_SAMPLE_SEED = 0


class Source:
    """The input as it was when opened. With `sample`, only that many of its rows, at random.

    `wanted` are the columns that the job names. They tell which row is the header and which sheet
    has the table, and a column that differs from one only in spelling takes its name.
    """

    def __init__(
        self,
        where: Location,
        output: Location,
        sample: int | None = None,
        *,
        reading: Reading | None = None,
        wanted: Iterable[str] = (),
    ) -> None:
        self._where, self._output, self._sample = where, output, sample
        self._reading, self._wanted = reading or Reading(), list(wanted)
        self._listing = listing = self._list()
        if not listing.files:
            raise JobError(
                f"No table or document found at {where}. Check the path, or set `read.format`.",
                "input",
            )
        self._parts = parts = load(listing, self._reading, self._wanted)
        formats = {file.format for file in listing.files}
        with blaming(where):
            schemas = (part.schema for part in parts)
            self.schema = unify(schemas, loose=not formats <= {"parquet", "arrow"})
        self.row_bytes = max(part.row_bytes for part in parts)
        # For a folder of images or documents, the folder. Its rows have a `path` and a `name`.
        self.files_folder = listing.folder if formats == {"files"} else None
        # For another job's output, how many of its rows are left out for not being `ok`.
        self.left_out = sum(part.left_out for part in parts if isinstance(part, AnsweredPart))
        total = sum(part.rows for part in parts)
        self._chosen = None if sample is None or sample >= total else _choose(sample, total)
        self.rows = total if self._chosen is None else len(self._chosen)

    def reopened(self) -> Source:
        return Source(
            self._where, self._output, self._sample, reading=self._reading, wanted=self._wanted
        )

    def reads(self, file: Location) -> bool:
        """Whether the file is part of the input, or would be once it exists."""
        listed = any(file == each.location for each in self._listing.files)
        return listed or self._where == Location(file.url.rpartition("/")[0])

    def changed(self) -> bool:
        return self._list() != self._listing

    def batches(self, columns: Sequence[str], rows: int) -> Iterator[pa.Table]:
        """Tables of `rows` rows, with each row's place in the whole input under ROW_INDEX.

        Ask for the column ROW_FAULT to learn which rows could not be read, and why.
        """
        return regroup(self._read(columns, rows_per_chunk(self.row_bytes, 8192)), rows)

    def _read(self, columns: Sequence[str], rows: int) -> Iterator[pa.Table]:
        known = self.schema.append(pa.field(ROW_FAULT, pa.string()))
        schema = pa.schema([known.field(name).with_nullable(True) for name in columns])
        start = 0
        for part in self._parts:
            for table in part.read(columns, rows):
                stop = start + len(table)
                with blaming(self._where):
                    table = fit(table, schema)
                table = table.append_column(ROW_INDEX, pa.array(np.arange(start, stop)))
                if self._chosen is not None:
                    low, high = np.searchsorted(self._chosen, [start, stop])
                    table = table.take(self._chosen[low:high] - start)
                yield table
                start = stop

    def _list(self) -> Listing:
        with blaming(self._where):
            return list_input(self._where, self._output, self._reading.format, self._wanted)


def _choose(count: int, total: int) -> np.ndarray:
    # Each row draws its own lot, so a larger sample holds a smaller one and its paid answers.
    lots = np.random.default_rng(_SAMPLE_SEED).random(total)
    return np.sort(np.argpartition(lots, count)[:count])
