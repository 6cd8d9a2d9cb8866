"""What a user is told before a run, and must agree to if it would cost or lose much."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.planning.job_input import JobInput
from rowcall.storage import PublishedTable, locate

_ASK_PAST_ROWS = 10_000
_KEYS_AT_A_TIME = 65_536


class Change(NamedTuple):
    """Something that is different from the last run, and what going on would do."""

    message: str
    question: str
    needs_consent: bool

    def __str__(self) -> str:
        return self.message


def due_again(cause: str, rows: int) -> Change:
    """The change that makes finished rows due again. Only a large one needs consent."""
    message = f"{cause} changed, so {rows:,} finished rows are due again."
    return Change(message, "Pay for them again?", rows > _ASK_PAST_ROWS)


def emptied_input(job_input: JobInput, published: PublishedFiles) -> Change | None:
    """The change to confirm if the input has no rows, while the results have some.

    An empty input is more often an accident upstream than a wish for no results.
    """
    if job_input.source.rows or job_input.scope.untouched_rows or not published.results.exists():
        return None
    if not (rows := published.results.rows()):
        return None
    message = f"The input has no rows, so the {rows:,} rows of the results would be removed."
    return Change(message, "Empty the results?", needs_consent=True)


def rewritten_input(
    job_input: JobInput, published: PublishedFiles, due: Callable[[], np.ndarray]
) -> Change | None:
    """The change to confirm if the text of very many finished rows has changed under their keys."""
    key, source = job_input.job.key, job_input.source
    if key is None or source.rows <= _ASK_PAST_ROWS:
        return None
    column = job_input.columns.key_in_results or key
    table = PublishedTable(published.keys) if published.keys.is_file() else published.results
    partitions = table.files().keys() - job_input.scope.untouched
    if not partitions or column not in table.schema().names:
        return None
    if sum(map(len, table.read(["_status"], partitions))) <= _ASK_PAST_ROWS:
        return None
    if (is_due := due()).sum() <= _ASK_PAST_ROWS:  # the plan reuses the ids of this pass
        return None
    finished = _finished_keys(table, column, partitions)
    keys = source.chunks([key], _KEYS_AT_A_TIME)
    known = np.concatenate([locate(_hashes(table[key]), finished)[1] for table in keys])
    change = due_again("The input's text", int((known & is_due).sum()))
    return change if change.needs_consent else None


def _finished_keys(table: PublishedTable, column: str, partitions: Collection[str]) -> np.ndarray:
    """The sorted hashes of the keys of these partitions' `ok` rows."""
    hashes = [np.empty(0, np.uint64)]
    for rows in table.read([column, "_status"], partitions):
        hashes.append(_hashes(rows[column].filter(pc.equal(rows["_status"], "ok"))))
    return np.sort(np.concatenate(hashes))


def _hashes(keys: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """The keys' hashes. Keys are hashed as text, so that they match after a change of type."""
    import polars as pl

    if pa.types.is_nested(keys.type) or "binary" in str(keys.type):
        return pl.Series(keys).hash().to_numpy()
    return pl.Series(keys.cast(pa.large_string())).hash().to_numpy()
