"""Hand a run's rows out to workers until every one is sealed."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import AsyncIterable, Callable
from functools import partial
from itertools import count

from redis.asyncio import Redis

from rowcall.cluster.backlog import Backlog, Parcel
from rowcall.cluster.board import LEASE_S, VERSION, Board, ShardReport
from rowcall.cluster.broker import SHARD_TASK, Broker, queue_of
from rowcall.cluster.files import ShardFiles
from rowcall.cluster.outing import Outing
from rowcall.cluster.secrets import seal_models
from rowcall.cluster.watch import Watch
from rowcall.engine import Row, Tally
from rowcall.errors import Kind, Paused
from rowcall.job import Job
from rowcall.storage import Ledger, Record, segment_name

log = logging.getLogger(__name__)

_QUEUED_PER_WORKER = 2  # one being sent, and the next at hand
_SHARD_S = 2.0  # the work that a shard should be for its worker
_FIRST_SHARD_ROWS, _MOST_SHARD_ROWS = 256, 8192
_BACKLOG_CHARS = 64 << 20
_WAIT_FOR_FIRST_WORKER_S, _WAIT_FOR_ANY_WORKER_S = 10.0, 60.0


class Coordinator:
    def __init__(
        self, broker: Broker, redis: Redis, job: Job, settings: str, ledger: Ledger
    ) -> None:
        self._broker, self._redis, self._celery = broker, redis, broker.celery()
        self._job, self._settings, self._ledger = job, settings, ledger
        self._run, self._numbers = segment_name(), count()
        self._watch, self._backlog = Watch(Board(redis), self._run), Backlog()
        self._outings: set[Outing] = set()
        self._ended = Tally()
        self._pace: dict[str, int] = {}  # rows for each worker's next shard
        self._unfit: dict[str, str] = {}
        self._planned = self._stopping = False
        self._paused: Paused | None = None
        self._give_up_at = time.monotonic() + _WAIT_FOR_FIRST_WORKER_S

    @property
    def tally(self) -> Tally:
        total = Tally()
        for tally in (self._ended, *(outing.tally for outing in self._outings)):
            total.add(tally)
        return total

    @property
    def activity(self) -> str:
        if self._watch.error:
            return "waiting for Redis"
        if not (workers := self._workers()):
            return "waiting for a worker"
        said = Counter(self._watch.present[name].activity.get(self._run) for name in workers)
        return ", ".join(filter(None, [f"{len(workers)} at work", said.most_common(1)[0][0]]))

    def stop(self, cause: Paused | None = None) -> None:
        self._stopping, self._paused = True, self._paused or cause
        for outing in self._outings:
            outing.recalled = True

    async def work(self, batches: AsyncIterable[list[Row]]) -> Paused | None:
        """Returns why the run had to pause, if it did."""
        files = ShardFiles(self._ledger)
        await asyncio.to_thread(files.write_job, self._run, self._settings, self._job.public())
        async with self._watch.keeping(), asyncio.TaskGroup() as group:
            group.create_task(self._plan(batches))
            while self._outings or not (self._stopping or (self._planned and not self._backlog)):
                await self._watch.refreshed()
                if self._watch.error and self._redis_is_lost():
                    raise self._watch.error
                if not self._stopping:
                    self._check_workers()
                    self._hand_out(group)
        await asyncio.to_thread(files.clear)
        return self._paused

    def _redis_is_lost(self) -> bool:
        patience_s = 2 * LEASE_S if self._stopping else self._job.limits.outage
        return time.monotonic() - self._watch.read_at > patience_s

    async def _plan(self, batches: AsyncIterable[list[Row]]) -> None:
        backlog = self._backlog
        async for rows in batches:
            backlog.add(Parcel(rows), first=False)
            while not self._stopping and (
                backlog.rows > _MOST_SHARD_ROWS + sum(self._pace.values())
                or backlog.chars > _BACKLOG_CHARS
            ):
                await self._watch.refreshed()
            if self._stopping:
                return
        self._planned = True

    def _workers(self) -> list[str]:
        ready = (name for name, report in self._watch.present.items() if report.state == "ready")
        return sorted(name for name in ready if name not in self._unfit)

    def _check_workers(self) -> None:
        present = self._watch.present
        for name, report in present.items():
            if report.version != VERSION:
                self._rule_out(name, f"It runs rowcall {report.version}. Install {VERSION} on it.")
        if self._workers() or self._watch.error:
            self._give_up_at = time.monotonic() + _WAIT_FOR_ANY_WORKER_S
        elif not self._backlog:
            return
        elif unfit := [
            name for name in self._unfit if name in present and not self._watch.gone(name)
        ]:
            self.stop(Paused(f"No worker can do this job. {unfit[0]}: {self._unfit[unfit[0]]}"))
        elif time.monotonic() > self._give_up_at:
            self.stop(
                Paused(f"No worker is alive. Start one: rowcall worker --broker {self._broker}")
            )

    def _rule_out(self, worker: str, reason: str) -> None:
        if worker not in self._unfit:
            self._unfit[worker] = reason
            log.warning(f"Going on without worker {worker}. {reason}")

    def _hand_out(self, group: asyncio.TaskGroup) -> None:
        backlog, workers = self._backlog, self._workers()
        fair = math.ceil(backlog.rows / max(len(workers), 1))
        held: dict[str, list[Outing]] = {name: [] for name in workers}
        for outing in self._outings:
            held.get(outing.worker, []).append(outing)
        # The first workers are left to run dry for the rows that must be tried alone.
        reserved = workers[: len(backlog.solitary)]
        for worker in sorted(workers, key=lambda name: len(held[name])):
            outings = held[worker]
            if worker in reserved:
                if not outings:
                    self._dispatch(group, worker, backlog.solitary.popleft())
            elif (
                backlog.rows
                and sum(not outing.fed for outing in outings) < _QUEUED_PER_WORKER
                and all(outing.parcel.alone is None for outing in outings)
            ):
                size = min(fair, self._pace.get(worker, _FIRST_SHARD_ROWS))
                self._dispatch(group, worker, backlog.take(size))

    def _dispatch(self, group: asyncio.TaskGroup, worker: str, parcel: Parcel) -> None:
        shard = f"{self._run}-{next(self._numbers)}"
        outing = Outing(shard, worker, parcel, self._watch, self._ledger)
        self._outings.add(outing)
        models = seal_models(self._job, self._watch.present[worker].public_key)
        arguments = (self._ledger.output.url, shard, models)
        send = partial(self._celery.send_task, SHARD_TASK, arguments, queue=queue_of(worker))
        group.create_task(self._see_through(outing, send))

    async def _see_through(self, outing: Outing, send: Callable[[], object]) -> None:
        on_fed = partial(self._set_pace, outing.worker)
        culprit = await outing.travel(self._redis, self._backlog, send, on_fed)
        if culprit:
            await asyncio.to_thread(self._convict, culprit, outing.shard)
            outing.tally.failed += 1
        self._outings.remove(outing)
        self._ended.add(outing.tally)
        if outing.report and outing.report.paused:
            self.stop(Paused(outing.report.paused))
        if outing.report and outing.report.unfit:
            self._rule_out(outing.worker, outing.report.unfit)

    def _set_pace(self, worker: str, report: ShardReport) -> None:
        before = self._pace.get(worker, _FIRST_SHARD_ROWS)
        rows = _SHARD_S * report.taken / max(report.fed_s or 0, 1e-3)
        self._pace[worker] = max(1, before // 4, min(int(rows), 4 * before, _MOST_SHARD_ROWS))

    def _convict(self, row: Row, shard: str) -> None:
        record = Record(row.id, "failed", time.time_ns() // 1000, settings=self._settings)
        message = "The worker died each time that it was given this row alone."
        self._ledger.seal(
            f"{shard}-crash", [record._replace(kind=Kind.CRASH, message=message).line()]
        )
