"""Let people's corrections teach the cascade's classifier.

They change what it guesses, and not how that is audited, so the promise holds as before.
"""

from __future__ import annotations

import numpy as np

from rowcall.engine.corrections import Corrections
from rowcall.inputs import Source
from rowcall.strategies.cascade.audit import NO_LABEL
from rowcall.strategies.cascade.codebook import Codebook
from rowcall.strategies.cascade.predictions import CODE, Predictions, Predictor

_ROOM = 0.5  # of a predictor's examples, the most that corrections alone may take


def corrected_labels(
    corrections: Corrections, source: Source, codebook: Codebook
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the rows to learn from, and their codes. NO_LABEL is a blank field.

    Random draws are left out, since they measure the answers that the classifier gives.
    """
    entries, numbers = list(corrections.entries.values()), corrections.match_all(source)
    rows = [row for row in np.flatnonzero(numbers >= 0) if not entries[numbers[row]].random]
    codes = np.full((len(rows), len(codebook.fields)), NO_LABEL, CODE)
    for line, row in zip(codes, rows, strict=True):
        for field, label in entries[numbers[row]].values.items():
            column, code = codebook.place(field, label)
            line[column] = code
    return np.array(rows, np.int64), codes


class CorrectedPredictor:
    """A `Predictor` that learns people's labels in place of the model's, and beside them."""

    def __init__(self, predictor: Predictor, rows: np.ndarray, codes: np.ndarray) -> None:
        """`rows` and `codes` are from `corrected_labels`."""
        self._predictor, self._rows, self._codes = predictor, rows, codes
        # Only a row with every field filled can teach without an answer from the model.
        whole = np.flatnonzero((codes != NO_LABEL).all(axis=1))
        self._whole = whole[-int(_ROOM * predictor.max_examples) :]
        self.pool_rows = predictor.pool_rows
        self.max_examples = predictor.max_examples - len(self._whole)

    async def fit_unlabelled(self, rows: np.ndarray) -> None:
        await self._predictor.fit_unlabelled(rows)

    async def fit(self, rows: np.ndarray, answers: np.ndarray) -> Predictions:
        labels, own = answers.copy(), np.isin(rows, self._rows)
        given = self._codes[np.searchsorted(self._rows, rows[own])]
        labels[own] = np.where(given == NO_LABEL, answers[own], given)
        added = self._whole[~np.isin(self._rows[self._whole], rows)]
        held_out = await self._predictor.fit(
            np.concatenate([self._rows[added], rows]), np.concatenate([self._codes[added], labels])
        )
        return held_out.take(len(added) + np.arange(len(rows)))

    async def predict(self, rows: np.ndarray) -> Predictions:
        return await self._predictor.predict(rows)

    async def diverse_rows(self, rows: np.ndarray, count: int) -> np.ndarray:
        return await self._predictor.diverse_rows(rows, count)
