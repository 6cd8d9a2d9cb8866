"""The paid replies and tools' results of unfinished rows, kept only until each row is final.

They are kept apart from segments, which never change, so that they can be deleted. The ledger then
holds no transcript unless the job asks for one.
"""

from __future__ import annotations

import weakref
from array import array
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowcall.errors import Kind
from rowcall.storage.records import ID, LatestRuns, has_status, ids_of
from rowcall.storage.scratch import scratch_file

STEP_COLUMNS = ("id", "replaces", "step")
# After these failures the row is asked again, and can go on from where it was.
_RESUMABLE = pa.array([k.value for k in Kind if k.transient or k in (Kind.CRASH, Kind.INPUT)])


def final_records(records: pa.Table) -> pa.Table:
    """Those after which a row has no more use for its steps."""
    resumable = np.asarray(pc.is_in(records["kind"], _RESUMABLE))
    return records.filter(has_status(records, "ok", "failed") & ~resumable)


def still_needed(steps: pa.Table, final: LatestRuns) -> pa.Table:
    """The steps whose rows have not been made final since."""
    return steps.filter(steps["replaces"].to_numpy() > final.of(steps))


class StepIndex:
    """Finds rows' steps by their ids. The steps wait in a scratch file, since there may be many."""

    def __init__(self, tables: Iterable[pa.Table]) -> None:
        ids, offsets = [np.empty(0, ID)], array("q", [0])
        for table in tables:
            if len(ids) == 1:
                self._file = scratch_file()
                weakref.finalize(self, self._file.close)
            ids.append(ids_of(table).copy())
            for step in table["step"].to_pylist():
                offsets.append(offsets[-1] + self._file.write(step.encode()))
        self._ids, self._offsets = np.concatenate(ids), offsets
        self._order = np.argsort(self._ids, kind="stable")

    def __bool__(self) -> bool:
        return bool(len(self._ids))

    def of(self, ids: np.ndarray) -> Iterator[list[str]]:
        """The steps of each id."""
        starts = np.searchsorted(self._ids, ids, "left", self._order).tolist()
        ends = np.searchsorted(self._ids, ids, "right", self._order).tolist()
        for start, end in zip(starts, ends, strict=True):
            yield [self._read(number) for number in self._order[start:end]]

    def _read(self, number: int) -> str:
        self._file.seek(self._offsets[number])
        return self._file.read(self._offsets[number + 1] - self._offsets[number]).decode()
