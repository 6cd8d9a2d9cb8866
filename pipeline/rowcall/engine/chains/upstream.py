"""The results of the job before, as an input that has every one of their rows."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from rowcall.engine.output.files import PublishedFiles
from rowcall.errors import JobError
from rowcall.inputs import REPEAT, Listing
from rowcall.inputs.column_names import ColumnRenamer
from rowcall.inputs.errors import read_errors
from rowcall.inputs.files.finding import results_in
from rowcall.inputs.files.load import results_parts
from rowcall.inputs.listing import Loaded
from rowcall.inputs.parts import EmptyPart, Part, without_bookkeeping
from rowcall.job import Job
from rowcall.job.chain import upstream_jobs
from rowcall.job.job import UPSTREAM
from rowcall.storage import Location
from rowcall.storage.layout import SAMPLE

# From best to worst. A row's `_upstream` is the worst status that it has in any earlier job.
_STATUSES = pa.array(["ok", "skipped", "pending", "failed"])


def upstream_listing(job: Job, *, sampled: bool) -> Listing | None:
    """The results of the job that `input` names, or of its sample. None if it names a table."""
    if not job.input_job:
        return None
    output = Location(upstream_jobs(job)[-1].job.output)
    return UpstreamResults(PublishedFiles(output, SAMPLE if sampled else None).folder, job)


class UpstreamResults:
    """A `Listing` of the results in a folder, as `job` reads them."""

    files_folder = None

    def __init__(self, folder: Location, job: Job) -> None:
        self.where, self._job = folder, job
        with read_errors(folder):
            self._files = results_in(folder)
        if not self._files:
            raise JobError(
                f"{job.input} has no results in {folder} yet. `rowcall run` runs the whole chain.",
                "input",
            )
        self.versions = {file.entry.name: file.entry.version for file in self._files}

    def load(self, names: Collection[str]) -> Loaded:
        files = [file for file in self._files if file.entry.name in names]
        wanted = self._job.named_columns
        parts = results_parts(files, ColumnRenamer(wanted)) if files else []
        rows = {file.entry.name: part.rows for file, part in zip(files, parts, strict=True)}
        return Loaded([_UpstreamPart(part, wanted) for part in parts], rows)

    def reads(self, file: Location) -> bool:
        return any(file == each.location for each in self._files)

    def again(self) -> UpstreamResults:
        return UpstreamResults(self.where, self._job)


class UpstreamColumns:
    """A `Listing` with no rows, by which `job` is checked before the job before it has run."""

    files_folder = None

    def __init__(self, results: pa.Schema, job: Job) -> None:
        self.where, self.versions = Location(job.input), {job.input: None}
        wanted = job.named_columns
        names = ColumnRenamer(wanted)(tuple(results.names))
        spelt = pa.schema(map(pa.Field.with_name, results, names))
        self._part = _UpstreamPart(EmptyPart(spelt), wanted)

    def load(self, names: Collection[str]) -> Loaded:
        return Loaded([self._part], dict.fromkeys(names, 0))

    def reads(self, file: Location) -> bool:
        return False

    def again(self) -> Self:
        return self


class _UpstreamPart:
    """Rows of a job's results, with `_upstream` in place of bookkeeping that nobody asks for."""

    def __init__(self, results: Part, wanted: Sequence[str]) -> None:
        self._results, self.rows = results, results.rows
        kept = without_bookkeeping(results.schema(), [*wanted, REPEAT])
        self._statuses = ["_status", UPSTREAM] if UPSTREAM in kept.names else ["_status"]
        self._kept = pa.schema(field for field in kept if field.name != UPSTREAM)

    def schema(self) -> pa.Schema:
        return self._kept.append(pa.field(UPSTREAM, pa.string()))

    def read(self, columns: Collection[str] | None) -> Iterator[pa.Table]:
        names = [name for name in self._kept.names if columns is None or name in columns]
        for table in self._results.read({*names, *self._statuses}):
            ranks = (pc.index_in(table[n].cast(pa.string()), _STATUSES) for n in self._statuses)
            worst = _STATUSES.take(pc.max_element_wise(*ranks))
            yield pa.table([*table.select(names).columns, worst], names=[*names, UPSTREAM])

    def overwritten(self) -> bool:
        return self._results.overwritten()
