"""Read a query from Postgres.

The driver gives some types as raw bytes, flattens arrays of arrays and overflows on `infinity`. So
the query is first only described, and then run inside another that converts those columns.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
from adbc_driver_manager import Error
from adbc_driver_manager.dbapi import Connection, Cursor
from adbc_driver_postgresql.dbapi import connect

from rowcall.errors import JobError
from rowcall.inputs.column_names import ColumnRenamer
from rowcall.inputs.databases.address import PostgresAddress
from rowcall.inputs.databases.cells import Cells, stored_table
from rowcall.inputs.errors import MAX_NESTING, Unreadable
from rowcall.inputs.interruption import raise_if_cancelled
from rowcall.inputs.tables.inference import nested_too_deeply
from rowcall.inputs.tables.json_text import BadValue
from rowcall.inputs.tables.stored import tables_in

_CONNECT_TIMEOUT_S = 30
_BATCH_BYTES = 4 << 20
_TABLE_ROWS = 4096  # few enough to hold as Python values
_MAX_DECIMAL_DIGITS = 38  # past which few libraries read a Parquet file
_AS_THEY_ARE = {
    "bool",
    "int2",
    "int4",
    "int8",
    "float4",
    "float8",
    "text",
    "varchar",
    "bytea",
    "time",
}
# What stands for `-infinity` and `infinity`: the first and last values that Python holds.
_EXTREMES = {
    "date": ("0001-01-01", "9999-12-31"),
    "timestamp": ("0001-01-01", "9999-12-31 23:59:59.999999"),
    "timestamptz": ("0001-01-01 00:00+00", "9999-12-31 23:59:59.999999+00"),
}
_NO_PASSWORD = "no password supplied"
# A server that is out of reach, busy or restarting, and a query that a lock or a replica cancelled.
_PASSING = re.compile(
    r"Connection refused|timeout expired|timed out|unreachable|No route|Temporary failure"
    r"|closed the connection|terminating connection|system is (starting|shutting|in recovery)"
    r"|too many (clients|connections)|connection slots|SQLSTATE: (08|40|53|55P03|57P)"
)


class Postgres:
    """A `Database` on a Postgres server."""

    def __init__(self, address: str) -> None:
        self._address = PostgresAddress.parse(address)

    def version(self, query: str) -> None:
        return None

    def read(self, query: str, rename: ColumnRenamer) -> Iterator[pa.Table]:
        # On the main thread, the driver would take Ctrl-C for itself and not pass it on.
        with (
            self._connection() as connection,
            connection.cursor() as cursor,
            ThreadPoolExecutor(1) as thread,
        ):
            tables = _tables(cursor, query, rename)
            try:
                while (table := _awaited(thread.submit(next, tables, None), cursor)) is not None:
                    yield table
            except (Error, OSError) as error:
                raise self._refusal(error, "Check `read.query`, which may only read.") from None

    def _connection(self) -> Connection:
        try:
            try:
                return _connect(self._address)
            except Error as error:
                recalled = self._address.recalled()
                if _NO_PASSWORD not in str(error) or recalled == self._address:
                    raise
                return _connect(recalled)
        except Error as error:
            remedy = "Check the address and the password, and that the server is running."
            if _NO_PASSWORD in str(error):
                remedy = "Set PGPASSWORD, or use ~/.pgpass. rowcall never stores a password."
            raise self._refusal(error, remedy) from None

    def _refusal(self, error: Exception, remedy: str) -> JobError:
        passing = bool(_PASSING.search(str(error)))
        said = str(error).partition("\n")[0]
        cause = re.split(r"(?:ERROR|FATAL): +|failed: |fe_sendauth: |\[libpq\] ", said)[-1]
        return JobError(
            f"Cannot read {self._address.public}: {cause.rstrip('. ')}. "
            + ("Check that the server is running, and try again." if passing else remedy),
            "input",
            retryable=passing,
        )


def _connect(address: PostgresAddress) -> Connection:
    defaults = {"fallback_application_name": "rowcall"}
    if "PGCONNECT_TIMEOUT" not in os.environ:  # or libpq would wait for ever
        defaults["connect_timeout"] = str(_CONNECT_TIMEOUT_S)
    options = defaults | address.options | {"client_encoding": "UTF8"}
    connection: Connection = connect(replace(address, options=options).url())
    return connection


def _awaited(work: Future[pa.Table | None], cursor: Cursor) -> pa.Table | None:
    """The work's result. Ctrl-C cancels its query, also one that has yet to start."""
    try:
        # Native libraries install handlers under which Ctrl-C does not end a wait with no timeout.
        while not wait([work], timeout=0.1).done:
            raise_if_cancelled()
    finally:
        while not work.done():
            with suppress(Error):
                cursor.adbc_cancel()
            wait([work], timeout=0.1)
    return work.result()


