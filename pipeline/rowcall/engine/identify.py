"""Give each row the id under which its answer is stored.

An id is a fingerprint of the job's identity and the row's rendered prompt. The n-th of several
equal rows has n mixed in, so that each has an answer of its own. Position plays no other part.
Changing any of this makes every stored answer due again.
"""

from __future__ import annotations

from collections.abc import Iterator
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from rowcall.errors import Failure
from rowcall.job import Template
from rowcall.storage import ID, ID_BYTES, ROW_INDEX, Source, rows_per_chunk

NO_ID = bytes(ID_BYTES)  # for a row that has no prompt


class Identified(NamedTuple):
    """A batch of rows."""

    indices: np.ndarray
    ids: np.ndarray
    prompts: list[str | Failure]


def identify(source: Source, template: Template, salt: bytes) -> Iterator[Identified]:
    seen = _Seen()
    columns = template.columns(source.schema.names)
    for table in source.batches(columns, rows_per_chunk(source.row_bytes, 2048)):
        prompts = template.render_all(table.select(columns))
        fingerprints = bytearray().join(
            sha256(salt + prompt.encode()).digest()[:ID_BYTES] if isinstance(prompt, str) else NO_ID
            for prompt in prompts
        )
        halves = np.frombuffer(fingerprints, "<u8").reshape(-1, 2)
        rendered = halves.any(axis=1)
        halves[rendered, 1] ^= seen.count_and_add(halves[rendered, 0])
        yield Identified(table[ROW_INDEX].to_numpy(), np.frombuffer(fingerprints, ID), prompts)


class _Seen:
    """Counts how often each key has come before, at 8 bytes a key where a dict would take 100."""

    def __init__(self) -> None:
        self._runs: list[np.ndarray] = []  # each sorted, and merged to stay few

    def count_and_add(self, keys: np.ndarray) -> np.ndarray:
        order = np.argsort(keys, kind="stable")
        run = keys[order]
        earlier = np.arange(len(run)) - np.searchsorted(run, run)
        for older in self._runs:
            earlier += np.searchsorted(older, run, "right") - np.searchsorted(older, run)
        while self._runs and len(self._runs[-1]) <= len(run):
            run = np.concatenate([self._runs.pop(), run])
            run.sort(kind="stable")
        self._runs.append(run)
        counts = np.empty(len(keys), np.uint64)
        counts[order] = earlier
        return counts
