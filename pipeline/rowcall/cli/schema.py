"""`rowcall schema`."""

from __future__ import annotations

import click


@click.command(epilog="\b\nExample:\n  rowcall schema > job.schema.json")
def schema() -> None:
    """Print a JSON Schema of the job file, for editors."""
    import json

    from rowcall.report.job_schema import job_schema

    click.echo(json.dumps(job_schema(), indent=2))
