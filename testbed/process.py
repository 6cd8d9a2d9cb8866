"""A child process that a test can watch, signal and wait for."""

import os
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

PATIENCE_SECONDS = 90  # only a hang waits this long


class Process:
    """Runs in a process group of its own, with its output in files under `logs`.

    A `fork_server` starts it sooner. Its memory is then mostly the server's, and is not measured.
    """

    def __init__(self, argv, logs, fork_server=None, **options):
        self._logs = Path(tempfile.mkdtemp(dir=logs))
        self.started_at = time.time()
        self.peak_mb = None if fork_server else 0.0  # sampled while somebody waits on it
        with (self._logs / "out").open("w") as out, (self._logs / "err").open("w") as err:
            if fork_server:
                self._child = fork_server.start(argv, out.name, err.name, **options)
            else:
                streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
                self._child = subprocess.Popen(argv, **streams | options, start_new_session=True)

    @property
    def pid(self):
        return self._child.pid

    @property
    def stdout(self):
        return (self._logs / "out").read_bytes().decode(errors="replace")

    @property
    def stderr(self):
        return (self._logs / "err").read_bytes().decode(errors="replace")

    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def said(self):
        """The output on one line, so that a phrase is found however it was wrapped."""
        return " ".join(self.output.split())

    @property
    def exit_code(self):
        """None while it runs."""
        return self._child.poll()

    def measure_memory(self):
        with suppress(psutil.Error):
            root = psutil.Process(self._child.pid)
            family = [root, *root.children(recursive=True)]
            # `uv run` stays as the parent of what it starts, and is no part of it.
            resident = sum(each.memory_info().rss for each in family if each.name() != "uv")
            self.peak_mb = max(self.peak_mb, resident / 2**20)

    def is_idle(self):
        """Whether, for a moment, it neither works nor waits for a core."""
        process = psutil.Process(self._child.pid)
        return process.cpu_percent(0.3) < 10 and process.status() == psutil.STATUS_SLEEPING

    def until(self, holds, what):
        """Wait for a condition that this process has to bring about."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not holds():
            assert time.monotonic() < deadline, f"gave up waiting for {what}:\n{self.output}"
            assert self.exit_code is None or holds(), f"ended before {what}:\n{self.output}"
            if self.peak_mb is not None:
                self.measure_memory()
            time.sleep(0.03)

    def until_it_says(self, phrase):
        self.until(lambda: phrase in self.said.lower(), f"it to say {phrase!r}")

    def exits(self, code):
        """Wait for the end, which must have this exit code and no traceback."""
        self.until(lambda: self.exit_code is not None, "the command to end")
        assert self.exit_code == code, f"exit {self.exit_code}, not {code}:\n{self.output}"
        assert "Traceback (most recent" not in self.output, self.output
        return self

    def signal(self, number):
        """Signal the whole group, as a terminal does."""
        with suppress(ProcessLookupError):
            os.killpg(self._child.pid, number)

    def kill(self):
        if self.exit_code is None:
            self.signal(signal.SIGKILL)
        self._child.wait()
