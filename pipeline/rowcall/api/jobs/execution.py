"""Prepare and execute a run from Python, with its progress, consent and cancellation."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from copy import deepcopy
from functools import partial
from numbers import Integral

from rowcall import runner
from rowcall.api.jobs.results import Results, Unfinished
from rowcall.api.settings import naming_setting
from rowcall.backends.cluster.options import ClusterOptions
from rowcall.chains import Chain
from rowcall.engine.planning.consent import Change
from rowcall.engine.planning.retry import Retry
from rowcall.engine.progress import Progress
from rowcall.engine.run import Run
from rowcall.errors import JobError, ReasonCode
from rowcall.inputs.interruption import read_in_thread
from rowcall.job import Job
from rowcall.report.progress import ProgressDisplay

log = logging.getLogger(__name__)

# A bar, nothing, or a function that is told a few times a second and at the end.
ShowProgress = bool | Callable[[Progress], object]
_TICK_S = 0.25


async def prepare_run(
    job: Job,
    *,
    cluster: ClusterOptions,
    name: str | None = None,
    sample: int | None = None,
    retry: Retry | None = None,
    new_budget: bool = False,
    overridden: Sequence[str] = (),
) -> Run:
    """A run that has been checked against its input, and has sent nothing. Raises JobError."""
    _check_sample(sample)
    with naming_setting():
        return await read_in_thread(
            runner.prepare,
            job,
            name=name,
            sample=sample,
            retry=retry,
            cluster=cluster,
            allow_code=True,
            new_budget=new_budget,
            overridden=overridden,
        )


async def execute(run: Run, *, progress: ShowProgress, yes: bool, rows: object = None) -> Results:
    """Do a run and return its results. `rows` are those that were given to a map.

    A first cancellation awaits the requests in flight, and a second gives them up. Either way the
    results are published, and are on the CancelledError as `results`.
    """

    async def work() -> Results:
        async with _showing(run, progress):
            summary = await run.execute(partial(_approve, yes=yes))
        return await asyncio.to_thread(Results, run.job, run.written, summary, rows)

    working = asyncio.create_task(work())
    cancelled = None
    while not working.done():
        try:
            await asyncio.wait([working])
        except asyncio.CancelledError as error:
            if cancelled:
                run.abandon()
            else:
                run.interrupt()
            cancelled = error
    if cancelled:
        failed = working.cancelled() or working.exception()
        vars(cancelled)["results"] = None if failed else working.result()
        raise cancelled
    results = working.result()
    if results.summary.outcome in ("paused", "interrupted"):
        raise Unfinished(results.summary.reason or "The run was cancelled.", results)
    return results


async def execute_upstream(
    chain: Chain, sample: int | None, *, progress: ShowProgress, yes: bool, measuring: bool = False
) -> dict[str, Results]:
    """Run a chain's earlier jobs, and return their results by their files. Raises as `execute`."""
    _check_sample(sample)
    runs = chain.upstream_runs(sample, measuring=measuring)
    results: dict[str, Results] = {}
    while True:
        with naming_setting():
            prepared = await read_in_thread(next, runs, None)
        if prepared is None:
            return results
        file, run = prepared
        with file.locating():
            results[str(file.path)] = await execute(run, progress=progress, yes=yes)


def _check_sample(sample: object) -> None:
    if sample is not None and (
        isinstance(sample, bool) or not isinstance(sample, Integral) or int(sample) < 1
    ):
        raise JobError("sample: Give a number of rows, at least 1.")


def _approve(change: Change, *, yes: bool) -> None:
    if change.needs_consent and not yes:
        raise JobError(
            f"{change} Nothing was sent. Undo the change, or pass yes=True to go on.",
            reason_code=ReasonCode.CONSENT,
        )
    log.warning("%s", change)


def _showing(run: Run, progress: ShowProgress) -> AbstractAsyncContextManager[None]:
    if callable(progress):
        return _reporting(run, progress)
    return ProgressDisplay(run.progress).showing() if progress else nullcontext()


@asynccontextmanager
async def _reporting(run: Run, listener: Callable[[Progress], object]) -> AsyncIterator[None]:
    def report() -> bool:
        try:
            listener(deepcopy(run.progress()))
        except Exception:  # which is no reason to lose paid answers
            log.exception("The progress function failed, and will not be called again.")
            return False
        return True

    async def tick() -> None:
        while report():
            await asyncio.sleep(_TICK_S)

    ticking = asyncio.create_task(tick())
    try:
        yield
    finally:
        if ticking.cancel():
            report()
