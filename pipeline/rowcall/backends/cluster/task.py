"""The Celery task that stands for a shard, and the protocol that both sides speak."""

from __future__ import annotations

from typing import NamedTuple

# Workers and coordinators of any versions work together while this is the same. It covers the
# task, the rosters and reports, and the columns of shards and records. A report may gain a field.
PROTOCOL = 4
SHARD_TASK = "rowcall.shard"
KEY_PREFIX = "rowcall:"  # of all keys in Redis, Celery's too, so that one ACL rule covers them
UNFED_PER_WORKER = 2  # of a job's shards: one that it is sending, and the next at hand


class ShardTask(NamedTuple):
    """A task's arguments, which Celery's tools show. They hold no row and no secret."""

    job: str  # the output's address
    shard: str
    rows: int
    alone: bool = False  # its one row may have killed a worker, so it gets a worker to itself
    protocol: int = PROTOCOL
