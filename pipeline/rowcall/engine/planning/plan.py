"""Walk the input once, and hand out the rows that are due."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rowcall.engine.planning.ids import RenderedChunk, RowRenderer
from rowcall.engine.planning.seen import Seen
from rowcall.engine.row import Row
from rowcall.errors import Kind
from rowcall.inputs import input_changed
from rowcall.storage import ANSWERED, BEGUN, FAILED, ID, ID_BYTES, NO_ID, STALE, TROUBLED, UNASKED
from rowcall.storage.records import hash_key

# Which rows of a chunk to send, given their input indices and their states in the ledger.
Selector = Callable[[np.ndarray, np.ndarray], np.ndarray]

_IDS_AT_A_TIME = 65_536
_SENT_AGAIN = [UNASKED, BEGUN, TROUBLED]
_SENT_AGAIN += [FAILED[kind] for kind in Kind if kind.transient or kind is Kind.INPUT]


def unanswered(indices: np.ndarray, states: np.ndarray) -> np.ndarray:
    """The default `Selector`: rows with no answer, and those whose failure may not happen again."""
    return np.isin(states, _SENT_AGAIN)


class PlanChunk(NamedTuple):
    """A chunk of the input, with each row's state in the ledger and whether it is due."""

    rendered: RenderedChunk
    states: np.ndarray
    due: np.ndarray
    run: int  # the run's number
    key: str | None  # the name of the key column

    def key_hashes(self, flags: np.ndarray) -> list[int | None]:
        """The hash of each flagged row's key, or None for a row that has no key."""
        if not (self.key and self.rendered.values and flags.any()):
            return [None] * int(flags.sum())
        keys = compress(self.rendered.values.keys(self.key), flags.tolist())
        return [None if key is None else hash_key(key) for key in keys]

    def rows(self) -> list[Row]:
        """The chunk's due rows, ready to send."""
        rendered, due = self.rendered, self.due
        ids, width = rendered.ids.tobytes().hex(), 2 * ID_BYTES
        arrays = (np.flatnonzero(due), rendered.indices[due], self.states[due])
        columns = (*(each.tolist() for each in arrays), self.key_hashes(due))
        return [
            Row(
                ids[n * width : (n + 1) * width],
                number,
                prompt,
                state not in (UNASKED, BEGUN, STALE, ANSWERED),
                0 if state == UNASKED else self.run,
                key_hash,
                *(rendered.extras[n] if rendered.extras else ()),
            )
            for n, number, state, key_hash in zip(*columns, strict=True)
            if isinstance(prompt := rendered.prompts[n], str)
        ]


