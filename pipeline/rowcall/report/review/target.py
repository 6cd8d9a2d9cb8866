"""Where decisions are saved, also for a job that names no `corrections` file or no `key`."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from rowcall.engine.corrections import Corrections, CorrectionsFile
from rowcall.engine.output.files import PublishedFiles
from rowcall.errors import JobError
from rowcall.job import Job, JobFile
from rowcall.report.review.table import ReviewTable
from rowcall.storage import Location


@dataclass(frozen=True)
class Target:
    """A job with a `key` and `corrections` filled in, and their file if it can be written."""

    job: Job
    file: CorrectionsFile | None
    advice: str | None = None  # what the person has to do before decisions reach the results


def job_to_review(published: PublishedFiles, job_file: Path | None) -> Job:
    """The job as it ran, with any `key` and `corrections` that its file has gained since."""
    job = Job.from_stored(published.summary().job | {"output": published.ledger.output.url})
    now = JobFile(job_file).job() if job_file else job
    return job.model_copy(
        update={"key": now.key or job.key, "corrections": now.corrections or job.corrections}
    )


def target_of(table: ReviewTable, default_file: Location, job_file: Path | None) -> Target:
    """Choose the settings that the table's job lacks."""
    named = table.job
    if not table.editors:
        return Target(named, None, "Vectors cannot be corrected, so you can only read the rows.")
    job = named.model_copy(update={"corrections": named.corrections or default_file.url})
    if not job.key:
        job = job.model_copy(update={"key": _key_for(job, table.cells.whole)})
    if table.unseen or job.key not in table.cells.whole.column_names:
        why = table.unseen or (
            "A decision needs a column that tells the rows apart. Add one to the input, name it in "
            "the job, as in `key: id`, and run the job again. Answered rows cost nothing."
        )
        return Target(job.model_copy(update={"corrections": None}), None, _read_only(why))
    try:
        file = CorrectionsFile(job)
    except JobError as error:
        return Target(job, None, _read_only(str(error)))
    if job.corrections != default_file.url and default_file.is_file():
        earlier = f"Earlier decisions are in {default_file}, which the job does not read."
        return Target(job, file, f"{earlier} Move it, or its rows, to {job.corrections}.")
    lines = []
    if not named.key:
        lines.append(f"key: {json.dumps(job.key, ensure_ascii=False)}")
    if not named.corrections:
        path = default_file.url
        if job_file and not default_file.remote:
            path = os.path.relpath(default_file.path, job_file.parent)
        lines.append(f"corrections: {json.dumps(path, ensure_ascii=False)}")
    advice = (
        f"Decisions are saved to {job.corrections}. To get them into the results, add this to "
        f"{job_file or 'the job'} and run it again:"
    )
    return Target(job, file, "\n".join([advice, *lines]) if lines else None)


def _read_only(why: str) -> str:
    return f"You can read these rows, but not correct them. {why}"


def _key_for(job: Job, cells: pa.Table) -> str | None:
    """A column to store decisions under. If the file has some already, it is the one they have."""
    first = None
    for name in _unique_columns(cells, job):
        first = first or name
        with suppress(JobError):
            Corrections.read(job.model_copy(update={"key": name}))
            return name
    return first


def _unique_columns(cells: pa.Table, job: Job) -> Iterator[str]:
    """The columns that tell all rows apart. Those named like an id come first."""
    rows = len(cells) // (job.repeat or 1)
    kinds = (pa.types.is_integer, pa.types.is_string, pa.types.is_large_string)
    for field in sorted(cells.schema, key=lambda f: not f.name.lower().endswith(("id", "key"))):
        usable = field.name not in job.answer_columns and any(each(field.type) for each in kinds)
        if usable and pc.count_distinct(cells[field.name]).as_py() == rows:
            yield field.name
