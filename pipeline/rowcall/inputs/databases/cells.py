"""Make stored tables of a query's columns, some of which no one Arrow type holds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import pyarrow as pa

from rowcall.inputs.tables.stored import table_of

Cells: TypeAlias = pa.ChunkedArray | list[Any]


def stored_table(columns: Mapping[str, Cells]) -> pa.Table:
    """The columns as one table, in which each value in a list stays exactly as it is."""
    lists = {name: cells for name, cells in columns.items() if isinstance(cells, list)}
    if not any(lists.values()):
        no_rows = dict.fromkeys(lists, pa.nulls(0))
        return pa.table({**columns, **no_rows})
    typed = pa.table({name: cells for name, cells in columns.items() if name not in lists})
    in_order = dict.fromkeys(columns)
    each_row = zip(*lists.values(), strict=True)
    return table_of([in_order | dict(zip(lists, row, strict=True)) for row in each_row], typed)
