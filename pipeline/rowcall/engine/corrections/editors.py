"""Change some rows of a table's file, and keep the rest as it is. One editor for each format."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from rowcall.askers.probabilities.slots import spelling
from rowcall.inputs import ReadSettings, folded
from rowcall.inputs.formats import FORMATS, sheets
from rowcall.inputs.formats.csv import dialect_of, long_cells
from rowcall.storage import Location

Cells = dict[str, Any]
_BOM = "\ufeff"


class Editor(Protocol):
    """A file's rows, under the file's own names for its columns."""

    names: list[str]
    rows: list[Cells]
    lines: list[int]  # on which each row starts, if the format has lines

    def edited(self, changes: Mapping[int, Cells | None]) -> bytes:
        """The file with these rows replaced, or dropped for None. A new number adds a row."""


class _Csv:
    def __init__(self, content: bytes, file: Location, wanted: Sequence[str]) -> None:
        text = content.decode()
        # Excel reads a new file as UTF-8 only if it has the mark.
        self._mark = _BOM if text.startswith(_BOM) or not text else ""
        lines = io.StringIO(text.removeprefix(_BOM), newline="").readlines()
        self._end = "\r\n" if lines and lines[0].endswith("\r\n") else "\n"
        self._separator = "," if file.name.lower().endswith(".csv") else "\t"
        self._above, self._header, self.names = "", "", list[str]()
        self.rows, self.lines, self._texts = list[Cells](), list[int](), list[str]()
        if text.removeprefix(_BOM).strip():
            with long_cells():
                self._parse(lines, wanted)

    def _parse(self, lines: list[str], wanted: Sequence[str]) -> None:
        tops = enumerate(lines[: sheets.TITLE_ROWS])
        candidates = (
            next(csv.reader(lines[n:], **dialect_of(line, ReadSettings())), []) for n, line in tops
        )
        header = sheets.find_header(candidates, wanted, None)
        dialect = dialect_of(lines[header.row], ReadSettings())
        if len(header.cells) > 1:
            self._separator = dialect["delimiter"] + (" " if dialect["skipinitialspace"] else "")
        self.names = sheets.column_names(header.cells, wanted)
        reader = csv.reader(lines[header.row :], **dialect)
        next(reader)
        start = header.row + reader.line_num
        self._above, self._header = "".join(lines[: header.row]), "".join(lines[header.row : start])
        for cells in reader:
            stop = header.row + reader.line_num
            if "".join(cells).strip():
                self.rows.append(dict(zip(self.names, cells, strict=False)))
                self.lines.append(start + 1)
                missing = self._separator * (len(self.names) - len(cells))
                self._texts.append("".join(lines[start:stop]).rstrip("\r\n") + missing)
            start = stop

    def edited(self, changes: Mapping[int, Cells | None]) -> bytes:
        given = (name for row in changes.values() for name in row or ())
        names = list(dict.fromkeys([*self.names, *given]))
        added = names[len(self.names) :]
        header = [self._header.rstrip("\r\n")] if self.names else []
        texts = [self._separator.join([*header, *map(self._quoted, added)])]
        texts += _merged(
            [text + self._separator * len(added) for text in self._texts],
            changes,
            lambda row: self._separator.join(self._quoted(row.get(name)) for name in names),
        )
        return (self._mark + self._above + self._end.join([*texts, ""])).encode()

    def _quoted(self, cell: Any) -> str:
        text = "" if cell is None else spelling(cell)
        # Any usual separator counts, since a spreadsheet may split on another than the file's.
        if text.startswith(" ") or not set(text).isdisjoint('",;|\t\r\n'):
            return '"' + text.replace('"', '""') + '"'
        return text


class _JsonLines:
    def __init__(self, content: bytes, file: Location, wanted: Sequence[str]) -> None:
        numbered = enumerate(content.removeprefix(_BOM.encode()).splitlines(), 1)
        self._texts = {number: line for number, line in numbered if line.strip()}
        self.lines = list(self._texts)
        self.rows: list[Cells] = list(map(orjson.loads, self._texts.values()))
        self.names = list(dict.fromkeys(name for row in self.rows for name in row))

    def edited(self, changes: Mapping[int, Cells | None]) -> bytes:
        return b"\n".join([*_merged(list(self._texts.values()), changes, orjson.dumps), b""])


class _Parquet:
    def __init__(self, content: bytes, file: Location, wanted: Sequence[str]) -> None:
        table = pq.read_table(pa.BufferReader(content)) if content else pa.table({})
        self._types = dict(zip(table.column_names, table.schema.types, strict=True))
        self.rows: list[Cells] = table.to_pylist()
        self.names: list[str] = table.column_names
        self.lines: list[int] = []

    def edited(self, changes: Mapping[int, Cells | None]) -> bytes:
        rows = _merged(self.rows, changes, dict)
        names = dict.fromkeys([*self._types, *(name for row in rows for name in row)])
        columns = {name: self._column(name, [row.get(name) for row in rows]) for name in names}
        sink = io.BytesIO()
        pq.write_table(pa.table(columns), sink)
        return sink.getvalue()

    def _column(self, name: str, cells: list[Any]) -> pa.Array:
        """The cells in the column's type if that holds them exactly, and else as text."""
        if name in self._types:
            with suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
                column = pa.array(cells, self._types[name])
                if pa.types.is_floating(column.type) or column.to_pylist() == cells:
                    return column
        return pa.array([None if cell is None else _as_text(cell) for cell in cells], pa.string())


def _as_text(cell: Any) -> str:
    return spelling(cell) if isinstance(cell, list | dict | bool) else str(cell)


def _merged(
    kept: Sequence[Any], changes: Mapping[int, Cells | None], written: Callable[[Cells], Any]
) -> list[Any]:
    rows = dict(enumerate(kept))
    for number, row in changes.items():
        if row is None:
            del rows[number]
        else:
            rows[number] = written(row)
    return list(rows.values())


_EDITORS: dict[str, Callable[[bytes, Location, Sequence[str]], Editor]] = {
    suffix: editor
    for format, editor in (("csv", _Csv), ("jsonl", _JsonLines), ("parquet", _Parquet))
    for suffix in FORMATS[format].suffixes
}


def is_editable(file: Location) -> bool:
    return _suffix(file) in _EDITORS and not file.is_folder()


def editor_for(file: Location, wanted: Sequence[str]) -> Editor:
    """Open a file that `is_editable`, and need not exist. `wanted` columns tell its header."""
    content = file.read_bytes() if file.is_file() else b""
    return _EDITORS[_suffix(file)](content, file, wanted)


def place_of_row(file: Location, wanted: Sequence[str], number: int) -> str:
    """Where a row is, for a message: the file and its line, or else the row's count from 1."""
    with suppress(ValueError):  # such as another encoding, whose rows are then only counted
        if is_editable(file) and number < len(lines := editor_for(file, wanted).lines):
            return f"{file}, line {lines[number]}"
    return f"{file}, row {number + 1}"


def own_name(name: str, names: Sequence[str]) -> str:
    """The file's spelling of a column, which may differ in letter case."""
    alike = (own for own in names if folded(own) == folded(name))
    return name if name in names else next(alike, name)


def _suffix(file: Location) -> str:
    return Path(file.name).suffix.lower().removeprefix(".")
