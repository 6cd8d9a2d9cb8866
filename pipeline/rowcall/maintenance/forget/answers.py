"""Decide what becomes of each record that has to do with the forgotten rows, and carry that out.

Equal rows' ids differ only by a count, and their counts change when one of them leaves. So an id
that loses its answer gets a copy of an equal row's, and no row is left to buy one again. Where an
equal row is live and there is none to copy, as under `dedupe`, the answer stays as that row's.
"""

from __future__ import annotations

from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from rowcall.maintenance.forget.requests import halves
from rowcall.maintenance.forget.rewriting import numbered, rewrite
from rowcall.storage import ID_BYTES, RECORD_SCHEMA, Ledger, Location, locate, segment_name
from rowcall.storage.parquet import GroupWriter
from rowcall.storage.parts import listed_ids
from rowcall.storage.records import has_status, ids_of

_PENDING, _FAILED, _OK = range(3)  # what a record is worth to its row
_RECORDS = pl.Schema(
    {
        "request": pl.UInt64,
        "rest": pl.UInt64,  # of the id
        "segment": pl.Int64,
        "place": pl.Int64,
        "worth": pl.Int64,
        "key_hash": pl.Int64,
        "settings": pl.String,
    }
)
_ID = ("request", "rest")
_CHUNK_ROWS = 16_384


class RelatedRecords:
    """Every record of the forgotten rows' requests, whichever row it was made for."""

    def __init__(self, ledger: Ledger, key_hashes: np.ndarray, rendered: np.ndarray) -> None:
        """`rendered` are the requests that are known from the rows' text. Both are sorted."""
        self.ledger, self.segments = ledger, ledger.segments()
        self.key_hashes, self.rendered = key_hashes, rendered
        self.unlinked = 0  # answers in the whole ledger that name no key
        linked, part_lists = [], list[tuple[int, bool, str]]()
        for table in ledger.read(("id", "status", "key_hash", "parts"), segments=self.segments):
            own = np.asarray(pc.is_in(table["key_hash"], pa.array(key_hashes)))
            requests = halves(ids_of(table))[0]
            linked.append(requests[own])
            lists = (own | locate(requests, rendered)[1]) & np.asarray(table["parts"].is_valid())
            texts = table["parts"].filter(lists).to_pylist()
            part_lists += zip(requests[lists].tolist(), own[lists].tolist(), texts, strict=True)
            no_key = np.asarray(table["key_hash"].is_null())
            self.unlinked += int((no_key & has_status(table, "ok")).sum())
        self.rendered = np.union1d(rendered, _requests_of_parts(part_lists))
        self.requests = np.unique(np.concatenate([self.rendered, *linked]))
        found = map(self._found_in, range(len(self.segments) if len(self.requests) else 0))
        self.table = pl.concat([pl.DataFrame(schema=_RECORDS), *found])

    def _found_in(self, number: int) -> pl.DataFrame:
        columns, found = ("id", "status", "key_hash", "settings"), [pl.DataFrame(schema=_RECORDS)]
        for table, places in numbered(self.ledger.read(columns, segments=[self.segments[number]])):
            requests, rests = halves(ids_of(table))
            if (hit := locate(requests, self.requests)[1]).any():
                table = table.filter(hit)
                ranked = [has_status(table, "ok"), has_status(table, "failed")]
                worth = np.select(ranked, [_OK, _FAILED], _PENDING)
                values = [
                    requests[hit],
                    rests[hit],
                    np.full(len(table), number),
                    places[hit],
                    worth,
                ]
                values += [table["key_hash"], table["settings"]]
                found.append(pl.DataFrame(pa.table(values, _RECORDS.names())))
        return pl.concat(found)


def _requests_of_parts(lists: list[tuple[int, bool, str]]) -> np.ndarray:
    """The requests of the parts of split rows, which may have been asked under another key.

    Each list comes with its record's request, and whether that record has a forgotten key. An equal
    row's list counts only where the forgotten row has none of its own.
    """
    with_own = {request for request, own, _ in lists if own}
    ids = listed_ids(text for request, own, text in lists if own or request not in with_own)
    return halves(ids)[0]


