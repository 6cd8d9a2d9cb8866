"""One row to send, with all that is needed to send it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from rowcall.storage import conform


class FileRef(NamedTuple):
    """An attachment that has not been loaded. It has a location, bytes or a provider's file id."""

    digest: str
    media_type: str
    name: str
    max_side: int
    location: str | None = None
    data: bytes | None = None
    file_id: str | None = None


class Row(NamedTuple):
    """A row that is due."""

    id: str  # in hex
    number: int  # its place in the source, where each repeat of a row has one
    prompt: str
    failed_before: bool = False  # so another failure says little about the provider
    replaces: int = 0  # if the row was asked before, the number of the run that asks again
    key_hash: int | None = None  # for its records, if it has a key
    cells: bytes | None = None  # the columns that validators need, as JSON
    files: Sequence[FileRef] = ()
    context: bytes | None = None  # its own system text and turns: see `RowContext`
    steps: Sequence[str] = ()  # replies and tools' results from an earlier run, as JSON
    stored: bytes | None = None  # a record whose answer is only to be checked again
    divisible: bool = False  # its strategy asks it in smaller parts if it proves too large

    def name(self, repeat: int | None) -> str:
        """How a message names it, given the job's `repeat`."""
        if not repeat:
            return str(self.number)
        return f"{self.number // repeat} (repeat {self.number % repeat})"

    @property
    def size(self) -> int:
        """The row's rough size, in bytes."""
        size = len(self.prompt) + len(self.cells or b"") + len(self.stored or b"")
        if self.context:
            size += len(self.context)
        if self.steps:
            size += sum(map(len, self.steps))
        return size + sum(len(file.data or b"") for file in self.files) if self.files else size


_FILE_TYPES = [*[pa.string()] * 3, pa.int32(), pa.string(), pa.large_binary(), pa.string()]
_FILES = pa.list_(pa.struct(zip(FileRef._fields, _FILE_TYPES, strict=True)))
_TYPES = [
    pa.string(),
    pa.int64(),
    pa.large_string(),
    pa.bool_(),
    pa.int32(),
    pa.int64(),
    pa.large_binary(),
    _FILES,
    pa.large_binary(),
    pa.list_(pa.large_string()),
    pa.large_binary(),
    pa.bool_(),
]
_SCHEMA = pa.schema(zip(Row._fields, _TYPES, strict=True))


def rows_to_table(rows: Sequence[Row]) -> pa.Table:
    """The rows as a table, for a file that holds them until they are sent."""
    return (
        pa.table(list(zip(*rows, strict=True)), schema=_SCHEMA) if rows else _SCHEMA.empty_table()
    )


def rows_from_table(table: pa.Table) -> list[Row]:
    """The rows of a table that this release or an earlier one wrote."""
    columns = (column.to_pylist() for column in conform(table, _SCHEMA).columns)
    *plain, files, contexts, steps, stored, divisible = columns
    refs = ([FileRef(**file) for file in row] for row in files)
    return list(map(Row, *plain, refs, contexts, (each or () for each in steps), stored, divisible))
