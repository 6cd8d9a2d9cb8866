"""A job together with its opened input."""

from __future__ import annotations

from rowcall.engine.accumulate import accumulate
from rowcall.engine.changes import MAIN
from rowcall.engine.columns import Columns
from rowcall.engine.identify import Reader, Recipe
from rowcall.engine.published import Published
from rowcall.errors import JobError
from rowcall.job import Job
from rowcall.storage import Location, Reading, Source


class Subject:
    """Making one checks the job against its input, and writes nothing."""

    def __init__(self, job: Job, published: Published, sample: int | None = None) -> None:
        self.job, self._ledger, self._sample = job, published.ledger, sample
        # A variant starts from the main job's rows, but what it adds to them is its own.
        kept = self._ledger.root / "accumulated"
        self._main, self._kept = (
            kept / f"{MAIN}.parquet",
            kept / f"{published.name or MAIN}.parquet",
        )
        source = self._open(Location(job.input), job.read, None if job.accumulate else sample)
        for file in (published.results, published.errors):
            if source.reads(file):
                raise JobError(f"It would overwrite the input {file}. Choose another.", "output")
        if job.accumulate and source.files_folder and not job.attach:
            raise JobError(
                "It keeps rows, not their files. Remove it, or name the files' folder: "
                f"attach: {{column: path, folder: {source.files_folder}}}.",
                "accumulate",
            )
        self._read(source)

    def accumulate(self, into: Location | None = None) -> None:
        """If the job accumulates, add the input to the rows kept so far, and read those."""
        if self.job.accumulate and self.job.key:
            into = into or self._kept
            earlier = self._main if self._main.exists() else self._kept
            accumulate(self.source, self.job.key, earlier, into)
            self.accumulated(into)

    def accumulated(self, file: Location | None = None) -> Subject:
        """Read the rows kept so far, if the job accumulates."""
        if self.job.accumulate:
            self._read(self._open(file or self._kept, Reading(), self._sample))
        return self

    def reopen(self) -> None:
        self._read(self.source.reopened())

    def _open(self, where: Location, reading: Reading, sample: int | None) -> Source:
        job = self.job
        named = [job.key, *(job.keep or ()), *(attach.column for attach in job.attach)]
        named += [*(job.validator_columns or ()), *sorted(job.template.variables)]
        wanted = [name for name in named if name]
        return Source(where, self._ledger.output, sample, reading=reading, wanted=wanted)

    def _read(self, source: Source) -> None:
        self.source = source
        self.reader = Reader(Recipe.of(self.job, source), source, self._ledger)
        self.reader.check(self.job)
        self.columns = Columns(self.job, source.schema, self.reader.prompted)
