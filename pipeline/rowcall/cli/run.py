"""The commands that start and stop a job's work: plan, run, retry and cancel."""

from __future__ import annotations

import json
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import click

from rowcall.backends.cluster.options import ClusterOptions
from rowcall.cli import options
from rowcall.cli.json_output import JsonOutput
from rowcall.cli.process import trim_process
from rowcall.cli.sigterm import SigtermWatcher
from rowcall.errors import Kind, ReasonCode
from rowcall.report.terminal import say


@click.command(epilog="\b\nExample:\n  rowcall plan job.yaml --sample 50")
@options.job_file
@options.overrides
@options.variant
@options.cluster
@options.allow_code
@options.sample(help="First ask N random rows, to measure them. Their answers are kept.")
@click.option(
    "--probe", is_flag=True, help="First ask one row, and explain any refusal. Its answer is kept."
)
@options.as_json
def plan(
    path: Path,
    overrides: tuple[str, ...],
    name: str | None,
    cluster: ClusterOptions,
    allow_code: bool,
    sample: int | None,
    probe: bool,
    as_json: bool,
) -> None:
    """Check the job, and estimate a run's tokens, cost and time.

    It calls no model unless you give --probe or --sample.
    """
    trim_process(allow_code=allow_code)
    import asyncio

    from rowcall import runner
    from rowcall.cli.attend import attend_sample, open_job_file
    from rowcall.cli.chain import measure_upstream, open_chain
    from rowcall.report.plan import describe_chain, describe_request

    file = open_job_file(path, allow_code=allow_code)
    with file.locating():
        job = file.job(overrides)
        chain = open_chain(job, cluster, allow_code=allow_code)
        if probe:
            say("Probing with one row.")
        with redirect_stdout(sys.stderr):  # the job's code may print
            probes = asyncio.run(chain.probe(name)) if probe else []
        if sample and not any(each.refusal for each in probes):
            measure_upstream(chain, sample)
            live = job.for_measuring()
            attend_sample(
                runner.prepare(live, sample=sample, cluster=cluster, allow_code=allow_code)
            )
        found = chain.plan(name, probes)
    refusal = found.refusal
    if as_json:
        ending = refusal.as_ending() if refusal else {}
        click.echo(json.dumps(found.model_dump(mode="json") | ending, indent=2))
    else:
        parts = (describe_request(found, job), describe_chain(found, chain))
        click.echo("\n\n".join(filter(None, parts)))
    if refusal:  # the code with which a run would end
        fails_a_row = refusal.reason_code is ReasonCode.FAILED_ROWS
        sys.exit(options.Exit.FAILED if fails_a_row else options.Exit.PAUSED)


class _Indices(click.ParamType[list[int]]):
    name = "N[,N...]"

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> list[int]:
        try:
            return [int(part) for part in value.split(",")]
        except ValueError:
            self.fail(f"'{value}' is not a list of row numbers, such as 3,17.")


@click.command(
    epilog="\b\nExample:\n  rowcall run job.yaml --sample 50 --set model.temperature=0.3"
)
@options.job_file
@options.overrides
@options.variant
@options.cluster
@options.detach
@options.allow_code
@options.sample(help="Try N random rows, and write them to OUT/sample/.")
@click.option(
    "--yes", is_flag=True, help="Go on even if a changed setting makes many rows due again."
)
@options.new_budget
@click.option("--tick", is_flag=True, hidden=True)  # given by `rowcall schedule`
@options.as_json
def run(
    path: Path,
    overrides: tuple[str, ...],
    name: str | None,
    cluster: ClusterOptions,
    detach: bool,
    allow_code: bool,
    sample: int | None,
    yes: bool,
    new_budget: bool,
    tick: bool,
    as_json: bool,
) -> None:
    """Send the rows that have no answer yet.

    Rows whose failure was transient are sent again too. Running it again is always safe.
    If the job's `input` is a job file, that job is run first.
    """
    if as_json:
        JsonOutput.current().reserve_stdout()
    sigterm = SigtermWatcher.start()
    trim_process(allow_code=allow_code)
    from rowcall import runner
    from rowcall.chains import tick_renews_budget
    from rowcall.cli.attend import attend, open_job_file
    from rowcall.cli.chain import attend_upstream, open_chain
    from rowcall.job.file import overridden_by

    file = open_job_file(path, allow_code=allow_code)
    with file.locating():
        job = file.job(overrides)
        with sigterm.cleaning_up(partial(runner.log_terminated, job, "run", name, sample)):
            chain = open_chain(job, cluster, allow_code=allow_code)
            upstream = attend_upstream(chain, path, sample, yes=yes, detached=detach, tick=tick)
            checked = runner.prepare(
                job,
                name=name,
                sample=sample,
                cluster=cluster,
                allow_code=allow_code,
                new_budget=new_budget or (tick and tick_renews_budget(job)),
                overridden=overridden_by(overrides),
            )
        attend(checked, file, yes=yes, detached=detach, upstream=upstream)


