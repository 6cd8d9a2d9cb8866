"""With --json, a command ends by printing one JSON object on stdout, however it ends."""

from __future__ import annotations

import json
import os
import sys
import threading
from collections.abc import Mapping
from contextlib import redirect_stdout

import click

from rowcall.errors import RowcallError, Terminated


class JsonOutput:
    """Prints a command's closing JSON, if it is `wanted`: only once, from whichever thread."""

    def __init__(self, *, wanted: bool) -> None:
        self.wanted = wanted
        self.owns_process = sys.stdout is sys.__stdout__  # as opposed to being called by a program
        self._stream = sys.stdout
        self._printed = threading.Lock()

    @staticmethod
    def current() -> JsonOutput:
        """The JSON output of the command that is running."""
        output: JsonOutput = click.get_current_context().obj
        return output

    def reserve_stdout(self) -> None:
        """Send all else to stderr: what the job's code prints, and what its subprocesses do."""
        if self.owns_process:
            # This is never undone, since a thread or an exit handler may print after the command.
            self._stream.flush()
            self._stream = os.fdopen(os.dup(1), "w")
            os.dup2(2, 1)
        click.get_current_context().with_resource(redirect_stdout(sys.stderr))

    def print(self, value: Mapping[str, object]) -> None:
        if self.wanted and self._printed.acquire(blocking=False):
            click.echo(json.dumps(value), self._stream)

    def print_error(self, error: RowcallError, outcome: str | None = None) -> None:
        """Print the keys of a summary that say how a command ended."""
        self.print(
            {
                "outcome": outcome or error.outcome,
                "reason": str(error),
                "reason_code": error.reason_code,
                "retryable": error.retryable,
            }
        )

    def print_interrupted(self) -> None:
        self.print_error(Terminated())
