"""The state of each row in the ledger, at 21 bytes a row."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowcall.errors import Kind
from rowcall.storage.id_order import IdSearch, id_order
from rowcall.storage.ledger import Ledger
from rowcall.storage.records import ID, has_status, ids_of, last_of_each, precedence

# A row's state. BEGUN is unfinished, and so is TROUBLED, which has also met a failure. A STALE
# answer has yet to be checked by the validators as they are now.
UNASKED, BEGUN, TROUBLED, STALE, ANSWERED = range(5)
FAILED = {kind: ANSWERED + 1 + number for number, kind in enumerate(Kind)}

_COLUMNS = ("id", "status", "at", "replaces", "kind")
_RECORDS_AT_A_TIME = 16_384


class Index:
    """Looks up rows' states by their ids. It reads the ledger when it is first used."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def states(self, ids: np.ndarray) -> np.ndarray:
        known, states = self._sorted
        if not len(states):
            return np.full(len(ids), UNASKED, np.int8)
        places, found = known.locate(ids)
        return np.where(found, states[places], UNASKED)

    def has(self, state: int) -> bool:
        """Whether any id in the ledger is in this state."""
        return bool((self._sorted[1] == state).any())

    @cached_property
    def _sorted(self) -> tuple[IdSearch, np.ndarray]:
        # These grow in place, where joining arrays would take twice the memory.
        ids, ranks, times, states = bytearray(), bytearray(), bytearray(), bytearray()
        for table in self._ledger.read_current(_COLUMNS, rows=_RECORDS_AT_A_TIME):
            rank, time = precedence(table)
            ids += ids_of(table).tobytes()
            ranks += rank.tobytes()
            times += time.tobytes()
            states += _states(table).tobytes()
        order = id_order(
            np.frombuffer(ids, ID), np.frombuffer(ranks, np.int32), np.frombuffer(times, np.int64)
        )
        # Each array is let go of as soon as may be, since this is the peak of a large run's memory.
        del ranks, times
        in_order = np.frombuffer(ids, ID)[order]
        del ids
        speaks = last_of_each(in_order)
        return IdSearch(in_order[speaks]), np.frombuffer(states, np.int8)[order[speaks]]


def _states(table: pa.Table) -> np.ndarray:
    ok, stale, failed = (has_status(table, status) for status in ("ok", "stale", "failed"))
    kind = pc.index_in(table["kind"], pa.array(map(str, FAILED))).fill_null(-1).to_numpy()
    choices = [ANSWERED, STALE, ANSWERED + 1 + kind, TROUBLED]
    return np.select([ok, stale, failed, kind >= 0], choices, BEGUN).astype(np.int8)
