"""Find the row that names the columns, and spell the names as the job does."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from rowcall.storage.inputs.reading import MAX_COLUMNS, Empty, TooWide, Unreadable

TITLE_ROWS = 30  # how far down a header is looked for


@lru_cache(maxsize=MAX_COLUMNS)
def folded(name: str) -> str:
    """What ` Unit Price`, `unit-price` and `unit_price` have in common."""
    plain = unicodedata.normalize("NFKC", name).replace("\ufeff", "").strip().casefold()
    return re.sub(r"[\s-]+", "_", plain)


class Header(NamedTuple):
    row: int  # from 0
    cells: list[str]  # without spaces around them; a column with no name has ""
    matches: int  # how many of the job's columns it names


def find_header(
    rows: Iterable[Sequence[str]], wanted: Collection[str], given: int | None
) -> Header:
    """Row number `given`; or the one that names most of the job's columns; or else the first."""
    names = set(map(folded, wanted))
    best, widest, may_be_title = None, 0, False
    for number, row in enumerate(rows):
        if len(row) > MAX_COLUMNS:
            raise TooWide
        cells = [cell.strip() for cell in row]
        if not (width := sum(map(bool, cells))):
            widest = 0
        if not width or (given and number != given - 1):
            continue
        matches = len(names.intersection(folded(cell[:500]) for cell in cells))
        # A cell of data may happen to be one column's name. So the rows above must look like
        # titles, which are narrower or set apart by an empty row.
        below_titles = width > widest or widest == 1 or matches > 1
        wins_tie = may_be_title and width > 1 and matches > 0
        if best is None or (below_titles and matches + wins_tie > best.matches):
            best, may_be_title = Header(number, cells, matches), width == 1 and bool(cells[0])
            if matches == len(names) and not may_be_title:
                break
        widest = max(widest, width)
    if best is None:
        raise Unreadable(f"Its row {given} is empty. Check `read.header_row`.") if given else Empty
    return best


def column_names(header: Sequence[str], wanted: Collection[str]) -> list[str]:
    """A name of its own for each column."""
    needed, names = set(map(folded, wanted)), dict[str, None]()
    for number, cell in enumerate(header, 1):
        name = cell or f"column_{number}"
        if name in names and folded(name) in needed:
            raise _ambiguous(name)
        while name in names:
            name += f"_{number}"
        names[name] = None
    return list(names)


class Speller:
    """Gives a column one name in all files: the job's spelling, or else the first one met."""

    def __init__(self, wanted: Sequence[str]) -> None:
        self._wanted = {folded(name): name for name in reversed(wanted)}
        self._spellings = dict(self._wanted)
        self._used = set(wanted)

    def __call__(self, names: Sequence[str]) -> list[str]:
        alike, spelt = Counter(map(folded, names)), []
        for name in names:
            key = folded(name)
            usual = self._spellings.setdefault(key, name)
            if alike[key] > 1:
                if key in self._wanted and usual not in names:
                    raise _ambiguous(usual)
                self._used.add(name)
            spelt.append(name if name in self._used else usual)
        return spelt


def _ambiguous(name: str) -> Unreadable:
    return Unreadable(f"Several of its columns are named like '{name}'. Rename all but one.")
