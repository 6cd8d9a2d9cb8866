"""Join the ledger to the rows of the input, in input order and in bounded memory."""

from __future__ import annotations

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from rowcall.storage.ledger import Ledger
from rowcall.storage.records import RECORD_SCHEMA, SUMMED, ids_of, last_of_each, precedence

_MATCHED = pa.schema([*RECORD_SCHEMA.remove(0), ("row", pa.int64()), ("copy", pa.bool_())])
_PER_RECORD = ["row", "at", "model", *SUMMED, "refused_calls"]
_SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")
_Spans = dict[int, list[tuple[int, int]]]


class Outcomes(NamedTuple):
    """For a stretch of the input."""

    rows: pa.Table  # the record that speaks for each row, with sums over all; nulls where none
    records: pa.Table  # every record of these rows, once, with its `row` among the ids


def outcomes(ledger: Ledger, ids: np.ndarray, rows: int) -> Iterator[Outcomes]:
    """The outcomes of `ids`, `rows` at a time. Of rows that share an id, the first bears its cost.

    The ledger is in the order of answering, so its records are first dealt out to a scratch file,
    by the stretch that they belong to.
    """
    with tempfile.TemporaryFile() as scratch:
        spans = _deal(_matches(ledger, ids, rows), rows, scratch) if len(ids) else {}
        for chunk, start in enumerate(range(0, len(ids), rows)):
            parts = [_MATCHED.empty_table()]
            for offset, size in spans[chunk]:
                scratch.seek(offset)
                parts.append(pa.ipc.open_stream(scratch.read(size)).read_all())
            yield _resolve(pa.concat_tables(parts), start, min(rows, len(ids) - start))


def _matches(ledger: Ledger, ids: np.ndarray, rows: int) -> Iterator[pa.Table]:
    """Each record, once for each row that has its id, in tables sorted by row."""
    order = np.argsort(ids, kind="stable")
    sorted_ids = ids[order]
    for records in ledger.read(rows=rows):
        first, end = (np.searchsorted(sorted_ids, ids_of(records), side) for side in _SIDES)
        ends = np.cumsum(end - first)
        for start in range(0, ends[-1], rows):
            pair = np.arange(start, min(start + rows, ends[-1]))
            record = np.searchsorted(ends, pair, "right")
            place = end[record] - (ends[record] - pair)
            by_row = np.argsort(order[place])
            record, place = record[by_row], place[by_row]
            columns = records.drop_columns("id").take(record).columns
            yield pa.table([*columns, order[place], place > first[record]], schema=_MATCHED)


def _deal(matches: Iterator[pa.Table], rows: int, scratch: IO[bytes]) -> _Spans:
    spans: _Spans = defaultdict(list)
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    for matched in matches:
        found = np.unique(matched["row"].to_numpy() // rows, return_index=True, return_counts=True)
        for chunk, start, count in zip(*(part.tolist() for part in found), strict=True):
            offset = scratch.tell()
            with pa.ipc.new_stream(scratch, _MATCHED, options=options) as writer:
                writer.write(matched.slice(start, count))
            spans[chunk].append((offset, scratch.tell() - offset))
    return spans


def _resolve(records: pa.Table, start: int, count: int) -> Outcomes:
    row, rank = records["row"].to_numpy() - start, precedence(records)
    order = np.lexsort((rank, row))
    # A record that was sealed twice, after a crash, has the same row and rank as its twin.
    order = order[last_of_each(row[order]) | last_of_each(rank[order])]
    row = row[order]
    speaker = np.full(count, -1)
    speaks = last_of_each(row)
    speaker[row[speaks]] = order[speaks]
    table = records.drop_columns([*SUMMED, "row", "copy"]).take(pa.array(speaker, mask=speaker < 0))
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
    return Outcomes(table, records.select(_PER_RECORD).take(order[own]))
