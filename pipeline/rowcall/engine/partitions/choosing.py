"""Choose the partitions that a run reads, and hide the ledger's segments that they do not use."""

from __future__ import annotations

import numpy as np

from rowcall.engine.context import RunContext
from rowcall.engine.corrections.publishing import touched_partitions
from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.partitions.attached import AttachedFiles
from rowcall.engine.partitions.stale import stale_partitions
from rowcall.engine.planning.job_input import JobInput
from rowcall.engine.planning.retry import Retry
from rowcall.engine.strategy import Strategy
from rowcall.storage import ID


def choose_scope(
    job_input: JobInput,
    published: PublishedFiles,
    strategy: Strategy,
    context: RunContext,
    retry: Retry | None,
) -> None:
    """Add to the partitions that are changed or due all others that this run needs."""
    if not job_input.scope.untouched:
        return
    outstanding = filter(None, (each.outstanding(context.ledger) for each in context.backends))
    under_way = [np.empty(0, ID), *(ids() for work in outstanding for ids in work.held_by.values())]
    stale = stale_partitions(published, job_input.manifest, under_way)
    others = {name: note for name, note in job_input.scope.untouched.items() if name not in stale}
    stale |= touched_partitions(
        job_input.corrections,
        job_input.manifest,
        others,
        published.results,
        job_input.columns.key_in_results,
    )
    job_input.include(stale | AttachedFiles(published).changed(job_input.job.attach, others))
    if job_input.job.dedupe:
        ids = job_input.renderer.ids()
        job_input.include(job_input.published_ids.with_moved_costs(ids, job_input.scope))
    if retry:
        job_input.include(retry.partitions(job_input, published.results))
    elif job_input.source.rows:
        job_input.include(_latest(job_input, strategy.example_rows - job_input.source.rows))
    if job_input.scope.untouched and job_input.source.rows:
        stored = strategy.stored_ids(job_input.renderer.ids())
        context.ledger.focus(np.concatenate([*under_way, *stored]))


def _latest(job_input: JobInput, rows: int) -> list[str]:
    """The last of the untouched partitions by name, until they have this many rows."""
    chosen = []
    for name, note in sorted(job_input.scope.untouched.items(), reverse=True):
        if rows <= 0:
            break
        chosen.append(name)
        rows -= note.summary.rows
    return chosen
