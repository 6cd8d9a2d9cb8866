"""Read the saved responses that `rowcall validate` checks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rowcall.engine.output.files import PublishedFiles
from rowcall.errors import JobError, suggest
from rowcall.inputs import open_table
from rowcall.job import Job
from rowcall.report.snapshot import warn_if_behind
from rowcall.report.tables import kept_columns, keys_of, read_by_partition
from rowcall.storage import Location

_CHUNK_ROWS = 8192

# What names a row, and its response.
_Responses = Iterator[tuple[dict[str, Any], Any]]


def saved_responses(published: PublishedFiles, file: str | None, column: str) -> _Responses:
    """The cells of a column of a file, or by default of the results."""
    if file:
        return _in_file(Location.of(file), published, column)
    warn_if_behind(published)
    if published.results.partitioned:
        return _in_partitions(published, column)
    return _in_file(published.results.location, published, column)


def _in_file(file: Location, published: PublishedFiles, column: str) -> _Responses:
    source = open_table(file, published.ledger.paths.root, [])
    _require(column, source.schema.names)
    tables = source.chunks([column], _CHUNK_ROWS)
    for index, text in enumerate(text for table in tables for text in table[column].to_pylist()):
        yield {"index": index}, text


def _in_partitions(published: PublishedFiles, column: str) -> _Responses:
    names, job = published.results.schema().names, Job.from_stored(published.summary().job)
    _require(column, names)
    key_column = kept_columns(names, job.answer_columns)[str(job.key)]
    for partition, table in read_by_partition(published.results, ["_index", key_column, column]):
        cells = table["_index"].to_pylist(), keys_of(table, key_column), table[column].to_pylist()
        for index, key, text in zip(*cells, strict=True):
            yield {"index": index, "key": key, "partition": partition}, text


def _require(column: str, names: list[str]) -> None:
    if column not in names:
        raise JobError(f"--column: The table has no column '{column}'. {suggest(column, names)}")
