"""The commands that work on a job's output, from `status` to `export`, `validate` and `clean`."""

from __future__ import annotations

import json
import sys
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from datetime import datetime
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rowcall.cli import options
from rowcall.cli.options import Exit
from rowcall.errors import JobError, Kind
from rowcall.report.terminal import say

if TYPE_CHECKING:
    from rowcall.engine.output.files import PublishedFiles

_WATCH_EVERY_S = 1.0
_LOOKS_BETWEEN_JOBS = 5


@click.command(
    epilog="\b\nExamples:\n  rowcall status job.yaml --watch\n  rowcall status out --snapshot"
)
@options.target
@options.as_json
@click.option("--watch", is_flag=True, help="Refresh until the run ends.")
@click.option("--snapshot", is_flag=True, help="Write the results so far to OUT/partial/.")
@click.option("--prometheus", is_flag=True, help="Print metrics, for a textfile collector.")
def status(
    published: PublishedFiles, as_json: bool, watch: bool, snapshot: bool, prometheus: bool
) -> None:
    """Show where a job stands, during a run or after it.

    It never disturbs a run, and works from any machine that can read the output.
    """
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    from rowcall.report.snapshot import publish_partial
    from rowcall.report.status import describe_status, status_of, upstream_of

    if prometheus and (as_json or watch):
        raise click.UsageError("--prometheus prints once. Leave out --json and --watch.")
    upstream = upstream_of(options.given_path(), published)
    if snapshot:
        partial = publish_partial(published)
        so_far = partial.summary()
        say(f"Wrote {so_far.ok:,} answers of {so_far.rows:,} rows to {partial.results}")
    if prometheus:
        from rowcall.report.prometheus import status_metrics

        click.echo(status_metrics(*upstream.values(), published), nl=False)
        return
    console, shown, patience = Console(), None, 0
    in_place = watch and console.is_terminal and not as_json
    with Live(console=console if in_place else Console(quiet=True), auto_refresh=False) as live:
        while True:
            earlier = {file: status_of(each) for file, each in upstream.items()}
            now = status_of(published).model_copy(update={"upstream": earlier})
            text = json.dumps(now.model_dump(mode="json")) if as_json else describe_status(now)
            if in_place:
                live.update(Text(text), refresh=True)
            elif text != shown:
                click.echo(text if as_json or shown is None else f"\n{text}")
            # Between two jobs of a chain, none is running for a moment.
            busy = now.busy or any(each.busy for each in earlier.values())
            patience = _LOOKS_BETWEEN_JOBS if busy and not now.busy else patience - 1
            if not (watch and (busy or patience > 0)):
                return
            shown, patience = text, 0 if now.busy else patience
            time.sleep(_WATCH_EVERY_S)


@click.command(epilog="\b\nExample:\n  rowcall errors job.yaml --kind invalid --examples 10")
@options.target
@options.as_json
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    type=click.Choice([kind.value for kind in Kind]),
    help="Only this kind, with more of its causes. Repeatable.",
)
@click.option(
    "--examples",
    metavar="N",
    type=click.IntRange(1, 100),
    default=3,
    show_default=True,
    help="Rows to name for each cause.",
)
def errors(published: PublishedFiles, as_json: bool, kinds: tuple[str, ...], examples: int) -> None:
    """Show the failed rows, by kind and cause. During a run, those so far."""

    from rowcall.report.commands import Commands
    from rowcall.report.failures import SHOWN_CAUSES, describe_failures, failures_of
    from rowcall.report.snapshot import up_to_date

    with up_to_date(published) as current:
        summary = current.summary()
        groups = failures_of(current, examples, SHOWN_CAUSES * (10 if kinds else 1))
        row = "--key KEY" if current.results.partitioned else "INDEX"
    groups = [failures for failures in groups if not kinds or failures.kind in kinds]
    if as_json or groups:
        data = [asdict(failures) for failures in groups]
        commands = Commands(published, options.given_path())
        click.echo(json.dumps(data, indent=2) if as_json else describe_failures(groups, commands))
    pending = f", and {summary.pending:,} are pending" if summary.pending else ""
    if summary.waiting:
        pending += f". {summary.waiting:,} are skipped until an earlier job answers them"
    more = f" `rowcall show JOB {row}` tells a row's whole story." if groups else ""
    if summary.failed and not groups:
        more = f" None failed as {' or '.join(kinds)}."
    say(f"{summary.failed:,} of {summary.rows:,} rows failed{pending}.{more}")


