"""Take over from a coordinator that died, on the cluster or on this machine."""

from __future__ import annotations

import asyncio
import logging
import time

from rowcall.backends.cluster.broker import Broker
from rowcall.backends.cluster.files import ShardFiles, run_of
from rowcall.backends.cluster.state import LEASE_S, ClusterState
from rowcall.errors import Paused, ReasonCode
from rowcall.storage import Ledger

log = logging.getLogger(__name__)
_FIRST_REPORTS_S = 1.0  # enough for every worker to post to a Redis that has only just started
_SELF_SEALED_S = LEASE_S + 4  # by when a worker has missed its roster and sealed what it has


def remember_broker(ledger: Ledger, broker: Broker) -> None:
    ledger.paths.broker.write_json(str(broker))


async def recover(ledger: Ledger, broker: Broker | None) -> None:
    """Reclaim the shards that are still out, and bring their answers into the ledger."""
    files = ShardFiles(ledger)
    if shards := await asyncio.to_thread(files.unsettled):
        log.info("Taking over from a cluster run that ended early: collecting its answers.")
        noted = await asyncio.to_thread(ledger.paths.broker.read_json)
        if broker and str(broker) == noted:
            await _reclaim(broker, files, shards)
        else:
            await _reclaim_or_wait(Broker(noted), files, shards)
    await asyncio.to_thread(files.move_to_ledger)
    await asyncio.to_thread(files.clear)


async def _reclaim(broker: Broker, files: ShardFiles, shards: list[str]) -> None:
    from rowcall.backends.cluster.journal import back_up, salvage

    async with broker.session() as redis:
        state = ClusterState(redis)
        for run in set(map(run_of, shards)):
            await state.post_roster(run, {})
        # The wait for a dead worker is long, and Redis might not outlast it.
        for shard_id in shards:
            await back_up(redis, files, shard_id)
        await asyncio.sleep(_FIRST_REPORTS_S)
        while any(
            report.state != "gone" and not report.shards.keys().isdisjoint(shards)
            for report in (await state.reports()).values()
        ):
            await asyncio.sleep(0.1)
        for shard_id in shards:
            await salvage(redis, files, shard_id)


async def _reclaim_or_wait(broker: Broker, files: ShardFiles, shards: list[str]) -> None:
    """Reclaim shards through an earlier run's broker, or wait for workers to seal them.

    The ledger knows that broker's address but not its password, and it may no longer exist.
    """
    try:
        return await _reclaim(broker, files, shards)
    except Paused as paused:
        locked = not paused.retryable  # it is there, but wants a login or a certificate
    deadline = time.monotonic() + _SELF_SEALED_S
    while shards and time.monotonic() < deadline:
        await asyncio.sleep(0.5)
        shards = await asyncio.to_thread(files.unsettled)
    if shards and locked:
        raise Paused(
            f"Redis at {broker} may hold paid answers, and wants a password or other options. "
            "Collect them with `rowcall cancel JOB --broker URL`, with that run's whole URL, or "
            f"delete {files.folder} to ask for them again.",
            ReasonCode.BROKER_UNUSABLE,
        )
    if shards:
        log.warning(f"Cannot use {broker}, so {len(shards)} unfinished shards are sent again.")
    return None
