"""`python -m benchmarks.embeddings`: the memory and CPU time of a job that gives large vectors."""

import base64
import resource
import tempfile
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.tables import table
from testbed import process
from testbed.fake import Act, FakeProvider
from testbed.fake.call import Call
from testbed.job import Job
from testbed.rig import Rig

LENGTH, ROWS = 1536, 1_000_000
_RANDOM = np.random.default_rng(0)


def random_vectors(call: Call) -> Act:
    """Vectors that do not compress, in Base64 so that the fake provider can keep up."""
    vectors = _RANDOM.random((len(call.prompts), LENGTH), np.float32) - 0.5
    return Act(vectors=[base64.b64encode(vector).decode() for vector in vectors])


def timed(job: Job) -> list[str]:
    """The peak memory and the CPU time of one run."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    run = job.run()
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return [f"{run.peak_mb:,.0f} MB", f"{seconds:,.0f} s"]


def measure(rig: Rig, provider: FakeProvider, rows: int) -> list[list[str]]:
    job = rig.job(provider)
    job.edit(model={"api": "embeddings"}, schema=None)
    job.load(rows)
    first = timed(job)
    results = job.output.folder / "results.parquet"
    results.unlink()
    again = timed(job)
    assert job.output.summary["ok"] == rows
    assert pq.read_schema(results).field("embedding").type == pa.list_(pa.float32(), LENGTH)
    return [["Ask and publish", *first], ["Publish again", *again]]


@click.command()
@click.option("--rows", default=ROWS)
def main(rows: int) -> None:
    """Print the figures. A million rows need about 25 GB of disk."""
    process.PATIENCE_SECONDS = 3600
    with (
        tempfile.TemporaryDirectory() as folder,
        Rig(Path(folder)) as rig,
        FakeProvider() as provider,
    ):
        provider.script, provider.record = random_vectors, False
        lines = measure(rig, provider, rows)
    header = [f"{rows:,} vectors of {LENGTH:,} numbers", "Peak memory", "CPU time"]
    click.echo(table(header, *lines))


if __name__ == "__main__":
    main()