@click.command(
    epilog="\b\nExamples:\n  rowcall show job.yaml 17\n  rowcall show job.yaml --key T-1017"
)
@options.target
@click.argument("index", type=click.IntRange(0, 2**62), required=False)
@click.option("--key", metavar="KEY", help="Name the row by the job's `key`, in place of INDEX.")
@options.as_json
def show(published: PublishedFiles, index: int | None, key: str | None, as_json: bool) -> None:
    """Show one row's prompt, replies, tool calls and timing.

    INDEX is the row's `_index`: its place in the input, from 0. Under `partition_by`, use --key.
    """

    from rowcall.report import row

    if index is not None and key is None:
        histories = row.histories_at(published, index)
    elif key is not None and index is None:
        histories = row.histories_with_key(published, key)
    else:
        raise click.UsageError("Name the row by either INDEX or --key.")
    if as_json:
        for history in histories:
            click.echo(json.dumps(asdict(history), indent=2, default=datetime.isoformat))
    else:
        click.echo("\n\n\n".join(map(row.describe_history, histories)))
    rows = len({(history.partition, history.index) for history in histories})
    if rows == row.MAX_ROWS_WITH_KEY:
        say(f"These are the first {rows} rows with this key.")
    elif rows > 1:
        say(f"{len(histories)} rows have this key.")


@click.command(epilog="\b\nExample:\n  rowcall report job.yaml --gold team=true_team --open")
@options.target
@click.option("-o", "--to", metavar="FILE", type=click.Path(), help="By default, OUT/report.html.")
@options.gold()
@options.gold_file
@options.gold_key
@options.gold_random
@click.option("--open", "launch", is_flag=True, help="Open the page in a browser.")
def report(
    published: PublishedFiles,
    to: str | None,
    columns: dict[str, str],
    gold_file: str | None,
    key: str | None,
    random: bool,
    launch: bool,
) -> None:
    """Write one HTML page about a job's results. During a run, those so far.

    The page needs no network. It holds a sample of the rows, so share it as you would them.
    """
    from rowcall.report.page.render import page_of
    from rowcall.storage import Location

    file = Location.of(to) if to else published.report
    if not file.name.lower().endswith((".html", ".htm")):
        raise JobError(f"-o {to}: Give a name that ends in .html.")
    path, gold = options.given_path(), None
    if columns or gold_file or key or random:
        from rowcall.report.scores import Gold, corrections_named

        gold = Gold(columns, gold_file, key, random=random, corrections=corrections_named(path))
    page = page_of(published, path, gold)
    try:
        file.write_bytes(page.encode())
    except OSError as error:
        raise JobError(f"Cannot write {file}: {error}. Choose another place with -o.") from error
    say(f"Wrote {file}")
    if launch and not file.remote:
        click.launch(file.path)


@click.command(
    "eval",
    epilog="\b\nExamples:\n"
    "  rowcall eval job.yaml --gold team=true_team\n"
    "  rowcall eval job.yaml --gold team --gold-file checked.parquet --as main --as shorter",
)
@options.job_or_output
@options.gold()
@options.gold_file
@options.gold_key
@options.gold_random
@click.option(
    "--as",
    "names",
    multiple=True,
    metavar="NAME",
    help="Score this variant. Give several to compare them; `main` is the plain run.",
)
@click.option(
    "--target",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.95,
    show_default=True,
    help="The accuracy for which to find a threshold.",
)
@click.option("--json", "as_json", is_flag=True, help="Print an object by field.")
def evaluate(
    path: str,
    columns: dict[str, str],
    gold_file: str | None,
    key: str | None,
    random: bool,
    names: tuple[str, ...],
    target: float,
    as_json: bool,
) -> None:
    """Score a job's answers against gold, or compare its variants.

    Failed and pending rows count as wrong. Skipped rows and those without gold are left out.
    Without --gold, the job's corrections are the gold. No model is called.
    """
    from rowcall.report import scores

    with options.reaching(path):
        runs, corrections = scores.find_runs(path, names), scores.corrections_named(path)
        gold = scores.Gold(columns, gold_file, key, random=random, corrections=corrections)
        found: Mapping[str, scores.Score | scores.Comparison]
        if len(runs) > 1:
            found = scores.compare(runs, gold, target)
        else:
            found = scores.evaluate(runs[0], gold, target)
    data = {field: asdict(each) for field, each in found.items()}
    # Escaped to ASCII, JSON holds nothing that a terminal would act on.
    click.echo(json.dumps(data, indent=2) if as_json else "\n\n\n".join(scores.describe(found)))


