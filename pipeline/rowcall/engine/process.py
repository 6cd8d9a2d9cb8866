"""Settings of the Python process that matter at thousands of rows a second."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS_PER_COLLECTION = 50_000


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Rows make many objects and few cycles, so the usual pace of collection wastes a sixth."""
    usual = gc.get_threshold()[0]
    ours = 0 < usual < _ALLOCATIONS_PER_COLLECTION  # else another run, or the program, has set it
    if ours:
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    try:
        yield
    finally:
        if ours:
            gc.set_threshold(usual)


def dedicate_process() -> None:
    """For a process that is all rowcall's, once its imports are done."""
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
