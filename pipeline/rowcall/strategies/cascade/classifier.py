"""The default cheap stage: a classifier on the rows' embeddings."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from rowcall.providers.local.kernel import Kernel, RidgeFit, unit_rows
from rowcall.storage import locate
from rowcall.strategies.cascade.neighbourhoods import MAX_ROWS, Neighbourhoods
from rowcall.strategies.cascade.predictions import Predictions, concatenate, predictions_from

_CHUNK_ROWS = 2048


class Embeddings(Protocol):
    """The vectors of the input's rows."""

    async def prepare(self, rows: np.ndarray) -> None:
        """Make the rows' vectors ready to be read."""

    def read(self, rows: np.ndarray) -> np.ndarray:
        """The rows' vectors. A row without text has NaNs."""


class Classifier:
    """A `Predictor` that learns from embeddings. `sizes` has each field's number of labels."""

    pool_rows = 32_768
    max_examples = 4096  # the kernel's memory grows as the square of this

    def __init__(self, embeddings: Embeddings, sizes: Sequence[int]) -> None:
        self._embeddings, self._sizes = embeddings, sizes
        self._neighbourhoods: Neighbourhoods | None = None

    async def fit_unlabelled(self, rows: np.ndarray) -> None:
        await self._embeddings.prepare(rows)
        await asyncio.to_thread(self._fit_unlabelled, rows)

    async def fit(self, rows: np.ndarray, answers: np.ndarray) -> Predictions:
        await self._embeddings.prepare(rows)
        return await asyncio.to_thread(self._fit, rows, answers)

    async def predict(self, rows: np.ndarray) -> Predictions:
        await self._embeddings.prepare(rows)
        return concatenate([await asyncio.to_thread(self._predict, some) for some in _chunks(rows)])

    async def diverse_rows(self, rows: np.ndarray, count: int) -> np.ndarray:
        await self._embeddings.prepare(rows)
        vectors = np.nan_to_num(await asyncio.to_thread(self._features, rows))
        return np.asarray(rows[await asyncio.to_thread(_typical, vectors, count)])

    def _fit_unlabelled(self, rows: np.ndarray) -> None:
        sample = self._embeddings.read(rows[:MAX_ROWS])
        if not len(sample := sample[~np.isnan(sample[:, 0])]):
            return
        self._neighbourhoods = neighbourhoods = Neighbourhoods(sample)
        self._pool = np.sort(rows)  # every round reads these, so their nearest rows are kept
        vectors = map(self._embeddings.read, _chunks(self._pool))
        self._nearest = np.concatenate(list(map(neighbourhoods.nearest, vectors)))

    def _features(self, rows: np.ndarray) -> np.ndarray:
        vectors = self._embeddings.read(rows)
        if not self._neighbourhoods:
            return vectors
        places, in_pool = locate(rows, self._pool)
        nearest = self._nearest[places]
        nearest[~in_pool] = self._neighbourhoods.nearest(vectors[~in_pool])
        return self._neighbourhoods.features(vectors, nearest)

    def _fit(self, rows: np.ndarray, answers: np.ndarray) -> Predictions:
        vectors = self._features(rows)
        blank = np.isnan(vectors[:, 0])
        self._kernel = Kernel.of(vectors)
        targets = np.zeros((len(rows), sum(self._sizes)), np.float32)
        np.put_along_axis(targets, answers + np.cumsum([0, *self._sizes[:-1]]), 1, axis=1)
        targets[blank] = 0
        fit = RidgeFit(self._kernel.examples, targets)
        self._weights = fit.weights
        # This is what the rows before each row predict for it. Leaving one row out would
        # overstate the risk, since later rows were asked for being hard.
        held_out = predictions_from(fit.scores_from_earlier(), self._sizes)
        held_out.margin[blank] = np.nan
        held_out.margin[: len(rows) // 2] = np.nan  # these were guessed by a far weaker classifier
        return held_out

    def _predict(self, rows: np.ndarray) -> Predictions:
        similarities = self._kernel.similarities(self._features(rows))
        return predictions_from(similarities @ self._weights, self._sizes)


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(_CHUNK_ROWS, len(rows), _CHUNK_ROWS))


def _typical(vectors: np.ndarray, count: int) -> np.ndarray:
    """The places of the vectors nearest to the centres of `count` clusters, by k-means."""
    vectors = unit_rows(vectors - vectors.mean(axis=0))
    centres = vectors[:count]
    for _ in range(3):
        sums = np.zeros_like(centres)
        np.add.at(sums, (vectors @ centres.T).argmax(axis=1), vectors)
        centres = unit_rows(sums)
    return np.unique((vectors @ centres.T).argmax(axis=0))
