"""What coordinators and workers tell each other through Redis.

Each side posts its whole state a few times a second, under a key that expires. A coordinator
posts a *roster*: the shards that each worker may work on. A worker posts a *report*: the shards
that it holds, and how they stand. A shard's lease is its place in both, so Redis can be emptied
at any moment and is rebuilt by the next posts.

Each post and the reading that follows it are one transaction. A worker starts a shard only after
it has reported it and then found it on the roster. So once a shard is off the roster and not in
the worker's report, nobody is sending its rows and nobody will.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from importlib.metadata import version
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, Field, ValidationError

from rowcall.engine import Tally

if TYPE_CHECKING:
    from redis.asyncio import Redis

VERSION = version("rowcall")
LEASE_S = 8  # how long a roster, a report or a share of quota stands without renewal
_WORKERS = "rowcall:workers"


class ShardReport(BaseModel):
    taken: int = 0  # rows sent so far, from the shard's start
    fed_s: float | None = None  # how long that took, once no more will be taken
    tally: Tally = Field(default_factory=Tally)
    done: bool = False
    sealed: bool = False
    unfit: str | None = None  # why this worker cannot do the job
    paused: str | None = None  # why no worker can


class Report(BaseModel):
    """Every release must be able to read `version`, so new fields need defaults."""

    version: str
    state: Literal["ready", "draining", "gone"] = "ready"
    public_key: str = ""
    in_flight: int = 0
    shards: dict[str, ShardReport] = {}
    activity: dict[str, str] = {}  # by run


class Board:
    def __init__(self, redis: Redis) -> None:
        self.redis = redis
        self._known: list[str] = []

    async def post_report(
        self, worker: str, report: Report, runs: Collection[str]
    ) -> dict[str, set[str]]:
        """Returns this worker's shards on the roster of each of `runs` that still wants it."""
        async with self.redis.pipeline() as pipe:
            pipe.set(_report_key(worker), report.model_dump_json(), ex=LEASE_S)
            pipe.sadd(_WORKERS, worker)
            for run in runs:
                pipe.hget(_roster_key(run), worker)
            _, _, *lines = await pipe.execute()
        pairs = zip(runs, lines, strict=True)
        return {run: set(line.decode().split()) for run, line in pairs if line is not None}

    async def post_roster(
        self, run: str, roster: Mapping[str, Collection[str]]
    ) -> dict[str, Report]:
        """Returns the reports of the workers on the roster, and of those listed the last time."""
        workers = list({*self._known, *roster})
        async with self.redis.pipeline() as pipe:
            pipe.delete(_roster_key(run))
            if roster:
                pipe.hset(_roster_key(run), mapping={w: " ".join(s) for w, s in roster.items()})
                pipe.expire(_roster_key(run), LEASE_S)
            pipe.smembers(_WORKERS)
            pipe.mget([_WORKERS + ":none", *map(_report_key, workers)])  # it needs one key at least
            *_, listed, (_, *texts) = await pipe.execute()
        self._known = [name.decode() for name in listed]
        reports, silent = {}, set(self._known) & set(workers)
        for worker, text in zip(workers, texts, strict=True):
            with suppress(ValidationError):
                reports[worker] = Report.model_validate_json(text or b"")
        if silent := silent - set(reports):
            await self.redis.srem(_WORKERS, *silent)  # a live one puts itself back
        return reports

    async def reports(self) -> dict[str, Report]:
        await self.post_roster("", {})
        return await self.post_roster("", {})

    async def declare_gone(self, worker: str) -> None:
        """Spare others the wait for a lease to run out. Only for a process known to have ended."""
        text = await self.redis.get(_report_key(worker))
        report = Report.model_validate_json(text) if text else Report(version=VERSION)
        report.state = "gone"
        await self.post_report(worker, report, ())


def _report_key(worker: str) -> str:
    return f"rowcall:report:{worker}"


def _roster_key(run: str) -> str:
    return f"rowcall:roster:{run}"
