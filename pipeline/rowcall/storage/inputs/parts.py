"""The stretches of rows that make up an input. Each can be read any number of times.

A large Parquet file is read where it lies. All else is read once, into a scratch file, which
gives its row count and columns up front and makes many small files as quick as one large one.
"""

from __future__ import annotations

import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import IO, Protocol

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rowcall.errors import JobError
from rowcall.storage.inputs.cells import check_size
from rowcall.storage.inputs.headers import Speller
from rowcall.storage.inputs.listing import File
from rowcall.storage.inputs.reading import blaming
from rowcall.storage.tables import CHUNK_BYTES, row_bytes

_PAGE_BYTES = 1 << 20
_PAGE_TABLES = 256
_TELLING_ROWS = 64  # fewer rows than this say little about the size of their neighbours


class Part(Protocol):
    schema: pa.Schema
    rows: int
    row_bytes: float

    def read(self, columns: Sequence[str], rows: int) -> Iterator[pa.Table]:
        """Tables of at most `rows` rows, with at least those of the columns that it has."""


def with_partitions(table: pa.Table, file: File, spell: Speller) -> pa.Table:
    """The table with the columns that its folders name, unless it has them itself."""
    partitions = file.partitions
    for name, value in zip(spell(list(partitions)), partitions.values(), strict=True):
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
    return table


class ParquetPart:
    def __init__(self, file: File, opened: pq.ParquetFile, spell: Speller) -> None:
        self._file, self._spell = file, spell
        stored = opened.schema_arrow.remove_metadata()
        check_size(stored)
        self._names = dict(zip(stored.names, spelt := spell(stored.names), strict=True))
        self.schema = pa.schema(map(pa.Field.with_name, stored, spelt))
        if file.partitions:
            self.schema = with_partitions(self.schema.empty_table(), file, spell).schema
        self.rows: int = opened.metadata.num_rows
        self.row_bytes = row_bytes(opened)

    def read(self, columns: Sequence[str], rows: int) -> Iterator[pa.Table]:
        needed = set(columns)
        stored = [name for name, spelt in self._names.items() if spelt in needed]
        with blaming(self._file.location, "parquet"):
            file = self._file.location.open_parquet()
            for batch in file.iter_batches(rows, columns=stored, use_threads=False):
                table = pa.Table.from_batches([batch])
                if stored:
                    table = table.rename_columns([self._names[n] for n in table.column_names])
                yield with_partitions(table, self._file, self._spell)


class AnsweredPart:
    """The `ok` rows of another job's results, without the bookkeeping that nobody asks for."""

    def __init__(self, results: ParquetPart, wanted: Sequence[str]) -> None:
        self._results, self.row_bytes = results, results.row_bytes
        names = results.schema.names
        bookkeeping = set(names[names.index("_index") :]) - set(wanted)
        self.schema = pa.schema(
            field
            for field in results.schema
            if not (field.name in bookkeeping and field.name.startswith("_"))
        )
        self.rows = sum(map(len, self.read([], 65_536)))
        self.left_out = results.rows - self.rows

    def read(self, columns: Sequence[str], rows: int) -> Iterator[pa.Table]:
        for table in self._results.read([*columns, "_status"], rows):
            yield table.filter(pc.equal(table["_status"], "ok"))


class Scratch:
    """Collects parts in order. Tables go to a file that has no name, so no crash leaves it."""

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

    def load(self, offset: int, size: int) -> pa.Table:
        assert self._file
        with self._lock:
            self._file.seek(offset)
            page = self._file.read(size)
        options = pa.ipc.IpcReadOptions(use_threads=False)
        return pa.ipc.open_stream(page, options=options).read_all()

    def _flush(self) -> None:
        if not self._held:
            return
        table = self._held[0]
        if len(self._held) > 1:
            table = pa.concat_tables(self._held).combine_chunks()
        self._held, self._held_bytes = [], 0
        check_size(table.schema)
        try:
            self._parts.append(_Page(self, table, *self._write(table)))
        except OSError as error:
            raise JobError(
                f"Cannot keep a working copy of the input in the temporary folder: {error}. "
                "Make room there, or set TMPDIR to another folder."
            ) from error

    def _write(self, table: pa.Table) -> tuple[int, int]:
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as its parts
            weakref.finalize(self, self._file.close)
        offset = self._file.tell()
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(self._file, table.schema, options=options) as writer:
            writer.write(table)
        self._file.flush()
        return offset, self._file.tell() - offset


class _Page:
    def __init__(self, scratch: Scratch, table: pa.Table, offset: int, size: int) -> None:
        self._scratch, self._span = scratch, (offset, size)
        self.schema, self.rows = table.schema, len(table)
        self.row_bytes: float = min(table.nbytes, CHUNK_BYTES) / max(self.rows, _TELLING_ROWS)

    def read(self, columns: Sequence[str], rows: int) -> Iterator[pa.Table]:
        table = self._scratch.load(*self._span)
        return (table.slice(start, rows) for start in range(0, self.rows, rows))
