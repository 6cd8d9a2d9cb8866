"""The command group. Each command imports what it needs when it runs, so that --help is quick."""

from __future__ import annotations

from typing import Any

import click

from rowcall.cli.authoring import chat, init, models, schema, tools
from rowcall.cli.cluster import worker, workers
from rowcall.cli.forget import forget
from rowcall.cli.json_output import JsonOutput
from rowcall.cli.options import Exit
from rowcall.cli.process import QuickExit
from rowcall.cli.results import clean, errors, evaluate, export, report, show, status, validate
from rowcall.cli.review import review
from rowcall.cli.run import cancel, plan, retry, run
from rowcall.cli.schedule import schedule
from rowcall.cli.train import train
from rowcall.engine.process import collecting_rarely
from rowcall.errors import Paused, ReasonCode, RowcallError, describe_exception
from rowcall.report.terminal import say


class _Commands(click.Group):
    """Lists the commands in their order of use, and turns errors into exit codes."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        quick_exit = QuickExit()
        try:
            return super().__call__(*arguments, **keywords)
        except SystemExit as ended:
            quick_exit.code = ended.code
            raise

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # By the words themselves, so that a command that cannot be parsed answers in JSON too.
        ctx.obj = JsonOutput(wanted="--json" in args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        output: JsonOutput = ctx.obj
        try:
            with collecting_rarely():  # imports make many objects too
                return super().invoke(ctx)
        except Paused as paused:
            output.print_error(paused)
            if ctx.invoked_subcommand in ("run", "retry"):
                say(f"Paused: {paused}\nThe same command resumes the job.")
            else:
                say(f"Error: {paused}")
            ctx.exit(Exit.PAUSED)
        except RowcallError as error:
            output.print_error(error)
            say(f"Error: {error}")
            ctx.exit(Exit.WRONG_JOB)
        except click.UsageError as error:
            output.print_error(RowcallError(error.format_message(), ReasonCode.USAGE))
            raise
        except KeyboardInterrupt:
            output.print_interrupted()
            ctx.exit(Exit.INTERRUPTED)
        except (click.exceptions.Exit, BrokenPipeError):
            raise
        except Exception as error:
            output.print_error(RowcallError(describe_exception(error)), "crashed")
            raise


@click.group(
    cls=_Commands,
    commands=[
        *(init, plan, run, retry, cancel),
        *(status, errors, show, report, review, evaluate, export, train, clean, forget),
        *(worker, workers, schedule),
        *(chat, validate, models, tools, schema),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="\b\nExample:\n  rowcall init demo && rowcall run demo/job.yaml",
)
@click.version_option(package_name="rowcall")
def main() -> None:
    """Put a question to a language model for every row of a table."""
