"""Execute at the terminal the jobs that come before the one that a command names."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path

from rowcall.backends.cluster.options import ClusterOptions
from rowcall.chains import Chain
from rowcall.cli.attend import allow_imports_beside, attend_sample, detach, execute
from rowcall.cli.closing import report, report_counts
from rowcall.cli.json_output import JsonOutput
from rowcall.cli.options import Exit
from rowcall.engine.output.summary import Summary
from rowcall.job import Job
from rowcall.report.terminal import say


def open_chain(job: Job, cluster: ClusterOptions, *, allow_code: bool) -> Chain:
    """Open the job's chain. With `allow_code`, its jobs may import code from beside their files."""
    chain = Chain(job, cluster, allow_code=allow_code, allow_upstream_code=allow_code)
    if allow_code:
        for each in chain.upstream:
            allow_imports_beside(each.file.path)
    return chain


def attend_upstream(
    chain: Chain, path: Path, sample: int | None, *, yes: bool, detached: bool, tick: bool
) -> dict[str, Summary]:
    """Run the earlier jobs of the job at `path`, and return their summaries by their files.

    If one is paused or interrupted, the command exits with that job's code.
    """
    summaries: dict[str, Summary] = {}
    for file, run in chain.upstream_runs(sample, tick=tick):
        if detached:
            detach(run, path)
        _announce(chain, len(summaries), file.path)
        with file.locating():
            summary, code = execute(run, yes)
        if code not in (Exit.FINISHED, Exit.FAILED):
            stopped = {"stopped_at": str(file.path)}
            JsonOutput.current().print(summary.with_upstream(summaries) | stopped)
            say(f"The chain stops here. Options such as --set apply only to {path.name}.")
            report(summary, run, file)
            sys.exit(code)
        report_counts(summary)
        if summary.failed and not sample:
            say(f"To retry the failed rows: {shlex.join(['rowcall', 'retry', str(file.path)])}")
        summaries[str(file.path)] = summary
    if summaries:
        _announce(chain, len(summaries), path)
    return summaries


def measure_upstream(chain: Chain, sample: int) -> None:
    """Run a plan's sample through the earlier jobs."""
    for place, (file, run) in enumerate(chain.upstream_runs(sample, measuring=True)):
        _announce(chain, place, file.path)
        with file.locating():
            attend_sample(run)


def _announce(chain: Chain, place: int, path: Path) -> None:
    if place:
        say("")
    say(f"Job {place + 1} of {len(chain.upstream) + 1}: {path.name}")
