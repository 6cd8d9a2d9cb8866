"""What a cheap stage predicts for rows, and how far to trust each prediction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import expit

CODE = np.int32
_CLOSE = 0.06  # a second label with this much of the score is in the running
# The best score counts extra in a margin. If it is low, the row may have a label not yet seen.
_BEST_WEIGHT = 1.5
# Standard errors added to a risk. Training stops at the first good forecast, which may be luck.
_CAUTION = 0.5
_PRIOR = 0.02  # keeps the fit finite when the evidence is all hits or all misses


class Predictions(NamedTuple):
    """Predicted labels for some rows. All but `margin` have a column for each field."""

    guesses: np.ndarray
    runners_up: np.ndarray  # the next likeliest labels
    close: np.ndarray  # whether the rival is in the running
    margin: np.ndarray  # higher is surer; NaN where there is no guess

    def take(self, places: np.ndarray) -> Predictions:
        return Predictions(*(part[places] for part in self))

    def near(self, labels: Sequence[np.ndarray]) -> np.ndarray:
        """Whether each row may have one of the labels, which are flags by field and code."""
        found = np.zeros(len(self.margin), bool)
        for column, flagged in enumerate(labels):
            found |= self.near_in(column, flagged)
        return found

    def near_in(self, column: int, flagged: np.ndarray) -> np.ndarray:
        """As `near`, for the labels of one field."""
        second = flagged[self.runners_up[:, column]] & self.close[:, column]
        return np.asarray(flagged[self.guesses[:, column]] | second)


class Predictor(Protocol):
    """A cheap stage. Rows are given by their place in the input."""

    pool_rows: int  # how many rows it can afford to guess before it has proved useful
    max_examples: int  # how many of the model's answers it has a use for

    async def fit_unlabelled(self, rows: np.ndarray) -> None:
        """Learn what it can from these rows without their answers. They come in random order."""

    async def fit(self, rows: np.ndarray, answers: np.ndarray) -> Predictions:
        """Learn from the answers, and return a held-out prediction for each."""

    async def predict(self, rows: np.ndarray) -> Predictions: ...

    async def diverse_rows(self, rows: np.ndarray, count: int) -> np.ndarray:
        """Choose up to `count` rows that are unlike each other, from rows given best first."""


def predictions_from(scores: np.ndarray, sizes: Sequence[int]) -> Predictions:
    """Make predictions from a score, near 0 to 1, for each label of each field.

    A row's margin is that of its closest field.
    """
    tops, seconds, margins = [], [], []
    each = np.arange(len(scores))
    for block in np.split(scores, np.cumsum(sizes)[:-1], axis=1):
        best, rest = block.argmax(axis=1), block.copy()
        rest[each, best] = -np.inf
        tops.append((best, rest.argmax(axis=1)))
        seconds.append(rest.max(axis=1))
        margins.append(_BEST_WEIGHT * block[each, best] - seconds[-1])
    guesses, runners_up = np.array(tops, CODE).transpose(1, 2, 0)
    return Predictions(guesses, runners_up, np.array(seconds).T > _CLOSE, np.min(margins, axis=0))


def concatenate(parts: Sequence[Predictions]) -> Predictions:
    return Predictions(*map(np.concatenate, zip(*parts, strict=True)))


def miss_risks(margin: np.ndarray, held_out: Predictions, answers: np.ndarray) -> np.ndarray:
    """The chance of a miss at each margin, by a logistic fit to guesses whose answers are known."""
    usable = ~np.isnan(held_out.margin)
    missed = (held_out.guesses != answers).any(axis=1)[usable]
    terms = np.column_stack([np.ones(len(missed)), held_out.margin[usable]])
    weights = np.zeros(2)
    for _ in range(15):  # Newton's method
        p = expit(terms @ weights)
        curve = (terms.T * p * (1 - p)) @ terms + _PRIOR * np.eye(2)
        weights += np.linalg.solve(curve, terms.T @ (missed - p) - _PRIOR * weights)
    if weights[1] >= 0:  # the margin says nothing
        return np.full(len(margin), (missed.sum() + 0.5) / (len(missed) + 1))
    (of_base, shared), (_, of_slope) = np.linalg.inv(curve)  # the weights' covariance
    error = np.sqrt(of_base + 2 * shared * margin + of_slope * margin**2)
    return np.asarray(expit(weights[0] + weights[1] * margin + _CAUTION * error))
