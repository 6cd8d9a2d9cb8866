"""Take over from a coordinator that died, on the cluster or on this machine."""

from __future__ import annotations

import asyncio
import logging
import time

from rowcall.cluster.board import LEASE_S, Board
from rowcall.cluster.broker import Broker
from rowcall.cluster.files import ShardFiles, run_of
from rowcall.errors import Paused
from rowcall.storage import Ledger

log = logging.getLogger(__name__)
_ROLL_CALL_S = 1.0  # enough for every worker to post to a Redis that has only just started


def note_broker(ledger: Ledger, broker: Broker) -> None:
    ledger.set_note("cluster", "broker", str(broker))


async def recover(ledger: Ledger, broker: Broker | None) -> None:
    """Call in the shards that are still out, and bring their answers into the ledger."""
    files = ShardFiles(ledger)
    if shards := await asyncio.to_thread(files.unsettled):
        log.info("Taking over from a cluster run that ended early: collecting its answers.")
        noted = await asyncio.to_thread(ledger.note, "cluster", "broker")
        same = broker is not None and str(broker) == noted
        theirs = broker if broker and same else Broker(noted)
        try:
            await _call_in(theirs, ledger, shards)
        except Paused:
            if same:
                raise
            await _wait_for_segments(theirs, ledger, shards)
    await asyncio.to_thread(files.clear)


async def _call_in(broker: Broker, ledger: Ledger, shards: list[str]) -> None:
    from rowcall.cluster.journal import salvage

    async with broker.session() as redis:
        board = Board(redis)
        for run in set(map(run_of, shards)):
            await board.post_roster(run, {})
        await asyncio.sleep(_ROLL_CALL_S)
        while any(
            report.state != "gone" and not report.shards.keys().isdisjoint(shards)
            for report in (await board.reports()).values()
        ):
            await asyncio.sleep(0.1)
        for shard in shards:
            await salvage(redis, ledger, shard)


async def _wait_for_segments(broker: Broker, ledger: Ledger, shards: list[str]) -> None:
    """Workers that have lost their coordinator seal what they have by themselves."""
    deadline = time.monotonic() + 2 * LEASE_S
    while shards := [s for s in shards if not await asyncio.to_thread(ledger.segment(s).exists)]:
        if time.monotonic() > deadline:
            log.warning(f"Cannot use {broker}, so {len(shards)} unfinished shards are sent again.")
            return
        await asyncio.sleep(0.5)
