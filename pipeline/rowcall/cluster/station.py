"""A worker process's side of the cluster: it reports, holds leases and takes shards."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from redis import RedisError

from rowcall.cluster.board import LEASE_S, VERSION, Board, Report, ShardReport
from rowcall.cluster.broker import Broker
from rowcall.cluster.engagement import Engagement
from rowcall.cluster.files import ShardFiles, run_of
from rowcall.cluster.secrets import Opener
from rowcall.cluster.trust import KeyPolicy
from rowcall.engine import Tally
from rowcall.errors import RowcallError
from rowcall.job import Job
from rowcall.storage import Ledger, Location

log = logging.getLogger(__name__)
_BUSY_BEAT_S, _IDLE_BEAT_S = 0.2, 0.5
_GIVE_UP_S = LEASE_S / 2  # without Redis; well before anyone else is given our rows


class Station:
    def __init__(self, name: str, broker: Broker, policy: KeyPolicy) -> None:
        self.name, self._policy, self._opener = name, policy, Opener()
        self._redis = broker.connect()
        self._board = Board(self._redis)
        self.report = Report(version=VERSION, public_key=self._opener.public_key)
        self.total = Tally()  # of the shards that have ended
        self.posted = asyncio.Event()
        self._engagements: list[Engagement] = []
        self._rosters: dict[str, set[str]] = {}
        self._delivered: deque[str] = deque(maxlen=4096)
        self._news, self._next_post = asyncio.Event(), asyncio.Event()
        self._posted_at = time.monotonic()
        self._tasks = asyncio.TaskGroup()

    async def serve(self) -> None:
        """Keep the leases until drained."""
        async with self._tasks, self._redis:
            while self.report.state == "ready" or self._busy():
                await self._beat()
                with suppress(TimeoutError):
                    pause_s = _BUSY_BEAT_S if self.report.shards else _IDLE_BEAT_S
                    await asyncio.wait_for(self._news.wait(), pause_s)
            self.report.state = "gone"
            await self._beat()

    def drain(self) -> None:
        """Take nothing more. Keep the requests in flight, seal them, and let `serve` end."""
        if self.report.state == "ready":
            self.report.state = "draining"
        for engagement in self._engagements:
            engagement.stop()
        self._news.set()

    async def take(self, output: str, shard: str, models: str) -> None:
        """Start on a shard, and return once it wants the next. A second delivery does nothing."""
        if shard in self._delivered or self.report.state != "ready":
            return
        self._delivered.append(shard)
        self.report.shards[shard] = ShardReport()
        fed = asyncio.Event()
        self._tasks.create_task(self._hold(Ledger(Location(output)), shard, models, fed))
        await fed.wait()

    async def _hold(self, ledger: Ledger, shard: str, models: str, fed: asyncio.Event) -> None:
        report = self.report.shards[shard]

        def announce() -> None:
            fed.set()
            self._news.set()

        try:
            self._news.set()
            await self._next_post.wait()
            if self._leased(shard):
                await self._work(ledger, shard, models, report, announce)
        except OSError as error:
            report.unfit = (
                f"It cannot read {ledger.output} ({error.strerror or error}). "
                "Mount the output at the same path on every worker, or use s3://."
            )
        except RowcallError as error:
            report.unfit = str(error)
        except Exception as error:  # one bad task must not cost the other jobs their worker
            log.exception("shard broke", extra={"job": ledger.output.url, "shard": shard})
            report.unfit = f"It met an unexpected {type(error).__name__}. See its log."
        finally:
            report.done = True
            self.total.add(report.tally)
            announce()
        if report.unfit:
            log.error(report.unfit, extra={"job": ledger.output.url, "shard": shard})

    async def _work(
        self, ledger: Ledger, shard: str, models: str, report: ShardReport, fed: Callable[[], None]
    ) -> None:
        files, run = ShardFiles(ledger), run_of(shard)
        rows = await asyncio.to_thread(files.read, shard)
        if not self._engaged(run):
            settings, public = await asyncio.to_thread(files.read_job, run)
            job = Job.model_validate(public | self._opener.open_models(models))
            for model in job.models.values():
                self._policy.check(model)
            if not self._engaged(run):
                self._engagements.append(Engagement(self._redis, run, job, settings, ledger))
        if (engagement := self._engaged(run)) and self._leased(shard):
            self._news.set()
            await engagement.work(shard, rows, report, fed)

    def _engaged(self, run: str) -> Engagement | None:
        return next((e for e in self._engagements if e.run == run and not e.stopped), None)

    def _leased(self, shard: str) -> bool:
        return self.report.state == "ready" and shard in self._rosters.get(run_of(shard), ())

    def _busy(self) -> bool:
        return bool(self._engagements) or not all(s.done for s in self.report.shards.values())

    async def _beat(self) -> None:
        self._news.clear()
        post, self._next_post = self._next_post, asyncio.Event()
        report, began = self.report, time.monotonic()
        report.activity = {e.run: e.executor.activity for e in self._engagements}
        report.in_flight = sum(c.in_flight for e in self._engagements for c in e.executor.channels)
        ended = [name for name, shard in report.shards.items() if shard.done]
        runs = list({*map(run_of, report.shards), *report.activity})
        with suppress(RedisError):
            self._rosters = await self._board.post_report(self.name, report, runs)
            self._posted_at = began
            self.posted.set()
            for engagement in list(self._engagements):
                await engagement.renew_quota()
        if time.monotonic() - self._posted_at > _GIVE_UP_S:
            self._rosters = {}
        post.set()
        for name in ended:
            if name not in self._rosters.get(run_of(name), ()):
                del report.shards[name]
                self._news.set()
        for engagement in [e for e in self._engagements if e.run in runs]:
            await self._review(engagement)

    async def _review(self, engagement: Engagement) -> None:
        if engagement.run not in self._rosters or not all(map(self._leased, engagement.shards)):
            engagement.stop()
        if engagement.stopped and not engagement.shards:
            self._engagements.remove(engagement)
            await engagement.close()
