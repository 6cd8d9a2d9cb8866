"""Describe a row by the rows around it, which takes no answers from the model.

Rows that are linked by a chain of near neighbours tend to share a label, even if the chain's ends
are far apart. Averaging along such chains gives them almost the same vector, so that one answer
teaches the classifier about all of them.
"""

from __future__ import annotations

import numpy as np

from rowcall.providers.local.kernel import unit_rows

MAX_ROWS = 16_384  # the work of linking them grows as the square of this
_WIDTH = 128  # the directions in which the rows differ most; the others add little but time
_LINKS = 10  # from each row to its nearest
_STEPS, _SHARE_PASSED_ON = 20, 0.95
_CHUNK_ROWS = 256


class Neighbourhoods:
    """The averages around a sample of the rows. Any row is described by its nearest one."""

    def __init__(self, vectors: np.ndarray) -> None:
        """Link the sample's `vectors`. There must be at least one, and no NaN."""
        from scipy.sparse import csr_array

        self._centre = vectors.mean(axis=0)
        centred = unit_rows(vectors - self._centre)
        self._axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -_WIDTH:]
        self._sample = unit_rows(centred @ self._axes)
        nearest = self._nearest(self._sample, _LINKS + 1)  # each row finds itself too
        starts = np.arange(0, nearest.size + 1, nearest.shape[1])
        ones, shape = np.ones(nearest.size, np.float32), (len(nearest), len(nearest))
        links = csr_array((ones, nearest.ravel(), starts), shape)
        links = links + links.T
        shares, averages = _SHARE_PASSED_ON / links.sum(axis=1)[:, None], self._sample
        for _ in range(_STEPS):
            averages = (1 - _SHARE_PASSED_ON) * self._sample + shares * (links @ averages)
        self._averages = unit_rows(averages)

    def nearest(self, vectors: np.ndarray) -> np.ndarray:
        """For each vector, the place of its nearest row in the sample."""
        return self._nearest(np.nan_to_num(vectors - self._centre) @ self._axes, 1)[:, 0]

    def features(self, vectors: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        """Each vector, followed by the average around its `nearest` row. Both weigh the same."""
        return np.hstack([unit_rows(vectors - self._centre), self._averages[nearest]])

    def _nearest(self, reduced: np.ndarray, count: int) -> np.ndarray:
        found = np.empty((len(reduced), min(count, len(self._sample))), np.int32)
        for start in range(0, len(reduced), _CHUNK_ROWS):
            cosines = reduced[start : start + _CHUNK_ROWS] @ self._sample.T
            each = np.arange(len(cosines))
            # For so few, taking the best in turn is faster than `argpartition`.
            for column in found[start : start + _CHUNK_ROWS].T:
                column[:] = cosines.argmax(axis=1)
                cosines[each, column] = -np.inf
        return found