class Plan:
    """One pass over the input, which hands out the rows that are due.

    It is lazy, so that the first request leaves before the input has been read. What it learns of
    every row on the way is kept for publishing. If an earlier pass has found the ids, only the rows
    that are needed are rendered again.
    """

    def __init__(
        self,
        renderer: RowRenderer,
        states_of: Callable[[np.ndarray], np.ndarray] | None = None,
        select: Selector = unanswered,
        wording: str | None = None,
        run: int = 0,
    ) -> None:
        """Make a plan. Nothing is read until its chunks are taken.

        `states_of` looks ids up in the ledger; without it, every row counts as unasked. `wording`
        is a retry's template: rows are sent in its words, but keep their ids. `run` is the run's
        number.
        """
        self.source = renderer.source
        self.ids = np.empty(self.source.rows, ID)  # filled in as the input is read
        self.first_asked = np.zeros(self.source.rows, bool)  # due, and never final before
        self.due = self.skipped = 0
        self.complete = False  # whether every due row has been handed out
        self.broken = False  # whether reading failed, so that some ids are not known
        # An abandoned run goes on to `finish` while the thread of its last chunk still runs.
        self._walking = threading.Lock()
        self._reasons = [pa.array([], pa.string()).dictionary_encode()]  # of the rows with no id
        self._states_of, self._finished = states_of, False
        self._select, self._run, self._key = select, run, renderer.key
        self._handed_out = Seen() if renderer.id_spec.dedupe else None
        self._renderer, self._wording = renderer, wording
        self._needed: np.ndarray | None = None  # flags the rows to render, unless all are
        self._rendered: Iterator[tuple[np.ndarray, RenderedChunk]] | None = None

    def chunks(self) -> Iterator[PlanChunk]:
        """The input, a chunk at a time."""
        return self._chunks(every_row=True)

    def due_rows(self) -> Iterator[list[Row]]:
        """Yield lists of the due rows. A list may be empty."""
        return (chunk.rows() for chunk in self._chunks(every_row=False))

    def finish(self) -> pa.ChunkedArray:
        """Read the rest of the input, so that `ids` is complete.

        Returns, for each row, why it cannot be asked, or null if it can.
        """
        with self._walking:
            self._finished = True
            self._states_of = self._handed_out = None  # they are large, and of no use to publishing
            while self._walk(every_row=False):
                pass
        askable = self.ids != NO_ID
        places = pa.array(np.cumsum(~askable, dtype=np.int32) - 1, mask=askable)
        return pa.chunked_array(self._reasons).take(places)

    def _chunks(self, *, every_row: bool) -> Iterator[PlanChunk]:
        while True:
            with self._walking:
                walked = None if self._finished else self._walk(every_row=every_row)
                if walked is None:
                    self.complete = True
                    return
                chunk = self._planned(*walked)
            yield chunk

    def _planned(self, places: np.ndarray, rendered: RenderedChunk) -> PlanChunk:
        states = self._states(rendered.ids)
        due = rendered.ids != NO_ID
        if self._needed is None:  # or else they have been selected already
            due &= self._select(rendered.indices, states)
        if self._renderer.given_ids is not None:  # a row with no prompt may have an id
            due &= [isinstance(prompt, str) for prompt in rendered.prompts]
        if reworded := rendered.reworded:
            rendered = rendered._replace(prompts=reworded)
            due &= [isinstance(prompt, str) for prompt in reworded]
        self.first_asked[places] = due & (states < ANSWERED)
        if self._handed_out:
            due[due] = self._handed_out.count_and_add(rendered.ids[due]) == 0
        self.due += int(due.sum())
        self.skipped += int((~due).sum())
        return PlanChunk(rendered, states, due, self._run, self._key)

    def _states(self, ids: np.ndarray) -> np.ndarray:
        return self._states_of(ids) if self._states_of else np.full(len(ids), UNASKED)

    def _walk(self, *, every_row: bool) -> tuple[np.ndarray, RenderedChunk] | None:
        """Render the next chunk, and return its rows' places with it. None is the end."""
        if self._rendered is None:
            self._rendered = self._render(every_row=every_row)
        try:
            return next(self._rendered, None)
        except Exception:
            self.broken = True
            raise

    def _render(self, *, every_row: bool) -> Iterator[tuple[np.ndarray, RenderedChunk]]:
        """Yield chunks with their rows' places, and note their ids and why any have none."""
        if known := self._renderer.knows_ids:
            self.ids = self._renderer.ids()
        left = np.arange(len(self.ids), dtype=np.uint32)  # the places of the rows to come
        if known and not every_row:
            self._needed = self._selected() | (self.ids == NO_ID)
            left = left[self._needed]
            self.skipped += len(self.ids) - len(left)
        for chunk in self._renderer.chunks(self._wording, self._needed):
            if (count := len(chunk.ids)) > len(left):
                raise input_changed()
            places, left = left[:count], left[count:]
            if not known:
                self.ids[places] = chunk.ids
            if reasons := [str(chunk.prompts[n]) for n in np.flatnonzero(chunk.ids == NO_ID)]:
                self._reasons.append(pa.array(reasons, pa.string()).dictionary_encode())
            yield places, chunk
        if len(left):
            raise input_changed()

    def _selected(self) -> np.ndarray:
        """For each row, whether it is picked to be sent. The ids must be known."""
        selected = np.zeros(len(self.ids), bool)
        for start in () if self._finished else range(0, len(selected), _IDS_AT_A_TIME):
            places = np.arange(start, min(start + _IDS_AT_A_TIME, len(selected)))
            states = self._states(self.ids[places])
            selected[places] = self._select(self.source.indices_at(places), states)
        return selected
