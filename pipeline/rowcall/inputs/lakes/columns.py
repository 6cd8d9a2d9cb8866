"""Give a file's rows the columns that its table has now.

Since the file was written, columns and their members may have been added, dropped, renamed or
widened.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rowcall.inputs.errors import Unreadable

FIELD_ID = b"PARQUET:field_id"


class LakeColumn(NamedTuple):
    """A table's column, or a member of one, and how a file's is recognised as it."""

    name: str
    type: pa.DataType
    members: tuple[LakeColumn, ...]  # of a struct; or a list's item; or a map's key and value
    id: int | None  # which decides, in a file that has ids
    stored_names: tuple[str, ...]  # which decide otherwise
    default: object = None  # for a file that is older than the column


def plain_type(kind: pa.DataType, members: Sequence[LakeColumn]) -> pa.DataType:
    """The type with these members, all nullable, and without the library's notes on them."""
    if pa.types.is_struct(kind):
        return pa.struct((member.name, member.type) for member in members)
    if pa.types.is_map(kind):
        return pa.map_(members[0].type, members[1].type)
    if members:
        return pa.list_(members[0].type)
    return {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}.get(kind, kind)


def member_fields(kind: pa.DataType) -> list[pa.Field]:
    if pa.types.is_map(kind):
        return [kind.key_field, kind.item_field]
    return [kind.field(n) for n in range(kind.num_fields)]


def find_stored(columns: Sequence[LakeColumn], stored: Sequence[pa.Field]) -> list[str | None]:
    """The name under which a file or a struct holds each column, or None where it lacks one."""
    by_id = {
        int(f.metadata[FIELD_ID]): f.name for f in stored if f.metadata and FIELD_ID in f.metadata
    }
    if by_id and all(column.id is not None for column in columns):
        return [by_id.get(column.id or 0) for column in columns]
    if columns and not any(column.stored_names for column in columns):
        raise Unreadable("It has no field ids, and its table no name mapping. Rewrite the file.")
    names = {f.name.lower(): f.name for f in stored} | {f.name: f.name for f in stored}
    return [
        next(filter(None, (names.get(n) or names.get(n.lower()) for n in c.stored_names)), None)
        for c in columns
    ]


def conformed(
    table: pa.Table,
    columns: Sequence[LakeColumn],
    found: Sequence[str | None],
    constants: Mapping[str, pa.Scalar],
) -> list[pa.Array | pa.ChunkedArray]:
    """The columns, from a table that holds them under the names in `found`."""
    arrays = []
    for column, stored in zip(columns, found, strict=True):
        if column.name in constants:
            arrays.append(pa.repeat(constants[column.name], len(table)))
        elif stored is not None:
            chunks = [_conformed(chunk, column) for chunk in table[stored].chunks]
            arrays.append(pa.chunked_array(chunks, column.type))
        else:
            arrays.append(_defaults(column, len(table)))
    return arrays


def _conformed(array: pa.Array, column: LakeColumn) -> pa.Array:
    kind = column.type
    if not column.members or pa.types.is_null(array.type):
        # Some writers store nanoseconds in a table of microseconds.
        return array.cast(kind, safe=not pa.types.is_timestamp(kind))
    if pa.types.is_struct(kind):
        found = find_stored(column.members, list(array.type))
        members = [
            _defaults(member, len(array)) if name is None else _conformed(array.field(name), member)
            for member, name in zip(column.members, found, strict=True)
        ]
        return pa.StructArray.from_arrays(members, fields=list(kind), mask=array.is_null())
    if pa.types.is_map(kind):
        keys, items = map(_conformed, array.values.flatten(), column.members)
        return pa.MapArray.from_arrays(_offsets(array), keys, items, kind, mask=array.is_null())
    array = array.cast(pa.list_(array.type.value_field))
    items = _conformed(array.values, column.members[0])
    return pa.ListArray.from_arrays(_offsets(array), items, kind, mask=array.is_null())


def _offsets(array: pa.Array) -> pa.Array:
    return pa.array(np.asarray(array.offsets))  # Arrow takes no mask with a slice of offsets


def _defaults(column: LakeColumn, rows: int) -> pa.Array:
    if column.default is None:
        return pa.nulls(rows, column.type)
    return pa.repeat(pa.scalar(column.default, column.type), rows)
