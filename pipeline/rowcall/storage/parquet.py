"""Read and write Parquet files in bounded memory.

A footer gives sizes as they are encoded. A long text that many rows share is stored once, so a
small file may decode to gigabytes. Each row group is therefore read at a step that suits the
longest values that its rows can share.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import accumulate
from typing import IO, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rowcall.storage.tables import CHUNK_BYTES, chunk_limit, rows_per_chunk, width

_TABLE_ROWS = 8192
# The step for rows whose sizes may differ widely, so that their mean says little.
_UNEVEN_ROWS = 256
# One very long value would make a whole group slow to read, so a step this short may be larger.
_FEW_ROWS, _FEW_ROWS_BYTES = 16, 4 * CHUNK_BYTES
_UNKNOWN_VALUE_BYTES = 512 << 10
_GROUP_BYTES_PER_COLUMN, _MAX_GROUP_BYTES = 128 << 10, 64 << 20


def open_parquet(source: pa.NativeFile, **options: object) -> pq.ParquetFile:
    # Without pre_buffer, memory follows the rows being read and not their row group.
    # Spark's INT96 times would wrap around past the year 2262 as nanoseconds.
    return pq.ParquetFile(
        source, pre_buffer=False, buffer_size=4 << 20, coerce_int96_timestamp_unit="us", **options
    )


def read_parquet(source: pa.NativeFile, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """The given columns, or all, in tables of about CHUNK_BYTES at most."""
    file = open_parquet(source)
    steps = _Steps(source, file, file.schema_arrow.names if columns is None else columns)
    held: list[pa.RecordBatch] = []
    count = size = 0
    for group in range(file.num_row_groups):
        for batch in file.iter_batches(steps.rows(group), [group], columns, use_threads=False):
            batch_size = batch.get_total_buffer_size()
            limit = chunk_limit(size + batch_size, count + len(batch))
            if held and (count + len(batch) > _TABLE_ROWS or size + batch_size > limit):
                yield pa.Table.from_batches(held)
                held, count, size = [], 0, 0
            held.append(batch)
            count, size = count + len(batch), size + batch_size
    if held:
        yield pa.Table.from_batches(held)


class GroupWriter:
    """Writes tables to a Parquet file, in row groups that are larger the more columns there are.

    A thread compresses each group while the caller makes the next, so two are held, and an error
    may come one call late. Each column of each written group takes about 1 KB until the end.
    """

    def __init__(self, sink: IO[bytes], schema: pa.Schema) -> None:
        self._writer = pq.ParquetWriter(sink, schema, compression="zstd")
        self._group_bytes = min(_GROUP_BYTES_PER_COLUMN * width(schema.types), _MAX_GROUP_BYTES)
        self._held: list[pa.Table] = []
        self._held_bytes = 0
        self._thread = ThreadPoolExecutor(1, "rowcall-parquet")
        self._writing: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with self._writer, self._thread:
            if error is None:
                self._wait()
                self._write_group(self._held)

    def write(self, table: pa.Table) -> None:
        if len(table):
            self._held.append(table)
            self._held_bytes += table.get_total_buffer_size()
        if self._held_bytes >= self._group_bytes:
            self._wait()
            self._writing = self._thread.submit(self._write_group, self._held)
            self._held, self._held_bytes = [], 0

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _write_group(self, tables: list[pa.Table]) -> None:
        if tables:
            self._writer.write_table(pa.concat_tables(tables))


class _Steps:
    """How many rows of each row group can be decoded at once."""

    def __init__(self, source: pa.NativeFile, file: pq.ParquetFile, columns: Sequence[str]) -> None:
        self._source, self._metadata = source, file.metadata
        self._as_dictionaries: pq.ParquetFile | None = None
        self._leaves: dict[str, list[int]] = defaultdict(list)
        read = set(columns)
        # `file.schema` would make a cycle, which keeps each footer until the next collection.
        schema = pq.ParquetSchema(self._metadata)
        self._fixed_bytes = [max(column.length, 0) for column in schema]
        for leaf in range(len(schema)):
            # A path joins names with dots, and a name may hold dots too.
            for name in accumulate(schema.column(leaf).path.split("."), "{}.{}".format):
                if name in read:
                    self._leaves[name].append(leaf)

    def rows(self, number: int) -> int:
        group = self._metadata.row_group(number)
        if not group.num_rows:
            return 1
        stored = shared = 0
        nested = False
        for name, leaves in self._leaves.items():
            chunks = [group.column(leaf) for leaf in leaves]
            values = max(chunk.num_values for chunk in chunks)
            nested = nested or values > group.num_rows
            stored += sum(c.total_uncompressed_size + 8 * c.num_values for c in chunks)
            fixed = sum(self._fixed_bytes[leaf] for leaf in leaves)
            shared += values * (fixed + self._longest_shared(name, number, chunks, values))
        most = _UNEVEN_ROWS if nested or stored > CHUNK_BYTES else _TABLE_ROWS
        row_bytes = max((stored + shared) / group.num_rows, 1)
        few = min(_FEW_ROWS, int(_FEW_ROWS_BYTES / row_bytes))
        return max(few, rows_per_chunk(row_bytes, most))

    def _longest_shared(
        self, name: str, number: int, chunks: list[pq.ColumnChunkMetaData], values: int
    ) -> int:
        """At least the length of any of the column's texts that is stored once for many rows."""
        texts = [chunk for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"]
        bound = int(sum(chunk.total_uncompressed_size for chunk in texts))
        if bound * values <= CHUNK_BYTES:
            return bound
        encodings = {encoding for chunk in texts for encoding in chunk.encodings}
        if "DELTA_BYTE_ARRAY" in encodings:  # a value may repeat the one before it
            return min(bound, _UNKNOWN_VALUE_BYTES)
        if encodings.isdisjoint({"PLAIN_DICTIONARY", "RLE_DICTIONARY"}):
            return 0
        # Reading one row without decoding it gives the whole dictionary.
        if self._as_dictionaries is None:
            every = range(self._metadata.num_columns)
            self._as_dictionaries = open_parquet(
                self._source, metadata=self._metadata, read_dictionary=every
            )
        first = next(self._as_dictionaries.iter_batches(1, [number], [name], use_threads=False))
        return min(bound, sum(map(_longest_entry, first.columns)))


def _longest_entry(array: pa.Array) -> int:
    """The sum, over the dictionaries in the array, of the longest entry of each."""
    if isinstance(array, pa.ExtensionArray):
        return _longest_entry(array.storage)
    if isinstance(array, pa.DictionaryArray):
        if not len(array.dictionary):  # the row has no such value, so it was not loaded
            return _UNKNOWN_VALUE_BYTES
        return int(pc.max(pc.binary_length(array.dictionary.cast(pa.large_binary()))).as_py())
    if isinstance(array, pa.StructArray):
        return sum(_longest_entry(array.field(n)) for n in range(array.type.num_fields))
    if pa.types.is_nested(array.type):
        return _longest_entry(array.values)
    try:
        return int(array.type.bit_width // 8)
    except ValueError:  # text that was decoded after all
        return _UNKNOWN_VALUE_BYTES
