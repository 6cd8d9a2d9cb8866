"""Event loops that run in the background for as long as the process does."""

from __future__ import annotations

import asyncio
import atexit
import threading

_STOP_S = 2.0  # a loop that the user's code has blocked must not keep the process from ending

_running: list[tuple[asyncio.AbstractEventLoop, threading.Thread]] = []


def run_in_background(loop: asyncio.AbstractEventLoop, name: str) -> threading.Thread:
    """Run a loop in a new thread, which is stopped when the process exits."""
    thread = threading.Thread(target=loop.run_forever, name=name, daemon=True)
    thread.start()
    _running.append((loop, thread))
    return thread


# Registered on import, so that it runs after the exit handlers of the modules that use a loop.
@atexit.register
def _stop_all() -> None:
    """Stop the loops, since a timer that fires after the interpreter has gone would crash it."""
    for loop, thread in _running:
        if thread.is_alive():  # in a forked child it is not
            loop.call_soon_threadsafe(loop.stop)
            thread.join(_STOP_S)
