"""`rowcall init`."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

import click

from rowcall.errors import JobError
from rowcall.report.terminal import say


@click.command(epilog="\b\nExample:\n  rowcall init demo && rowcall run demo/job.yaml")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Write a working job and sample rows into DIR.

    The job uses an embedded model, so it needs no key and no server. No file is overwritten.
    """
    job = folder / "job.yaml"
    files = {folder / name: content for name, content in _starter_files().items()}
    if taken := [str(path) for path in files if os.path.lexists(path)]:
        raise JobError(f"This would overwrite {' and '.join(taken)}. Choose another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, content in files.items():
            path.write_bytes(content)
    except OSError as error:
        raise JobError(f"Cannot write to {folder}: {error.strerror}. Choose another.") from error
    say(f"Wrote {' and '.join(map(str, files))}. Next:\n  rowcall run {shlex.quote(str(job))}")


def _starter_files() -> dict[str, bytes]:
    from importlib.resources import files

    import pyarrow as pa
    from pyarrow import csv, parquet

    starter = files("rowcall.cli") / "starter"
    tickets = pa.BufferOutputStream()
    parquet.write_table(csv.read_csv(pa.py_buffer((starter / "tickets.csv").read_bytes())), tickets)
    return {
        "job.yaml": (starter / "job.yaml").read_bytes(),
        "tickets.parquet": tickets.getvalue().to_pybytes(),
    }
