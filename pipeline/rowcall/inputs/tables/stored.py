"""Tables that hold each row exactly as it was given.

An Arrow column has one type, so it would turn 3 into 3.0 beside a fraction, and give an object the
keys of its neighbours. Only columns that Arrow holds exactly are therefore columns. If there are
others, or if rows differ in their keys, the column IRREGULAR has each row as a JSON object, with 0
in place of each cell that has a column. Its metadata has the type that suits each of the others.
"""

from __future__ import annotations

import base64
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import IO, Any, TypeVar

import pyarrow as pa

from rowcall.inputs.errors import MAX_COLUMNS, TooWide
from rowcall.inputs.tables.inference import by_key, infer
from rowcall.inputs.tables.json_text import decode_all, encode
from rowcall.storage.tables import regroup, with_leaves

_FIELDS = b"rowcall.fields"

T = TypeVar("T")
RowDict = dict[str, Any]
# No real column has a name like these.
ROW_INDEX = "\0index"  # a row's place in the whole input
ROW_FAULT = "\0fault"  # why a row could not be read; its other cells are null
ROW_SERIAL = "\0run"  # of accumulated rows: a number that tells which were stored later
IRREGULAR = "\0irregular"
HIDDEN = frozenset({IRREGULAR, ROW_FAULT, ROW_INDEX, ROW_SERIAL})

# Marks a float column that took in integers. A job that reads it prints its whole numbers as
# integers, or else one new row with a fraction would change every other row's prompt.
WHOLE_NUMBERS = {b"rowcall": b"whole numbers"}
# Mark a sheet's column that has no name, and such a column where all its cells are blank.
UNNAMED = {b"rowcall": b"unnamed"}
UNNAMED_AND_BLANK = {b"rowcall": b"unnamed and blank"}


def table_of(rows: list[RowDict], typed: pa.Table | None = None) -> pa.Table:
    """The rows as a stored table. `typed` has those of their columns that are Arrow's already.

    Raises RecursionError for a value that is nested too deeply, and UnicodeEncodeError for text
    with half a character.
    """
    cells, regular = by_key(rows)
    if len(cells) > MAX_COLUMNS:
        raise TooWide
    given = {} if typed is None else _by_name(typed)
    fields, columns = [], {}
    for name, values in cells.items():
        if name in given:
            columns[name] = given.pop(name)
            fields.append(columns[name][0])
            continue
        kind, exact = infer(values)
        mixed = kind == pa.float64() and not exact
        fields.append(field := pa.field(name, kind, metadata=WHOLE_NUMBERS if mixed else None))
        if exact and len(values) == len(rows):
            columns[name] = field, pa.array(values, kind)
    if rows and not (regular and 0 < len(columns) == len(fields)):
        stand_ins = dict.fromkeys(columns, 0)
        texts = pa.array([encode(row | stand_ins) for row in rows], pa.large_string())
        metadata = {_FIELDS: base64.b64encode(pa.schema(fields).serialize())}
        columns[IRREGULAR] = pa.field(IRREGULAR, texts.type, metadata=metadata), texts
    pairs = (columns | given).values()
    return pa.table([array for _, array in pairs], pa.schema(field for field, _ in pairs))


def in_blocks(
    rows: Iterable[T], most_rows: int, most_size: int, size_of: Callable[[T], int]
) -> Iterator[list[T]]:
    """Rows in lists to make tables of. Each ends at `most_rows`, or once it is over `most_size`."""
    block, size = [], 0
    for row in rows:
        block.append(row)
        size += size_of(row)
        if len(block) >= most_rows or size > most_size:
            yield block
            block, size = [], 0
    if block:
        yield block


def tables_in(stream: pa.RecordBatchReader, most_rows: int) -> Iterator[pa.Table]:
    """A stream's rows, in tables of bounded size. There is one even if there is no row."""
    tables = regroup((pa.Table.from_batches([batch]) for batch in stream), most_rows)
    yield next(tables, stream.schema.empty_table())
    yield from tables


def _by_name(table: pa.Table) -> dict[str, tuple[pa.Field, pa.ChunkedArray]]:
    return {field.name: (field, table[place]) for place, field in enumerate(table.schema)}


def fields_of(schema: pa.Schema) -> list[pa.Field]:
    """All the columns that the rows of a stored table have, in order."""
    regular = [field for field in schema if field.name not in HIDDEN]
    if schema.get_field_index(IRREGULAR) < 0:
        return regular
    metadata = schema.field(IRREGULAR).metadata[_FIELDS]
    listed = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(metadata)))
    return list({field.name: field for field in (*listed, *regular)}.values())


def irregular_rows(table: pa.Table) -> list[RowDict] | None:
    if table.schema.get_field_index(IRREGULAR) < 0:
        return None
    return decode_all(table[IRREGULAR].to_pylist())


def edit_rows(
    table: pa.Table, edit: Callable[[RowDict], RowDict], names: Collection[str]
) -> pa.Table:
    """An irregular table with `edit` applied to each row. It may change only the cells `names`."""
    rows = irregular_rows(table) or []
    opened = [name for name in table.column_names if name in names]
    for name in opened:
        for row, value in zip(rows, table[name].to_pylist(), strict=True):
            row[name] = value
    return table_of(list(map(edit, rows)), table.drop_columns([*opened, IRREGULAR]))


def select_columns(table: pa.Table, names: Collection[str]) -> pa.Table:
    """As much of a stored table as it takes to read these columns."""
    regular = set(table.column_names)
    needed = {*names, *HIDDEN}
    if all(f.name in regular for f in fields_of(table.schema) if f.name in needed):
        needed.remove(IRREGULAR)
    return table.select([name for name in table.column_names if name in needed])


def without_columns(table: pa.Table, names: Collection[str]) -> pa.Table:
    """A stored table without these columns, wherever it holds them."""
    table = table.drop_columns([name for name in table.column_names if name in names])
    if not any(field.name in names for field in fields_of(table.schema)):
        return table
    return edit_rows(table, lambda row: {key: row[key] for key in row if key not in names}, ())


def write_tables(file: IO[bytes], tables: Iterable[pa.Table], compression: str) -> None:
    """Write stored tables as one Arrow stream after another, since each has its own schema."""
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    for table in tables:
        with pa.ipc.new_stream(file, table.schema, options=options) as writer:
            writer.write(_in_one_piece(table))


def _in_one_piece(table: pa.Table) -> pa.Table:
    try:
        return table.combine_chunks()
    except pa.ArrowInvalid:  # together, the pieces have more categories than their indices can name
        return table


def with_faults(table: pa.Table, faults: Sequence[str | None]) -> pa.Table:
    """Add the column ROW_FAULT, if any row has a fault."""
    return table.append_column(ROW_FAULT, pa.array(faults, pa.string())) if any(faults) else table


def without_views(kind: pa.DataType) -> pa.DataType:
    """Replace view types and run-end encoding, which few of Arrow's functions take."""
    if pa.types.is_run_end_encoded(kind):
        kind = kind.value_type
    return with_leaves(kind, _without_view)


def _without_view(kind: pa.DataType) -> pa.DataType:
    stored = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    if pa.types.is_string_view(stored):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(stored) else kind
