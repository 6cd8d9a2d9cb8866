"""Keep jobs' schedules with Celery beat.

A tick is a process and not a task: a coordinator must outlive any worker, and needs no broker.
"""

from __future__ import annotations

import logging
import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from celery import Celery
from celery.beat import ScheduleEntry, Scheduler
from celery.schedules import BaseSchedule, schedstate

from rowcall.job.sections import Schedule
from rowcall.schedule.files import JobFiles, ScheduledFile
from rowcall.schedule.ticks import ScheduledJob

log = logging.getLogger(__name__)
_WAKE_S = 1  # to see a signal, or a changed file


class _Cron(BaseSchedule):
    """A job's schedule. Celery's crontab has one time zone for all, and unusual weekday rules."""

    def __init__(self, schedule: Schedule) -> None:
        super().__init__()
        self._schedule = schedule

    def is_due(self, last_run_at: datetime) -> Any:
        now = datetime.now(UTC)
        due = self._schedule.tick_after(last_run_at) <= now
        return schedstate(due, (self._schedule.tick_after(now) - now).total_seconds())


class _Beat(Scheduler):
    """A Celery scheduler that starts ticks itself, and sends no task."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        super().__init__(Celery(set_as_current=False), max_interval=_WAKE_S, lazy=True)
        self._environment = environment
        self._files: Mapping[str, ScheduledFile] = {}
        # By output. A job stays here once it is unscheduled, since its tick may still be running.
        self.jobs: dict[str, ScheduledJob] = {}

    @property
    def producer(self) -> Any:
        """None, since making one would connect to a broker."""

    def apply_entry(self, entry: ScheduleEntry, producer: object = None) -> None:
        output = str(entry.name)
        self.jobs[output].tick(self._files[output].path)

    def reschedule(self, files: Mapping[str, ScheduledFile]) -> None:
        """From now on, schedule these jobs and no others. They are given by their output."""
        before, self._files = self._files, files
        for output in before.keys() - files.keys():
            del self.schedule[output]
            log.info("unscheduled", extra={"file": before[output].path})
        for output, file in files.items():
            if output not in before:
                if output not in self.jobs:
                    self.jobs[output] = ScheduledJob(output, self._environment)
                # From the last tick, so that those missed meanwhile are made up by one.
                last = self.jobs[output].history.last_tick
                self._add(file, since=last.started_at if last else datetime.now(UTC))
            elif file.schedule != before[output].schedule:
                self._add(file, since=datetime.now(UTC))
        self.populate_heap()  # beat does not notice by itself that a _Cron was replaced

    def _add(self, file: ScheduledFile, since: datetime) -> None:
        self.add(name=file.output, schedule=_Cron(file.schedule), last_run_at=since)
        log.info("scheduled", extra={"file": file.path, "next": file.schedule.tick_after(since)})


def keep_schedule(files: JobFiles, environment: Mapping[str, str], heartbeat: Path | None) -> None:
    """Start ticks until SIGINT or SIGTERM, which is passed on to those that are running.

    Each tick has `environment` on top of this process's variables.
    """
    beat = _Beat(environment)
    signals: list[int] = []

    def stop(number: int, _: object) -> None:
        signals.append(number)
        for job in beat.jobs.values():
            job.interrupt(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    for folder in files.folders:
        log.info("watching", extra={"folder": folder})
    while not signals:
        if heartbeat:
            with suppress(OSError):  # the health check then fails, as it should
                heartbeat.parent.mkdir(parents=True, exist_ok=True)
                heartbeat.touch()
        if files.refresh():
            beat.reschedule(files.by_output())
        if not signals:  # one may have come while the files were read
            time.sleep(max(beat.tick(), 0))
    while any(job.busy for job in beat.jobs.values()):
        time.sleep(0.05)
