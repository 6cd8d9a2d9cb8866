"""Fit a classifier to examples, and calibrate it on its own held-out scores.

An example's held-out scores are those of a fit to all the other examples. The calibration is the
one under which the examples' answers are likeliest, given those scores.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize

from rowcall.providers.local.kernel import Kernel, RidgeFit
from rowcall.providers.local.saved import Calibrator, LearntQuestion

UNKNOWN = -1  # in place of an option's number

_USUAL = np.log([10.0, 5.0])  # a calibration's scale and bend
_BOUNDS = Bounds(np.log([0.01, 0.1]), np.log([50.0, 100.0]))
_PULL = 0.5  # towards the usual calibration, so that a few examples cannot make it certain


class Fitted(NamedTuple):
    """A classifier, and how it answers each example when that one is left out of the fit."""

    kernel: Kernel
    weights: np.ndarray
    questions: dict[str, LearntQuestion]
    guesses: dict[str, np.ndarray]  # by question; UNKNOWN where the example has no answer


def fit(
    vectors: np.ndarray,
    answers: Mapping[str, np.ndarray],
    options: Mapping[str, Sequence[str]],
    typical: np.ndarray,
) -> Fitted:
    """Learn each question's answers, as numbers of its options. Only `typical` rows calibrate."""
    kernel = Kernel.of(vectors)
    weights, questions, guesses = {}, {}, {}
    for names in _answered_together(answers):
        known = answers[names[0]] != UNKNOWN
        blocks = [answers[name][known, None] == np.arange(len(options[name])) for name in names]
        ridge = RidgeFit(kernel.examples[known], np.hstack(blocks, dtype=np.float32))
        held_out, start = ridge.scores_from_others(), 0
        for name in names:
            columns = slice(start, start + len(options[name]))
            start, scores = columns.stop, held_out[:, columns]
            weights[name] = np.zeros((len(vectors), len(options[name])), np.float32)
            weights[name][known] = ridge.weights[:, columns]
            guesses[name] = np.full(len(vectors), UNKNOWN)
            guesses[name][known] = scores.argmax(axis=1)
            calibration = _calibrate(scores[typical[known]], answers[name][known & typical])
            questions[name] = LearntQuestion(options=list(options[name]), calibration=calibration)
    return Fitted(kernel, np.hstack(list(weights.values())), questions, guesses)


def _answered_together(answers: Mapping[str, np.ndarray]) -> list[list[str]]:
    """Group the questions that the same examples answer, since they can share one fit."""
    groups: dict[bytes, list[str]] = {}
    for name, numbers in answers.items():
        groups.setdefault((numbers != UNKNOWN).tobytes(), []).append(name)
    return list(groups.values())


def _calibrate(scores: np.ndarray, answers: np.ndarray) -> Calibrator:
    """The calibration under which these answers are likeliest."""

    def calibration(logs: np.ndarray) -> Calibrator:
        scale, bend = np.exp(logs).round(6).tolist()
        return Calibrator(scale=scale, bend=bend)

    def loss(logs: np.ndarray) -> float:
        probabilities = calibration(logs).probabilities(scores)[np.arange(len(answers)), answers]
        return float(_PULL * np.square(logs - _USUAL).sum() - np.log(probabilities).sum())

    return calibration(minimize(loss, _USUAL, method="Nelder-Mead", bounds=_BOUNDS).x)
