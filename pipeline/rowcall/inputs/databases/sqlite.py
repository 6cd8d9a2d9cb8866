"""Read a query from a SQLite file.

This does not use ADBC, which rounds large integers and releases the caller's own locks.
"""

from __future__ import annotations

import re
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from hashlib import sha256
from pathlib import Path

import pyarrow as pa

from rowcall.errors import JobError
from rowcall.inputs.column_names import ColumnRenamer
from rowcall.inputs.databases.address import sqlite_path
from rowcall.inputs.errors import Unreadable
from rowcall.inputs.interruption import raise_if_cancelled
from rowcall.inputs.tables.json_text import BadValue
from rowcall.inputs.tables.stored import in_blocks, table_of
from rowcall.storage.location import Location
from rowcall.storage.versions import settled_version

_BUSY_TIMEOUT_SECONDS = 30
_STEPS_BETWEEN_SIGNAL_CHECKS = 1_000_000
_TABLE_ROWS, _TABLE_BYTES = 4096, 8 << 20
# The functions that may give another value tomorrow. Those for dates do so when given 'now'.
_UNSTEADY = re.compile(r"random|current_|date|time|julianday|unixepoch|strftime")


class Sqlite:
    """A `Database` in a SQLite file."""

    def __init__(self, address: str) -> None:
        self._address, self._path = address, Path(sqlite_path(address)).resolve()

    def version(self, query: str) -> str | None:
        if not self._path.is_file():
            raise Unreadable(
                "There is no such file. After sqlite:/// a path is relative to the job file, "
                "so an absolute one makes four slashes."
            )
        # A commit shows in the log before readers see it, so the log's own time proves nothing.
        # The log is looked at first, since a checkpoint empties it into the file.
        for log in ("-wal", "-journal"):
            if Location(f"{self._path}{log}").info().size:
                return None
        file = Location(str(self._path))
        if (version := settled_version(file.info())) is None:
            return None
        if any(map(_UNSTEADY.match, self._functions_called(query))):
            return None
        return f"{version} {sha256(query.encode()).hexdigest()}"

    def read(self, query: str, rename: ColumnRenamer) -> Iterator[pa.Table]:
        with self._connection() as connection:
            # In parentheses, anything but one SELECT is a syntax error.
            cursor = connection.execute(f"SELECT * FROM ({query}\n)")
            names = rename(tuple(name for name, *_ in cursor.description))
            tables = (
                table_of([dict(zip(names, row, strict=True)) for row in block])
                for block in in_blocks(cursor, _TABLE_ROWS, _TABLE_BYTES, _size_in_bytes)
            )
            yield next(tables, pa.table(dict.fromkeys(names, pa.nulls(0))))
            yield from tables

    def _functions_called(self, query: str) -> list[str]:
        """The functions that the query calls, also through views, as in `random(0)`."""
        with self._connection() as connection:
            connection.row_factory = sqlite3.Row
            program = connection.execute(f"EXPLAIN SELECT * FROM ({query}\n)")
            return [step["p4"] for step in program if step["opcode"] == "Function"]

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        """A read-only connection, whose errors are raised as JobError."""
        uri = f"{self._path.as_uri()}?mode=ro"
        try:
            with closing(sqlite3.connect(uri, _BUSY_TIMEOUT_SECONDS, uri=True)) as connection:
                connection.text_factory = _text
                # Ctrl-C is noticed only while Python code runs, so a slow query must call some.
                connection.set_progress_handler(raise_if_cancelled, _STEPS_BETWEEN_SIGNAL_CHECKS)
                yield connection
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
                raise KeyboardInterrupt from None  # sqlite3 swallowed it in the progress handler
            raise self._refusal(str(error)) from error

    def _refusal(self, cause: str) -> JobError:
        locked = "is locked" in cause
        remedy = "Check the file, and `read.query`, which must be one SELECT."
        return JobError(
            f"Cannot read {self._address}: {cause.rstrip('. ')}. "
            + ("Try again once its writer is done." if locked else remedy),
            "input",
            retryable=locked,
        )


def _text(data: bytes) -> str | BadValue:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return BadValue("is not UTF-8 text", data.decode(errors="backslashreplace"))


def _size_in_bytes(row: tuple[object, ...]) -> int:
    return sum(map(sys.getsizeof, row))
