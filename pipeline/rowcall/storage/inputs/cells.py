"""Turn the cells of people's files into tables, and fit the tables of many files into one."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from rowcall.storage.inputs.reading import MAX_COLUMNS, MAX_NESTING, TooWide, Unreadable
from rowcall.storage.tables import conform

_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
ROW_FAULT = "\0fault"  # a column that says why a row could not be read; its other cells are null
# Marks a float column that took in JSON's integers. They still print as integers, or else one new
# row with a fraction would change every other row's prompt.
WHOLE_NUMBERS = {b"rowcall": b"whole numbers"}


def text_table(rows: Sequence[Sequence[str | None]], names: Sequence[str]) -> pa.Table:
    columns = zip(*rows, strict=True) if rows else [()] * len(names)
    return pa.table([pa.array(column, pa.string()) for column in columns], names=names)


def tidy(table: pa.Table, header: Sequence[str]) -> pa.Table:
    """Without the rows that are wholly blank, or the blank columns that have no name."""
    empty = pa.repeat(True, len(table))
    # A broken row's cells are null, so it stays.
    for column in (table[name] for name in table.column_names if name != ROW_FAULT):
        if not pc.any(empty := pc.and_(empty, _blank(column).fill_null(False))).as_py():
            break
    else:
        table = table.filter(pc.invert(empty))
    if all(header):
        return table
    unnamed = (name for name, cell in zip(table.column_names, header, strict=False) if not cell)
    return table.drop_columns(
        [name for name in unnamed if pc.all(_blank(table[name]), min_count=0).as_py()]
    )


def _blank(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.or_(pc.utf8_is_space(column), pc.invert(pc.binary_length(column).cast(pa.bool_())))


def with_faults(table: pa.Table, faults: Sequence[str | None]) -> pa.Table:
    return table.append_column(ROW_FAULT, pa.array(faults, pa.string())) if any(faults) else table


def as_text(values: Iterable[object]) -> pa.Array:
    """Text as it is, and anything else as JSON spells it."""
    spell = json.JSONEncoder(ensure_ascii=False, default=str).encode
    texts = [v if v is None or isinstance(v, str) else spell(v) for v in values]
    return pa.array(texts, pa.string())


def unify(schemas: Iterable[pa.Schema], *, loose: bool) -> pa.Schema:
    """All columns, in the order met. If `loose`, one that no single type fits becomes text."""
    versions: dict[str, dict[pa.Field, None]] = defaultdict(dict)
    for schema in schemas:
        if len(set(schema.names)) < len(schema):
            raise Unreadable("Two of its columns have the same name. Rename one.")
        for field in schema:
            versions[field.name][field.with_type(without_views(field.type))] = None
            if loose and field.metadata == WHOLE_NUMBERS:
                versions[field.name][field.with_type(pa.int64())] = None
    versions.pop(ROW_FAULT, None)
    schema = pa.schema(_unify_column(list(fields), loose) for fields in versions.values())
    check_size(schema)
    return schema


def without_views(kind: pa.DataType) -> pa.DataType:
    """Few of Arrow's functions take the view types that polars writes."""
    if pa.types.is_struct(kind):
        return pa.struct(field.with_type(without_views(field.type)) for field in kind)
    if pa.types.is_large_list(kind):
        return pa.large_list(without_views(kind.value_type))
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, without_views(kind.value_type), kind.ordered)
    return _VIEWS.get(kind, kind)


def _unify_column(fields: list[pa.Field], loose: bool) -> pa.Field:
    try:
        schemas = [pa.schema([field]) for field in fields]
        field = pa.unify_schemas(schemas, promote_options="permissive").field(0)
    except pa.ArrowException as error:
        if loose:
            return pa.field(fields[0].name, pa.string())
        raise Unreadable(f"{error}. Give the column one type in all files.") from error
    if not _storable(field.type):
        return field.with_type(pa.string())
    if loose and field.type == pa.float64() and any(f.type == pa.int64() for f in fields):
        return field.with_metadata(WHOLE_NUMBERS)
    return field


def _members(kind: pa.DataType) -> list[pa.DataType]:
    return [kind.field(n).type for n in range(kind.num_fields)]


def _storable(kind: pa.DataType) -> bool:
    """Parquet has no place for an object with no members."""
    return kind != pa.struct([]) and all(map(_storable, _members(kind)))


def check_size(schema: pa.Schema) -> None:
    level, count = schema.types, 0
    for _ in range(MAX_NESTING + 1):
        if (count := count + len(level)) > MAX_COLUMNS:
            raise TooWide
        if not (level := [member for kind in level for member in _members(kind)]):
            return
    raise Unreadable(f"A column is nested over {MAX_NESTING} levels deep. Flatten it.")


def fit(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table with the columns and types that `unify` chose."""
    if not schema:
        return table.select([])  # keeps its length without any column
    texts = {field.name for field in schema if field.type == pa.string()}
    for place, field in enumerate(table.schema):
        # Arrow cannot cast a nested value to text, and would spell 1.0 as 1.
        if field.name in texts and (pa.types.is_nested(field.type) or field.type == pa.float64()):
            table = table.set_column(place, field.name, as_text(table[place].to_pylist()))
    return conform(table, schema)
