"""How other processes see a run while it lasts, and stop it: two small files beside the ledger."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict

from pydantic import TypeAdapter

from rowcall.engine.crew import Crew
from rowcall.engine.progress import Progress
from rowcall.storage import Busy, Ledger, hold

_BEAT_S = 1.0


@asynccontextmanager
async def present(
    ledger: Ledger, progress: Callable[[], Progress], on_cancel: Callable[[], None]
) -> AsyncIterator[None]:
    """Post the run's progress, and heed a request to cancel it. The folder must be held."""
    posted, request, ended = ledger.root / "progress.json", ledger.root / "cancel", asyncio.Event()

    async def beat() -> None:
        while not ended.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), _BEAT_S)
                return
            with suppress(OSError):  # the journal reports a full disk
                if await asyncio.to_thread(request.exists):
                    on_cancel()
                await asyncio.to_thread(
                    posted.write_json, asdict(progress()) | {"pid": os.getpid()}
                )

    await asyncio.to_thread(request.delete)
    beating = asyncio.create_task(beat())
    try:
        yield
    finally:
        ended.set()
        await beating
        await asyncio.to_thread(posted.delete)


def posted_progress(ledger: Ledger) -> tuple[int, Progress] | None:
    """The process that last posted progress, and that progress. It may have been killed since."""
    posted = (ledger.root / "progress.json").read_json()
    return posted and (posted.pop("pid"), TypeAdapter(Progress).validate_python(posted))


async def cancel(ledger: Ledger, crew: Crew) -> bool:
    """Stop any run on this ledger as Ctrl-C would, and wait for it. Returns whether one ran."""
    running = False
    while ledger.root.exists():
        with suppress(Busy):
            async with hold(ledger, crew.stop):
                await crew.recover(ledger)  # its coordinator may be dead and its workers not
                break
        running = True
        (ledger.root / "cancel").write_bytes(b"")
        await asyncio.sleep(0.2)
    return running
