"""Rows that wait for a worker, and the hunt for a row that kills its worker."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from rowcall.engine import Row

_MOST_CHARS = 8 << 20  # of prompts in one shard
_DEATHS_ALONE = 2  # that convict a row


class Parcel(NamedTuple):
    rows: list[Row]
    suspect: bool = False  # a worker died on these rows without finishing any
    alone: int | None = None  # for the last suspect: how often it has killed a worker by itself


class Backlog:
    def __init__(self) -> None:
        self._parcels: deque[Parcel] = deque()
        self.solitary: deque[Parcel] = deque()  # each must have a worker to itself
        self.rows = self.chars = 0

    def __bool__(self) -> bool:
        return bool(self._parcels or self.solitary)

    def add(self, parcel: Parcel, *, first: bool = True) -> None:
        if parcel.rows and parcel.alone is not None:
            self.solitary.append(parcel)
        elif parcel.rows:
            (self._parcels.appendleft if first else self._parcels.append)(parcel)
            self.rows += len(parcel.rows)
            self.chars += _chars(parcel.rows)

    def take(self, count: int) -> Parcel:
        """Up to `count` rows from the front. Suspects are never mixed with other rows."""
        parcel = self._pop()
        rows = list(parcel.rows)
        while (
            len(rows) < count and self._parcels and not (parcel.suspect or self._parcels[0].suspect)
        ):
            rows += self._pop().rows
        count = min(count, max(1, _MOST_CHARS * len(rows) // max(_chars(rows), 1)))
        self.add(parcel._replace(rows=rows[count:]))
        return parcel._replace(rows=rows[:count])

    def after_death(self, parcel: Parcel) -> Row | None:
        """Take back rows on which a worker died with no progress. Returns a row proved at fault."""
        rows = parcel.rows
        if parcel.alone is not None:
            if parcel.alone + 1 >= _DEATHS_ALONE:
                return rows[0]
            self.add(Parcel(rows, True, parcel.alone + 1))
        elif len(rows) == 1:
            # It may only have shared a worker with the culprit, so that death does not count.
            self.add(Parcel(rows, True, 0))
        else:
            self.add(Parcel(rows[len(rows) // 2 :], True))
            self.add(Parcel(rows[: len(rows) // 2], True))
        return None

    def _pop(self) -> Parcel:
        parcel = self._parcels.popleft()
        self.rows -= len(parcel.rows)
        self.chars -= _chars(parcel.rows)
        return parcel


def _chars(rows: list[Row]) -> int:
    return sum(len(row.prompt) for row in rows)
