"""Run and plan the jobs that come before a job. Each is an ordinary run, which `runner` makes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from rowcall import runner
from rowcall.backends.cluster.options import ClusterOptions
from rowcall.engine.chains.readers import note_reader
from rowcall.engine.chains.upstream import UpstreamColumns, UpstreamResults
from rowcall.engine.chains.waiting import PendingUpstreamRows
from rowcall.engine.planning.estimate import Estimate
from rowcall.engine.probing.result import Probe
from rowcall.engine.run import Run
from rowcall.inputs import Listing, folded
from rowcall.inputs.interruption import read_in_thread
from rowcall.job import Job, JobFile
from rowcall.job.chain import upstream_jobs
from rowcall.storage import Location
from rowcall.storage.scratch import scratch_folder

# So that a guess for the waiting rows counts each of them once, and no other.
_EVERY_ROW_ALONE = {
    "dedupe": False,
    "accumulate": False,
    "partition_by": [],
    "on_change": "ask",
}


class Chain:
    """A job, with the jobs that come before it. Most jobs have none. Making it raises JobError."""

    def __init__(
        self, job: Job, cluster: ClusterOptions, *, allow_code: bool, allow_upstream_code: bool
    ) -> None:
        """`allow_code` is for the job's own code, and `allow_upstream_code` for the others'."""
        self.job, self.upstream = job, upstream_jobs(job)
        self.jobs = [*(each.job for each in self.upstream), job]
        self._cluster = cluster
        self._allow_code, self._allow_upstream_code = allow_code, allow_upstream_code

    def upstream_runs(
        self, sample: int | None, *, measuring: bool = False, tick: bool = False
    ) -> Iterator[tuple[JobFile, Run]]:
        """Yield the run of each earlier job. Execute it before taking the next.

        The whole chain is checked before the first is yielded. `measuring` is for a plan's sample.
        `tick` says that the run is a scheduled one.
        """
        for place, (file, job) in enumerate(self.upstream):
            with file.locating():
                run = runner.prepare(
                    job.for_measuring() if measuring else job,
                    sample=sample,
                    cluster=self._cluster,
                    allow_code=self._allow_upstream_code,
                    new_budget=tick and tick_renews_budget(job),
                )
            if place == 0:
                self._check_after(run)
            yield file, run
            note_reader(run.ledger, self.jobs[place + 1].output)

    def plan(self, name: str | None, probes: Sequence[Probe] = ()) -> Estimate:
        """Estimate the job, with the earlier ones as its `upstream`. No output is changed.

        Each job is planned on the results that the one before would publish if it sent nothing.
        Any `probes`, one for each job, are added to the estimates.
        """
        estimates, listing = {}, None
        with scratch_folder() as scratch:
            for place, (file, job) in enumerate(self.upstream):
                folder = Location.of(Path(scratch, str(place)))
                with file.locating():
                    estimates[str(file.path)] = self._plan(job, None, listing, folder)
                listing = UpstreamResults(runner.foreseen_in(folder), self.jobs[place + 1])
            found = self._plan(self.job, name, listing).model_copy(update={"upstream": estimates})
        for estimate, probe in zip([*estimates.values(), found], probes, strict=False):
            estimate.probe = probe
        return found

    async def probe(self, name: str | None) -> list[Probe]:
        """Probe each job in turn, on the results that the one before would publish by then."""
        if self.upstream:
            await read_in_thread(self.plan, name)  # which checks every job before any is paid
        probes: list[Probe] = []
        listing, waits = None, False

        async def probe(job: Job, name: str | None) -> Probe:
            may_run = self._may_run_code(job)
            return await runner.probe(
                job, name, self._cluster, allow_code=may_run, upstream=listing, waits=waits
            )

        with scratch_folder() as scratch:
            for place, (file, job) in enumerate(self.upstream):
                folder = Location.of(Path(scratch, str(place)))
                with file.locating():
                    probes.append(await probe(job, None))
                    left = await read_in_thread(self._plan, job, None, listing, folder)
                waits = waits or left.to_send > 0
                listing = UpstreamResults(runner.foreseen_in(folder), self.jobs[place + 1])
            return [*probes, await probe(self.job, name)]

    def _may_run_code(self, job: Job) -> bool:
        return self._allow_code if job is self.job else self._allow_upstream_code

    def _check_after(self, first: Run) -> None:
        """Check each later job against the columns that it will get."""
        columns = _columns_of(first)
        for file, job in self.upstream[1:]:
            with file.locating():
                columns = self._check(job, columns)
        self._check(self.job, columns)

    def _check(self, job: Job, columns: pa.Schema) -> pa.Schema:
        upstream = UpstreamColumns(columns, job)
        return runner.check_ahead(job, upstream, self._cluster, allow_code=self._may_run_code(job))

    def _plan(
        self, job: Job, name: str | None, upstream: Listing | None, foresee: Location | None = None
    ) -> Estimate:
        """Estimate one job, with a guess for its rows that wait for an earlier job's answers."""
        cluster, allow_code = self._cluster, self._may_run_code(job)
        found = runner.plan(
            job, name, cluster, allow_code=allow_code, upstream=upstream, foresee=foresee
        )
        if upstream and found.not_due.get("waiting"):
            alone = job.model_copy(update=_EVERY_ROW_ALONE | {"where": self._known_where(job)})
            rows = PendingUpstreamRows(upstream)
            found.waiting = runner.plan(alone, name, cluster, allow_code=allow_code, upstream=rows)
        return found

    def _known_where(self, job: Job) -> str | None:
        """The job's `where`, unless it depends on the answers of an earlier job."""
        fields = {folded(name) for each in self.upstream for name in each.job.answer_columns}
        tested = map(folded, job.condition.columns if job.condition else ())
        return job.where if fields.isdisjoint(tested) else None


def tick_renews_budget(job: Job) -> bool:
    """Whether each scheduled run starts the job's budget afresh, as it has no period of its own."""
    return job.budget is not None and not job.budget.per


def _columns_of(run: Run) -> pa.Schema:
    """The columns that a run's results will have."""
    columns, results = run.input.columns.results, run.published.results
    if not (run.job.accumulate and results.exists()):
        return columns
    # So far it has read only tonight's rows, which may lack columns or not show their types.
    stored = results.schema()
    names = stored.names[: stored.names.index("_index")]
    kept = [name for name in names if name not in run.job.answer_columns]
    return pa.schema([*map(stored.field, kept), *(f for f in columns if f.name not in kept)])