def _tables(cursor: Cursor, query: str, rename: ColumnRenamer) -> Iterator[pa.Table]:
    cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
    described = cursor.adbc_execute_schema(query)
    if not described.names:
        raise Unreadable("The query gives no columns. Write a SELECT.")
    names, columns = rename(tuple(described.names)), list(map(_column, described))
    cursor.adbc_statement.set_options(
        **{"adbc.postgresql.batch_size_hint_bytes": str(_BATCH_BYTES)}
    )
    cursor.execute(_converting(query, columns))
    for table in tables_in(cursor.fetch_record_batch(), _TABLE_ROWS):
        cells = (column.cells(sent) for column, sent in zip(columns, table.columns, strict=True))
        yield stored_table(dict(zip(names, cells, strict=True)))


class _Column(NamedTuple):
    """How a column is converted: by the server, and then here."""

    expression: str  # SQL, with {0} for the column
    cells: Callable[[pa.ChunkedArray], Cells] = lambda sent: sent


def _column(field: pa.Field) -> _Column:
    metadata = field.metadata or {}
    kind = metadata.get(b"POSTGRESQL:type", b"").decode()
    if kind in _AS_THEY_ARE:
        return _Column("{0}")
    if kind in _EXTREMES:
        first, last = _EXTREMES[kind]
        return _Column(
            f"CASE {{0}} WHEN '-infinity' THEN '{first}' WHEN 'infinity' THEN '{last}' "
            "ELSE {0} END"
        )
    if kind in ("numeric", "money"):
        declared = _decimal_type(int(metadata.get(b"POSTGRESQL:typmod", -1)))
        return _Column("{0}::numeric::text", partial(_decimals, declared))
    if kind in ("json", "jsonb") or pa.types.is_nested(field.type):
        return _Column("to_json({0})::text", _json_values)
    # As psql prints it. A cast to text would add /32 to an inet.
    return _Column("CASE WHEN {0} IS NOT NULL THEN concat({0}) END")


def _converting(query: str, columns: list[_Column]) -> str:
    names = [f"c{number}" for number in range(len(columns))]
    converted = (c.expression.format(name) for c, name in zip(columns, names, strict=True))
    # With an OFFSET, the planner does not compute a column anew for each mention of it.
    rows = f"SELECT * FROM ({query}\n) AS query({', '.join(names)}) OFFSET 0"
    return f"SELECT {', '.join(converted)} FROM ({rows}) AS query"


def _decimal_type(modifier: int) -> pa.DataType | None:
    """The type of a numeric(precision, scale), from the number in which Postgres packs the two."""
    precision, scale = divmod(modifier - 4, 1 << 16)
    if 0 < precision <= _MAX_DECIMAL_DIGITS and scale <= precision:
        return pa.decimal128(precision, scale)
    return None


def _decimals(declared: pa.DataType | None, texts: pa.ChunkedArray) -> Cells:
    if declared:
        with suppress(pa.ArrowInvalid):  # for NaN
            return texts.cast(declared)
    return [None if text is None else Decimal(text) for text in texts.to_pylist()]


def _json_values(texts: pa.ChunkedArray) -> Cells:
    return [None if text is None else _json_value(text) for text in texts.to_pylist()]


def _json_value(text: str) -> Any:
    too_deep = BadValue(f"is nested over {MAX_NESTING} levels deep", text)
    try:
        value = json.loads(text)
        if "\\ud" in text or "\\uD" in text:
            json.dumps(value, ensure_ascii=False).encode()
    except RecursionError:
        return too_deep
    except ValueError:
        return BadValue("holds half a character, or a number of thousands of digits", text)
    may_be_deep = text.count("[") + text.count("{") > MAX_NESTING
    return too_deep if may_be_deep and nested_too_deeply([value]) else value
