"""Run a command in the test's own process, which spares the second that starting one takes."""

import json

from click.testing import CliRunner

from rowcall.cli import main


def command(*words, exits=0, **options):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False, **options)
    assert result.exit_code == exits, result.output
    return result


def printed(*words):
    """What the command prints with --json."""
    return json.loads(command(*words, "--json").stdout)
