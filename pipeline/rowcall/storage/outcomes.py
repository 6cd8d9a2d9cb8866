"""Join the ledger to the rows of the input, in input order and in bounded memory."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowcall.storage.id_order import IdSearch, id_order
from rowcall.storage.ledger import Ledger
from rowcall.storage.records import RECORD_SCHEMA, SUMMED, ids_of, last_of_each, precedence
from rowcall.storage.scratch import scratch_file
from rowcall.storage.tables import conform, decoded_row_bytes, rows_per_chunk

_MATCHED = pa.schema([*RECORD_SCHEMA.remove(0), ("row", pa.int64()), ("copy", pa.bool_())])
# Most other columns have no value in most jobs, and are left out until the records are in order.
_ALWAYS_KEPT = pa.schema(map(_MATCHED.field, ["row", "copy", "status", "at", "replaces", *SUMMED]))
_PER_ROW = pa.schema(field for field in RECORD_SCHEMA if field.name not in ("id", *SUMMED))
_PER_RECORD = pa.schema(map(_MATCHED.field, ["row", "at", "model", *SUMMED, "refused_calls"]))


class Outcomes(NamedTuple):
    """For a stretch of the input."""

    rows: pa.Table  # the record that speaks for each row, with sums over all; nulls where none
    records: pa.Table  # every record of these rows, once, with its `row` among the ids

    def split(self, count: int, start: int) -> tuple[Outcomes, Outcomes]:
        """The first `count` rows and the rest, of a stretch that begins at row `start`."""
        cut = int(np.searchsorted(self.records["row"].to_numpy(), start + count))
        return (
            Outcomes(self.rows[:count], self.records[:cut]),
            Outcomes(self.rows[count:], self.records[cut:]),
        )

    def without_cost(self, flags: np.ndarray, start: int) -> Outcomes:
        """As if the flagged rows, of a stretch that begins at row `start`, had cost nothing."""
        rows = self.rows
        for name in SUMMED:
            sums = pc.multiply(rows[name], pa.array(~flags).cast(rows[name].type))
            rows = rows.set_column(rows.schema.get_field_index(name), name, sums)
        return Outcomes(rows, self.records.filter(~flags[self.records["row"].to_numpy() - start]))


def outcomes(
    ledger: Ledger, ids: np.ndarray, rows: int, max_bytes: float = math.inf
) -> Iterator[Outcomes]:
    """The outcomes of `ids`, `rows` at a time, or fewer where their records are over `max_bytes`.

    Of rows that share an id, the first bears its cost.
    """
    if len(ids):
        yield from _in_order(_matches(ledger, ids, rows), range(0, len(ids), rows), max_bytes)


def _in_order(matches: Iterator[pa.Table], starts: range, max_bytes: float) -> Iterator[Outcomes]:
    """The ledger is in the order of answering, so its records are first sorted into stretches."""
    with scratch_file() as scratch:
        stretches = _Stretches(scratch, starts)
        for matched in matches:
            stretches.add(matched)
        for number, start in enumerate(starts):
            count, size = min(starts.step, starts.stop - start), stretches.sizes[number]
            if size > max_bytes and count > 1:
                shorter = range(start, start + count, max(1, int(count * max_bytes / size / 2)))
                yield from _in_order(stretches.read(number), shorter, max_bytes)
            else:
                parts = [_ALWAYS_KEPT.empty_table(), *stretches.read(number)]
                records = pa.concat_tables(parts, promote_options="default")
                yield _resolve(records, start, count)


def _matches(ledger: Ledger, ids: np.ndarray, rows: int) -> Iterator[pa.Table]:
    """Each record, once for each row that has its id, in tables sorted by row."""
    order = id_order(ids)
    search = IdSearch(ids[order])
    for records in ledger.read_current(rows=rows):
        first, end = search.spans(ids_of(records))
        records = _with_values(records.drop_columns("id"))
        ends = np.cumsum(end - first)
        step = rows
        if (shared := end - first > 1).any():  # each row gets its own copy of such a record
            step = rows_per_chunk(decoded_row_bytes(records)[shared].max(), rows)
        for start in range(0, ends[-1], step):
            pair = np.arange(start, min(start + step, ends[-1]))
            record = np.searchsorted(ends, pair, "right")
            place = end[record] - (ends[record] - pair)
            by_row = np.argsort(order[place])
            record, place = record[by_row], place[by_row]
            matched = records.take(record).append_column("row", [order[place].astype(np.int64)])
            yield matched.append_column("copy", [place > first[record]])


def _with_values(records: pa.Table) -> pa.Table:
    """The table without the columns that have only nulls."""
    columns = zip(records.column_names, records.columns, strict=True)
    return records.select([name for name, column in columns if column.null_count < len(column)])


class _Stretches:
    """Records in a scratch file, by the stretch of rows that they belong to."""

    def __init__(self, scratch: IO[bytes], starts: range) -> None:
        self._scratch, self._starts = scratch, starts
        self._spans: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self.sizes = Counter[int]()

    def add(self, matched: pa.Table) -> None:
        """`matched` is sorted by row."""
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        numbers = (matched["row"].to_numpy() - self._starts.start) // self._starts.step
        found = np.unique(numbers, return_index=True, return_counts=True)
        for number, start, count in zip(*(part.tolist() for part in found), strict=True):
            offset, records = self._scratch.tell(), matched.slice(start, count)
            with pa.ipc.new_stream(self._scratch, records.schema, options=options) as writer:
                writer.write(records)
            self._spans[number].append((offset, self._scratch.tell() - offset))
            self.sizes[number] += records.nbytes

    def read(self, number: int) -> Iterator[pa.Table]:
        options = pa.ipc.IpcReadOptions(use_threads=False)
        for offset, size in self._spans[number]:
            self._scratch.seek(offset)
            yield pa.ipc.open_stream(self._scratch.read(size), options=options).read_all()


def _resolve(records: pa.Table, start: int, count: int) -> Outcomes:
    row, (rank, time) = records["row"].to_numpy() - start, precedence(records)
    order = np.lexsort((time, rank, row))
    # A record that was sealed twice, after a crash, has the same row, rank and time as its twin.
    order = order[last_of_each(row[order]) | last_of_each(rank[order]) | last_of_each(time[order])]
    row = row[order]
    speaker = np.full(count, -1)
    speaks = last_of_each(row)
    speaker[row[speaks]] = order[speaks]
    table = records.drop_columns([*SUMMED, "row", "copy"]).take(pa.array(speaker, mask=speaker < 0))
    table = conform(table, _PER_ROW)
    own = ~records["copy"].to_numpy()[order]
    values = {name: records[name].to_numpy()[order] * own for name in SUMMED}
    # An unknown cost is never zero: it makes the row's unknown, unless nothing was billed.
    unpriced = np.isnan(values["cost"])
    unknown = {
        "elapsed": speaker < 0,
        "cost": (np.bincount(row, ~unpriced, count) == 0)
        | (np.bincount(row, unpriced & (values["input_tokens"] > 0), count) > 0),
    }
    for name in SUMMED:
        sums = pa.array(
            np.bincount(row, np.nan_to_num(values[name]), count), mask=unknown.get(name)
        )
        table = table.append_column(name, sums.cast(records[name].type))
    return Outcomes(table, conform(records, _PER_RECORD).take(order[own]))
