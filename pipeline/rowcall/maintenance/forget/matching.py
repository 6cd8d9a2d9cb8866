"""The keys of the rows that `forget --where` stands for."""

from __future__ import annotations

from collections.abc import Iterator

from rowcall.inputs import Condition
from rowcall.maintenance.forget.output import CHUNK_ROWS, JobOutput, KeyedSource
from rowcall.maintenance.forget.rewriting import places_where
from rowcall.maintenance.forget.tables import ResultsFile
from rowcall.report.tables import keys_of
from rowcall.storage.published import read_partition


def keys_meeting(output: JobOutput, where: str) -> set[str]:
    """The keys of the rows that meet a condition. Raises JobError if it is wrong.

    One that names only the input's columns is tried on every table that has them, so that it finds
    rows which have left the results. Answers differ among variants, so any other is tried on the
    chosen results alone.
    """
    condition = Condition(where)
    named = set(condition.columns)
    folders = (each for each in output.folders if each.published.folder == output.chosen.folder)
    results = [file for folder in folders for file in folder.results().values()]
    own_columns = {
        name for file in results for name in file.stored.names if name not in file.schema().names
    }
    if named.isdisjoint(own_columns):
        tables = [rows for rows in output.all_rows() if named <= set(rows.source.schema.names)]
        if tables:
            return {key for rows in tables for key in _in_rows(rows, condition)}
    if not results:
        raise output.chosen.no_results()
    return {key for file in results for key in _in_results(file, condition)}


def _in_rows(rows: KeyedSource, condition: Condition) -> Iterator[str]:
    source, key = rows
    for table in source.chunks(list({key, *condition.columns}), CHUNK_ROWS):
        keys = keys_of(table.filter(condition.flags(table)), key)
        yield from (each for each in keys if each is not None)


def _in_results(file: ResultsFile, condition: Condition) -> Iterator[str]:
    columns = condition.check(file.stored)
    tables = read_partition(file.file.open(), list({"_index", *columns}))
    return file.keys_at(places_where(tables, condition.flags))
