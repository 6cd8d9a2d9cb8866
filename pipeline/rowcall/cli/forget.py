"""The command that erases rows."""

from __future__ import annotations

import sys

import click

from rowcall.cli import options
from rowcall.cli.json_output import JsonOutput
from rowcall.errors import JobError


@click.command(
    epilog="\b\nExamples:\n  rowcall forget job.yaml --key 1042 1043\n"
    "  rowcall forget job.yaml --where \"customer = 'C-881'\""
)
@options.job_or_output
@click.argument("more_keys", nargs=-1, metavar="")
@click.option("--key", "keys", multiple=True, metavar="K...", help="The rows with these keys.")
@click.option("--where", metavar="SQL", help="The rows that meet this condition.")
@click.option("--as", "name", metavar="NAME", help="Try --where on this variant's answers.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@click.option(
    "--broker",
    metavar="URL",
    envvar="ROWCALL_BROKER",
    show_envvar=True,
    help="The Redis of a cluster run that was killed, if it needs a password.",
)
@options.as_json
def forget(
    *,
    path: str,
    more_keys: tuple[str, ...],
    keys: tuple[str, ...],
    where: str | None,
    name: str | None,
    yes: bool,
    broker: str | None,
    as_json: bool,
) -> None:
    """Erase rows, and every answer ever given to them, from the job and all its variants."""
    if bool(keys) == bool(where) or (more_keys and not keys):
        raise click.UsageError("Name the rows with either --key or --where.")
    import asyncio

    from rowcall.engine.output.files import PublishedFiles
    from rowcall.job import job_at
    from rowcall.maintenance.forget import command
    from rowcall.maintenance.forget.matching import keys_meeting
    from rowcall.maintenance.forget.output import JobOutput

    with options.reaching(path):
        published = PublishedFiles.find(path, name)
        job = job_at(path)
        output = JobOutput(published, job)
        chosen = keys_meeting(output, where) if where else {*keys, *more_keys}
        # The output is not locked while the question waits, so no scheduled run is turned away.
        if chosen and not yes:
            _confirm(len(chosen), str(published.ledger.output))
        receipt = asyncio.run(command.forget(published, job, chosen, broker))
    if as_json:
        JsonOutput.current().print(receipt.model_dump(mode="json"))
    else:
        click.echo(str(receipt))


def _confirm(count: int, output: str) -> None:
    rows = "1 row and every answer to it" if count == 1 else f"{count:,} rows and their answers"
    found = f"This would erase {rows} from {output}, for good."
    if not sys.stdin.isatty():
        raise JobError(f"{found} Add --yes to go on.")
    click.confirm(f"{found} Go on?", abort=True, err=True)
