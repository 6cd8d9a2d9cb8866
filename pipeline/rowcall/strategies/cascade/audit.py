"""Certify a cheap stage's answers on a random sample.

The guesses, their order and the sample are fixed before the model answers any sampled row. The
misses among the first k rows can only grow with k, so there is one smallest k that breaks the
promise. Taking the largest k that passes a test goes wrong only if that one k passes, and so
trying every k, for every label, costs no confidence.

If the sample refuses far more rows than forecast, a larger one is judged too. The two tests share
the risk, so it does not matter which of them is used, or why.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, gammaln

ALPHA = 0.05
_SECOND_ALPHA = 0.005  # a small part, since the second sample is large and seldom needed
_FIRST_ALPHA = ALPHA - _SECOND_ALPHA
SECOND_SAMPLE = 3  # rows added for each one of the first sample
NO_LABEL = -1  # in place of a label's code, where the model gave no answer
Label = tuple[int, int]  # a field's number, and a label's code in it

_MIN_SAMPLED, _MAX_SAMPLED = 20, 100_000
_QUANTILES = np.linspace(0.05, 0.95, 10)  # how an audit may turn out, as quantiles


@dataclass(frozen=True)
class Promise:
    """The least agreement with the model, and recall of chosen labels, that a job accepts."""

    agreement: float
    floors: Mapping[Label, float] = field(default_factory=dict)  # of recall


class Ranking(NamedTuple):
    """The rows that the cheap stage offers to answer, safest first."""

    rows: np.ndarray
    guesses: np.ndarray  # a line of codes for each row, as all answers here are
    sample: np.ndarray  # the places in `rows` that are audited, in rising order
    answered: np.ndarray  # the model's answers so far, to the other rows that the promise is for
    cohort_rows: int  # all rows that the promise is for
    risks: np.ndarray | None = None  # for each row, the chance that the model would disagree
    reserve: np.ndarray = np.empty(0, int)  # the places that a second sample adds to the first


class AuditResult(NamedTuple):
    """How many of the ranked rows an audit accepts, and their agreement with the model."""

    accepted: int  # this many rows, from the start of the ranking, may keep their guess
    agreement: float  # as measured
    bound: float


async def audit(
    ranking: Ranking, promise: Promise, ask: Callable[[np.ndarray], Awaitable[np.ndarray]]
) -> tuple[Ranking, np.ndarray, AuditResult]:
    """Ask for a ranking's sample, and judge it. `ask` gives the model's answers to some rows.

    Returns the ranking with the sample that was asked in the end, its answers, and the result.
    """
    truths = await ask(ranking.rows[ranking.sample])
    result = certify(ranking, truths, promise, _FIRST_ALPHA if len(ranking.reserve) else ALPHA)
    # A second sample tends to win back over half of the refused rows.
    if 0 < 2 * len(ranking.reserve) < len(ranking.rows) - result.accepted:
        sample = np.concatenate([ranking.sample, ranking.reserve])
        truths = np.concatenate([truths, await ask(ranking.rows[ranking.reserve])])
        ranking, truths = ranking._replace(sample=np.sort(sample)), truths[np.argsort(sample)]
        second = certify(ranking, truths, promise, _SECOND_ALPHA)
        result = max(result, second, key=lambda each: each.accepted)
    return ranking, truths, result


def certify(ranking: Ranking, truths: np.ndarray, promise: Promise, alpha: float) -> AuditResult:
    """Judge a ranking by the model's answers to its sample. A row that it failed is a miss."""
    rows, sample, cohort_rows = len(ranking.rows), ranking.sample, ranking.cohort_rows
    wrong = ranking.guesses[sample] != truths
    missed = sample[wrong.any(axis=1)]
    allowance = _allowance(promise.agreement, cohort_rows)
    accepted = _reach(missed, misses_allowed(rows, len(sample), allowance, alpha), rows)
    for (column, code), floor in promise.floors.items():
        own = truths[:, column] == code
        known = (ranking.answered[:, column] == code).sum()
        allowed = _label_misses_allowed(rows, len(sample), int(own.sum()), known, floor, alpha)
        accepted = min(accepted, _reach(sample[own & wrong[:, column]], allowed, rows))
    if not accepted:
        return AuditResult(0, 1.0, 1.0)
    misses = int((missed < accepted).sum())
    unseen = misses * (rows / len(sample) - 1)  # the sampled rows carry the model's answer
    # Where the sample chose the threshold, it vouches for the promise and for nothing better.
    most = upper_bound(rows, len(sample), misses, alpha) if accepted == rows else allowance
    return AuditResult(accepted, 1 - unseen / cohort_rows, 1 - min(most, allowance) / cohort_rows)


class AuditPlan(NamedTuple):
    """The size of an audit, and what it is expected to refuse."""

    sampled: int
    refused: float  # the offered rows that are expected to go to the model after the audit


