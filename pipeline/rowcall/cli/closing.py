"""What a run prints at its end: a preview, the counts, the failures and what to do next."""

from __future__ import annotations

import re
import shlex
import sys

import click
from click.core import ParameterSource

from rowcall.engine.output.summary import Summary
from rowcall.engine.planning.variants import variant_start
from rowcall.engine.run import Run
from rowcall.errors import Kind
from rowcall.inputs import public_input
from rowcall.job import JobFile
from rowcall.report.commands import Commands, more_tokens, moves_answers
from rowcall.report.tables import first_rows
from rowcall.report.terminal import (
    dollars,
    one_line,
    partition_changes,
    row_counts,
    row_name,
    say,
    spending,
)
from rowcall.runner import outstanding

_PREVIEW_ROWS = 10
_LOGIN = re.compile(r"(?<=://)([^\s:/@]*:)?[^\s/]*@")
_SENTINEL_PASSWORD = re.compile(r"(?<=[?&]sentinel_password=)(?:(?!;\w+://)[^&])*")
_INPUT_SETTING = re.compile(r"(--set=)?input=")
_MODEL_SETTING = re.compile(r"(--set=)?(model|fallback|cascade)\b[^=]*=")
_SECRET = re.compile(r"extra_headers|api.?key\b|secret|password|authorization|token\b|\?\w+=", re.I)


def report(summary: Summary, run: Run, file: JobFile) -> None:
    if summary.ok and sys.stdout.isatty():  # anywhere else it would end up in a log
        _preview(run, summary)
    report_counts(summary)
    say(f"Results: {run.written.results}")
    for name in run.job.explode:
        say(f"Items:   {run.written.exploded(name)}")
    if run.written is not run.published:
        say(f"{run.published.results} stays as it was until the new settings are done.")
    if summary.failed:
        say(f"Errors:  {run.written.errors}")
    if summary.reason:
        say(f"Paused: {summary.reason}")
    for work in outstanding(run.ledger):
        say(f"{work.number:,} {work.noun} go on {work.place}. `rowcall cancel` stops them.")
    if advice := _next_step(summary, run, file):
        say(advice)


def report_counts(summary: Summary) -> None:
    spent = summary.run
    rows = spent.ok + spent.failed
    done = f"{rows:,} {'row' if rows == 1 else 'rows'} in {summary.seconds:,.1f} s"
    say(f"{row_counts(summary)}. This run: {done}, {spending(spent, spent.cost)}.")
    if summary.partitions:
        say(f"Partitions: {partition_changes(summary.partitions)}.")
    if summary.cached_tokens:
        saved = (
            f", which saved {dollars(summary.saved_by_caching)}" if summary.saved_by_caching else ""
        )
        say(f"The provider's cache served {summary.cached_tokens:,} input tokens{saved}.")
    for line in summary.findings():
        say(line)
    if summary.left_out:
        say(
            f"{summary.left_out:,} rows of the input are not ok in their own job, and are left out."
        )
    if spent.dropped and summary.skipped:
        say(f"{spent.dropped:,} earlier rows are now skipped, have changed or have left the input.")
    elif spent.dropped:
        say(f"{spent.dropped:,} rows dropped out of the results: they left the input or changed.")
    if spent.failed > summary.failed:
        say("Rows that failed when asked again keep their earlier answer.")
    for kind, group in summary.failures.items():
        line, row = f"  {kind}: {group.rows:,}", row_name(group.example_index, group.example_key)
        if sys.stderr.isatty():  # the key is the row's text, and the message may quote more
            line += f", such as {row}: {one_line(group.example, 300)}"
        elif group.example_key is None:
            line += f", such as {row}"
        say(line)
    if summary.failures and not sys.stderr.isatty():
        say("`rowcall errors` shows their causes.")


def _preview(run: Run, summary: Summary) -> None:
    """Print the first rows of the results, or of the partitions that this run has written."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    names = run.input.columns.for_preview
    written = summary.partitions.written if summary.partitions else None
    if not (rows := first_rows(run.written.results, _PREVIEW_ROWS, names, written)):
        return
    table = Table(*(Column(Text(one_line(name, 30))) for name in names), box=box.SIMPLE_HEAD)
    console = Console()
    width = max(20, console.width // 2)
    for row in rows:
        table.add_row(*(Text("" if cell is None else one_line(cell, width)) for cell in row))
    console.print(table)


def _next_step(summary: Summary, run: Run, file: JobFile) -> str | None:
    context = click.get_current_context()
    if summary.outcome in ("paused", "interrupted"):
        # With --new-budget, resuming would spend the whole budget again.
        words = [word for word in sys.argv[1:] if word != "--new-budget"]
        return f"To resume: {_command(*words)}"
    given = context.params
    job = [str(file.path)]
    for option in ("broker", "queue"):
        if context.get_parameter_source(option) is ParameterSource.COMMANDLINE:
            job += [f"--{option}", given[option]]
    if run.job.code and given["allow_code"]:
        job.append("--allow-code")
    where = [*job, *(["--as", run.published.name] if run.published.name else [])]
    sets = [word for override in given["overrides"] for word in ("--set", override)]
    if given.get("sample"):
        whole = _command("run", *(where if given["name"] else job), *sets)
        return f"To run all rows, keeping these answers: {whole}"
    if summary.pending:
        start = variant_start(run.published)
        if start and start.overridden:  # the plain file would replace the variant's answers
            return str(Commands(run.published, str(file.path)).resume("To send the pending rows"))
        return f"To send the pending rows: {_command('run', *where)}"
    kinds = set(summary.failures) - {Kind.INPUT}
    if not kinds:
        return "Fix those rows or the prompt, and run again." if summary.failed else None
    if context.info_name == "run" and sets:
        if moves_answers(run.job, file, run.published):
            retry = _command("retry", *where)
            return f"To retry, move the --set values into the job file. Then: {retry}"
        where += sets  # such as an address or a budget, which the retry needs as much
    if Kind.TRUNCATED in kinds:
        where += ["--set", more_tokens(run.asked)]
    return f"To retry the failed rows: {_command('retry', *where)}"


def _command(*words: str) -> str:
    return shlex.join(["rowcall", *map(_without_secrets, words)])


def _without_secrets(word: str) -> str:
    """A word of a command without its secrets, since what is shown ends up in logs."""
    if setting := _INPUT_SETTING.match(word):
        return setting[0] + public_input(word[setting.end() :], secrets_as="PASSWORD")
    if (setting := _MODEL_SETTING.match(word)) and _SECRET.search(word):
        return f"{setting[0]}[hidden]"
    return _LOGIN.sub(r"\1PASSWORD@", _SENTINEL_PASSWORD.sub("PASSWORD", word))
