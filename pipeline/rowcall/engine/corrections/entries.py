"""Read and check a job's corrections."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from rowcall.engine.corrections.cells import FieldReader, fields_table, is_blank, text_of
from rowcall.engine.corrections.editors import place_of_row
from rowcall.engine.corrections.seen import columns_seen, still_holds
from rowcall.errors import JobError, suggest
from rowcall.inputs import Rows, Source, folded, open_table
from rowcall.inputs.tables.rows import key_text
from rowcall.job import Job, digest
from rowcall.storage import Location

SEEN, RANDOM = "_seen", "_random"
NO_CORRECTION, SET_ASIDE = -1, -2  # in place of a correction's number
_CHUNK_ROWS = 16_384
_DRAWN, _NOT_DRAWN = ("true", "yes", "1", "1.0"), ("false", "no", "0", "0.0", "")


@dataclass(frozen=True)
class Correction:
    """What a person has said of one row."""

    values: Mapping[str, Any]  # by field, as JSON values; None says that it has no value
    seen: str | None = None  # from `seen_digest`
    random: bool = False  # whether the row was drawn at random

    def applies_to(self, cells: Mapping[str, Any]) -> bool:
        """False if the row has changed since it was seen, so that this is set aside."""
        return self.seen is None or still_holds(self.seen, cells)


class Corrections:
    """A job's corrections by key, as the file had them when it was read."""

    def __init__(
        self, job: Job, entries: dict[str, Correction], columns: Sequence[str] = ()
    ) -> None:
        self.job, self.entries = job, entries
        self.columns = columns  # all that the file has

    @classmethod
    def read(cls, job: Job) -> Corrections:
        """There are none without the setting or its file. Raises JobError for a bad file."""
        if job.corrections is None:
            return cls(job, {})
        try:
            reader = _FileReader(job, Location(job.corrections))
            return cls(job, reader.entries(), reader.columns)
        except (JobError, OSError) as error:
            raise JobError(str(error), "corrections") from error

    @cached_property
    def values(self) -> pa.Table:
        """The job's fields, with a row for each entry. They are null where not filled."""
        return fields_table(self.job, [dict(each.values) for each in self.entries.values()])

    @cached_property
    def table(self) -> pa.Table:
        """The columns `key`, those of `values`, `_seen` and `_random`."""
        entries = self.entries.values()
        keys = pa.array(list(self.entries), pa.string())
        seen = pa.array([each.seen for each in entries], pa.string())
        random = pa.array([each.random for each in entries], pa.bool_())
        names = ["key", *self.values.column_names, SEEN, RANDOM]
        return pa.table([keys, *self.values.columns, seen, random], names=names)

    @cached_property
    def filled(self) -> dict[str, np.ndarray]:
        """For each field, whether each entry gives it."""
        return {
            name: np.array([name in each.values for each in self.entries.values()], bool)
            for name in self.job.answer_columns
        }

    @cached_property
    def digests(self) -> dict[str, str]:
        """By `key_digest`, a digest of what each entry does to the results."""
        return {
            key_digest(key): digest({"values": dict(each.values), "seen": each.seen}).hex()[:16]
            for key, each in self.entries.items()
        }

    def seen_columns(self, known: Sequence[str]) -> list[str]:
        """Those of an input's columns that tell whether a row has changed."""
        return [name for name in known if folded(name) in self._seen_names]

    def match(self, rows: pa.Table) -> np.ndarray:
        """For each row, the number of its entry, or else NO_CORRECTION or SET_ASIDE.

        `rows` has the key and the `seen_columns`, under the input's names.
        """
        assert self.job.key
        keys = Rows(rows.select([self.job.key])).keys(self.job.key)
        numbers = np.array([self._numbers.get(key, NO_CORRECTION) for key in keys], np.int64)
        places = np.flatnonzero(numbers >= 0)
        names = self.seen_columns(rows.column_names)
        named = Rows(rows.select([self.job.key, *set(names) - {self.job.key}]).take(places))
        for place, *cells in zip(places.tolist(), *map(named.values, names), strict=True):
            if not self.entries[str(keys[place])].applies_to(dict(zip(names, cells, strict=True))):
                numbers[place] = SET_ASIDE
        return numbers

    def match_all(self, source: Source) -> np.ndarray:
        """As `match`, for each row that an opened input gives."""
        if not (self.entries and source.rows):
            return np.full(source.rows, NO_CORRECTION)
        names = list(dict.fromkeys([str(self.job.key), *self.seen_columns(source.schema.names)]))
        return np.concatenate([self.match(rows) for rows in source.chunks(names, _CHUNK_ROWS)])

    @cached_property
    def _numbers(self) -> dict[str | None, int]:
        return {key: number for number, key in enumerate(self.entries)}

    @cached_property
    def _seen_names(self) -> set[str]:
        digests = filter(None, (each.seen for each in self.entries.values()))
        return {name for seen in digests for name in columns_seen(seen)}


