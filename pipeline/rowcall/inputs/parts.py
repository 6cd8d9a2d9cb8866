"""The stretches of rows that make up an input. Each can be read any number of times.

A large Parquet file is read where it lies. All else is read once, into a scratch file, which
gives its row count and columns up front and makes many small files as quick as one large one.
"""

from __future__ import annotations

import os
import tempfile
import threading
import weakref
from collections.abc import Collection, Iterator, Sequence
from typing import IO, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from rowcall.errors import JobError, ReasonCode
from rowcall.inputs.column_names import ColumnRenamer
from rowcall.inputs.errors import check_size, read_errors
from rowcall.inputs.files.finding import InputFile
from rowcall.inputs.interruption import raise_if_cancelled
from rowcall.inputs.tables.stored import ROW_FAULT, edit_rows, fields_of, write_tables
from rowcall.storage.file_info import FileInfo
from rowcall.storage.parquet import open_parquet, read_parquet
from rowcall.storage.published import read_partition, whole_schema

_PAGE_BYTES = 1 << 20
_PAGE_TABLES = 256


class Part(Protocol):
    """A stretch of an input's rows, as stored tables of one schema.

    This is all that `Source` needs of any kind of input, whether or not it is a file.
    """

    rows: int

    def schema(self) -> pa.Schema: ...

    def read(self, columns: Collection[str] | None) -> Iterator[pa.Table]:
        """Tables with at least those of the columns that it has, or with all."""

    def overwritten(self) -> bool:
        """Whether `read` may no longer give the rows that it first gave."""


def with_partitions(table: pa.Table, file: InputFile, rename: ColumnRenamer) -> pa.Table:
    """The table with the columns that its folders name, where its rows lack them."""
    if not file.partitions:
        return table
    partitions = dict(zip(rename(tuple(file.partitions)), file.partitions.values(), strict=True))
    irregular = {field.name for field in fields_of(table.schema)} - set(table.column_names)
    if not irregular.isdisjoint(partitions):
        return edit_rows(table, lambda row: {**row, **partitions, **row}, ())
    for name, value in partitions.items():
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
    return table


class ParquetPart:
    """A Parquet file that is read in place.

    With `keep_open`, it reads the same rows even after another file has taken its name.
    """

    def __init__(self, file: InputFile, rename: ColumnRenamer, *, keep_open: bool) -> None:
        self._file, self._rename = file, rename
        source = file.location.open(file.entry.info)
        self._source = source if keep_open else None
        self._first_state = self._state() if keep_open else _state_of(file.entry.info)
        opened = open_parquet(source)
        stored = self._own_schema(opened.schema_arrow).remove_metadata()
        check_size(stored)
        spelt = rename(tuple(stored.names))
        self._names = dict(zip(stored.names, spelt, strict=True))
        own = pa.Table.from_batches([], pa.schema(map(pa.Field.with_name, stored, spelt)))
        self._schema = with_partitions(own, file, rename).schema
        self.rows: int = opened.metadata.num_rows

    def schema(self) -> pa.Schema:
        return self._schema

    def read(self, columns: Collection[str] | None) -> Iterator[pa.Table]:
        stored = [own for own, spelt in self._names.items() if columns is None or spelt in columns]
        with read_errors(self._file.location, "parquet"):
            source = self._source or self._file.location.open(self._file.entry.info)
            for table in self._own_tables(source, stored):
                if stored:
                    table = table.select(stored).rename_columns([self._names[n] for n in stored])
                else:  # a table needs a column to keep its length
                    table = pa.table({ROW_FAULT: pa.nulls(len(table), pa.string())})
                yield with_partitions(table, self._file, self._rename)

    def overwritten(self) -> bool:
        return self._state() != self._first_state

    def _state(self) -> FileInfo:
        if self._source is None:
            return _state_of(self._file.location.info())
        return _state_of(FileInfo.of(os.fstat(self._source.fileno())))

    def _own_schema(self, stored: pa.Schema) -> pa.Schema:
        return stored

    def _own_tables(self, source: pa.NativeFile, columns: list[str]) -> Iterator[pa.Table]:
        return read_parquet(source, columns)


def _state_of(info: FileInfo) -> FileInfo:
    """What changes with a file's content, and not when it is renamed or unlinked."""
    return FileInfo(info.size, 0, etag=info.etag) if info.etag else info._replace(ctime_ns=None)


