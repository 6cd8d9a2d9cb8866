"""`python -m benchmarks.features`: large tables in each format, and a year of nightly runs."""

import json
import os
import platform
import shutil
import sys
import tempfile
import time
from pathlib import Path

import click
import polars as pl

from benchmarks.tables import fill, table
from testbed import CHECKOUT, process
from testbed.job import ROWCALL, tickets
from testbed.rig import Rig

PAGE = CHECKOUT / "docs/benchmarks.md"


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
    "Parquet": saved(".parquet", pl.DataFrame.write_parquet),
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


def large(rig, rows, formats=()):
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
    measure("`run` again", "run")
    measure("`report`", "report")
    for name in formats:
        FORMATS[name](job, data)
        measure(f"`run` again, from {name}", "run")
    assert job.output.summary["ok"] == provider.stats.billed == rows
    return table([f"{rows:,} rows", "Seconds", "Peak MB"], *lines)


def nightly(rig, nights, rows):
    job = rig.job(rig.provider(record=False), "nightly")
    job.edit(key="id", accumulate=True)
    year = f"""
import polars as pl, rowcall
for night in pl.read_parquet({str(job.folder / "year.parquet")!r}).iter_slices({rows}):
    night.write_parquet({str(job.input)!r})
    print(rowcall.run({str(job.file)!r}, progress=False).summary.seconds)
"""
    tickets(nights * rows).write_parquet(job.folder / "year.parquet")
    seconds = list(map(json.loads, rig.start(sys.executable, "-c", year).exits(0).stdout.split()))
    assert job.output.summary["ok"] == nights * rows
    return (
        f"With `accumulate` and {rows} new rows a night, from Python, night 2 takes "
        f"{seconds[1]:.2f} s and night {nights} takes {seconds[-1]:.2f} s."
    )


PARTS = {
    "million": lambda rig, scale: large(rig, int(1e6 * scale), list(FORMATS)[1:]),
    "ten_million": lambda rig, scale: large(rig, int(1e7 * scale)),
    "nightly": lambda rig, scale: nightly(rig, max(2, int(365 * scale)), 200),
}


@click.command()
@click.argument("parts", nargs=-1, required=True, type=click.Choice(list(PARTS)))
@click.option("--scale", default=1.0, help="Of the sizes. Any but 1 leaves the docs alone.")
def main(parts, scale):
    """Measure the parts, and fill them in on docs/benchmarks.md."""
    process.PATIENCE_SECONDS = 3600
    machine = f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}"
    for part in parts:
        with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
            text = f"{PARTS[part](rig, scale)}\n\nMeasured on {time.strftime('%F')} ({machine})."
        click.echo(text)
        if scale == 1:
            PAGE.write_text(fill(PAGE.read_text(), {part: text}))


if __name__ == "__main__":
    main()