@click.command(epilog="\b\nExample:\n  rowcall export job.yaml labels.xlsx -c ticket_id -c team")
@options.target
@click.argument("to", metavar="FILE", type=click.Path())
@click.option(
    "-c", "--column", "columns", multiple=True, metavar="NAME", help="Only this column. Repeatable."
)
@click.option("--where", metavar="SQL", help="Only rows that meet this condition.")
@click.option("--errors", is_flag=True, help="Export the error table instead.")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def export(
    published: PublishedFiles,
    to: str,
    columns: tuple[str, ...],
    where: str | None,
    errors: bool,
    force: bool,
) -> None:
    """Write the results to a .csv, .jsonl, .xlsx or .parquet FILE.

    In CSV and Excel, text that looks like a formula stays text.
    """
    from rowcall.report.export import export as write
    from rowcall.storage import Location

    file = Location.of(to)
    # The likeliest name to be taken is that of the job's own input.
    if not force and file.exists():
        raise JobError(f"{to} exists. Choose another name, or add --force to replace it.")
    rows = write(published, file, columns=columns, where=where, errors=errors)
    say(f"Wrote {rows:,} rows to {to}.")


@click.command(epilog="\b\nExample:\n  rowcall validate job.yaml saved.parquet --column reply")
@options.job_file
@click.argument("responses", type=click.Path(), required=False)
@click.option("--column", default="_response", show_default=True, help="The responses' column.")
@options.overrides
@options.variant
def validate(
    path: Path, responses: str | None, column: str, overrides: tuple[str, ...], name: str | None
) -> None:
    """Check saved responses against the job's schema. No model is called.

    RESPONSES is a table, by default the job's results. Each row's status and issues are printed
    as a line of JSON. The exit code is 3 if any is invalid.
    """

    from rowcall.api.analysis.validation import verdicts
    from rowcall.engine.output.files import PublishedFiles
    from rowcall.job import JobFile
    from rowcall.report.responses import saved_responses
    from rowcall.storage import Location

    job = JobFile(path).job(overrides)
    if (shape := job.requested_shape) is None:
        raise JobError(f"{path} has no `fields` or `schema` to check against. Add one.")
    published = PublishedFiles(Location(job.output), name)
    counts = Counter[str]()
    with options.reaching(str(path)):
        rows, again = tee(saved_responses(published, responses, column))
        checked = verdicts((text for _, text in again), shape)
        for (row, _), (_, status, issues) in zip(rows, checked, strict=True):
            counts[status] += 1
            print(json.dumps(row | {"status": status, "issues": [i._asdict() for i in issues]}))
    say(", ".join(f"{counts[s]:,} {s}" for s in ("valid", "invalid", "unavailable")) + ".")
    if counts["invalid"]:
        raise click.exceptions.Exit(Exit.FAILED)


@click.command(epilog="\b\nExamples:\n  rowcall clean job.yaml\n  rowcall clean job.yaml --unused")
@options.job_or_output
@click.option("--unused", is_flag=True, help="Also drop the answers that no current row uses.")
@click.option("--yes", is_flag=True, help="Drop them without asking.")
def clean(path: str, unused: bool, yes: bool) -> None:
    """Compact the ledger, so that runs stay quick. It is safe to stop at any moment."""
    import asyncio

    from rich.filesize import decimal

    from rowcall.engine.output.files import PublishedFiles
    from rowcall.job import job_at
    from rowcall.maintenance import clean as cleaning

    with options.reaching(path):
        ledger = PublishedFiles.find(path).ledger
    # The file may have been edited since it last ran, as when going back to an earlier prompt.
    also = [job] if (job := job_at(path)) else []
    agreed = None
    # The lock is let go while the question waits, so no scheduled run is turned away by it.
    if unused and not yes and (agreed := asyncio.run(cleaning.count_unused(ledger, also))):
        found = (
            f"{agreed:,} paid answers are used by no current row. If their rows or settings come "
            "back, they will be paid for again."
        )
        if not sys.stdin.isatty():
            raise JobError(f"{found} Add --yes to drop them.")
        click.confirm(f"{found} Drop them?", abort=True, err=True)
    done = asyncio.run(cleaning.clean(ledger, unused=unused, also=also, most=agreed))
    if unused:
        say(f"Dropped {done.dropped:,} paid answers.")
    was, now = (f"{size.segments:,} ({decimal(size.bytes)})" for size in (done.before, done.after))
    if done.before == done.after:
        say(f"The ledger is compact already, at {decimal(done.after.bytes)}.")
    else:
        say(f"The ledger's segments went from {was} to {now}.")
