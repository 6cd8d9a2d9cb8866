"""Excel and OpenDocument workbooks. Every cell is text, as in the same sheet saved as CSV."""

from __future__ import annotations

import zipfile
from collections.abc import Collection, Iterator
from datetime import datetime, time
from itertools import islice
from typing import IO, Any

import pyarrow as pa

from rowcall.errors import suggest
from rowcall.storage.inputs.cells import text_table, tidy
from rowcall.storage.inputs.headers import TITLE_ROWS, Header, column_names, find_header
from rowcall.storage.inputs.reading import Empty, Reading, Unreadable

MAX_UNPACKED_BYTES = 2 << 30  # a sheet can only be read whole
_TABLE_CELLS = 100_000


def read_workbook(file: IO[bytes], reading: Reading, wanted: Collection[str]) -> Iterator[pa.Table]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        _check_unpacked_size(file)
        sheet, header = _choose(CalamineWorkbook.from_filelike(file), reading, wanted)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise Unreadable(
            f"It cannot be opened as a workbook ({error}). Save it again, with no password "
            "and no stray cell far from the table, or set `read.format`."
        ) from error
    names = column_names(header.cells, wanted)
    rows = islice(_rows(sheet), header.row + 1, None)
    yield tidy(text_table([], names), header.cells)
    while block := list(islice(rows, _TABLE_CELLS // len(names))):
        yield tidy(text_table(block, names), header.cells)


def _check_unpacked_size(file: IO[bytes]) -> None:
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as parts:
            if sum(part.file_size for part in parts.infolist()) > MAX_UNPACKED_BYTES:
                raise Unreadable(f"It unpacks to over {MAX_UNPACKED_BYTES >> 30} GB. Use CSV.")
    file.seek(0)


def _choose(book: Any, reading: Reading, wanted: Collection[str]) -> tuple[Any, Header]:
    """The sheet that the settings name, or else the one that has most of the job's columns."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    if reading.sheet is None:
        shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        names = [each.name for each in book.sheets_metadata if (each.typ, each.visible) == shown]
    elif reading.sheet in book.sheet_names:
        names = [reading.sheet]
    else:
        remedy = suggest(reading.sheet, book.sheet_names)
        raise Unreadable(f"It has no sheet '{reading.sheet}', which `read.sheet` names. {remedy}")
    found = []
    for name in names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        top = list(islice(_rows(sheet), reading.header_row or TITLE_ROWS))
        if len(top) >= (reading.header_row or 1) and any(map(any, top)):
            found.append((sheet, find_header(top, wanted, reading.header_row)))
    if not found:
        raise Unreadable("No sheet reaches `read.header_row`.") if reading.header_row else Empty
    most = max(header.matches for _, header in found)
    best = [(sheet, header) for sheet, header in found if header.matches == most]
    if len(best) > 1:
        raise Unreadable(
            f"{'Several sheets have' if most else 'No sheet has'} the columns that the job uses. "
            f"Set `read.sheet` to one of: {', '.join(sheet.name for sheet, _ in best)}."
        )
    return best[0]


def _rows(sheet: Any) -> Iterator[list[str]]:
    for row in sheet.iter_rows(preserve_errors=True) if sheet.height else ():
        yield [cell if type(cell) is str else _text(cell) for cell in row]


def _text(cell: object) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        # Excel shows 15 digits, so that 0.1 + 0.2 is 0.3.
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e21 else f"{cell:.15g}"
    if isinstance(cell, datetime) and cell.time() == time():
        return str(cell.date())
    return str(getattr(cell, "value", cell))  # an error, such as #N/A, has a value
