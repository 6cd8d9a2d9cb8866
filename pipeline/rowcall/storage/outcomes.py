"""Join the ledger to the rows of the input, in input order and in bounded memory."""

from __future__ import annotations

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from rowcall.storage.ledger import Ledger
from rowcall.storage.records import RECORD_SCHEMA, SUMMED, ids_of, last_of_each, precedence

_MATCHED = RECORD_SCHEMA.remove(0).append(pa.field("row", pa.int64()))
_Spans = dict[int, list[tuple[int, int]]]


def outcomes(ledger: Ledger, ids: np.ndarray, rows: int) -> Iterator[pa.Table]:
    """For each of `ids`, the record that speaks for it, with the sums over all its records.

    Tables have `rows` rows, and nulls where the ledger has nothing. The ledger is in the order of
    answering, so its records are first dealt out to a scratch file, by the table they belong to.
    """
    with tempfile.TemporaryFile() as scratch:
        spans = _deal(ledger, ids, rows, scratch)
        for chunk, start in enumerate(range(0, len(ids), rows)):
            parts = [_MATCHED.empty_table()]
            for offset, size in spans[chunk]:
                scratch.seek(offset)
                parts.append(pa.ipc.open_stream(scratch.read(size)).read_all())
            yield _resolve(pa.concat_tables(parts), start, min(rows, len(ids) - start))


def _deal(ledger: Ledger, ids: np.ndarray, rows: int, scratch: IO[bytes]) -> _Spans:
    order = np.argsort(ids)
    sorted_ids = ids[order]
    spans: _Spans = defaultdict(list)
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    for records in ledger.read(rows=rows) if len(ids) else ():
        wanted = ids_of(records)
        places = np.searchsorted(sorted_ids, wanted).clip(max=len(ids) - 1)
        (found,) = np.nonzero(sorted_ids[places] == wanted)
        row = order[places[found]]
        by_row = np.argsort(row)
        row = row[by_row]
        matched = records.drop_columns("id").take(found[by_row]).append_column("row", pa.array(row))
        chunks, starts, counts = np.unique(row // rows, return_index=True, return_counts=True)
        for chunk, start, count in zip(chunks.tolist(), starts, counts, strict=True):
            offset = scratch.tell()
            with pa.ipc.new_stream(scratch, _MATCHED, options=options) as writer:
                writer.write(matched.slice(start, count))
            spans[chunk].append((offset, scratch.tell() - offset))
    return spans


def _resolve(records: pa.Table, start: int, count: int) -> pa.Table:
    row, rank = records["row"].to_numpy() - start, precedence(records)
    order = np.lexsort((rank, row))
    # A record that was sealed twice, after a crash, has the same row and rank as its twin.
    order = order[last_of_each(row[order]) | last_of_each(rank[order])]
    row = row[order]
    speaker = np.full(count, -1)
    speaks = last_of_each(row)
    speaker[row[speaks]] = order[speaks]
    table = records.drop_columns([*SUMMED, "row"]).take(pa.array(speaker, mask=speaker < 0))
    for name in SUMMED:
        values = records[name].to_numpy()[order].astype(float)
        known = ~np.isnan(values)
        sums = np.bincount(row[known], values[known], count)
        # No record means no requests and no tokens, but an unknown cost is never zero.
        unknown = np.bincount(row[known], minlength=count) == 0
        column = pa.array(sums, mask=unknown if name in ("cost", "elapsed") else None)
        table = table.append_column(name, column.cast(records[name].type))
    return table
