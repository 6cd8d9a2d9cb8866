"""The records of an output folder, which are only added to. `layout` describes its files."""

from __future__ import annotations

import errno
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from rowcall.errors import JobError, Paused, ReasonCode
from rowcall.storage.code import COLUMNS, CodeDigest, CodeFilter
from rowcall.storage.faults import StoreError, may_pass
from rowcall.storage.file_info import FileInfo
from rowcall.storage.id_index import IdIndex
from rowcall.storage.layout import LedgerPaths
from rowcall.storage.location import Location
from rowcall.storage.overlap import map_at
from rowcall.storage.parquet import open_parquet, read_parquet
from rowcall.storage.records import (
    ID,
    RECORD_SCHEMA,
    UNNUMBERED,
    LatestRuns,
    from_lines,
    ids_of,
    locate,
)
from rowcall.storage.steps import STEP_COLUMNS, final_records, still_needed
from rowcall.storage.tables import conform, heavy_row_bytes, regroup, row_groups

FORMAT_VERSION = 2


class Ledger:
    """All records of an output folder, in segments that are never changed."""

    def __init__(self, output: Location, code: CodeDigest | None = None) -> None:
        self.output, self.paths = output, LedgerPaths(output)
        self.code = code or CodeDigest()  # under which `read_current` judges the records
        self._hidden: set[str] = set()  # the versions of the segments that `focus` leaves out
        self.kept_ids = np.empty(0, ID)  # sorted; those whose records that code does not judge
        self._infos: dict[Location, FileInfo] = {}  # from the latest listing of the segments

    def open(self) -> None:
        """Start a ledger, or check that this release can read the one that is there."""
        marker = self.paths.format
        found = marker.read_json()
        # Older files are read as they are. The new number keeps an older release out.
        if found is None or found["version"] < FORMAT_VERSION:
            marker.write_json({"version": FORMAT_VERSION})
        elif found["version"] > FORMAT_VERSION:
            raise JobError(
                f"{self.output} was written by a newer rowcall (format {found['version']}). "
                "Upgrade rowcall to use it.",
                "output",
            )

    def next_run_number(self) -> int:
        """Count a new run. Numbers order runs, as clocks cannot. The folder must be locked."""
        number: int = (self.paths.run_counter.read_json() or UNNUMBERED) + 1
        self.paths.run_counter.write_json(number)
        return number

    def seal(self, name: str, lines: Iterable[bytes]) -> None:
        """Turn journal lines into a segment. A record sealed twice still counts once."""
        self.add(name, from_lines(lines))

    def add(self, name: str, records: pa.Table) -> None:
        """Write a segment. The steps of unfinished rows go to a file of their own."""
        if records["step"].null_count < len(records):
            steps = records.filter(records["step"].is_valid()).select(STEP_COLUMNS)
            if len(needed := still_needed(steps, LatestRuns([final_records(records)]))):
                (self.paths.steps / f"{name}.parquet").write_table(needed)
            records = conform(records.drop_columns("step"), RECORD_SCHEMA)
        if len(records):
            self.paths.segment(name).write_table(records)

    def prune_steps(self) -> None:
        """Drop the steps of rows that have become final. Call it only while holding the folder."""
        if not (files := list(self.paths.steps.files())):
            return
        ids = [ids_of(table) for table in self.read(["id"], segments=files)]
        begun = np.unique(np.concatenate(ids))
        final = LatestRuns(
            final_records(table.filter(locate(ids_of(table), begun)[1]))
            for table in self.read(("id", "status", "replaces", "kind"))
        )
        for file in files:
            steps = pa.concat_tables(self.read(STEP_COLUMNS, segments=[file]))
            if not len(needed := still_needed(steps, final)):
                file.delete()
            elif len(needed) < len(steps):
                file.write_table(needed)

    def adopt_code(self) -> None:
        """Take the validators in force to be those that passed the answers of release 0.1."""
        adopted = self.paths.adopted_code.read_json() or []
        self.paths.adopted_code.write_json(list({*adopted, self.code.validators}))

    def segments(self) -> list[Location]:
        return [file for name, file in self.segment_versions().items() if name not in self._hidden]

    def segment_versions(self) -> dict[str, Location]:
        """All segments, each by a name that always stands for the same records."""
        self._infos = files = self.paths.segments.files()
        return {f"{file.name} {info.size}": file for file, info in files.items()}

    def focus(self, ids: np.ndarray | None) -> None:
        """From now on, read only the segments that may hold these ids. With None, read all."""
        self._hidden = set()
        if ids is not None:
            index = IdIndex(self.paths.segment_index)
            self._hidden = index.members - index.holders(ids)

    def widen(self, ids: np.ndarray) -> None:
        """Add these ids to those of `focus`."""
        if self._hidden:
            self._hidden -= IdIndex(self.paths.segment_index).holders(ids)

    def index_segments(self) -> None:
        """Bring the index that `focus` uses up to date. Call it only while holding the folder."""
        segments = self.segment_versions()
        IdIndex(self.paths.segment_index).update(segments, lambda name: self.ids_in(segments[name]))

    def ids_in(self, segment: Location) -> np.ndarray:
        return np.concatenate(
            [np.empty(0, ID), *map(ids_of, self.read(["id"], segments=[segment]))]
        )

    def record_bytes(self) -> float:
        """The mean size of a record where they are heaviest."""
        groups = []
        for segment, source in self._opened(None):
            with _reading(segment):
                groups += row_groups(open_parquet(source))
        return heavy_row_bytes(groups)

    def read(
        self,
        columns: Sequence[str] = RECORD_SCHEMA.names,
        *,
        rows: int = 65_536,
        segments: Iterable[Location] | None = None,
    ) -> Iterator[pa.Table]:
        """The records of the given segments, or of all, in tables of at most `rows` rows."""
        schema = pa.schema(map(RECORD_SCHEMA.field, columns))

        def tables() -> Iterator[pa.Table]:
            for segment, source in self._opened(segments):
                with _reading(segment):
                    for table in read_parquet(source, columns):
                        yield conform(table, schema)

        return regroup(tables(), rows)

    def _opened(
        self, segments: Iterable[Location] | None
    ) -> Iterator[tuple[Location, pa.NativeFile]]:
        """Open the given segments, or all, in turn. Those in a store are fetched ahead."""
        infos: dict[Location, FileInfo] = {}
        if segments is None:
            segments = self.segments()
            infos = self._infos

        def opened(segment: Location) -> tuple[Location, pa.NativeFile]:
            with _reading(segment):
                return segment, segment.open(infos.get(segment))

        return map_at(self.output, opened, segments)

    def read_current(
        self, columns: Sequence[str] = RECORD_SCHEMA.names, *, rows: int = 65_536
    ) -> Iterator[pa.Table]:
        """As `read`, with each record's status as it stands under the code in force."""
        if not any(self.code):
            return self.read(columns, rows=rows)
        adopted = self.paths.adopted_code.read_json() or ()
        judged = CodeFilter(self.code, self.read(COLUMNS), adopted, self.kept_ids)
        tables = self.read(list(dict.fromkeys([*columns, *COLUMNS])), rows=rows)
        return (judged.revise(table).select(columns) for table in tables)


def unwritable(ledger: Ledger, error: OSError) -> Paused:
    """The pause for an output that cannot be written."""
    remedy = "Free some disk space, or check your access to it."
    if (kind := ledger.output.store_kind) and error.errno != errno.ENOSPC:
        remedy = kind.remedy_for(error)
    elif kind:
        remedy = f"Free some disk space in {ledger.paths.local}, which holds its journal."
    return Paused(
        f"Cannot write to {ledger.output}: {error.strerror or error}. {remedy}",
        ReasonCode.STORAGE,
        retryable=may_pass(error),
    )


@contextmanager
def _reading(segment: Location) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        # Going on without it would silently buy its answers again.
        remedy = "Restore it from a backup, or delete it to ask for those rows again."
        if isinstance(error, StoreError) and (kind := segment.store_kind):
            remedy = kind.remedy_for(error)
        raise Paused(
            f"Cannot read {segment}, which holds paid answers: {error}. {remedy}",
            ReasonCode.STORAGE,
            retryable=may_pass(error),
        ) from error