def key_digest(key: str) -> str:
    """What stands for a key in the manifest, which holds no row's data."""
    return digest({"key": key}).hex()[:16]


def key_in(cell: Any) -> str | None:
    """The key that a cell gives."""
    if is_blank(cell):
        return None
    return text_of(cell) if isinstance(cell, str) else key_text(cell)


class _FileReader:
    """One reading of a corrections file."""

    def __init__(self, job: Job, file: Location) -> None:
        assert job.key, "checked with the settings"
        self._job, self._key, self._file = job, job.key, file
        self._fields = {name: FieldReader(job, name) for name in job.answer_columns}
        self._wanted = [job.key, *self._fields, SEEN, RANDOM]
        self.columns: list[str] = []  # known once it has been read

    def entries(self) -> dict[str, Correction]:
        entries: dict[str, Correction] = {}
        first_rows: dict[tuple[str, str], int] = {}
        for number, row in enumerate(self._rows()):
            if not (values := self._values(number, row)):
                continue
            if (key := key_in(row[self._key])) is None:
                raise JobError(f"{self._place(number)}: It has no {self._key}. Fill that in.")
            earlier = entries.get(key, Correction({}))
            for name, value in values.items():
                first = first_rows.setdefault((key, name), number)
                if earlier.values.get(name, value) != value:
                    raise JobError(
                        f"{self._place(number)}: It gives {self._key} '{key}' another '{name}' "
                        f"than {self._place(first)} does. Keep one."
                    )
            random = self._is_drawn(number, row[RANDOM]) or earlier.random
            seen = key_in(row[SEEN]) or earlier.seen
            entries[key] = Correction({**earlier.values, **values}, seen, random)
        return entries

    def _values(self, number: int, row: dict[str, Any]) -> dict[str, Any]:
        try:
            return {n: f.read(row[n]) for n, f in self._fields.items() if not is_blank(row[n])}
        except JobError as error:
            raise JobError(f"{self._place(number)}: {error}") from error

    def _is_drawn(self, number: int, cell: Any) -> bool:
        """Read a `_random` cell strictly, since a misread draw would be used for training."""
        text = "" if is_blank(cell) else str(cell).strip().casefold()
        if text not in (*_DRAWN, *_NOT_DRAWN):
            raise JobError(
                f"{self._place(number)}: '{RANDOM}' is {text[:80]!r}. Write true or false."
            )
        return text in _DRAWN

    def _rows(self) -> Iterator[dict[str, Any]]:
        info = self._file.info()
        if not (info.size if info.is_file else self._file.is_folder()):
            return
        source = open_table(self._file, Location(self._job.output), self._wanted)
        if not source.rows:
            return
        self.columns = source.schema.names
        self._check_columns(self.columns)
        present = [name for name in self._wanted if name in source.schema.names]
        for rows in source.own_rows(present, _CHUNK_ROWS):
            if fault := next(filter(None, rows.faults or ()), None):
                raise JobError(f"{self._file}: {fault}")
            for cells in zip(*map(rows.values, self._wanted), strict=True):
                yield dict(zip(self._wanted, cells, strict=True))

    def _check_columns(self, names: list[str]) -> None:
        if "_status" in names and Location(self._job.output).holds(self._file):
            raise JobError(
                f"{self._file} holds results, which each run replaces. Keep people's answers in a "
                "file of their own, such as reviewed.csv."
            )
        for needed in ([self._key], list(self._fields)):
            if set(needed).isdisjoint(names):
                missing = " or ".join(f"'{name}'" for name in needed)
                raise JobError(f"{self._file} has no column {missing}. {suggest(needed[0], names)}")

    def _place(self, number: int) -> str:
        return place_of_row(self._file, self._wanted, number)