class AnswerErasure:
    """What becomes of the related records: each is erased, handed to an equal row, or left."""

    def __init__(self, related: RelatedRecords, twins: pl.DataFrame) -> None:
        self._ledger, self._segments = related.ledger, related.segments
        records = _judged(related, twins)
        self._erased, self._handed = records.filter("erased"), records.filter("handed")
        self._copies = _copies(records)
        answers = records.filter(pl.col("worth") == _OK)
        self.erased = answers.filter("erased").n_unique(_ID)
        self.shared = answers.filter("shared").n_unique("request")
        unlinked = answers.filter("erased", pl.col("key_hash").is_null())
        self.unlinked = related.unlinked - len(unlinked)
        staying = np.union1d(records.filter(~pl.col("erased"))["request"], twins["request"])
        self._gone_requests = np.setdiff1d(related.requests, staying)

    def is_gone(self, ids: np.ndarray) -> np.ndarray:
        """For each id, whether it is of a request that only the forgotten rows had."""
        return locate(halves(ids)[0], self._gone_requests)[1]

    def is_erased(self, ids: np.ndarray) -> np.ndarray:
        """For each id, whether it is gone or loses a record."""
        own = pl.DataFrame(dict(zip(_ID, halves(ids), strict=True))).with_row_index()
        flags = self.is_gone(ids)
        flags[own.join(self._erased, _ID, "semi")["index"].to_numpy()] = True
        return flags

    def store_copies(self) -> None:
        """Give each id that is about to lose its answer that of an equal row."""
        if self._copies.is_empty():
            return
        file = self._ledger.paths.segment(segment_name())
        with file.replacing() as sink, GroupWriter(sink, RECORD_SCHEMA) as writer:
            for (number,), copies in self._copies.group_by("segment"):
                tables = self._ledger.read(segments=[self._segments[number]], rows=_CHUNK_ROWS)
                for table, places in numbered(tables):
                    own = copies.filter(pl.col("place").is_between(places[0], places[-1]))
                    for some in own.iter_slices(_CHUNK_ROWS):
                        records = table.take(some["place"].to_numpy() - places[0])
                        writer.write(records.set_column(0, "id", _new_ids(some)))

    def segments(self) -> list[Location]:
        """The segments that `erase_from` has to change."""
        numbers = np.union1d(self._erased["segment"], self._handed["segment"])
        return [self._segments[number] for number in numbers]

    def erase_from(self, segment: Location) -> None:
        own = pl.col("segment") == self._segments.index(segment)
        erased, handed = (each.filter(own).sort("place") for each in (self._erased, self._handed))
        if len(erased) == segment.open_parquet().metadata.num_rows:
            segment.delete()
        else:
            rewrite(segment, partial(_edited, erased["place"].to_numpy(), handed))


def _judged(related: RelatedRecords, twins: pl.DataFrame) -> pl.DataFrame:
    """The records, with the flags `erased`, `handed` to a live row, and `shared` with one."""
    worth, theirs = pl.col("worth"), pl.col("theirs")
    has_twin = pl.col("first").is_not_null()
    own = pl.col("key_hash").is_in(pl.Series(related.key_hashes).implode()).fill_null(False)
    # A row may have used an answer that names no key or, with none of its own, an equal row's.
    used = pl.col("request").is_in(pl.Series(related.rendered).implode())
    used &= pl.col("key_hash").is_null() | ~own.any().over("request")
    records = related.table.join(twins, "request", "left")
    records = records.with_columns(theirs=own | (used & ~has_twin), in_doubt=used & has_twin)
    lost, left = (worth.filter(flags).max().over("request") for flags in (theirs, ~theirs))
    handed = theirs & has_twin & (left.fill_null(-1) < lost)
    return records.with_columns(
        handed=handed, erased=theirs & ~handed, shared=handed | pl.col("in_doubt")
    )


def _copies(records: pl.DataFrame) -> pl.DataFrame:
    """The records to copy, each with the `new_rest` of the id that it is copied to."""
    worth, staying = pl.col("worth"), ~pl.col("erased")
    ids = records.group_by(_ID).agg(
        worth=worth.filter(staying).max().fill_null(_PENDING),
        loses=pl.col("erased").any(),
        count=(pl.col("rest") ^ pl.col("first").fill_null(0)).first(),
    )
    best = worth.max().over("request")
    # The highest counts fall out of use, so their answers are those to copy.
    turn = pl.int_range(pl.len()).over("request")
    donors = ids.filter(worth == best).sort("count", descending=True).with_columns(turn=turn)
    holes = ids.filter("loses", worth < best).sort("count").with_columns(turn=turn)
    holes = holes.join(donors.group_by("request").len(), "request")
    holes = holes.select("request", new_rest="rest", turn=pl.col("turn") % pl.col("len"))
    pairs = holes.join(donors, ("request", "turn")).select(*_ID, "new_rest")
    return records.filter(staying).join(pairs, _ID)


def _new_ids(copies: pl.DataFrame) -> pa.Array:
    numbers = np.column_stack([copies["request"], copies["new_rest"]]).astype("<u8")
    return pa.Array.from_buffers(pa.binary(ID_BYTES), len(copies), [None, pa.py_buffer(numbers)])


def _edited(
    erased: np.ndarray, handed: pl.DataFrame, records: pa.Table, places: np.ndarray
) -> pa.Table:
    if len(handed):
        among, found = locate(places, handed["place"].to_numpy())
        keys = pc.if_else(found, handed["heir"].gather(among).to_arrow(), records["key_hash"])
        records = records.set_column(records.column_names.index("key_hash"), "key_hash", keys)
    return records.filter(~locate(places, erased)[1])