class Candidates(NamedTuple):
    """The rows that the cheap stage offers to answer, or a random part of them."""

    risks: np.ndarray  # each row's chance of a miss, in rising order
    guesses: np.ndarray
    runners_up: np.ndarray  # the next likeliest labels
    rows: int  # how many rows these stand for


def plan_audit(
    candidates: Candidates, answered: np.ndarray, cohort_rows: int, promise: Promise
) -> AuditPlan:
    """Choose the size of audit that should cost the fewest calls. A wrong one costs only calls."""
    rows, shown = candidates.rows, len(candidates.risks)
    best = AuditPlan(0, rows)
    if rows <= _MIN_SAMPLED:
        return best
    allowance = _allowance(promise.agreement, cohort_rows)
    expected, everywhere = np.cumsum(candidates.risks), np.arange(shown)
    labels = []
    for (column, code), floor in promise.floors.items():
        near = np.flatnonzero(candidates.runners_up[:, column] == code)
        share = (candidates.guesses[:, column] == code).mean()
        known = (answered[:, column] == code).sum()
        labels.append((near, np.cumsum(candidates.risks[near]), share, known, floor))
    for sampled in np.geomspace(_MIN_SAMPLED, min(rows, _MAX_SAMPLED), 160).astype(int).tolist():
        if sampled >= best.sampled + best.refused:
            break
        allowed, rate = misses_allowed(rows, sampled, allowance, _FIRST_ALPHA), sampled / shown
        reach = _likely_reach(everywhere, expected * rate, allowed, _QUANTILES, shown)
        for near, misses, share, known, floor in labels:
            found = int(share * sampled)
            allowed = _label_misses_allowed(rows, sampled, found, known, floor, _FIRST_ALPHA)
            quantiles = _QUANTILES / len(labels)  # the unluckiest label decides
            reach = np.minimum(reach, _likely_reach(near, misses * rate, allowed, quantiles, shown))
        refused = (1 - reach.mean() / shown) * (rows - sampled)
        best = min(best, AuditPlan(sampled, refused), key=sum)
    return best


def _allowance(share: float, rows: int) -> int:
    return math.floor((1 - share) * rows + 1e-9)


def _label_misses_allowed(
    rows: int, sampled: int, found: int, known: int, floor: float, alpha: float
) -> int:
    """The most misses of one label that a sample may show, and still certify its recall.

    Half of the risk goes to counting the label's rows, and half to counting its misses.
    """
    fewest = int(known) + lower_bound(rows, sampled, found, alpha / 2)
    return misses_allowed(rows, sampled, _allowance(floor, fewest), alpha / 2)


def _reach(missed: np.ndarray, allowed: int, rows: int) -> int:
    """How many rows come before the first miss that is one too many."""
    if allowed < 0:
        return 0
    return int(missed[allowed]) if allowed < len(missed) else rows


def _likely_reach(
    places: np.ndarray, expected: np.ndarray, allowed: int, quantiles: np.ndarray, rows: int
) -> np.ndarray:
    """As `_reach`, if misses come as a Poisson process with `expected` of them up to `places`."""
    if allowed < 0:
        return np.zeros(len(quantiles))
    return np.asarray(
        np.append(places, rows)[np.searchsorted(expected, gammaincinv(allowed + 1, quantiles))]
    )


def misses_allowed(rows: int, sampled: int, allowance: int, alpha: float) -> int:
    """The most misses that a sample may show, and still rule out more than `allowance` in all.

    It is -1 if even a clean sample cannot. `alpha` is the chance of ruling them out wrongly.
    """
    if allowance >= rows:
        return sampled
    return int((_hypergeometric_cdf(rows, allowance + 1, sampled) <= alpha).sum()) - 1


def upper_bound(rows: int, sampled: int, found: int, alpha: float) -> int:
    """The most rows of a kind that there can be, when the sample held `found`.

    The bound is exact and one-sided, for a random sample drawn without replacement.
    """

    def ruled_out(count: int) -> bool:
        return bool(_hypergeometric_cdf(rows, count, sampled)[found] <= alpha)

    return bisect_left(range(rows + 1), True, key=ruled_out) - 1


def lower_bound(rows: int, sampled: int, found: int, alpha: float) -> int:
    """The fewest rows of a kind that there can be, when the sample held `found`."""
    return rows - upper_bound(rows, sampled, sampled - found, alpha)


def _hypergeometric_cdf(rows: int, count: int, sampled: int) -> np.ndarray:
    """The hypergeometric distribution function. SciPy's own is too slow to plan audits with."""
    found = np.arange(sampled + 1)
    ways = _log_choose(count, found) + _log_choose(rows - count, sampled - found)
    return np.cumsum(np.exp(ways - _log_choose(rows, np.array(sampled))))


def _log_choose(n: int, k: np.ndarray) -> np.ndarray:
    # Where k exceeds n, gammaln is infinite, and the result is the logarithm of 0.
    return np.asarray(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1))
