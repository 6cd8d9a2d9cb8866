"""The files of one job or variant, and what its latest run noted there."""

from __future__ import annotations

import os
import re
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from pydantic import BaseModel

from rowcall.engine.output.summary import Summary
from rowcall.errors import JobError, ReasonCode
from rowcall.job import Job, job_at
from rowcall.storage import MAIN, Busy, CodeDigest, Ledger, Location, PublishedTable
from rowcall.storage.file_info import FileInfo
from rowcall.storage.layout import PARTIAL, RUN_LOG, LedgerPaths, OutputPaths
from rowcall.storage.overlap import together
from rowcall.storage.versions import version_of

_VARIANT_NAME = re.compile(r"[^\W_][\w.-]{0,99}(?<!\.parquet)(?<!\.json)(?<!\.html)")


class RunStart(BaseModel):
    """What a variant's latest run set out to do, which may differ from its job file."""

    job: dict[str, Any]
    sample: int | None
    pid: int
    at: datetime
    number: int = 0  # of the run, among all that have used this output
    code: CodeDigest = CodeDigest()
    overridden: list[str] = []  # the settings that were given with the run, as by --set


class Refusal(BaseModel):
    """Why a variant's latest run did not start."""

    reason: str
    reason_code: ReasonCode = ReasonCode.OTHER
    retryable: bool = False


class PublishedFiles(OutputPaths):
    """The results of a job, or of its variant `name`, with the ledger that they come from."""

    def __init__(self, output: Location, name: str | None = None) -> None:
        if name and (name == RUN_LOG or not _VARIANT_NAME.fullmatch(name)):
            raise JobError(
                f"--as {name}: Use letters, digits, '.', '-' and '_', as in `shorter-v2`."
            )
        super().__init__(output, name)
        self.ledger = Ledger(output)
        taken = [table.folder for table in OutputPaths(output).own_tables]
        if self.folder in taken and not self.asked.is_file():  # release 0.1 allowed these
            raise JobError(f"--as {name}: That folder is for a partitioned table. Choose another.")

    @classmethod
    def find(cls, path: str, name: str | None = None) -> PublishedFiles:
        """Find them from a job file, an output folder or a variant's folder."""
        if job := job_at(path):
            return cls(Location(job.output), name)
        folder = Location.of(path)
        if LedgerPaths(folder).root.is_folder():
            return cls(folder, name)
        above = Location(folder.url.rpartition("/")[0])
        if (
            name is None
            and OutputPaths(folder).summary_file.is_file()
            and LedgerPaths(above).root.is_folder()
        ):
            return cls(above, folder.name)
        raise JobError(f"{path} is not a job's output. Give the job file, or its `output` folder.")

    @property
    def tables(self) -> list[PublishedTable]:
        """Every table that runs may have published here."""
        return [*self.own_tables, *map(self.exploded, self.exploded_fields())]

    def exploded_fields(self) -> list[str]:
        return list(self.exploded_names.read_json() or ())

    @contextmanager
    def exploding(self, fields: Sequence[str]) -> Iterator[None]:
        """Note these fields' tables before they are placed, and drop others once they are gone.

        So whenever the process dies, `tables` has every file that holds a row's data.
        """
        before = self.exploded_fields()
        if (both := list(dict.fromkeys([*before, *fields]))) != before:
            self.exploded_names.write_json(both)
        yield
        if len(fields) < len(both):
            self.exploded_names.write_json(list(fields))

    def variants(self) -> list[PublishedFiles]:
        """Every variant that has been run on this ledger, and the main job if it has."""
        names = [file.name.removesuffix(".json") for file in self.ledger.paths.asked.files()]
        return [PublishedFiles(self.ledger.output, None if n == MAIN else n) for n in names]

    def partial(self, folder: Location | None = None) -> PublishedFiles:
        """The place for a snapshot's or an unfinished run's results, so that these are kept."""
        partial = PublishedFiles(folder or self.folder, PARTIAL)
        if partial.asked.is_file():
            raise JobError(
                f"Unfinished results would overwrite the variant in {partial.folder}. "
                f"Run that variant under another name, and delete {partial.asked}."
            )
        partial.ledger, partial.keys = self.ledger, partial.folder / ".keys.parquet"
        partial.exploded_names = partial.folder / ".exploded.json"
        return partial

    def delete(self) -> None:
        self.summary_file.delete()
        self.keys.delete()
        for table in self.tables:
            table.delete()
        self.exploded_names.delete()

    def table_versions(self) -> dict[Location, str]:
        """Each file of the tables, with its version."""

        def single(file: Location) -> dict[Location, FileInfo]:
            return {file: file.info()}

        def partitions(table: PublishedTable) -> dict[Location, FileInfo]:
            return {f: i for f, i in table.folder.files(recursive=True).items() if table.holds(f)}

        tables = self.tables
        looks = [partial(single, file) for file in (self.keys, *(t.file for t in tables))]
        looks += [partial(partitions, table) for table in tables]
        found = ChainMap(*together(self.folder, *looks))
        return {file: version_of(info) for file, info in found.items() if info.is_file}

    def path_of(self, file: Location) -> str:
        """A name for the file that stays when the output is moved."""
        return file.url.removeprefix(f"{self.ledger.output}/")

    def last_start(self) -> RunStart | None:
        stored = self.started.read_json()
        return RunStart.model_validate(stored) if stored else None

    def note_start(
        self, job: Job, sample: int | None, number: int, overridden: Sequence[str] = ()
    ) -> None:
        """Store what this run sets out to do, for `status` and for the next run."""
        now, code = datetime.now(UTC), self.ledger.code
        start = RunStart(
            job=job.public(), sample=sample, pid=os.getpid(), at=now, number=number, code=code
        )
        start.overridden = sorted(set(overridden))
        self.started.write_json(start.model_dump(mode="json"))
        self.refusal.delete()
        if not self.summary_file.is_file():  # or `clean` would take this run for a deleted one
            self.ids.delete()

    @contextmanager
    def noting_refusal(self) -> Iterator[None]:
        """Keep the reason for which a run was refused, so that `status` does not hide it."""
        try:
            yield
        except JobError as error:
            with suppress(OSError):
                if not isinstance(error, Busy) and self.summary_file.is_file():
                    refusal = Refusal(
                        reason=str(error), reason_code=error.reason_code, retryable=error.retryable
                    )
                    self.refusal.write_json(refusal.model_dump(mode="json"))
            raise

    def last_refusal(self) -> Refusal | None:
        stored = self.refusal.read_json()
        if isinstance(stored, str):  # as release 0.1 wrote it
            return Refusal(reason=stored)
        return Refusal.model_validate(stored) if stored else None

    def summary(self) -> Summary:
        """The summary of the last run that ended."""
        if (stored := self.summary_file.read_json()) is None:
            raise self.no_results()
        return Summary.model_validate(stored)

    def no_results(self) -> JobError:
        """The error for results that were never written, which points to any that were."""
        flags = [
            f"--as {each.name}" for each in self.variants() if each.name not in (None, self.name)
        ]
        remedy = "`rowcall run` writes them."
        if flags:
            remedy = f"For those that it has, add {' or '.join(flags)}."
        return JobError(f"{self.folder} has no results yet. {remedy}")
