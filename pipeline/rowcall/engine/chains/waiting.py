"""Rows that an earlier job has yet to answer, filled in so that a plan can guess their cost."""

from __future__ import annotations

from collections.abc import Collection
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from rowcall.inputs import Listing
from rowcall.inputs.listing import Loaded
from rowcall.inputs.parts import EmptyPart, Part, PartWriter
from rowcall.job.job import UPSTREAM
from rowcall.storage import Location

_STAND_IN_TEXT = "(an earlier job's answer)"


class PendingUpstreamRows:
    """A `Listing` of the pending rows of upstream results, with a stand-in for each null."""

    files_folder = None

    def __init__(self, upstream: Listing) -> None:
        self._upstream, self.where = upstream, upstream.where
        self.versions = {self.where.url: None}

    def load(self, names: Collection[str]) -> Loaded:
        writer, results = PartWriter(), self._upstream.load(self._upstream.versions).parts
        for table in (table for part in results for table in part.read(None)):
            pending = table.filter(pc.equal(table[UPSTREAM], "pending"))
            writer.add_table(pa.table(list(map(_filled, pending.columns)), pending.column_names))
        parts: list[Part] = [EmptyPart(results[0].schema()), *writer.finish()]
        return Loaded(parts, {self.where.url: sum(part.rows for part in parts)})

    def reads(self, file: Location) -> bool:
        return False

    def again(self) -> Self:
        return self


def _filled(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not column.null_count or (value := _stand_in(column.type)) is None:
        return column
    return pc.coalesce(column, pa.scalar(value, column.type))


def _stand_in(kind: pa.DataType) -> object:
    """A value of a type that a field can have, or None for any other type."""
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return _STAND_IN_TEXT
    if pa.types.is_boolean(kind):
        return True
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_date(kind):
        return 1
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return [_stand_in(kind.value_type)]
    if pa.types.is_struct(kind):
        return {field.name: _stand_in(field.type) for field in kind}
    return None
