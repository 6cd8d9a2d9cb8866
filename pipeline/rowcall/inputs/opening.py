"""Tell what kind of input an address stands for, and list it."""

from __future__ import annotations

from collections.abc import Iterable

from rowcall.errors import JobError
from rowcall.inputs.databases.address import database_kind
from rowcall.inputs.files.lakes import LakeTable, LakeTableFound, table_of_metadata
from rowcall.inputs.files.listing import FileListing
from rowcall.inputs.listing import Listing
from rowcall.inputs.settings import ReadSettings
from rowcall.inputs.source import Source
from rowcall.storage.location import Location


def list_input(
    where: Location,
    output: Location,
    *,
    reading: ReadSettings | None = None,
    wanted: Iterable[str] = (),
    leaving_out: Iterable[str] = (),
) -> Listing:
    """List an input, leaving out what lies in `output`. Raises JobError if there is none.

    `wanted` are the columns that the job names. They tell which row is the header and which sheet
    has the table, and a column that differs from one only in spelling takes its name.
    `leaving_out` are the job's other tables, which a folder or a glob would otherwise take in.
    One that is the whole input stays.
    """
    reading, wanted = reading or ReadSettings(), list(wanted)
    if database_kind(where.url):
        from rowcall.inputs.databases.listing import QueryListing

        return QueryListing(where.url, reading.query, wanted)
    if reading.query:
        raise JobError(
            "Only a database has a query. Remove it, or give `input` as sqlite:///tickets.db or "
            "postgresql://USER@HOST/DATABASE.",
            *("read", "query"),
        )
    if table := table_of_metadata(where):
        return _lake_listing(where, table, output, wanted)
    others = [table for table in map(Location, leaving_out) if not table.holds(where)]
    try:  # the search for files looks for a table first, so other inputs pay for no second look
        return FileListing(where, output, reading, wanted, others)
    except LakeTableFound as found:
        if (table := found.table_at(where)) is None:
            raise
    return _lake_listing(where, table, output, wanted)


def open_table(file: Location, output: Location, wanted: Iterable[str]) -> Source:
    """Open a table that goes with an input, such as its corrections or gold. Raises JobError."""
    reading = ReadSettings(units="keep", totals="keep")
    try:
        return Source(list_input(file, output, reading=reading, wanted=wanted))
    except JobError as error:
        if "`read." not in str(error):
            raise
        raise error.reworded(
            f"{error} But `read` is only for the input, so change this file."
        ) from error


def _lake_listing(
    where: Location, table: LakeTable, output: Location, wanted: list[str]
) -> Listing:
    from rowcall.inputs.lakes.listing import LakeListing

    if table.root.holds(output):
        raise JobError(
            f"It lies inside the {table.kind} table {table.root}, whose own cleaning would delete "
            "the answers. Choose a folder outside it.",
            "output",
        )
    return LakeListing(where, table, wanted)
