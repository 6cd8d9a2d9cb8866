"""`python -m benchmarks.interfaces`: each feature through the command, Python and a cluster.

The cluster is Redis and one worker process that is already running, on this machine. The fake
provider runs in this process, and takes 20 ms for a reply. A name such as `where+dedupe` is one
job with both features.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import click
import psutil

from benchmarks.feature_jobs import FEATURES
from benchmarks.tables import show, table
from testbed import CHECKOUT, process
from testbed.cluster import Redis
from testbed.fake import FakeProvider
from testbed.job import ROWCALL, model_at, tickets
from testbed.rig import Rig

WAYS = ("command", "Python", "cluster")
COUNTS = (10, 20_000)
FROM_PYTHON = "import rowcall, sys; rowcall.run(sys.argv[1], progress=False, allow_code=True)"


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float  # with the worker's
    peak_mb: float  # without the worker's
    requests: int


def prepare(rig, provider, name, count):
    """The job with these features, and its input."""
    job, rows, settings = rig.job(provider), tickets(count), {}
    features = [FEATURES[each] for each in name.split("+")]
    for feature in features:
        rows = feature.rows(rows, job)
        settings |= feature.settings
    model = settings.pop("model", {})
    job.load(rows)
    job.edit(model=model_at(provider, **model), **settings)
    scripts = [feature.script for feature in features if feature.script]
    provider.script = lambda call: next(filter(None, (script(call) for script in scripts)), None)
    return job


def measure(name, count, way):
    """Run the job once, in an empty folder. Every row must end `ok`."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Rig(Path(folder)) as rig,
        FakeProvider() as provider,
    ):
        rig.environment |= {"PYTHONPATH": str(CHECKOUT), "ROWCALL_ALLOW_CODE": "1"}
        provider.set(latency_seconds=0.02, record=False)
        job = prepare(rig, provider, name, count)
        argv, workers = [ROWCALL, "run", job.file], []
        if way == "Python":
            argv = [sys.executable, "-c", FROM_PYTHON, job.file]
        elif way == "cluster":
            redis = Redis(rig)
            workers = redis.worker().ready().children
            argv += redis.flags

        cpu_before = _cpu_seconds(workers)
        run = rig.start(*argv).exits(0)
        seconds, cpu_seconds = time.time() - run.started_at, _cpu_seconds(workers) - cpu_before
        assert job.output.summary["ok"] == count * job.settings.get("repeat", 1)
        return Timing(seconds, cpu_seconds, run.peak_mb, provider.billed.total())


def _cpu_seconds(running: list[psutil.Process]) -> float:
    """Of the children that have ended, and of these."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return ended.ru_utime + ended.ru_stime + sum(sum(each.cpu_times()[:2]) for each in running)


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--rows", "counts", multiple=True, type=int, default=COUNTS)
@click.option("--way", "ways", multiple=True, type=click.Choice(WAYS), default=WAYS)
@click.option("--cpu", is_flag=True, help="Give CPU seconds and peak MB, in place of seconds.")
def main(names, counts, ways, cpu):
    process.PATIENCE_SECONDS = 3600
    lines = []
    for name in names or FEATURES:
        cells = [name]
        for count in counts:
            for way in ways:
                if way == "cluster" and "batch" in name:  # the provider does a batch's work
                    cells.append("")
                    continue
                got = measure(name, count, way)
                click.echo(f"{name}, {count:,} rows, {way}: {got}", err=True)
                used = f"{got.cpu_seconds:.1f} s, {got.peak_mb:.0f} MB"
                cells.append(used if cpu else f"{got.seconds:.1f}")
        lines.append(cells)
    header = ["", *(f"{count:,}: {way}" for count in counts for way in ways)]
    is_whole = not (names or cpu) and (counts, ways) == (COUNTS, WAYS)
    show("interfaces", table(header, *lines), save=is_whole)


if __name__ == "__main__":
    main()
