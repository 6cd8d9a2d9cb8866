"""The quickstart, followed from top to bottom as at a terminal, with the real embedded model.

A `console` block's commands are run, and must print what the block shows. A `yaml` block is laid
over the job file, and a `python` block is run.
"""

import io
import os
import re
import shlex
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import polars as pl
import pytest
from ruamel.yaml import YAML

from rowcall.cli import main
from rowcall.report.review.server import ReviewServer

PAGE = Path(__file__).resolve().parents[2] / "docs" / "quickstart.md"
DECLINED_CARD = 12  # the place of T-1013


class Terminal(io.StringIO):
    def isatty(self):
        return True


def printed_by(line):
    program, *arguments = shlex.split(line)
    if program == "cd":
        os.chdir(*arguments)
        return ""
    assert program == "rowcall"
    with redirect_stdout(screen := Terminal()), redirect_stderr(screen), pytest.raises(SystemExit):
        main(arguments, prog_name=program)
    return screen.getvalue()


def steady(output):
    """The output without what differs from one run to the next: times and ports."""
    output = re.sub(r"in [\d.]+ s", "in a moment", output)
    output = re.sub(r"127\.0\.0\.1:\d+", "127.0.0.1", output)
    return "".join(f"{line.rstrip()}\n" for line in output.splitlines())


def matches(shown, real):
    """Whether they are the same, where `...` stands for anything."""
    pattern = re.escape(steady(shown)).replace(re.escape("..."), "\0")
    pattern = re.sub(r"(?m)^\0\\\n", r"(?:.*\\n)*", pattern).replace("\0", ".*")
    return re.fullmatch(pattern, steady(real))


def correct_the_declined_card(server):
    """Stands in for the reader at the review page."""
    server._socket.close()
    row = server._session.row(DECLINED_CARD)
    assert (row.name, row.values) == ("T-1013", {"team": "returns"})
    shown = server._session.shown(row, None)
    server._session.save(shown.model_copy(update={"edits": {"team": ["billing"]}}))


@pytest.mark.real_model
def test_the_quickstart_shows_what_its_commands_print(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in {"TERM": "dumb", "COLUMNS": "80"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("click.launch", lambda address: None)
    monkeypatch.setattr(ReviewServer, "serve", correct_the_declined_card)
    job, yaml = tmp_path / "tickets" / "job.yaml", YAML(typ="safe")
    blocks = re.findall(r"(?ms)^```(\w+)(?: other)?\n(.*?)^```", PAGE.read_text())
    excerpt, *edits = [text for tag, text in blocks if tag == "yaml"]

    for tag, text in blocks:
        if tag == "console":
            for line, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", text):
                real = printed_by(line).replace(str(tmp_path), "~")
                assert matches(shown, real), f"$ {line}\n{real}"
        elif tag == "python":
            exec(text, {})
        elif text == excerpt:
            assert set(text.splitlines()) <= set(re.sub(" +#.*", "", job.read_text()).splitlines())
        elif text in edits:
            (setting,) = yaml.load(text)
            job.write_text(re.sub(f"(?m)^{setting}:.*\n", "", job.read_text()) + text)

    teams = dict(pl.read_csv("labels.csv").select("ticket_id", "team").rows())
    assert (teams["T-1013"], teams["T-1037"]) == ("billing", "bug")
    assert "37 ok, 0 failed, 0 pending. This run: 0 rows" in printed_by("rowcall run job.yaml")


def test_other_output_would_be_caught():
    assert matches("...\n5 ok in 0.9 s\n", "Asking\n5 ok in 12.0 s\n")
    assert not matches("...\n5 ok\n", "Asking\n15 ok\n")
    assert not matches("5 ok\n", "5 ok\nPaused\n")
