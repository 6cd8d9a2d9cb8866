"""Find the newest earlier answer of each row that has none under today's settings.

Rows are rendered again under the earlier settings, which gives the ids that they had then. So an
answer is found for just as long as the cells that it was asked about are unchanged, and nothing is
copied or written.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from functools import cache

import numpy as np

from rowcall.engine.planning.ids import RowRenderer
from rowcall.engine.strategy import Strategy
from rowcall.schema import Shape
from rowcall.storage import (
    ANSWERED,
    ID,
    NO_ID,
    UNASKED,
    CodeDigest,
    Index,
    Ledger,
    locate,
    outcomes,
)
from rowcall.strategies.keep.equal_rows import (
    equals_any,
    key_hashes,
    paid_for,
    shared_answers,
    swaps,
    with_own_answers,
)
from rowcall.strategies.keep.fit import fitting
from rowcall.strategies.keep.history import RunSettings

_ROWS_AT_A_TIME = 16_384
_IndexUnder = Callable[[CodeDigest], Index]


class EarlierIds:
    """The ids that the rows of an input have under one set of earlier settings."""

    def __init__(
        self, settings: RunSettings, strategy: Strategy, renderer: RowRenderer, ids: np.ndarray
    ) -> None:
        """`strategy` is that of the settings, and `ids` are those that `renderer` gives today."""
        self.settings, self.strategy = settings, strategy
        same = settings.id_spec == renderer.id_spec
        self.ids = ids if same else renderer.under(settings.id_spec).ids()

    def stored_ids(self, rows: np.ndarray | slice) -> np.ndarray:
        ids = self.ids[rows]
        return np.concatenate(list(self.strategy.stored_ids(ids[ids != NO_ID])))


class KeptAnswers:
    """The earlier answer, if any, that each row of an input keeps."""

    def __init__(
        self,
        renderer: RowRenderer,
        strategy: Strategy,
        shape: Shape | None,
        history: Sequence[tuple[RunSettings, Strategy]],
        ledger: Ledger,
    ) -> None:
        """Search the ledger. `strategy` and `shape` are today's, and `history` is newest first."""
        self._renderer, self._shape, self._ledger = renderer, shape, ledger
        ids = renderer.ids()
        self.earlier = [EarlierIds(settings, old, renderer, ids) for settings, old in history]
        for earlier in self.earlier:
            ledger.widen(earlier.stored_ids(slice(None)))
        index, counted = Index(ledger), ids
        ids = with_own_answers(ids, index.states(ids) == UNASKED, renderer, ledger)
        self._own_result_ids = strategy.result_ids(ids, index)
        unanswered = index.states(self._own_result_ids) != ANSWERED
        del index
        # For each row, where its kept answer is stored, and the place of its settings in `earlier`.
        self.result_ids, self.origins = np.zeros(len(ids), ID), np.full(len(ids), -1, np.int16)
        index_under = cache(lambda code: Index(_under(code, ledger)))
        self._search(ids, unanswered.copy(), index_under)
        due = unanswered & (self.origins < 0) & (ids != NO_ID)
        order = self._swapped(ids, ~unanswered, due, index_under)
        self.leaves_rows_to_ask = bool((due & due[order]).any())
        # Today's prompt may print a column that old rows lack. They still need distinct ids.
        inverted = (~self.result_ids.view(np.uint8)).view(ID)
        given = np.where((self.origins >= 0) & (ids == NO_ID), inverted, ids[order])
        if (given != counted).any():
            renderer.given_ids = given
        ids = given
        self._order = np.argsort(ids, kind="stable")
        self._sorted_ids = ids[self._order]

    def rows_of(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each id, the place of its first row in the input, and whether that row is kept."""
        places, found = locate(ids, self._sorted_ids)
        rows = self._order[places]
        return rows, found & (ids != NO_ID) & (self.origins[rows] >= 0)

    def earlier_ids(self, ids: np.ndarray) -> np.ndarray:
        """Every id under which something of earlier settings may be stored for these rows."""
        ids = np.unique(ids[ids != NO_ID])
        first = np.searchsorted(self._sorted_ids, ids)
        counts = np.searchsorted(self._sorted_ids, ids, "right") - first  # several, under `dedupe`
        places = np.arange(counts.sum()) + np.repeat(first - (np.cumsum(counts) - counts), counts)
        return np.concatenate([each.stored_ids(self._order[places]) for each in self.earlier])

    def _search(
        self,
        ids: np.ndarray,
        unanswered: np.ndarray,
        index_under: _IndexUnder,
        *,
        hand_over: bool = True,
    ) -> None:
        """Fill in `result_ids` and `origins`. A row whose newest answer does not fit keeps none."""
        as_stored = _under(CodeDigest(), self._ledger)
        for origin, earlier in enumerate(self.earlier):
            if not unanswered.any():
                return
            index = index_under(earlier.settings.code)
            lacking = unanswered & (index.states(earlier.ids) == UNASKED)
            earlier.ids = with_own_answers(earlier.ids, lacking, self._renderer, self._ledger)
            found = earlier.strategy.result_ids(earlier.ids, index)
            answered = (earlier.ids != NO_ID) & (index.states(found) == ANSWERED)
            if self._renderer.id_spec.dedupe:
                rows, found = shared_answers(ids, earlier.ids, unanswered & answered, found)
            else:
                if hand_over:
                    order = self._handed_over(origin, answered, unanswered)
                    earlier.ids, found, answered = earlier.ids[order], found[order], answered[order]
                rows = unanswered & answered
            unanswered &= ~rows
            rows &= found != NO_ID
            if rows.any():
                shapes = earlier.settings.job.shape, self._shape
                rows[rows] = fitting(found[rows], rows, shapes, self._renderer, as_stored)
                self.result_ids[rows], self.origins[rows] = found[rows], origin

    def _handed_over(self, origin: int, answered: np.ndarray, unanswered: np.ndarray) -> np.ndarray:
        """For each row, the place of the earlier id that it gets, which nearly always is its own.

        Rows that are equal under the earlier settings take their ids in order. So a row that came
        later, and has a newer answer, may hold the id of a row that has no other.
        """
        old_ids = self.earlier[origin].ids
        takers = unanswered & ~answered & (old_ids != NO_ID)
        givers = answered & ~unanswered & equals_any(old_ids, takers)
        newer = np.where(self.origins >= 0, self.result_ids, self._own_result_ids)
        givers[givers] = self._replaced_nothing(newer[givers])
        order = swaps(old_ids, givers, takers)
        # A row prefers an older answer of its own to that of an equal row which has left.
        moved = takers & givers[order]
        owners = key_hashes(self._renderer, moved)
        takes_foreign = ~paid_for(old_ids[order][moved], owners, self._ledger)
        for older in self.earlier[origin + 1 :]:
            takers[moved] &= ~(takes_foreign & paid_for(older.ids[moved], owners, self._ledger))
        return swaps(old_ids, givers, takers)

    def _swapped(
        self, ids: np.ndarray, answered: np.ndarray, due: np.ndarray, index_under: _IndexUnder
    ) -> np.ndarray:
        """For each row, the place of the id that it gets today, which nearly always is its own.

        This is the reverse of `_handed_over`: among rows that are equal under today's settings, one
        with an earlier answer may hold the id of one that came later. It then keeps that answer.
        """
        candidates = answered & equals_any(ids, due)
        self._search(ids, candidates.copy(), index_under, hand_over=False)
        givers = candidates & (self.origins >= 0)
        givers[givers] = self._replaced_nothing(self._own_result_ids[givers])
        order = swaps(ids, givers, due)
        self.origins[candidates & ~due[order]] = -1
        return order

    def _replaced_nothing(self, ids: np.ndarray) -> np.ndarray:
        """Whether each answer was its row's first, and so has replaced no older answer."""
        stretches = outcomes(self._ledger, ids, _ROWS_AT_A_TIME)
        runs = [np.asarray(found.rows["replaces"]) for found in stretches]
        return np.asarray(np.concatenate([np.empty(0), *runs]) == 0)


def _under(code: CodeDigest, ledger: Ledger) -> Ledger:
    """The ledger as it reads under other tools and validators."""
    other = copy(ledger)
    other.code = code
    return other
