"""Put a job together with its strategy and its backend. No other module chooses either.

Those that a plain run does not need are imported where they are chosen.
"""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pyarrow as pa

from rowcall.backends.batch.backend import BatchBackend
from rowcall.backends.cluster.backend import ClusterBackend
from rowcall.backends.cluster.options import ClusterOptions
from rowcall.backends.local import LocalBackend
from rowcall.engine.backend import Backend, Outstanding
from rowcall.engine.budget import BudgetLedger
from rowcall.engine.context import RunContext
from rowcall.engine.corrections.publishing import check_file
from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.output.history import Command, log_unstarted
from rowcall.engine.output.publish import publish
from rowcall.engine.planning.estimate import Estimate
from rowcall.engine.planning.former_tier import with_former_tier
from rowcall.engine.planning.job_input import JobInput
from rowcall.engine.planning.plan import Plan
from rowcall.engine.planning.retry import Retry
from rowcall.engine.planning.survey import survey
from rowcall.engine.planning.variants import variant_start
from rowcall.engine.probing.result import Probe
from rowcall.engine.run import Run
from rowcall.engine.strategy import Strategy
from rowcall.errors import JobError, ReasonCode, RowcallError
from rowcall.inputs import Listing
from rowcall.inputs.interruption import read_in_thread
from rowcall.job import Job
from rowcall.storage import Busy, Ledger, Location, lock_output, unwritable
from rowcall.storage.layout import PARTIAL, SAMPLE
from rowcall.storage.overlap import together
from rowcall.strategies.plain import PlainStrategy

_NO_CLUSTER = ClusterOptions()


def strategy_for(job: Job, published: PublishedFiles) -> Strategy:
    """The strategy that the job's settings call for."""
    if job.on_change == "keep":
        from rowcall.strategies.keep.strategy import KeepStrategy

        return KeepStrategy(job, published, _asking_strategy_for)
    return _asking_strategy_for(job, published)


def _asking_strategy_for(job: Job, published: PublishedFiles) -> Strategy:
    if job.cascade:
        from rowcall.strategies.cascade.strategy import CascadeStrategy

        return CascadeStrategy(job, published)
    if job.split:
        from rowcall.strategies.split.strategy import SplitStrategy

        return SplitStrategy(job, published)
    if job.pack == "auto":
        from rowcall.strategies.pack_trial import PackTrialStrategy

        return PackTrialStrategy(job, published)
    return PlainStrategy(job)


def backends_for(
    job: Job, cluster: ClusterOptions = _NO_CLUSTER, *, allow_code: bool = False
) -> list[Backend]:
    """The backend that sends the job's rows, and then the others, which may have left work."""
    local, workers = LocalBackend(allow_code=allow_code), ClusterBackend(cluster)
    batch = BatchBackend(job, allow_code=allow_code)
    if job.mode == "batch":
        return [batch, local, workers]
    return [workers, local, batch] if cluster.broker else [local, workers, batch]


def outstanding(ledger: Ledger) -> list[Outstanding]:
    """The work that any backend has under way for this output."""
    looks = (partial(backend.outstanding, ledger) for backend in (BatchBackend, ClusterBackend))
    found = together(ledger.output, *looks)
    return [work for work in found if work]


def check(job_input: JobInput, strategy: Strategy, backend: Backend, asked: Job) -> None:
    """Raise JobError for anything that would keep the job from running on any machine.

    `asked` is the job as its rows are sent, which differs from the job itself only in a retry.
    """
    job_input.renderer.check(asked)
    job_input.pool(asked)
    backend.check(asked)
    strategy.check(job_input)
    check_file(job_input.corrections, job_input.manifest)
    strategy.check_backend(backend.check)


def prepare(
    job: Job,
    *,
    name: str | None = None,
    sample: int | None = None,
    retry: Retry | None = None,
    cluster: ClusterOptions = _NO_CLUSTER,
    allow_code: bool = False,
    new_budget: bool = False,
    overridden: Sequence[str] = (),
) -> Run:
    """Check a job, and return its run. Nothing is sent yet. Raises JobError.

    `overridden` names the settings that were given with the run, which a variant keeps for retries.
    """
    published = _published(job, name, sample)
    with published.noting_refusal():
        job = asked = _as_served(job, published)
        if retry:
            asked = _as_served(retry.asked, published)
            retry = replace(retry, asked=asked)
            if start := variant_start(published):
                sample, overridden = start.sample, start.overridden
        if sample and job.on_change == "keep":  # it is there to show what the settings do
            job = job.model_copy(update={"on_change": "ask"})
        job_input = JobInput(job, published, sample, partitions=())
        strategy = strategy_for(job, published)
        backends = backends_for(asked, cluster, allow_code=allow_code)
        check(job_input, strategy, backends[0], asked)
        _check_access(strategy, backends[0], asked)
        if job.code != asked.code:  # its own code still judges the stored answers
            backends[0].check_access(job.model_copy(update={"model": asked.model}))
    return Run(
        job_input,
        published,
        strategy_for,
        backends,
        retry=retry,
        new_budget=new_budget,
        overridden=overridden,
    )


def log_terminated(job: Job, command: Command, name: str | None, sample: int | None = None) -> None:
    """Enter in the history a run that SIGTERM has ended during `prepare`, if the output is free."""
    with suppress(RowcallError, OSError):
        asyncio.run(log_unstarted(_published(job, name, sample), command))


