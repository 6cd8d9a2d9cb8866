"""Erase rows from a job's output, as `rowcall forget` does."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Mapping

import pyarrow as pa

from rowcall.api.blocking import blocking
from rowcall.api.jobs.runs import JobLike
from rowcall.api.settings import build, merged
from rowcall.engine.output.files import PublishedFiles
from rowcall.errors import JobError
from rowcall.inputs.tables.rows import key_text
from rowcall.job import Job, job_at
from rowcall.maintenance.forget import command
from rowcall.maintenance.forget.matching import keys_meeting
from rowcall.maintenance.forget.output import JobOutput
from rowcall.maintenance.forget.receipt import Receipt
from rowcall.storage import Location


async def aforget(
    job: JobLike,
    *,
    keys: Iterable[object] | None = None,
    where: str | None = None,
    name: str | None = None,
    broker: str | None = None,
) -> Receipt:
    """Erase rows, and every answer ever given to them, from a job's output and all its variants.

    It does not ask first, and cannot be undone. If it is cut short, call it again. `forget`
    blocks, and `aforget` is for async code.

    Args:
        job: A job file's path, its settings as a mapping, or its output folder.
        keys: The values of the job's `key` column. The rows may have left the input.
        where: In place of `keys`, a SQL condition on the input's or the results' columns.
        name: The variant whose answers `where` is tried on.
        broker: The URL of the Redis of a cluster run that was killed, if it needs a password.

    Returns:
        A `Receipt`, which counts what was erased and names what is left.

    Raises:
        JobError: The job has no `key`, a run holds the output, or batches are outstanding.

    Example:
        rowcall.run("job.yaml")
        receipt = rowcall.forget("job.yaml", keys=[3, 4])
        print(receipt)
    """
    if (keys is None) == (where is None):
        raise JobError("Name the rows with either `keys` or `where`.")
    published, built = await asyncio.to_thread(find_output, job, name)
    if where is None:
        chosen = _key_texts(keys)
    else:
        chosen = await asyncio.to_thread(lambda: keys_meeting(JobOutput(published, built), where))
    return await command.forget(published, built, chosen, broker)


forget = blocking(aforget)


def find_output(job: JobLike, name: str | None) -> tuple[PublishedFiles, Job | None]:
    """A job's published files, and the job itself unless only its output folder is given."""
    if isinstance(job, Job | Mapping):
        built = job if isinstance(job, Job) else build(Job, merged({}, job))
        return PublishedFiles(Location(built.output), name), built
    return PublishedFiles.find(str(job), name), job_at(str(job))


def _key_texts(keys: object) -> set[str]:
    """The keys as text. One key may stand alone, since text would be taken letter by letter."""
    values = keys if isinstance(keys, Iterable) and not isinstance(keys, str | bytes) else [keys]
    spelt = (key_text(key.as_py() if isinstance(key, pa.Scalar) else key) for key in values)
    return {key for key in spelt if key is not None}
