"""Compact the ledger, and drop the answers that no current row uses."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.output.map_folder import is_of_ended_map
from rowcall.engine.partitions.ids import published_ids
from rowcall.engine.planning.ids import RowRenderer
from rowcall.engine.planning.job_input import JobInput
from rowcall.errors import JobError, Paused
from rowcall.job import Job
from rowcall.report.snapshot import is_behind, last_job
from rowcall.runner import outstanding, strategy_for
from rowcall.storage import (
    ID,
    Ledger,
    Location,
    locate,
    lock_output,
    seal_leftovers,
)
from rowcall.storage.merge import SEGMENT_BYTES, in_groups, merge, segment_sizes
from rowcall.storage.records import has_status, ids_of


class Size(NamedTuple):
    segments: int
    bytes: int


class Cleaned(NamedTuple):
    before: Size
    after: Size
    dropped: int  # paid answers


@dataclass
class Unused:
    """What is in the ledger and of no use. The default is nothing."""

    answers: int = 0  # those that were paid for
    segments: set[Location] = field(default_factory=set)  # with any such record
    used: np.ndarray | None = None  # the other ids, sorted


async def count_unused(ledger: Ledger, also: Sequence[Job] = ()) -> int:
    """The paid answers that no current row uses, of any variant or of the jobs in `also`."""
    async with _locked_and_whole(ledger):
        return (await asyncio.to_thread(_survey, ledger, also)).answers


async def clean(
    ledger: Ledger, *, unused: bool = False, also: Sequence[Job] = (), most: int | None = None
) -> Cleaned:
    """Merge small segments. With `unused`, drop those answers, but refuse past `most` of them."""
    async with _locked_and_whole(ledger) as losses:
        found = await asyncio.to_thread(_survey, ledger, also) if unused else Unused()
        if most is not None and found.answers > most:
            raise JobError(f"Now {found.answers:,} answers are unused. Nothing was dropped.")
        before = segment_sizes(ledger)
        for group in _groups(before, found.segments):
            if losses:
                raise JobError(f"{losses[0]} Nothing is lost: clean it again.")
            await asyncio.to_thread(merge, ledger, group, found.used)
        if found.used is not None:
            await asyncio.to_thread(_drop_steps, ledger, found.used)
        was, now = (Size(len(each), sum(each.values())) for each in (before, segment_sizes(ledger)))
        return Cleaned(was, now, found.answers)


@asynccontextmanager
async def _locked_and_whole(ledger: Ledger) -> AsyncIterator[list[Paused]]:
    """Lock a ledger that has all its records. The list tells whether the lock was lost."""
    if not ledger.paths.root.is_folder():
        raise JobError(f"{ledger.output} has no ledger yet. `rowcall run` starts one.")
    losses: list[Paused] = []
    try:
        async with lock_output(ledger, losses.append):
            ledger.open()
            if work := outstanding(ledger):
                raise JobError(
                    f"{work[0].noun.capitalize()} of the last run are still out. "
                    "Collect them first, with `rowcall run` or `rowcall cancel`."
                )
            await asyncio.to_thread(seal_leftovers, ledger)
            yield losses
    except OSError as error:
        raise JobError(
            f"Cannot clean {ledger.paths.root}: {error}. No answer in use is lost."
        ) from error


def _groups(sizes: dict[Location, int], dirty: set[Location]) -> list[list[Location]]:
    """The segments to rewrite, in groups that each become one."""
    chosen = {s: size for s, size in sizes.items() if s in dirty or size < SEGMENT_BYTES // 2}
    return [group for group in in_groups(chosen) if len(group) > 1 or group[0] in dirty]


def _drop_steps(ledger: Ledger, used: np.ndarray) -> None:
    for file in ledger.paths.steps.files():
        steps = file.open_parquet().read()
        if len(kept := steps.filter(_among(steps, used))):
            file.write_table(kept)
        else:
            file.delete()


def _among(records: pa.Table, used: np.ndarray) -> np.ndarray:
    return locate(ids_of(records), used)[1]


def _survey(ledger: Ledger, also: Sequence[Job]) -> Unused:
    used = np.empty(0, ID)
    for ids in _ids_in_use(ledger, also):
        used = np.union1d(used, ids)
    answered, sent, segments = [np.empty(0, ID)], [np.empty(0, ID)], set()
    for segment in ledger.segments():
        for records in ledger.read(("id", "status", "attempts"), segments=[segment]):
            if (unused := ~_among(records, used)).any():
                segments.add(segment)
                ids = ids_of(records)
                answered.append(ids[unused & has_status(records, "ok")])
                sent.append(ids[unused & (records["attempts"].to_numpy() > 0)])
    paid = np.intersect1d(np.concatenate(answered), np.concatenate(sent))  # some took no request
    return Unused(len(paid), segments, used)


def _ids_in_use(ledger: Ledger, also: Sequence[Job]) -> Iterator[np.ndarray]:
    """The ids of each variant's results, and those that its next run would look for."""
    main = PublishedFiles(ledger.output)
    for published in main.variants():
        if published.name and published.ids.is_file() and not published.summary_file.is_file():
            continue  # its folder was deleted
        try:
            yield from _ids_of_variant(published)
        except JobError as error:
            remedy = f"Restore it, or delete {published.folder}." if published.name else ""
            raise JobError(
                f"Cannot tell which answers {published.folder} uses, so none were dropped. "
                f"{error} {remedy}".rstrip()
            ) from error
    for job in also:
        yield from _ids_of_input(job, main)


def _ids_of_variant(published: PublishedFiles) -> Iterator[np.ndarray]:
    job, _ = last_job(published)
    strategy = strategy_for(job, published)
    if not is_of_ended_map(job.input):
        yield from _ids_of_input(job, published)
    elif published.ids.is_file() and not is_behind(published):
        yield from strategy.sampled_ids(None)
    else:  # a map's rows are gone, so the ids of its results must be all those that it uses
        raise JobError("Its last `rowcall.map` did not end. Call it again first.")
    if published.ids.is_file():
        yield from strategy.stored_ids(published_ids(published))
        if published.summary_file.is_file():  # a killed run may have had other settings
            concluded = Job.from_stored(published.summary().job)
            yield from strategy_for(concluded, published).stored_ids(published_ids(published))


def _ids_of_input(job: Job, published: PublishedFiles) -> Iterator[np.ndarray]:
    """The ids that the whole input uses now, even if the variant is only a sample of it."""
    job_input, strategy = JobInput(job, published).accumulated(), strategy_for(job, published)
    strategy.recall(job_input.renderer, published.ledger)
    yield from strategy.stored_ids(job_input.renderer.ids())
    if job.partition_by:  # without it, equal rows would be counted afresh, from 0
        in_order = RowRenderer(job_input.renderer.id_spec, job_input.source, published.ledger)
        yield from strategy.stored_ids(in_order.ids())
    yield from strategy.sampled_ids(job_input)
    if job.where is not None:  # a row that is skipped today keeps its answer for another `where`
        yield from _ids_of_input(job.model_copy(update={"where": None}), published)
