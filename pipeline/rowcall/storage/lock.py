"""The lock by which one run holds an output folder at a time."""

from __future__ import annotations

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext, suppress

from filelock import FileLock, Timeout

from rowcall.errors import JobError, Paused, ReasonCode
from rowcall.storage.faults import StoreUnavailable
from rowcall.storage.ledger import Ledger
from rowcall.storage.location import Location

_BEAT_S = 2.0
_DEAD_AFTER_S = 15.0


class Busy(JobError):
    """Another run holds the output folder."""

    def __init__(self, output: Location) -> None:
        super().__init__(
            f"Another run is using {output}. "
            "Wait for it to end, stop it, or choose another output.",
            reason_code=ReasonCode.HELD,
        )


@asynccontextmanager
async def lock_output(ledger: Ledger, on_loss: Callable[[Paused], None]) -> AsyncIterator[None]:
    """Lock the ledger's folder, or raise Busy."""
    # The system frees this lock when its process dies. For a remote ledger it guards the journal
    # on this machine, which another run here would take for a leftover.
    lock = FileLock(ledger.paths.lock, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise Busy(ledger.output) from None
    try:
        async with _lease(ledger, on_loss) if ledger.output.remote else nullcontext():
            yield
    finally:
        lock.release()


@asynccontextmanager
async def _lease(ledger: Ledger, on_loss: Callable[[Paused], None]) -> AsyncIterator[None]:
    # An object store has no locks. Each run writes its own claim and only then looks for others,
    # so of two runs at least one sees the other.
    claims = ledger.paths.claims
    mine = claims / uuid.uuid4().hex
    await asyncio.to_thread(_require_deleting, ledger)
    await asyncio.to_thread(_claim, mine, ledger.paths.last_claim)
    released = asyncio.Event()
    defending = asyncio.create_task(_defend(claims, mine, released, on_loss))
    try:
        others = [claim for claim in await asyncio.to_thread(claims.files) if claim != mine]
        if any(await asyncio.gather(*map(_is_alive, others))):
            raise Busy(ledger.output)
        yield
    finally:
        released.set()
        await defending
        with suppress(OSError):
            await asyncio.to_thread(mine.delete)
            ledger.paths.last_claim.delete()


def _require_deleting(ledger: Ledger) -> None:
    """Raise JobError if the bucket allows writing but not deleting, which a run needs later."""
    probe, kind = ledger.paths.delete_probe, ledger.output.store_kind
    assert kind
    probe.write_bytes(b"")
    try:
        probe.delete()
    except StoreUnavailable:
        raise
    except OSError as error:
        raise JobError(
            f"Cannot delete files under {ledger.output}: {error}. "
            f"Allow {kind.delete_permission} there.",
            reason_code=ReasonCode.STORAGE,
        ) from error


def _claim(mine: Location, memo: Location) -> None:
    """Write our claim, and delete this machine's last one, which is dead as we have its lock."""
    if last := memo.read_json():
        Location(last).delete()
    memo.write_json(mine.url)
    mine.write_json(time.time())


async def _is_alive(claim: Location) -> bool:
    """Whether the claim's owner renews it, now that ours is there too. A dead one is removed."""
    first = await asyncio.to_thread(claim.read_json)
    for _ in range(int(_DEAD_AFTER_S)):
        await asyncio.sleep(1)
        if (now := await asyncio.to_thread(claim.read_json)) != first or now is None:
            return now is not None
    await asyncio.to_thread(claim.delete)
    return False


async def _defend(
    claims: Location, mine: Location, released: asyncio.Event, on_loss: Callable[[Paused], None]
) -> None:
    """Renew our claim while another run is watching it.

    Renewing it all the time would leave 43,200 versions a day in a bucket that keeps them.
    """

    def renew_if_watched() -> bool:
        present = claims.files()
        if mine in present and len(present) > 1:
            mine.write_json(time.time())
        return mine in present

    last = time.monotonic()
    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(released.wait(), _BEAT_S)
            return
        began = time.monotonic()
        with suppress(OSError):
            held = await asyncio.wait_for(asyncio.to_thread(renew_if_watched), _BEAT_S * 2)
            if held and began - last < _DEAD_AFTER_S:
                last = began
        if time.monotonic() - last > _DEAD_AFTER_S - 2 * _BEAT_S:
            on_loss(
                Paused(
                    f"Lost touch with {mine}, so another run may take the output over.",
                    ReasonCode.STORAGE,
                    retryable=True,
                )
            )
