"""The caller's rows as an Arrow table, and tables back in the caller's own library."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pyarrow as pa

from rowcall.api.call import TEXT
from rowcall.errors import JobError

Convert = Callable[[pa.Table], Any]


def to_arrow(rows: Any) -> pa.Table:
    """A list of values or a series becomes the one column `text`."""
    try:
        if hasattr(rows, "__arrow_c_stream__") and hasattr(rows, "columns"):
            if _library(rows) == "pandas":
                return pa.Table.from_pandas(rows, preserve_index=False)
            return rows.to_arrow() if _library(rows) == "polars" else pa.table(rows)
        if isinstance(rows, Mapping):
            return pa.table(dict(rows))
        if isinstance(rows, str | bytes | set) or not isinstance(rows, Iterable):
            raise TypeError(f"a {type(rows).__name__} has no rows in order")
        native = _library(rows) in ("pandas", "pyarrow")
        values = pa.array(rows if native else list(rows), from_pandas=True)
    except (TypeError, ValueError, OverflowError, pa.ArrowException) as error:
        raise JobError(
            f"These rows do not make a table: {str(error).rstrip('.')}. Give a list of texts or "
            "of dicts, or a polars, pandas or Arrow table, with one type in each column."
        ) from error
    if pa.types.is_struct(values.type):
        return pa.Table.from_struct_array(values)
    return pa.table({TEXT: values.cast(pa.string()) if pa.types.is_null(values.type) else values})


def converter_for(rows: Any) -> Convert:
    """Polars, unless the rows came from pandas or Arrow."""
    if _library(rows) == "pandas":
        return _to_pandas
    return (lambda table: table) if _library(rows) == "pyarrow" else to_polars


def index_of(rows: Any) -> Any:
    return rows.index if _library(rows) == "pandas" else None


def to_polars(table: pa.Table) -> Any:
    import polars as pl

    return pl.DataFrame(table)


def _to_pandas(table: pa.Table) -> Any:
    return table.to_pandas(integer_object_nulls=True)  # else a failed row turns integers to floats


def _library(rows: Any) -> str:
    packages = {kind.__module__.partition(".")[0] for kind in type(rows).__mro__}
    return next(iter(packages & {"pandas", "polars", "pyarrow"}), "")
