"""The input: one or many files, read as one table in chunks, whole or as a sample."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import copy
from hashlib import blake2b

import numpy as np
import pyarrow as pa

from rowcall.inputs.errors import input_changed, read_errors
from rowcall.inputs.listing import Listing
from rowcall.inputs.parts import EmptyPart, Part, PartWriter
from rowcall.inputs.tables.rows import Rows
from rowcall.inputs.tables.stored import ROW_INDEX, select_columns
from rowcall.inputs.unify import fit, unify
from rowcall.storage.overlap import map_at
from rowcall.storage.tables import regroup, rows_per_chunk, width

_SAMPLING_ROWS, _GROUPING_ROWS = 8192, 1 << 18
_REPEATING_ROWS = 8192
_CELL_BYTES = 8  # that even a null takes
_SAMPLING_SEED = 0


class Source:
    """The input as it was when opened.

    `own_rows` gives each row's own values, from which requests are made. `chunks` gives tables
    with one type for each column, as in `schema`, from which results are made. Keeping the two
    apart means that no other row or file can change a row's id.
    """

    def __init__(
        self,
        listing: Listing,
        names: Collection[str] | None = None,
        known: pa.Schema | None = None,
    ) -> None:
        """Read the named files, or all. `known` has the columns of those that are not read."""
        self.listing, self._where = listing, listing.where
        loaded = listing.load(listing.versions.keys() if names is None else names)
        self._parts, self.file_rows, self.left_out = loaded
        others = [] if known is None else [EmptyPart(known)]
        with read_errors(self._where):
            self.schema, self._spellings = unify([*others, *self._parts])
        self.files_folder = listing.files_folder
        self.rows = sum(part.rows for part in self._parts)
        self._chosen: np.ndarray | None = None
        self.repeat = 1

    def sample(self, count: int, by: Sequence[str], among: np.ndarray | None = None) -> Source:
        """Only `count` rows, drawn by their cells in the columns `by`, or with none by position.

        Each row draws a random number and the lowest are taken, so a larger sample holds a smaller
        one and its paid answers. `among` flags the rows that may be drawn.
        """
        if count >= self.rows:
            return self
        if by:
            draws = _draws_by_cells(self.own_rows(by, _SAMPLING_ROWS), by)
        else:
            draws = np.random.default_rng(_SAMPLING_SEED).random(self.rows)
        chosen = np.arange(self.rows) if among is None else np.flatnonzero(among)
        if count < len(chosen):
            chosen = np.sort(chosen[np.argpartition(draws[chosen], count)[:count]])
        sample = copy(self)
        sample._chosen, sample.rows = chosen, len(chosen)
        return sample

    def repeated(self, times: int) -> Source:
        """Each of the input's rows this many times in a row. Sample and group them before this.

        ROW_INDEX then counts the repeats too: it is `place * times + repeat`.
        """
        if times == self.repeat:
            return self
        repeated = copy(self)
        repeated.rows, repeated.repeat = self.rows // self.repeat * times, times
        return repeated

    def grouped(self, groups: np.ndarray) -> Source:
        """The rows in the order of their groups' numbers, without those whose number is -1."""
        if (groups >= 0).all() and (np.diff(groups) >= 0).all():
            return self
        writer, start = PartWriter(), 0
        parts: dict[int, list[Part]] = defaultdict(list)
        tables = (table for part in self._parts for table in part.read(None))
        for table in regroup(tables, _GROUPING_ROWS):
            own, start = groups[start : start + len(table)], start + len(table)
            order = np.argsort(own, kind="stable")
            numbers, starts = np.unique(own[order], return_index=True)
            for number, places in zip(numbers.tolist(), np.split(order, starts[1:]), strict=True):
                if number >= 0:
                    writer.add_table(table.take(places))
                    parts[number] += writer.finish()
        if start != self.rows or self.overwritten():
            raise input_changed()
        grouped = copy(self)
        grouped._parts = [part for number in sorted(parts) for part in parts[number]]
        grouped.rows = int((groups >= 0).sum())
        return grouped

    def indices_at(self, places: np.ndarray) -> np.ndarray:
        """The ROW_INDEX of the rows at these places. The two differ only in a sample."""
        if self._chosen is None:
            return places
        rows, repeats = np.divmod(places, self.repeat)
        return np.asarray(self._chosen[rows] * self.repeat + repeats)

    def overwritten(self) -> bool:
        """Whether the rows can no longer be read as they were. New rows and files do no harm."""
        with read_errors(self._where):
            return any(map_at(self._where, lambda part: part.overwritten(), self._parts))

    def own_rows(self, columns: Sequence[str] | None, rows: int) -> Iterator[Rows]:
        """At most `rows` rows at a time, with the given columns or with all."""
        tables = regroup(self._stored(columns), rows)
        return (Rows(table, self._spellings, self.repeat) for table in tables)

    def chunks(self, columns: Sequence[str], rows: int) -> Iterator[pa.Table]:
        """Tables of at most `rows` rows, with each row's place in the whole input as ROW_INDEX."""
        return regroup(self._fitted(columns, rows), rows)

    def _fitted(self, columns: Sequence[str], rows: int) -> Iterator[pa.Table]:
        schema = pa.schema(map(self.schema.field, columns))
        indexed = schema.append(pa.field(ROW_INDEX, pa.int64()))
        most = rows_per_chunk(_CELL_BYTES * width(schema.types), rows)
        for table in regroup(self._stored(columns), most):
            with read_errors(self._where):
                arrays = fit(Rows(table, self._spellings), schema)
            yield pa.Table.from_arrays([*arrays, table[ROW_INDEX]], schema=indexed)

    def _stored(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        names = None
        if columns is not None:
            names = set(columns)
            names |= {own for own, usual in self._spellings.items() if usual in names}
        start = 0
        for part in self._parts:
            if not self._has_chosen(start, start + part.rows):
                start += part.rows
                continue
            for table in part.read(names):
                stop = start + len(table)
                table = table.append_column(ROW_INDEX, pa.array(np.arange(start, stop)))
                if names is not None:
                    table = select_columns(table, names)
                if self._chosen is not None:
                    low, high = np.searchsorted(self._chosen, [start, stop])
                    table = table.take(self._chosen[low:high] - start)
                yield from _repeated(table, self.repeat) if self.repeat > 1 else [table]
                start = stop

    def _has_chosen(self, start: int, stop: int) -> bool:
        """Whether any of these rows is to be read. A sample leaves out most."""
        if self._chosen is None:
            return True
        low, high = np.searchsorted(self._chosen, [start, stop])
        return bool(low < high)


def _repeated(table: pa.Table, times: int) -> Iterator[pa.Table]:
    """Each row of a stored table several times, in tables of bounded size."""
    count, column = len(table) * times, table.schema.get_field_index(ROW_INDEX)
    indices = table[ROW_INDEX].to_numpy()
    step = rows_per_chunk(table.nbytes / max(len(table), 1), _REPEATING_ROWS)
    for start in range(0, count, step):
        places, numbers = np.divmod(np.arange(start, min(start + step, count)), times)
        yield table.take(places).set_column(column, ROW_INDEX, [indices[places] * times + numbers])


def _draws_by_cells(chunks: Iterable[Rows], columns: Sequence[str]) -> np.ndarray:
    """A number for each row, which it keeps wherever it stands and whatever rows come or go."""
    hashes = bytearray()
    for rows in chunks:
        for cells in zip(*map(rows.keys, columns), strict=True):
            text = "\0".join([cell or "" for cell in cells])
            hashes += blake2b(text.encode(), digest_size=8).digest()
    draws = np.frombuffer(hashes, "<u8")
    # Equal rows would win or lose together, so the n-th of them draws with n mixed in.
    order = np.argsort(draws, kind="stable")
    in_order = draws[order]
    earlier = np.arange(len(draws)) - np.searchsorted(in_order, in_order)
    draws[order] = _scrambled(in_order + earlier.astype(np.uint64))
    return draws


def _scrambled(numbers: np.ndarray) -> np.ndarray:
    """The last step of the SplitMix64 generator, which sends near numbers far apart."""
    numbers = (numbers ^ (numbers >> 30)) * 0xBF58476D1CE4E5B9
    numbers = (numbers ^ (numbers >> 27)) * 0x94D049BB133111EB
    return np.asarray(numbers ^ (numbers >> 31))
