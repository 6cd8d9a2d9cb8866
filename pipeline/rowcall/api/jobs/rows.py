"""The caller's rows as an input file, and tables back in the caller's own library."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from enum import Enum
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from rowcall.api.settings import TEXT
from rowcall.errors import JobError, ReasonCode
from rowcall.inputs import BadValue
from rowcall.inputs.errors import MAX_NESTING, Unreadable
from rowcall.inputs.tables.json_text import SCALARS
from rowcall.inputs.tables.stored import RowDict, in_blocks, table_of, tables_in, write_tables
from rowcall.storage.tables import regroup

_CHUNK_ROWS = 65_536
_TABLE_ROWS = 2048
_TABLE_BYTES = 4 << 20

_Column: TypeAlias = pa.Array | pa.ChunkedArray | list[Any]


def write_rows(rows: Any, file: Path) -> list[str]:
    """Write rows, each with its own values, to an `.arrows` file. Returns their columns.

    A list or a series of anything but dicts becomes the one column `text`.
    """
    try:
        names, tables = _tables(rows)
        with file.open("wb") as sink:
            write_tables(sink, tables, "lz4")
    except OSError as error:
        raise JobError(f"Cannot write the rows to {file}, under TMPDIR: {error}.") from error
    except (TypeError, ValueError, Unreadable, pa.ArrowException) as error:
        raise JobError(
            f"These rows do not make a table: {str(error).rstrip('.')}. Give a list of texts or "
            "of dicts, or a polars, pandas or Arrow table."
        ) from error
    return names


def _tables(rows: Any) -> tuple[list[str], Iterator[pa.Table]]:
    if isinstance(rows, Mapping):
        return _from_columns(rows.items())
    library = library_of(rows)
    if _is_lazy(rows):
        return _from_lazy_frame(rows)
    if library == "pandas" and hasattr(rows, "columns"):
        return _from_columns(rows.items())
    if library == "polars" and hasattr(rows, "columns"):
        return _from_columns(rows.to_dict().items())
    if hasattr(rows, "__arrow_c_stream__") and library not in ("pandas", "polars"):
        try:
            stream = pa.RecordBatchReader.from_stream(rows)
        except pa.ArrowInvalid:  # it streams one column, and not a table
            rows = pa.chunked_array(rows)
        else:
            return stream.schema.names, _from_stream(stream)
    column = _column(rows)
    if not isinstance(column, list) and pa.types.is_struct(column.type):
        return _tables(pa.Table.from_struct_array(column))
    if isinstance(column, list) and (records := _records(column)):
        names = dict.fromkeys(map(str, chain.from_iterable(records)))
        return list(names), map(table_of, _blocks(records))
    return _from_columns([(TEXT, column)])


def is_table(rows: Any) -> bool:
    """Whether it is a table of some library, as opposed to a path or plain Python values."""
    return _is_lazy(rows) or hasattr(rows, "__arrow_c_stream__")


def _is_lazy(rows: Any) -> bool:
    return library_of(rows) == "polars" and hasattr(rows, "collect_batches")


def _from_stream(stream: pa.RecordBatchReader) -> Iterator[pa.Table]:
    try:
        yield from tables_in(stream, _CHUNK_ROWS)
    except Exception as error:  # the stream runs the caller's own code
        raise _unreadable(error) from error


def _from_lazy_frame(frame: Any) -> tuple[list[str], Iterator[pa.Table]]:
    """Run the frame's query once, without holding all its rows."""
    from polars.exceptions import PolarsError

    def tables() -> Iterator[pa.Table]:
        try:
            empty = True
            for chunk in frame.collect_batches(chunk_size=_CHUNK_ROWS):
                yield from _tables(chunk)[1]
                empty = False
            if empty:
                yield from _tables(frame.clear().collect())[1]
        except (PolarsError, OSError) as error:
            raise _unreadable(error) from error

    try:
        return frame.collect_schema().names(), tables()
    except (PolarsError, OSError) as error:
        raise _unreadable(error) from error


def _unreadable(error: Exception) -> JobError:
    said = str(error).strip().partition("\n")[0].rstrip(".")
    return JobError(f"The rows cannot be read: {said}.", reason_code=ReasonCode.BAD_INPUT)


def _records(values: list[Any]) -> list[Mapping[Any, Any]] | None:
    """The values as rows, if all are dicts or missing and some have a column."""
    records = []
    for value in values:
        if not isinstance(value, Mapping) and _plain_value(value) is not None:
            return None
        records.append(value if isinstance(value, Mapping) else {})
    return records if any(records) else None


