"""One shard's trip to a worker and back, as the coordinator sees it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pyarrow as pa
from kombu.exceptions import KombuError
from redis import RedisError
from redis.asyncio import Redis

from rowcall.cluster.backlog import Backlog, Parcel
from rowcall.cluster.board import LEASE_S, ShardReport
from rowcall.cluster.files import ShardFiles
from rowcall.cluster.journal import salvage, segments_of
from rowcall.cluster.watch import Watch
from rowcall.engine import Row, Tally
from rowcall.providers import Usage
from rowcall.storage import TOKENS, Ledger


class Outing:
    def __init__(
        self, shard: str, worker: str, parcel: Parcel, watch: Watch, ledger: Ledger
    ) -> None:
        self.shard, self.worker, self.parcel = shard, worker, parcel
        self._watch, self._ledger = watch, ledger
        self.report: ShardReport | None = None  # the latest, once the worker has claimed it
        self.tally = Tally()
        self.fed = False
        self.recalled = False

    async def travel(
        self,
        redis: Redis,
        backlog: Backlog,
        send: Callable[[], object],
        on_fed: Callable[[ShardReport], None],
    ) -> Row | None:
        """Return once each row is sealed or back in the backlog, or is proved to kill workers."""
        files, watch = ShardFiles(self._ledger), self._watch
        watch.roster[self.worker].add(self.shard)
        try:
            await asyncio.gather(
                asyncio.to_thread(files.write, self.shard, self.parcel.rows), watch.refreshed()
            )
            with suppress(KombuError, RedisError):
                await asyncio.to_thread(send)
                await self._follow(backlog, on_fed)
        finally:
            watch.roster.get(self.worker, set()).discard(self.shard)
        culprit, report = None, self.report
        if not (
            report and report.sealed and self.tally.ok + self.tally.failed == len(self.parcel.rows)
        ):
            culprit = await self._call_in(redis, backlog)
        await asyncio.to_thread(files.delete, self.shard)
        return culprit

    async def _follow(self, backlog: Backlog, on_fed: Callable[[ShardReport], None]) -> None:
        heard_at = time.monotonic()
        while not self.recalled:
            await self._watch.refreshed()
            if report := self._look():
                heard_at = time.monotonic()
                if report.fed_s is not None and not self.fed:
                    self.fed, rows = True, self.parcel.rows
                    backlog.add(self.parcel._replace(rows=rows[report.taken :]))
                    self.parcel = self.parcel._replace(rows=rows[: report.taken])
                    on_fed(report)
                if report.done:
                    return
            worker = self._watch.present.get(self.worker)
            dropped = worker and not report and (self.report or worker.state != "ready")
            if dropped or self._watch.gone(self.worker) or time.monotonic() - heard_at > LEASE_S:
                return

    def _look(self) -> ShardReport | None:
        worker = self._watch.present.get(self.worker)
        if report := worker.shards.get(self.shard) if worker else None:
            self.report, self.tally = report, report.tally
        return report

    async def _call_in(self, redis: Redis, backlog: Backlog) -> Row | None:
        """Wait until nobody works on the shard, then find out from the ledger what is left."""
        watch = self._watch
        while True:
            await watch.refreshed()
            report = self._look()
            let_go = self.worker in watch.present and (not report or report.done)
            if let_go or watch.gone(self.worker):
                with suppress(RedisError):
                    await salvage(redis, self._ledger, self.shard)
                    break
        final = await asyncio.to_thread(self._recount)
        left = self.parcel._replace(rows=[row for row in self.parcel.rows if row.id not in final])
        died = self.report and not self.report.done and watch.gone(self.worker)
        if died and left.rows and (left.suspect or not final):
            return backlog.after_death(left)
        backlog.add(left)
        return None

    def _recount(self) -> set[str]:
        """Count the shard's records anew, and return the rows that they settle."""
        columns = ("id", "at", "status", *TOKENS, "cost")
        tables = self._ledger.read(columns, segments=segments_of(self._ledger, self.shard))
        records = {record for table in tables for record in _tuples(table)}
        self.tally = tally = Tally()
        for _, _, status, *usage in records:
            tally.add(Tally(status == "ok", status == "failed", Usage(*usage)))
        return {id.hex() for id, _, status, *_ in records if status != "pending"}


def _tuples(table: pa.Table) -> zip[tuple[Any, ...]]:
    return zip(*table.to_pydict().values(), strict=True)
