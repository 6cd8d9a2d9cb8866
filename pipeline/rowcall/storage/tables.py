"""Measure, regroup and convert Arrow tables, in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

# The most that one step of the pipeline should hold at a time.
CHUNK_BYTES = 16 << 20
_LONG_ROW_BYTES = 32 << 10

_VIEWS = (pa.string_view(), pa.binary_view())
_BYTES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_CONTAINERS = (pa.StructType, pa.MapType, pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def rows_per_chunk(row_bytes: float, most: int) -> int:
    return max(1, min(most, int(CHUNK_BYTES / max(row_bytes, 1))))


def chunk_limit(size: int, rows: int) -> int:
    """The most bytes in a chunk of rows like these, which take `size` together.

    Whole documents get smaller chunks: each is held in several forms, and a few fill a step.
    """
    return CHUNK_BYTES // 4 if size > rows * _LONG_ROW_BYTES else CHUNK_BYTES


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


def conform(table: pa.Table | pa.RecordBatch, schema: pa.Schema) -> pa.Table:
    """The table with exactly this schema. A column that it lacks is null."""
    present = set(table.schema.names)
    columns = [
        table[field.name] if field.name in present else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def regroup(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """The same rows in tables of `rows` rows.

    A table has fewer where it would be over its limit, where the schema changes, and at the end.
    """
    held: list[pa.Table] = []
    count = size = 0
    for table, table_size in _small_tables(tables):
        fits = size + table_size <= chunk_limit(size + table_size, count + len(table))
        if count and not (fits and table.schema.equals(held[0].schema, check_metadata=True)):
            yield pa.concat_tables(held)
            held, count, size = [], 0, 0
            if not fits:  # or each thread that has read such large rows keeps their memory
                pa.default_memory_pool().release_unused()
        held.append(table)
        count, size = count + len(table), size + table_size
        if count >= rows:
            whole, spare = pa.concat_tables(held), count % rows
            yield from (whole.slice(start, rows) for start in range(0, count - spare, rows))
            held = [whole.slice(count - spare)] if spare else []
            count, size = spare, sum(map(_decoded_size, held))
    if count:
        yield pa.concat_tables(held)


def _small_tables(tables: Iterable[pa.Table]) -> Iterator[tuple[pa.Table, int]]:
    """Tables with their decoded sizes. None is empty, and only a single row is over the limit."""
    for table in filter(len, tables):
        size = _decoded_size(table)
        if size <= (limit := chunk_limit(size, len(table))):
            yield table, size
            continue
        edges, start = np.concatenate([[0], decoded_row_bytes(table).cumsum()]), 0
        while start < len(table):
            fitting = int(np.searchsorted(edges, edges[start] + limit, "right")) - 1
            stop = max(fitting, start + 1)
            yield table.slice(start, stop - start), int(edges[stop] - edges[start])
            start = stop


def _decoded_size(table: pa.Table) -> int:
    return sum(
        sum(int(_decoded_bytes(chunk).sum()) for chunk in column.chunks)
        if _shares_values(column.type)
        else column.nbytes
        for column in table.columns
    )


def decoded_row_bytes(table: pa.Table) -> np.ndarray:
    """The size of each row, once it has its own copy of every value that rows share."""
    sizes = np.zeros(len(table), np.int64)
    for column in table.columns:
        sizes += np.concatenate([sizes[:0], *map(_decoded_bytes, column.chunks)])
    return sizes


def _shares_values(kind: pa.DataType) -> bool:
    encoded = pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind)
    return encoded or kind in _VIEWS or any(map(_shares_values, members(kind)))


def _decoded_bytes(array: pa.Array) -> np.ndarray:
    kind = array.type
    if not len(array):
        return np.zeros(0, np.int64)
    if kind in _BYTES:
        lengths = pc.binary_length(array).fill_null(0).to_numpy()
    elif kind in _VIEWS:  # no function of Arrow's gives these; each view starts with its length
        views = np.frombuffer(array.buffers()[1], np.int32, 4 * len(array), 16 * array.offset)
        lengths = views[::4].clip(min=0)
    elif pa.types.is_dictionary(kind):
        entries = pa.array(_decoded_bytes(array.dictionary))
        lengths = entries.take(array.indices).fill_null(0).to_numpy()
    elif pa.types.is_run_end_encoded(kind):
        places = np.arange(array.offset, array.offset + len(array))
        lengths = _decoded_bytes(array.values)[np.searchsorted(array.run_ends, places, "right")]
    elif pa.types.is_struct(kind):
        lengths = sum(map(_decoded_bytes, array.flatten()), np.zeros(len(array)))
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_map(kind):
        offsets = array.offsets.to_numpy()
        items = _decoded_bytes(array.values[offsets[0] : offsets[-1]])
        lengths = np.diff(np.concatenate([[0], items.cumsum()])[offsets - offsets[0]])
    else:
        return np.full(len(array), array.nbytes // len(array))
    return np.asarray(lengths, np.int64) + 4  # with an offset


def cast(array: pa.Array | pa.ChunkedArray, kind: pa.DataType, *, safe: bool = True) -> pa.Array:
    if array.type == kind:
        return array
    if pa.types.is_run_end_encoded(array.type):
        return cast(pc.run_end_decode(array), kind, safe=safe)
    if any(map(_has_null_type, members(kind))):
        # Arrow's own cast gives such a member the wrong length inside a list.
        return pa.array(array.to_pylist(), kind, safe=safe)
    return array.cast(kind, safe=safe)


def has_dictionary(kinds: Iterable[pa.DataType]) -> bool:
    """Whether any of these types may hold text that no row uses. See `without_unused_text`."""
    return any(kind != _decoded(kind) for kind in kinds)


def without_unused_text(table: pa.Table) -> pa.Table:
    """The table with each dictionary cut to the texts that its rows use.

    Filtering leaves a dictionary whole, and files store it whole.
    """
    columns = [cast(cast(each, _decoded(each.type)), each.type) for each in table.columns]
    return pa.table(columns, schema=table.schema)


def _decoded(kind: pa.DataType) -> pa.DataType:
    """The type without its dictionaries of text. An ordered one is a scale, and stays."""
    if pa.types.is_dictionary(kind):
        return kind.value_type if kind.value_type in _BYTES and not kind.ordered else kind
    return _with_members(kind, _decoded)


def _has_null_type(kind: pa.DataType) -> bool:
    return pa.types.is_null(kind) or any(map(_has_null_type, members(kind)))


def members(kind: pa.DataType) -> list[pa.DataType]:
    """The types directly inside a nested type."""
    return [kind.field(n).type for n in range(kind.num_fields)]


def width(kinds: Iterable[pa.DataType]) -> int:
    """The number of these types and of all the types inside them."""
    return sum(1 + width(members(kind)) for kind in kinds)


def with_leaves(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """The type with `change` applied to each plain type in it, at any depth."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, with_leaves(kind.value_type, change), kind.ordered)
    if isinstance(kind, _CONTAINERS):
        return _with_members(kind, lambda member: with_leaves(member, change))
    return change(kind)


def _with_members(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """A struct, map or list with `change` applied to the types directly in it. Others stay."""

    def changed(field: pa.Field) -> pa.Field:
        return field.with_type(change(field.type))

    if pa.types.is_struct(kind):
        return pa.struct(map(changed, kind))
    if pa.types.is_map(kind):
        return pa.map_(changed(kind.key_field), changed(kind.item_field), kind.keys_sorted)
    if pa.types.is_list(kind):
        return pa.list_(changed(kind.value_field))
    if pa.types.is_large_list(kind):
        return pa.large_list(changed(kind.value_field))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(changed(kind.value_field), kind.list_size)
    return kind
