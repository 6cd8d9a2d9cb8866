"""The command that serves the review page."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from rowcall.cli import options
from rowcall.report.terminal import say

if TYPE_CHECKING:
    from rowcall.engine.output.files import PublishedFiles


@click.command(
    epilog="\b\nExamples:\n  rowcall review job.yaml\n"
    "  rowcall review job.yaml --gold team=true_team --port 8400 --no-open"
)
@options.target
@options.gold()
@options.gold_file
@options.gold_key
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, any free one.")
@click.option(
    "--open/--no-open",
    "launch",
    default=None,
    help="Open the page in a browser. By default, only from a terminal.",
)
def review(
    published: PublishedFiles,
    columns: dict[str, str],
    gold_file: str | None,
    key: str | None,
    port: int,
    launch: bool | None,
) -> None:
    """Read, search and correct a job's rows in a browser, during a run or after it.

    It prints the page's address, which works only on this machine, and serves until Ctrl-C.
    """
    from rowcall.report.review.server import ReviewServer
    from rowcall.report.review.session import Session
    from rowcall.report.scores import Gold

    gold = Gold(columns, gold_file, key) if columns or gold_file or key else None
    session = Session(published, options.given_path(), gold)
    server = ReviewServer(session, port)
    click.echo(server.guard.address)
    say(f"Open this address to review {len(session.table):,} rows. Ctrl-C stops the page.")
    say(session.target.advice or f"Each decision is saved to {session.target.job.corrections}.")
    if sys.stdout.isatty() if launch is None else launch:
        click.launch(server.guard.single_use_address)
    server.serve()
