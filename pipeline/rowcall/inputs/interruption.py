"""Stop reading an input in a thread, which Ctrl-C does not reach, once nobody waits for it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from threading import Event
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_cancelled: ContextVar[Event] = ContextVar("cancelled")


async def read_in_thread(function: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
    """As `asyncio.to_thread`, but cancelling it also stops the reading that the function does."""
    cancelled = Event()

    def read() -> T:
        _cancelled.set(cancelled)
        return function(*arguments, **keywords)

    try:
        return await asyncio.to_thread(read)
    except asyncio.CancelledError:
        cancelled.set()
        raise


def raise_if_cancelled() -> None:
    """Raise KeyboardInterrupt, as Ctrl-C does on the main thread, if `read_in_thread` says so."""
    if (cancelled := _cancelled.get(None)) and cancelled.is_set():
        raise KeyboardInterrupt
