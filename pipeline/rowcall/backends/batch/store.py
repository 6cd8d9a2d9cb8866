"""The files that remember each batch, from before it is bought until it is in the ledger."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rowcall.engine.row import Row, rows_from_table, rows_to_table
from rowcall.storage import Ledger, Location, conform, ids_from_hex

_STATE = pa.schema(
    {
        "troubles": pa.int32(),
        "alone": pa.bool_(),
        "request": pa.string(),
        "reserved": pa.int64(),
        "wanted": pa.list_(pa.string()),
        "replies": pa.list_(pa.large_binary()),
    }
)


class BatchRow(NamedTuple):
    """A row, with its part in a batch."""

    row: Row
    troubles: int = 0  # consecutive rounds in which it met a transient failure
    alone: bool = False  # it can no longer share a request with other rows
    request: str | None = None  # the id of the first row of its group
    reserved: int = 0  # of the budget; the first row of a group holds it all
    wanted: Sequence[str] | None = None  # the steps that its lines stand for
    replies: Sequence[bytes | None] | None = None  # see `released`


@dataclass
class SubmittedBatch:
    """One batch: the intent to buy it, and all that is needed to collect it under another job."""

    name: str
    variant: str  # only its runs collect or cancel the batch
    job: dict[str, Any]  # without its secrets
    settings: str
    account: str | None  # the name of the budget's file
    size: int  # in requests
    tokens: int
    upload: str | None
    # The provider's newest batch just before this one, which bounds the search for a lost one.
    after_id: str | None
    after_time: float
    id: str | None = None  # without it, the batch may or may not have been created
    cancelled: bool = False  # by us
    login: str | None = None  # a digest of the key and project under which it was submitted
    route: int = 0  # which of the job's models it asks
    code: Sequence[str | None] = ()  # the job's CodeDigest


def line_name(batch_name: str, row: Row, number: int) -> str:
    """The name of one of a row's lines. It names the batch too, so that one can be recognised."""
    return f"{batch_name}-{row.id}-{number}" if number else f"{batch_name}-{row.id}"


class BatchStore:
    """The stored batches of one variant, or with None those of all."""

    def __init__(self, ledger: Ledger, variant: str | None = None) -> None:
        self._folder = ledger.paths.batches
        self._prefix = f"{variant}@" if variant else ""  # no variant's name has an @

    def file(self, submitted: SubmittedBatch, suffix: str = "json") -> Location:
        return self._folder / f"{submitted.variant}@{submitted.name}.{suffix}"

    def files(self) -> list[Location]:
        return [file for file in self._folder.files() if file.name.startswith(self._prefix)]

    def outstanding(self) -> list[SubmittedBatch]:
        files = [file for file in self.files() if file.name.endswith(".json")]
        return [SubmittedBatch(**stored) for file in files if (stored := file.read_json())]

    def open(self, submitted: SubmittedBatch, chunks: Iterable[list[BatchRow]]) -> None:
        """Store a new batch. Its rows come first, so that it never exists without them."""
        tables = map(_table, chunks)
        first = next(tables)
        with (
            self.file(submitted, "parquet").replacing() as sink,
            pq.ParquetWriter(sink, first.schema, compression="zstd") as writer,
        ):
            for table in chain([first], tables):
                writer.write_table(table)
        self.save(submitted)

    def save(self, submitted: SubmittedBatch) -> None:
        self.file(submitted).write_json(asdict(submitted))

    def rows(self, submitted: SubmittedBatch) -> Iterator[list[BatchRow]]:
        """A batch's rows, in the same chunks every time."""
        return read_rows(self.file(submitted, "parquet"))

    def row_ids(self) -> np.ndarray:
        """The ids of the rows in all its outstanding batches."""
        files = (self.file(submitted, "parquet") for submitted in self.outstanding())
        columns = (file.open_parquet().read(["id"])["id"].to_pylist() for file in files)
        return ids_from_hex(chain.from_iterable(columns))

    def close(self, submitted: SubmittedBatch) -> None:
        self.file(submitted).delete()
        self.file(submitted, "parquet").delete()

    def sweep(self) -> None:
        """With no batch outstanding, remove whatever else is here."""
        for file in self.files():
            file.delete()


def read_rows(file: Location) -> Iterator[list[BatchRow]]:
    parquet = file.open_parquet()
    for group in range(parquet.num_row_groups):
        table = parquet.read_row_group(group, use_threads=False)
        state = (column.to_pylist() for column in conform(table, _STATE).columns)
        yield list(map(BatchRow, rows_from_table(table), *state))


def _table(chunk: list[BatchRow]) -> pa.Table:
    rows, *state = zip(*chunk, strict=True)
    # Attached bytes have been sent, and reading the reply does not need them.
    table = rows_to_table(
        [row._replace(files=[f._replace(data=None) for f in row.files]) for row in rows]
    )
    for column, values in zip(_STATE, state, strict=True):
        table = table.append_column(column, pa.array(values, column.type))
    return table
