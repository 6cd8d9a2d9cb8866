"""`python -m benchmarks.million`: a large table, run again after edits and in each format."""

import shutil
import tempfile
import time
from pathlib import Path

import click
import polars as pl

from benchmarks.tables import show, table
from testbed import process
from testbed.job import ROWCALL, tickets
from testbed.rig import Rig

ROWS = 1_000_000


def saved(suffix, write):
    def prepare(job, rows):
        write(rows, job.folder / f"rows{suffix}")
        job.edit(input=f"rows{suffix}")

    return prepare


def small_files(job, rows):
    shutil.rmtree(job.folder / "parts", ignore_errors=True)
    (job.folder / "parts").mkdir()
    for number, part in enumerate(rows.iter_slices(max(1, len(rows) // 10_000))):
        part.write_parquet(job.folder / f"parts/{number:05}.parquet")
    job.edit(input="parts")


FORMATS = {
    "CSV": saved(".csv", pl.DataFrame.write_csv),
    "JSON Lines": saved(".jsonl", pl.DataFrame.write_ndjson),
    "JSON": saved(".json", pl.DataFrame.write_json),
    "Arrow": saved(".arrow", pl.DataFrame.write_ipc),
    "Excel": saved(".xlsx", pl.DataFrame.write_excel),
    "10,000 files": small_files,
}


def timed(rig, *argv):
    """Seconds for the whole process, and its peak megabytes."""
    child = rig.start(*argv).exits(0)
    return time.time() - child.started_at, child.peak_mb


def measure_all(rig, rows):
    provider = rig.provider(latency_seconds=0.02, record=False)
    job, data, lines = rig.job(provider, f"large-{rows}"), tickets(rows), []
    job.load(data)
    job.edit(model={"price": {"input": 1, "output": 1}})

    def measure(name, verb, *flags):
        seconds, peak_mb = timed(rig, ROWCALL, verb, job.file, *flags)
        lines.append([name, f"{seconds:,.1f}", f"{peak_mb:,.0f}"])
        click.echo(lines[-1], err=True)

    measure("`plan`", "plan")
    measure("`run`", "run")
    measure("`run` with nothing new", "run")
    text, is_edited = pl.col("text"), pl.col("id") % 1000 == 0
    job.load(data := data.with_columns(pl.when(is_edited).then(text + " Thanks.").otherwise(text)))
    edits = len(data.filter(is_edited))
    measure(f"`run` after {edits:,} scattered edits", "run")
    measure("`report`", "report")
    for name, save in FORMATS.items():
        save(job, data)
        measure(f"`run` again, from {name}", "run")
    assert job.output.summary["ok"] == provider.stats.billed - edits == rows
    return table([f"{rows:,} rows", "Seconds", "Peak MB"], *lines)


@click.command(help=__doc__)
@click.option("--rows", default=ROWS, help="Any but the default leaves the docs alone.")
def main(rows):
    process.PATIENCE_SECONDS = 3600
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
        show("million", measure_all(rig, rows), save=rows == ROWS)


if __name__ == "__main__":
    main()
