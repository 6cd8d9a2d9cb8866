"""Run a scheduled job's ticks, each in a process of its own, and record how they went."""

from __future__ import annotations

import logging
import os
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic import AwareDatetime, BaseModel, ValidationError

from rowcall.storage import Location
from rowcall.storage.layout import LedgerPaths

log = logging.getLogger(__name__)
_LAST_LINES = 20


class Tick(BaseModel):
    """One scheduled run of a job."""

    started_at: AwareDatetime
    ended_at: AwareDatetime | None = None
    exit: int | None = None
    message: str = ""  # the end of what the run printed


class TickHistory(BaseModel):
    """The latest tick and the latest failure, stored as `schedule.json` in the output folder."""

    last_tick: Tick | None = None
    last_failure: Tick | None = None


class ScheduledJob:
    """The ticks that write to one output. At most one of them runs at a time."""

    def __init__(self, output: str, environment: Mapping[str, str]) -> None:
        self._file, self._environment = LedgerPaths(Location(output)).schedule, environment
        self.history = TickHistory()
        with suppress(OSError, ValueError, ValidationError):
            self.history = TickHistory.model_validate_json(self._file.read_bytes())
        self._running: tuple[subprocess.Popen[str], threading.Thread] | None = None
        self._context = {"job": output}

    @property
    def busy(self) -> bool:
        return self._running is not None and self._running[1].is_alive()

    def tick(self, path: Path) -> None:
        """Start a run of the job file at `path`, unless the last one still runs."""
        if self.busy:
            log.warning("tick skipped: the last one still runs", extra=self._context)
            return
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "rowcall", "run", str(path), "--tick"],
            env={**os.environ, **self._environment},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            process_group=0,  # or a Ctrl-C would reach it twice, and so stop it at once
        )
        self._running = process, threading.Thread(target=self._follow, args=[process])
        self._running[1].start()

    def interrupt(self, signal_number: int) -> None:
        if self._running:
            self._running[0].send_signal(signal_number)

    def _follow(self, process: subprocess.Popen[str]) -> None:
        tick = self.history.last_tick = Tick(started_at=datetime.now(UTC))
        log.info("tick started", extra=self._context)
        self._write_history()
        lines: deque[str] = deque(maxlen=_LAST_LINES)
        with process:
            for line in filter(None, map(str.rstrip, process.stdout or ())):
                lines.append(line)
                log.info(line, extra=self._context)
        tick.ended_at, tick.exit = datetime.now(UTC), process.returncode
        tick.message = "\n".join(lines)
        if tick.exit:
            self.history.last_failure = tick
        self._write_history()
        if tick.exit:
            log.error("tick failed", extra=self._context | {"exit": tick.exit})
        else:
            log.info("tick finished", extra=self._context)

    def _write_history(self) -> None:
        try:
            self._file.write_json(self.history.model_dump(mode="json"))
        except OSError as error:
            log.error(f"Cannot write {self._file}: {error}", extra=self._context)
