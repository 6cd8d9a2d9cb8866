"""`python -m benchmarks.stores`: the requests that a run sends to a distant object store."""

import io
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import click

from benchmarks import tables
from testbed import process
from testbed.job import tickets
from testbed.rig import Rig
from testbed.stores import Store, StoreProxy

DELAY_S, FILE_ROWS = 0.03, 10
LAYOUTS = {"One table": {}, "`partition_by`": {"key": "id", "partition_by": "day"}}


def measure(rig: Rig, store: Store, files: int, settings: dict, show: bool) -> Iterator[str]:
    """The requests and seconds of a first run, of one with a new file, and of an idle one."""
    name, provider = f"table-{len(settings)}", rig.provider(record=False)
    job = rig.job(provider, name)
    job.edit(input=f"{store.url}/{name}/in", output=f"{store.url}/{name}/out", **settings)
    for days in (range(files), [files], []):
        for day in days:
            rows = tickets(range(day * FILE_ROWS, (day + 1) * FILE_ROWS))
            rows.write_parquet(file := io.BytesIO())
            store.write(f"{name}/in/day={day}/part.parquet", file.getvalue())
        provider.clear()
        with StoreProxy(store) as proxy:
            proxy.delay_s, began = DELAY_S, time.monotonic()
            job.start(env=rig.environment | proxy.environment).exits(0)
            seconds = time.monotonic() - began
        assert provider.stats.requests == len(days) * FILE_ROWS
        if show:
            click.echo("".join(f"{method} {url}\n" for method, url in proxy.requests), err=True)
        yield f"{len(proxy.requests):,} in {seconds:.1f} s"


@click.command()
@click.option("--files", default=400, help="Any but the default leaves the docs alone.")
@click.option("--show", is_flag=True, help="Print every request.")
def main(files: int, show: bool) -> None:
    """Measure, and fill in docs/benchmarks.md."""
    process.PATIENCE_SECONDS = 3600
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
        store = Store(rig)
        lines = [
            [title, *measure(rig, store, files, settings, show)]
            for title, settings in LAYOUTS.items()
        ]
    header = ["Requests", "First run", "One new file", "Nothing new"]
    tables.show("stores", tables.table(header, *lines), save=files == 400)


if __name__ == "__main__":
    main()