@click.command(
    epilog="\b\nExample:\n  rowcall retry job.yaml --kind truncated --set model.max_tokens=4000"
)
@options.job_file
@options.overrides
@options.variant
@options.cluster
@options.detach
@options.allow_code
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    type=click.Choice([kind.value for kind in Kind], case_sensitive=False),
    help="Only failures of this kind. Repeatable.",
)
@click.option(
    "--index", "indices", multiple=True, type=_Indices(), help="Only these rows, by _index."
)
@click.option(
    "--key", "keys", multiple=True, metavar="KEY", help="Only the row with this key. Repeatable."
)
@click.option("--where", metavar="SQL", help="Ask again the ok rows that meet this condition.")
@options.new_budget
@options.as_json
def retry(
    path: Path,
    overrides: tuple[str, ...],
    name: str | None,
    cluster: ClusterOptions,
    detach: bool,
    allow_code: bool,
    kinds: tuple[str, ...],
    indices: tuple[list[int], ...],
    keys: tuple[str, ...],
    where: str | None,
    new_budget: bool,
    as_json: bool,
) -> None:
    """Send the failed rows again, and no others.

    Here --set changes only how the rows are asked. Their answers join the job's own, so a later
    `run` keeps them. A variant is retried with the --set values that it was run with.
    """
    if as_json:
        JsonOutput.current().reserve_stdout()
    sigterm = SigtermWatcher.start()
    trim_process(allow_code=allow_code)
    from rowcall import runner
    from rowcall.cli.attend import attend, open_job_file
    from rowcall.engine.planning.retry import Retry
    from rowcall.engine.planning.variants import variant_file

    file = variant_file(open_job_file(path, allow_code=allow_code), name)
    chosen = [index for group in indices for index in group]
    with file.locating():
        again = Retry(file.job(overrides), [Kind(kind) for kind in kinds], chosen, where, keys)
        job = file.job()
        with sigterm.cleaning_up(partial(runner.log_terminated, job, "retry", name)):
            checked = runner.prepare(
                job,
                name=name,
                retry=again,
                cluster=cluster,
                allow_code=allow_code,
                new_budget=new_budget,
            )
        attend(checked, file, detached=detach)


@click.command(epilog="\b\nExample:\n  rowcall cancel job.yaml")
@options.job_file
@options.overrides
@options.broker
@options.allow_code
def cancel(path: Path, overrides: tuple[str, ...], broker: str | None, allow_code: bool) -> None:
    """Stop the job's run, wherever it is, as Ctrl-C would.

    Requests in flight are kept. Batches are cancelled, and keep what they have finished.
    In a chain, the earlier jobs are stopped too.
    """
    trim_process(allow_code=allow_code)
    import asyncio

    from rowcall import runner
    from rowcall.cli.attend import open_job_file
    from rowcall.cli.chain import open_chain

    file = open_job_file(path, allow_code=allow_code)
    job, cluster = file.job(overrides), ClusterOptions(broker)
    with file.locating():
        jobs = open_chain(job, cluster, allow_code=allow_code).jobs
    # In their order, so that a run which moves on to the next job meanwhile is found there.
    results = [asyncio.run(runner.cancel(each, cluster, allow_code=allow_code)) for each in jobs]
    stopped = any(results)
    say("Cancelled. `rowcall run` resumes the job." if stopped else "The job is not running.")
