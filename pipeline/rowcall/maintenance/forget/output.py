"""An output folder with all its variants, and the tables in which its rows can still be read."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence, Set
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from rowcall.engine.accumulate import Accumulated
from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.planning.job_input import JobInput
from rowcall.errors import JobError
from rowcall.inputs import Source
from rowcall.inputs.listing import Loaded
from rowcall.job import Job
from rowcall.maintenance.forget.tables import ResultsFile, ResultsFolder
from rowcall.report.snapshot import last_job
from rowcall.storage import MAIN, Location

CHUNK_ROWS = 16_384


class KeyedSource(NamedTuple):
    """Rows of the input, from wherever they were read, and the name of their key column."""

    source: Source
    key: str

    def only(self, keys: Set[str]) -> KeyedSource | None:
        """Those that have one of these keys, if any has."""
        chunks = self.source.own_rows([self.key], CHUNK_ROWS)
        flags = np.concatenate([np.empty(0, bool), *(c.has_key(self.key, keys) for c in chunks)])
        if not flags.any():
            return None
        return self._replace(source=self.source.grouped(flags.astype(np.int8) - 1))

    def key_values(self) -> set[str | None]:
        chunks = self.source.own_rows([self.key], CHUNK_ROWS)
        return {key for rows in chunks for key in rows.keys(self.key)}


class Variant(NamedTuple):
    """The job or a variant of it, with the settings of its last run."""

    published: PublishedFiles
    job: Job


class JobOutput:
    """Everything that a job and its variants have stored. Making it writes nothing."""

    def __init__(self, published: PublishedFiles, job: Job | None) -> None:
        """`job` is the job as its file has it now. Without it, the last run's settings count."""
        self.ledger, self.chosen = published.ledger, published
        if not self.ledger.paths.format.exists():
            raise JobError(f"{self.ledger.output} holds nothing to forget: no run has used it.")
        self.variants = [
            Variant(each, last_job(each)[0])
            for each in published.variants()
            if each.started.exists() or each.summary_file.exists()
        ]
        self.variants.sort(key=lambda variant: variant.published.name is not None)
        if job:
            self.variants.insert(0, Variant(PublishedFiles(self.ledger.output), job))
        if not (key := next((each.job.key for each in self.variants if each.job.key), None)):
            raise JobError(
                "The job has no `key`, by which rows are forgotten. Add one to the job file, "
                "such as `key: ticket_id`. That asks nothing again."
            )
        self.key = key

    @cached_property
    def folders(self) -> list[ResultsFolder]:
        """Every place that tables may have been published to."""
        folders = []
        for published in self.chosen.variants():
            jobs = [each.job for each in self.variants if each.published.name == published.name]
            places = [published]
            with suppress(JobError):  # a variant has that name, and is listed as such
                places.append(published.partial())
            for place in places:
                concluded = (place.summary_file.read_json() or {}).get("job")
                own = [Job.from_stored(concluded), *jobs] if concluded else jobs
                folders.append(ResultsFolder(place, self.key, own))
        return folders

    @cached_property
    def inputs(self) -> dict[str, KeyedSource | None]:
        """Each input that the job or a variant has, as it is now, or None if it cannot be read."""
        found: dict[str, KeyedSource | None] = {}
        for published, job in self.variants:
            if not found.setdefault(name := _input_name(job), None):
                alone = job.model_copy(update={"accumulate": False, "partition_by": []})
                with suppress(JobError):
                    found[name] = self._keyed(JobInput(alone, published).source.repeated(1), [job])
        return found

    @cached_property
    def accumulated(self) -> dict[str, KeyedSource]:
        """By variant, the rows that `accumulate` has kept."""
        found = {}
        for name in sorted(Accumulated.names(self.ledger)):
            source = Source(Accumulated(self.ledger, name, self.key, ()).listing())
            jobs = [each.job for each in self.variants if each.published.variant in (name, MAIN)]
            if rows := self._keyed(source, jobs[::-1]):
                found[name] = rows
        return found

    @cached_property
    def published(self) -> dict[Location, KeyedSource]:
        """By folder, the input's rows as its results keep them."""
        found = {}
        for folder in self.folders:
            where, files = folder.published.folder, list(folder.results().values())
            if files and (key := files[0].key):
                with suppress(JobError):  # a killed run has left files whose types do not mix
                    found[where] = KeyedSource(Source(_ResultsListing(where, files)), key)
        return found

    def all_rows(self) -> list[KeyedSource]:
        inputs = filter(None, self.inputs.values())
        return [*inputs, *self.accumulated.values(), *self.published.values()]

    def live_rows(self) -> Iterator[KeyedSource]:
        """The rows that the next runs would read. For an input that is gone, its last results."""
        yield from filter(None, self.inputs.values())
        yield from self.accumulated.values()
        gone = {v.published.folder for v in self.variants if not self.inputs[_input_name(v.job)]}
        yield from (rows for folder, rows in self.published.items() if folder in gone)

    def _keyed(self, source: Source, jobs: Sequence[Job]) -> KeyedSource | None:
        keys = [self.key, *(job.key for job in jobs)]
        key = next((key for key in keys if key in source.schema.names), None)
        return KeyedSource(source, key) if key else None


def _input_name(job: Job) -> str:
    return f"{job.input} {job.read.model_dump_json()}"


class _ResultsListing:
    """A `Listing` of the files of some results, which are always read together."""

    files_folder = None

    def __init__(self, where: Location, files: list[ResultsFile]) -> None:
        self.where, self._files = where, files
        self.versions = dict.fromkeys(each.file.url for each in files)

    def load(self, names: Collection[str]) -> Loaded:
        return Loaded([*self._files], {each.file.url: each.rows for each in self._files})

    def reads(self, file: Location) -> bool:
        return file.url in self.versions

    def again(self) -> Self:
        return self