def plan(
    job: Job,
    name: str | None = None,
    cluster: ClusterOptions = _NO_CLUSTER,
    *,
    allow_code: bool = False,
    upstream: Listing | None = None,
    foresee: Location | None = None,
) -> Estimate:
    """Check a job and estimate its run. It calls no model and writes nothing to the output.

    `upstream` is as for `JobInput`. The results as they stand now, with the due rows pending, are
    written to `foreseen_in(foresee)`.
    """
    published = PublishedFiles(Location(job.output), name)
    job = with_former_tier(job, published)
    backend = backends_for(job, cluster, allow_code=allow_code)[0]
    job_input, strategy = _checked(job, published, upstream, backend)
    obstacles, code = [], None
    try:
        _check_access(strategy, backend, job)
    except JobError as error:
        obstacles.append(str(error))
    if allow_code and job.has_code_digest:
        with suppress(JobError):  # it may be installed only on the workers
            code = job.code_digest()
    job_input.accumulate(strategy.other_columns)
    found = survey(job_input, published, strategy, strategy_for, code)
    result = strategy.estimate(found, published.ledger)
    result.obstacles = obstacles
    if job.budget:
        result.budget = BudgetLedger.of(job.budget, published).balance()
    if foresee:
        into = published.partial(foresee)
        summary = publish(Plan(job_input.renderer), job_input, strategy, into).summary
        into.summary_file.write_json(summary.model_dump(mode="json"))
    return result


async def probe(
    job: Job,
    name: str | None = None,
    cluster: ClusterOptions = _NO_CLUSTER,
    *,
    allow_code: bool = False,
    upstream: Listing | None = None,
    waits: bool = False,
) -> Probe:
    """Ask one due row from this process, and keep its answer. Nothing is published.

    A job that `waits` for an earlier one's answers is tried even if no row is due yet.
    """
    from rowcall.backends.probe import ProbeBackend
    from rowcall.engine.probing import run as probing

    published = PublishedFiles(Location(job.output), name)
    job = await asyncio.to_thread(_as_served, job, published)
    usual_backend = backends_for(job, cluster)[0]
    job_input, strategy = await read_in_thread(_checked, job, published, upstream, usual_backend)
    drafting: list[Job] = []
    strategy.check_backend(drafting.append)
    backend = ProbeBackend(job, drafting, allow_code=allow_code)
    backend.check_access(job)
    context = RunContext(job, published, [backend])
    try:
        async with lock_output(published.ledger, context.stop.set):
            if work := await asyncio.to_thread(outstanding, published.ledger):
                raise JobError(
                    f"The job has {work[0]}, whose rows a probe would pay for again. Run the job "
                    "first, to collect them.",
                    reason_code=ReasonCode.HELD,
                    retryable=False,
                )
            await probing.ask_one(job_input, published, strategy, context)
            if waits and not backend.checks:
                await backend.probe(context.spec_of(job), None, context)
    except OSError as error:
        raise unwritable(published.ledger, error) from error
    if context.stop.paused:
        raise context.stop.paused
    return backend.result(has_workers=bool(cluster.broker))


def foreseen_in(folder: Location) -> Location:
    """Where `plan` writes the results when it is given `foresee=folder`."""
    return folder / PARTIAL


def check_ahead(
    job: Job, upstream: Listing, cluster: ClusterOptions, *, allow_code: bool
) -> pa.Schema:
    """Check a job of a chain before its input is there. Returns the columns of its results."""
    published = PublishedFiles(Location(job.output))
    job = _as_served(job, published)
    backend = backends_for(job, cluster, allow_code=allow_code)[0]
    job_input, strategy = _checked(job, published, upstream, backend)
    _check_access(strategy, backend, job)
    return job_input.columns.results


async def cancel(
    job: Job, cluster: ClusterOptions = _NO_CLUSTER, *, allow_code: bool = False
) -> bool:
    """Stop the job's run as Ctrl-C would, and its outstanding work. Returns whether it had any."""
    published, running = PublishedFiles(Location(job.output)), False
    context = RunContext(job, published, backends_for(job, cluster, allow_code=allow_code))
    while published.ledger.paths.root.is_folder():
        with suppress(Busy):
            async with lock_output(published.ledger, context.stop.set):
                left = await asyncio.to_thread(outstanding, published.ledger)
                for backend in context.backends:
                    await backend.cancel(context)
                return running or bool(left)
        running = True
        published.ledger.paths.cancel_request.write_bytes(b"")
        await asyncio.sleep(0.2)
    return running


def _published(job: Job, name: str | None, sample: int | None) -> PublishedFiles:
    return PublishedFiles(Location(job.output), name or (SAMPLE if sample else None))


def _checked(
    job: Job, published: PublishedFiles, upstream: Listing | None, backend: Backend
) -> tuple[JobInput, Strategy]:
    """Open the job's whole input, pick its strategy, and `check` them."""
    job_input, strategy = JobInput(job, published, upstream=upstream), strategy_for(job, published)
    check(job_input, strategy, backend, job)
    return job_input, strategy


def _check_access(strategy: Strategy, backend: Backend, asked: Job) -> None:
    """Raise JobError for anything that would keep the job from running in this process."""
    backend.check_access(asked)
    strategy.check_access()
    strategy.check_backend(backend.check_access)


def _as_served(job: Job, published: PublishedFiles) -> Job:
    """The job with its former tier, and its models' capabilities from their servers or a run."""
    job = with_former_tier(job, published)
    if not job.asks_capabilities:
        return job
    remembered = {}
    with suppress(OSError, ValueError):  # the run itself reports an output that cannot be read
        for start in filter(None, (variant.last_start() for variant in published.variants())):
            for model in filter(None, map(start.job.get, job.models)):
                if capabilities := model.get("capabilities"):
                    remembered[model["name"]] = capabilities
    return job.as_served(remembered)
