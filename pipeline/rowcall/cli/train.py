"""The command that trains a classifier."""

from __future__ import annotations

import click

from rowcall.cli import options
from rowcall.cli.json_output import JsonOutput


@click.command(epilog="\b\nExample:\n  rowcall train job.yaml --text body -o classifier")
@options.job_or_output
@click.option("--text", required=True, metavar="COLUMN", help="The input column to learn from.")
@click.option("--output", "-o", required=True, metavar="DIR", help="The folder to save it in.")
@click.option(
    "--embeddings",
    default="local/minilm",
    show_default=True,
    metavar="MODEL",
    help="The embedded model that reads the text.",
)
@options.variant
@options.as_json
def train(
    *, path: str, text: str, output: str, embeddings: str, name: str | None, as_json: bool
) -> None:
    """Train a classifier on the job's answers and corrections, to use as local/./DIR."""
    from rowcall import training
    from rowcall.engine.output.files import PublishedFiles
    from rowcall.job import job_at

    with options.reaching(path):
        published = PublishedFiles.find(path, name)
        trained = training.train(published, job_at(path), text, output, embeddings)
    if as_json:
        JsonOutput.current().print(trained.model_dump(mode="json"))
    else:
        click.echo(str(trained))
