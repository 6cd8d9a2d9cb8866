"""`python -m benchmarks.nights`: what a night costs after a long history, against a first night."""

import datetime
import io
import os
import random
import resource
import statistics
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import click
import orjson
import polars as pl

from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.planning.job_input import JobInput
from rowcall.engine.planning.plan import Plan
from rowcall.job import Job
from rowcall.storage import Location, Record, segment_name
from testbed import process
from testbed.fake import answer
from testbed.job import tickets
from testbed.rig import Rig
from testbed.settings import job_from
from testbed.stores import Store

NEW_ROWS, DAYS, SEGMENT_RECORDS = 5000, 365, 16_384
COMMON_TEXT = "Ticket #0# Thanks!"  # one row in a hundred, so that equal rows span all partitions


class Case(NamedTuple):
    rows: int
    on_s3: bool = False
    accumulate: bool = False


CASES = {
    "2M": Case(2_000_000),
    "2M-s3": Case(2_000_000, on_s3=True),
    "2M-accumulate": Case(2_000_000, accumulate=True),
    "10M": Case(10_000_000),
    "10M-accumulate": Case(10_000_000, accumulate=True),
}


class Cost(NamedTuple):
    cpu_s: float
    peak_mb: float
    written_bytes: float


def answer_input(job: Job) -> None:
    """Write the provider's answers straight into the ledger, which saves asking for them."""
    published = PublishedFiles(Location(job.output))
    lines = []
    for rows in Plan(JobInput(job, published).renderer).due_rows():
        for row in rows:
            text = orjson.dumps(answer(row.number)).decode()
            spent = (time.time_ns() // 1000, random.random(), 1, 100, 14)
            record = Record(row.id, "ok", *spent, model="sim", response=text, answer=text)
            lines.append(record._replace(key_hash=row.key_hash).line())
        if len(lines) >= SEGMENT_RECORDS:
            published.ledger.seal(segment_name(), lines)
            lines = []
    published.ledger.seal(segment_name(), lines)


class Table:
    """A job over a folder with a file for each day."""

    def __init__(self, rig: Rig, provider, root: Location, accumulate: bool) -> None:
        self._provider, self._accumulate = provider, accumulate
        self._input, self._output = root / "in", root / "out"
        self._job = rig.job(provider, root.name)
        paths = {"input": self._input.url, "output": self._output.url}
        self._job.edit(**paths, key="id", partition_by="day", accumulate=accumulate)
        self._days = self._rows = 0

    def add_day(self, rows: int) -> None:
        day = datetime.date(2026, 1, 1) + datetime.timedelta(self._days)
        text = pl.when(pl.col("id") % 100 == 0).then(pl.lit(COMMON_TEXT)).otherwise("text")
        new = tickets(range(self._rows, self._rows + rows)).with_columns(text=text)
        new.write_parquet(file := io.BytesIO())
        (self._input / f"day={day}/part.parquet").write_bytes(file.getvalue())
        self._days, self._rows = self._days + 1, self._rows + rows

    def answer_history(self) -> None:
        answer_input(job_from(self._job.settings | {"accumulate": False}, self._job.folder))

    def night(self) -> Cost:
        if self._accumulate:  # the input then holds only the latest rows
            for file in self._input.files(recursive=True):
                file.prune(self._input)
        self.add_day(NEW_ROWS)
        return self.run(NEW_ROWS)

    def run(self, requests: int) -> Cost:
        self._provider.clear()
        before, cpu_before = self._files(), _children_cpu_s()
        run = self._job.run()
        cpu_s, summary = _children_cpu_s() - cpu_before, (self._output / "summary.json").read_json()
        assert (summary["ok"], self._provider.stats.requests) == (self._rows, requests)
        return Cost(cpu_s, run.peak_mb, sum(size for _, size, _ in self._files() - before))

    def _files(self) -> set[tuple[Location, int, int]]:
        files = self._output.files(recursive=True)
        return {(file, info.size, info.mtime_ns) for file, info in files.items()}


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _mean(costs: list[Cost]) -> Cost:
    return Cost(*map(statistics.mean, zip(*costs, strict=True)))


def measure(rig: Rig, case: Case, nights: int) -> list[str]:
    root, provider = (
        Location.of(rig.folder / "tables"),
        rig.provider(latency_seconds=0.02, record=False),
    )
    if case.on_s3:
        environment = Store(rig).environment
        rig.environment |= environment
        os.environ |= environment
        root = Location.of("s3://bucket/tables")
    old = Table(rig, provider, root / "old", case.accumulate)
    for _ in range(DAYS):
        old.add_day(case.rows // DAYS + 1)
    old.answer_history()
    whole = old.run(0)
    firsts, laters = [], []
    for night in range(nights):  # in turns, so that a change in the machine's speed meets both
        laters.append(old.night())
        if night % 4 == 0:
            firsts.append(Table(rig, provider, root / f"new-{night}", case.accumulate).night())
    first, later, idle = _mean(firsts), _mean(laters), old.run(0)
    click.echo(f"{first=}\n{later=}\n{idle=}\n{whole=}", err=True)
    ratios = [f"{now / then:.2f}x" for now, then in zip(later, first, strict=True)]
    return [*ratios, f"{later.cpu_s:.1f} s", f"{idle.cpu_s:.1f} s"]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--nights", default=20, show_default=True)
@click.option("--scale", default=1.0, help="Of the history.")
def main(names: tuple[str, ...], nights: int, scale: float) -> None:
    """Measure the cases, by default all, and print a line for each."""
    process.PATIENCE_SECONDS = 3600
    for name in names or CASES:
        case = CASES[name]._replace(rows=int(CASES[name].rows * scale))
        with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
            line = f"| `{name}` | {' | '.join(measure(rig, case, nights))} |"
        click.echo(line)


if __name__ == "__main__":
    main()
