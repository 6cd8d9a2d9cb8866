"""Walk the input once, and hand out the rows that are due."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import repeat

import numpy as np
import pyarrow as pa

from rowcall.engine.identify import NO_ID, Identified, identify
from rowcall.engine.row import Row
from rowcall.errors import Failure, Kind
from rowcall.job import Job, digest
from rowcall.storage import ANSWERED, FAILED, ID, ID_BYTES, TROUBLED, UNASKED, Index, Source

# Which rows of a batch to send, given their input indices and their standing in the ledger.
Selector = Callable[[np.ndarray, np.ndarray], np.ndarray]

_SENT_AGAIN = [UNASKED, TROUBLED, *(FAILED[kind] for kind in Kind if kind.transient)]


def unanswered(indices: np.ndarray, standing: np.ndarray) -> np.ndarray:
    """Rows with no answer yet, and those whose failure was transient."""
    return np.isin(standing, _SENT_AGAIN)


class Plan:
    """Lazy, so that the first request leaves before the input has been read.

    What it learns of every row on the way is kept for publishing.
    """

    def __init__(
        self, source: Source, job: Job, index: Index, select: Selector, asked: Job
    ) -> None:
        """Rows are stored under `job` and worded by `asked`, which differ only in a retry."""
        self.source = source
        self.ids = np.empty(source.rows, ID)
        self.first_asked = np.zeros(source.rows, bool)
        self.due = self.skipped = self._walked = 0
        self.complete = False  # whether every due row has been handed out
        self._unrendered = [pa.array([], pa.string()).dictionary_encode()]
        self._index, self._select = index, select
        self._batches = identify(source, job.template, digest(job.identity()))
        reworded = asked.prompt != job.prompt
        self._wordings: Iterator[Identified | None] = (
            identify(source, asked.template, b"") if reworded else repeat(None)
        )

    def next_rows(self) -> list[Row] | None:
        """The due rows of the next batch, which may be none. None at the end of the input."""
        if (batch := self._walk()) is None:
            self.complete = True
            return None
        standing = self._index.standing(batch.ids)
        due = self._select(batch.indices, standing) & (batch.ids != NO_ID)
        self.first_asked[self._walked - len(due) : self._walked] = due & (standing < ANSWERED)
        prompts = (next(self._wordings) or batch).prompts
        ids, width = batch.ids.tobytes().hex(), 2 * ID_BYTES
        (places,) = np.nonzero(due)
        rows = [
            Row(
                ids[n * width : (n + 1) * width],
                number,
                prompt,
                was not in (UNASKED, ANSWERED),
                was == ANSWERED,
            )
            for n, number, was in zip(
                places.tolist(), batch.indices[due].tolist(), standing[due].tolist(), strict=True
            )
            if isinstance(prompt := prompts[n], str)
        ]
        self.due += len(rows)
        self.skipped += len(due) - len(rows)
        return rows

    def finish(self) -> pa.ChunkedArray:
        """Walk what is left. Returns why each row has no prompt, or null if it has one."""
        del self._index  # it is large, and publishing has no use for it
        while self._walk():
            pass
        return pa.chunked_array(self._unrendered)

    def _walk(self) -> Identified | None:
        if (batch := next(self._batches, None)) is None:
            return None
        self.ids[self._walked : self._walked + len(batch.ids)] = batch.ids
        self._walked += len(batch.ids)
        reasons = [str(p) if isinstance(p, Failure) else None for p in batch.prompts]
        self._unrendered.append(pa.array(reasons, pa.string()).dictionary_encode())
        return batch