def _column(values: Any) -> _Column:
    """An Arrow array if the values have one type of their own, and else a list."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes | set) or not isinstance(values, Iterable):
        raise TypeError(f"a {type(values).__name__} has no rows in order")
    if str(getattr(values, "dtype", "object")).lower() != "object":
        try:
            if library_of(values) == "polars":
                return values.to_arrow()  # type: ignore[attr-defined]
            return pa.array(values, from_pandas=True)
        except (TypeError, ValueError, pa.ArrowException):
            pass  # such as complex numbers, or categories of several types
    return list(values)


def _from_columns(given: Iterable[tuple[Any, Any]]) -> tuple[list[str], Iterator[pa.Table]]:
    pairs = [(str(name), _column(values)) for name, values in given]
    columns = dict(pairs)
    if len(columns) < len(pairs):
        raise ValueError("two columns have the same name")
    if len(lengths := set(map(len, columns.values()))) > 1:
        raise ValueError("the columns differ in length")
    if lengths == {0}:
        columns = {n: pa.array(c, pa.string()) if isinstance(c, list) else c for n, c in pairs}
    typed = pa.table({name: c for name, c in columns.items() if not isinstance(c, list)})
    if typed.num_columns == len(columns):
        return list(columns), _in_chunks(typed)
    return list(columns), _with_python_values(columns, typed)


def _in_chunks(table: pa.Table) -> Iterator[pa.Table]:
    return regroup([table], _CHUNK_ROWS) if len(table) else iter([table])


def _with_python_values(columns: dict[str, _Column], typed: pa.Table) -> Iterator[pa.Table]:
    lists = {name: column for name, column in columns.items() if isinstance(column, list)}
    in_order, start = dict.fromkeys(columns), 0
    each_row = zip(*lists.values(), strict=True)
    for block in _blocks(in_order | dict(zip(lists, row, strict=True)) for row in each_row):
        yield table_of(block, typed.slice(start, len(block)))
        start += len(block)


def _blocks(records: Iterable[Mapping[Any, Any]]) -> Iterator[list[RowDict]]:
    """The rows in blocks of bounded size, since each gets its own copy of a shared text."""
    rows = ({str(name): _plain_value(cell) for name, cell in each.items()} for each in records)
    return in_blocks(
        rows, _TABLE_ROWS, _TABLE_BYTES, lambda row: sum(map(sys.getsizeof, row.values()))
    )


def in_library(table: pa.Table, library: str) -> Any:
    """The table as pandas or Arrow if that is the caller's library, and else as polars."""
    if library == "pyarrow":
        return table
    if library == "pandas":
        return table.to_pandas(integer_object_nulls=True)  # else a failed row makes integers floats
    import polars as pl

    return pl.DataFrame(table)


def index_of(rows: Any) -> Any:
    """The index of a pandas table or series, or None. Its arrays, as from `unique`, have none."""
    return rows.index if library_of(rows) == "pandas" and hasattr(rows, "iloc") else None


def library_of(rows: Any) -> str:
    """The table library that the rows are of, or "" for plain Python values."""
    packages = {kind.__module__.partition(".")[0] for kind in type(rows).__mro__}
    return next(iter(packages & {"pandas", "polars", "pyarrow"}), "")


class _TooDeep(Exception):
    """A cell is nested over the limit."""


def _plain_value(cell: Any) -> Any:
    """A cell as text, a number, a date or the like, or lists and dicts of those. NaN is None.

    Anything else becomes a BadValue, which fails its row only if the request uses it.
    """
    try:
        return _plain(cell, 0)
    except _TooDeep:
        return BadValue(f"is nested over {MAX_NESTING} levels deep")


def _plain(value: Any, depth: int) -> Any:
    kind = type(value)
    if kind is str:
        return value if value.isascii() else _text(value)
    if kind in SCALARS:
        return None if kind is float and value != value else value
    if not isinstance(value, Mapping | list | tuple | set | frozenset):
        simpler = _simpler(value)
        return simpler if isinstance(simpler, BadValue) else _plain(simpler, depth)
    if depth == MAX_NESTING:
        raise _TooDeep
    if isinstance(value, Mapping):
        return {_escaped(str(key)): _plain(member, depth + 1) for key, member in value.items()}
    items = [_plain(item, depth + 1) for item in value]
    # The order of a set differs between runs, and so would its prompt.
    return sorted(items, key=repr) if isinstance(value, set | frozenset) else items


def _text(text: str) -> str | BadValue:
    if (escaped := _escaped(text)) != text:
        return BadValue("holds half a character", escaped)
    return text


def _escaped(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _simpler(value: Any) -> Any:
    """A value of one of Python's own types that says the same, or else a BadValue."""
    if isinstance(value, np.generic | np.ndarray):
        return _from_numpy(value)
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, BaseModel):
        return value.model_dump()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return _as_base_type(value)


def _from_numpy(value: Any) -> Any:
    if isinstance(value, np.floating):
        return float(str(value))  # else a float32's 0.1 would be 0.10000000149011612
    if value.dtype.kind in "mM":  # in nanoseconds, it would become an integer
        value = value.astype(f"{value.dtype.kind}8[us]") if "ns" in value.dtype.name else value
    simpler = value.tolist()
    return _unknown(value) if isinstance(simpler, np.generic) else simpler


def _as_base_type(value: Any) -> Any:
    if isinstance(value, datetime):
        return datetime.combine(value.date(), value.timetz())
    if isinstance(value, timedelta):
        return timedelta(value.days, value.seconds, value.microseconds)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str):
        return "".join(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    return _unknown(value)


def _unknown(value: object) -> BadValue:
    return BadValue(f"is a {type(value).__name__}, which is not data", _escaped(str(value)))
