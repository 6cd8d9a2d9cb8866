"""A progress bar on a terminal, and a plain line now and then anywhere else."""

from __future__ import annotations

import asyncio
import logging
import sys
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from datetime import timedelta

from rowcall.engine.progress import Progress
from rowcall.report.terminal import say, spending

_TICK_S = 0.25
_RATE_OVER_S = 30
_FIRST_LINE_S, _LINE_EVERY_S = 1.0, 30.0  # lines come ever more slowly, up to this


class ProgressDisplay:
    """Shows a run's progress, and the log's messages, on stderr."""

    def __init__(self, progress: Callable[[], Progress]) -> None:
        self._progress = progress
        self._samples: deque[tuple[float, int]] = deque(maxlen=int(_RATE_OVER_S / _TICK_S))
        self._bar = None
        if sys.stderr.isatty():
            from rowcall.report.bar import LiveBar

            self._bar = LiveBar()

    @asynccontextmanager
    async def showing(self) -> AsyncIterator[None]:
        ticking = asyncio.create_task(self._tick())
        handler, log = _LogHandler(self), logging.getLogger("rowcall")
        level = log.level
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        if self._bar:
            self._bar.start()
        try:
            yield
        finally:
            ticking.cancel()
            log.removeHandler(handler)
            log.setLevel(level)
            if self._bar:
                self._bar.stop()

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Take the bar away while something else is printed."""
        if self._bar:
            self._bar.stop()
        yield
        if self._bar:
            self._bar.start()

    async def _tick(self) -> None:
        gap, last_line, last_activity = _FIRST_LINE_S, time.monotonic(), ""
        while True:
            now, progress = time.monotonic(), self._progress()
            line = self._describe(now, progress)
            if self._bar:
                self._bar.show(line, progress)
            elif now - last_line >= (gap if progress.activity == last_activity else min(gap, 5)):
                say(line)
                gap, last_line, last_activity = min(gap * 2, _LINE_EVERY_S), now, progress.activity
            await asyncio.sleep(_TICK_S)

    def _describe(self, now: float, progress: Progress) -> str:
        tally = progress.tally
        self._samples.append((now, tally.ok + tally.failed))
        then, done_then = self._samples[0]
        rate = (tally.ok + tally.failed - done_then) / max(now - then, _TICK_S)
        parts = [f"{progress.settled:,}/{progress.rows:,} rows"]
        if rate:
            left = timedelta(seconds=round((progress.rows - progress.settled) / rate))
            parts += [f"{rate:,.{1 if rate < 100 else 0}f}/s", f"ETA {left}"]
        parts += [f"{tally.failed:,} failed", spending(tally.usage, tally.usage.cost_usd)]
        return ", ".join(filter(None, [*parts, progress.activity]))


class _LogHandler(logging.Handler):
    """Prints log messages without breaking the bar."""

    def __init__(self, display: ProgressDisplay) -> None:
        super().__init__()
        self._display = display

    def emit(self, record: logging.LogRecord) -> None:
        with self._display.aside():
            say(record.getMessage())
