"""The rows of one data file, as its table has them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pyarrow as pa

from rowcall.inputs.errors import Unreadable, read_errors
from rowcall.inputs.lakes.columns import LakeColumn, conformed, find_stored
from rowcall.inputs.lakes.snapshot import DataFile
from rowcall.inputs.tables.stored import ROW_FAULT
from rowcall.storage.parquet import open_parquet, read_parquet

_SMALL_BYTES = 64 << 10  # reading the footer alone would fetch as much


class DataPart:
    """A `Part` that is read in place. `columns` are the table's, by the job's names for them."""

    def __init__(
        self, file: DataFile, columns: Mapping[str, LakeColumn], deleted: np.ndarray
    ) -> None:
        self._file, self._columns, self._deleted = file, columns, deleted
        self.is_small = file.size <= _SMALL_BYTES
        with read_errors(file.location):
            try:
                self._content = file.location.read_bytes() if self.is_small else None
                opened = open_parquet(self._open())
            except FileNotFoundError as error:
                raise Unreadable(
                    "Its table lists it, but it is gone. Restore it, or repair the table."
                ) from error
            found = find_stored(list(columns.values()), list(opened.schema_arrow))
            if len(deleted) and deleted[-1] >= opened.metadata.num_rows:
                raise Unreadable("Its table deletes rows that it does not have. Repair the table.")
        self._stored_names = dict(zip(columns, found, strict=True))
        self.rows: int = opened.metadata.num_rows - len(deleted)

    def schema(self) -> pa.Schema:
        return pa.schema((name, column.type) for name, column in self._columns.items())

    def read(self, columns: Collection[str] | None) -> Iterator[pa.Table]:
        names = [name for name in self._columns if columns is None or name in columns]
        wanted = [self._columns[name] for name in names]
        found, start = [self._stored_names[name] for name in names], 0
        with read_errors(self._file.location):
            for stored in read_parquet(self._open(), [name for name in found if name is not None]):
                if names:
                    table = pa.table(conformed(stored, wanted, found, self._file.constants), names)
                else:  # a table needs a column to keep its length
                    table = pa.table({ROW_FAULT: pa.nulls(len(stored), pa.string())})
                yield self._without_deleted(table, start)
                start += len(stored)

    def overwritten(self) -> bool:
        return False

    def _open(self) -> pa.NativeFile:
        if self._content is None:
            return self._file.location.open()
        return pa.BufferReader(self._content)

    def _without_deleted(self, table: pa.Table, start: int) -> pa.Table:
        low, high = np.searchsorted(self._deleted, [start, start + len(table)])
        if low == high:
            return table
        kept = np.ones(len(table), bool)
        kept[self._deleted[low:high] - start] = False
        return table.filter(kept)
