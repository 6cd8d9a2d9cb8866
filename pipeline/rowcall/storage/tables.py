"""Small moves on streams of Arrow tables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.parquet as pq

# The most that one step of the pipeline should hold at a time.
CHUNK_BYTES = 16 << 20


def rows_per_chunk(row_bytes: float, most: int) -> int:
    return max(1, min(most, int(CHUNK_BYTES / max(row_bytes, 1))))


def row_bytes(file: pq.ParquetFile) -> float:
    return heavy_row_bytes(row_groups(file))


def row_groups(file: pq.ParquetFile) -> list[tuple[int, int]]:
    """The uncompressed bytes and the rows of each group that has rows."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    return [(group.total_byte_size, group.num_rows) for group in groups if group.num_rows]


def heavy_row_bytes(groups: Iterable[tuple[int, int]]) -> float:
    """The mean size of a row in the heaviest chunk that these row groups could make.

    By the heaviest group alone, one huge row would make every chunk of a long table tiny.
    """
    held = count = 0.0
    for size, rows in sorted(groups, key=lambda group: group[0] / group[1], reverse=True):
        share = min(1, (CHUNK_BYTES - held) / max(size, 1))
        held, count = held + share * size, count + share * rows
        if share < 1:
            break
    return held / count if count else 0


def read_as(file: pq.ParquetFile, schema: pa.Schema, rows: int) -> Iterator[pa.Table]:
    """The file in batches with the given schema. A column that it lacks is null."""
    stored = set(file.schema_arrow.names)
    present = [name for name in schema.names if name in stored]
    for batch in file.iter_batches(rows, columns=present, use_threads=False):
        if not schema:
            yield pa.Table.from_batches([batch])  # keeps its length without any column
            continue
        yield conform(batch, schema)


def conform(table: pa.Table | pa.RecordBatch, schema: pa.Schema) -> pa.Table:
    """The table with exactly this schema. A column that it lacks is null."""
    present = set(table.schema.names)
    columns = [
        table[field.name] if field.name in present else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def regroup(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """The same rows in tables of exactly `rows` rows, but for the last."""
    held: list[pa.Table] = []
    count = 0
    for table in tables:
        held.append(table)
        count += len(table)
        if count >= rows:
            whole, spare = pa.concat_tables(held), count % rows
            yield from (whole.slice(start, rows) for start in range(0, count - spare, rows))
            held, count = [whole.slice(count - spare)], spare
    if count:
        yield pa.concat_tables(held)