class ResultsPart(ParquetPart):
    """A file of another job's results. A partition's rows are just as one file would have them."""

    def _own_schema(self, stored: pa.Schema) -> pa.Schema:
        return whole_schema(stored)

    def _own_tables(self, source: pa.NativeFile, columns: list[str]) -> Iterator[pa.Table]:
        return read_partition(source, columns)


def without_bookkeeping(results: pa.Schema, wanted: Sequence[str]) -> pa.Schema:
    """The columns of a job's results, with only those of rowcall's own that are `wanted`."""
    own = results.names[results.names.index("_index") :]
    unwanted = {name for name in own if name.startswith("_")} - set(wanted)
    return pa.schema(field for field in results if field.name not in unwanted)


class AnsweredPart:
    """The `ok` rows of another job's results, without the bookkeeping that nobody asks for."""

    def __init__(self, results: ParquetPart, wanted: Sequence[str]) -> None:
        self._results = results
        self._schema = without_bookkeeping(results.schema(), wanted)
        self.rows = sum(map(len, self.read(["_status"])))
        self.left_out = results.rows - self.rows

    def schema(self) -> pa.Schema:
        return self._schema

    def read(self, columns: Collection[str] | None) -> Iterator[pa.Table]:
        for table in self._results.read({*(columns or self._schema.names), "_status"}):
            answered = table.filter(pc.equal(table["_status"], "ok"))
            yield answered.select(self._schema.names) if columns is None else answered

    def overwritten(self) -> bool:
        return self._results.overwritten()


class EmptyPart:
    """Columns with no rows."""

    rows = 0

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema

    def schema(self) -> pa.Schema:
        return self._schema

    def read(self, columns: Collection[str] | None) -> Iterator[pa.Table]:
        return iter(())

    def overwritten(self) -> bool:
        return False


class PartWriter:
    """Collects parts in order, and makes parts of tables by writing them to a scratch file.

    The file has no name, so no crash leaves it behind.
    """

    def __init__(self) -> None:
        self._parts: list[Part] = []
        self._held: list[pa.Table] = []
        self._held_bytes = 0
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def add_part(self, part: Part) -> None:
        self._flush()
        self._parts.append(part)

    def add_table(self, table: pa.Table) -> None:
        raise_if_cancelled()
        if self._held and not table.schema.equals(self._held[0].schema, check_metadata=True):
            self._flush()
        self._held.append(table)
        self._held_bytes += table.get_total_buffer_size()
        if self._held_bytes > _PAGE_BYTES or len(self._held) >= _PAGE_TABLES:
            self._flush()

    def finish(self) -> list[Part]:
        self._flush()
        parts, self._parts = self._parts, []
        return parts

    def load(self, offset: int, size: int) -> bytes:
        assert self._file
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)

    def _flush(self) -> None:
        if not self._held:
            return
        table = pa.concat_tables(self._held)
        self._held, self._held_bytes = [], 0
        try:
            self._parts.append(_ScratchPart(self, len(table), *self._write(table)))
        except OSError as error:
            raise JobError(
                f"Cannot keep a working copy of the input in the temporary folder: {error}. "
                "Make room there, or set TMPDIR to another folder.",
                reason_code=ReasonCode.STORAGE,
            ) from error

    def _write(self, table: pa.Table) -> tuple[int, int, int]:
        """Append a table. Returns where it starts, the size of its schema and its whole size."""
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as its parts
            weakref.finalize(self, self._file.close)
        offset = self._file.tell()
        write_tables(self._file, [table], "lz4")
        self._file.flush()
        return offset, table.schema.serialize().size, self._file.tell() - offset


class _ScratchPart:
    """One table in the scratch file. Its schema stays there too, since each may have its own."""

    def __init__(self, writer: PartWriter, rows: int, offset: int, head: int, size: int) -> None:
        self.rows = rows
        self._writer, self._offset, self._head, self._size = writer, offset, head, size

    def schema(self) -> pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(self._writer.load(self._offset, self._head)))

    def read(self, columns: Collection[str] | None) -> Iterator[pa.Table]:
        page = self._writer.load(self._offset, self._size)
        options = pa.ipc.IpcReadOptions(use_threads=False)
        yield pa.ipc.open_stream(page, options=options).read_all()

    def overwritten(self) -> bool:
        return False
