"""What scoring finds, and the statistics that find it.

Shares run from 0 to 1, and intervals are at 95%.

- An accuracy has Wilson's interval.
- Calibration is the expected calibration error over ten bins of equal width, and the Brier score.
- The threshold for a target is the lowest at which the accepted rows are that accurate. It is
  chosen on the rows that score it, so its accuracy is a little high.
- Two variants are compared by McNemar's exact test, on the rows that only one has right. The
  lead's interval is Bonett and Price's, so in a close call it can just miss zero while p is over
  0.05. With more variants, both are corrected for the number of pairs (Bonferroni).
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import nsmallest

import numpy as np
from scipy.stats import binomtest, norm

from rowcall.engine.labels import SEPARATOR

Interval = tuple[float, float]
RISK = 0.05
_BINS = 10
_SHOWN_ITEMS = 10
_COVERAGE_STEPS = 20
_THRESHOLD_SCALE = 1e6  # a threshold is exact when printed to six decimals
Pairs = Sequence[tuple[str, str | None, int]]  # gold, the answer and how many rows


@dataclass(frozen=True)
class LabelScore:
    """How well one label was given."""

    precision: float | None  # None if the label was never given
    recall: float | None  # None if it is never gold
    f1: float
    gold: int
    predicted: int


@dataclass(frozen=True)
class ItemScore(LabelScore):
    """How well the items of a list were found, over all rows. Equal items of a row count once."""

    found: int
    missed: dict[str, int]  # the gold items that most rows lack, with the number of those rows
    extra: dict[str, int]  # likewise, for items that were given and are not gold


@dataclass(frozen=True)
class Share:
    """A label's share of the whole table, corrected for the model's errors."""

    share: float
    interval: Interval
    predicted: float  # the share of rows to which the model gave it


@dataclass(frozen=True)
class Confusion:
    """A confusion matrix, as `rows[gold][answer]`. A last column counts rows with no answer."""

    labels: list[str]
    rows: list[list[int]]


@dataclass(frozen=True)
class CalibrationBin:
    """The answers whose probability is from `low` to `high`."""

    low: float
    high: float
    rows: int
    mean_p: float
    accuracy: float


@dataclass(frozen=True)
class Calibration:
    """How well probabilities match accuracy, over the answers that have one."""

    rows: int
    error: float  # the mean gap between a bin's probability and its accuracy, by rows
    brier: float
    bins: list[CalibrationBin]


@dataclass(frozen=True)
class CoveragePoint:
    """What is kept by accepting only the answers with a probability of `threshold` or more."""

    threshold: float
    rows: int
    coverage: float  # of all rows with gold, answered or not
    accuracy: float
    interval: Interval


@dataclass(frozen=True)
class Mistake:
    """A row whose answer differs from its gold."""

    index: int
    gold: str
    predicted: str
    p: float | None
    text: str | None  # the row's longest prompted column, if the results keep one
    key: str | None = None  # only under `partition_by`, where the index alone names no row


@dataclass(frozen=True)
class Score:
    """The score of one field of one variant, over the rows that have gold."""

    accuracy: float
    interval: Interval
    rows: int
    right: int
    failed: int  # these and the pending ones count as wrong
    pending: int
    skipped: int  # these and the next are left out
    without_gold: int
    not_drawn: int  # and so are corrections of rows that were not drawn at random
    random: bool  # whether the rows with gold are known to be a random sample
    among_examples: int | None  # so are these, which have gold; None if they cannot be told
    macro_f1: float | None  # None, like the next two, where there are too many labels
    labels: dict[str, LabelScore] | None
    confusion: Confusion | None
    items: ItemScore | None  # only for a list
    shares: dict[str, Share] | None  # only if the rows with gold are a random sample
    foreign_labels: list[str]  # in gold, though the field cannot give them
    calibration: Calibration | None  # None without probabilities
    coverage: list[CoveragePoint]
    target: float
    at_target: CoveragePoint | None  # the widest that is as accurate as `target`
    mistakes: list[Mistake]  # the most confident first
    cost: float | None  # in US dollars
    tokens: int
    seconds_per_row: float | None


@dataclass(frozen=True)
class Difference:
    """How far the best variant is ahead of another, on the same rows."""

    lead: float
    interval: Interval
    only_best: int  # rows that only the best has right
    only_other: int
    p_value: float
    beyond_noise: bool


@dataclass(frozen=True)
class Comparison:
    """The scores of one field in several variants, over the rows that they all have."""

    best: str
    variants: dict[str, Score]
    differences: dict[str, Difference]  # by each variant but the best
    not_shared: int  # rows that only some variants have, which are left out


def interval(right: int, rows: int) -> Interval:
    """Wilson's interval for an accuracy, which holds up with few rows and near 0 or 1."""
    low, high = binomtest(right, rows).proportion_ci(1 - RISK, method="wilson")
    return float(low), float(high)


def calibration(p: np.ndarray, right: np.ndarray) -> Calibration:
    place = np.clip((p * _BINS).astype(int), 0, _BINS - 1)
    rows, sums, rights = (np.bincount(place, weights, _BINS) for weights in (None, p, right))
    bins = [
        CalibrationBin(
            n / _BINS, (n + 1) / _BINS, count, float(sums[n] / count), float(rights[n] / count)
        )
        for n, count in enumerate(rows.tolist())
        if count
    ]
    error = float(np.abs(sums - rights).sum() / len(p))
    return Calibration(len(p), error, float(np.mean((p - right) ** 2)), bins)


def coverage(
    p: np.ndarray, right: np.ndarray, rows: int, target: float
) -> tuple[list[CoveragePoint], CoveragePoint | None]:
    """Find points at even steps of coverage, and the widest that reaches the target.

    `rows` also counts those without a probability, which no threshold accepts.
    """
    # Answers with the same probability, as votes often have, are accepted together or not at all.
    thresholds, place = np.unique(np.floor(p * _THRESHOLD_SCALE), return_inverse=True)
    kept = np.cumsum(np.bincount(place)[::-1])
    kept_right = np.cumsum(np.bincount(place, right)[::-1]).astype(int)

    def cut(at: int) -> CoveragePoint:
        count, rights = int(kept[at]), int(kept_right[at])
        threshold = float(thresholds[-1 - at] / _THRESHOLD_SCALE)
        return CoveragePoint(
            threshold, count, count / rows, rights / count, interval(rights, count)
        )

    steps = np.arange(1, _COVERAGE_STEPS + 1) * len(p) / _COVERAGE_STEPS
    reaching = np.flatnonzero(kept_right / kept >= target)
    curve = [cut(at) for at in np.unique(np.searchsorted(kept, steps))]
    return curve, cut(int(reaching[-1])) if len(reaching) else None


def difference(best: np.ndarray, other: np.ndarray, pairs: int) -> Difference:
    """McNemar's exact test, with Bonferroni's correction for the best being picked from `pairs`."""
    only_best, only_other = int((best & ~other).sum()), int((other & ~best).sum())
    differing = only_best + only_other
    p_value = min(float(binomtest(only_best, differing).pvalue) * pairs, 1.0) if differing else 1.0
    lead = (only_best - only_other) / len(best)
    ends = _paired_interval(only_best, only_other, len(best), RISK / pairs)
    return Difference(lead, ends, only_best, only_other, p_value, p_value < RISK)


def _paired_interval(only_best: int, only_other: int, rows: int, risk: float) -> Interval:
    """Bonett and Price's (2012) interval, which scipy lacks: Wald's, with a row added a side."""
    ahead, behind = (only_best + 1) / (rows + 2), (only_other + 1) / (rows + 2)
    error = np.sqrt((ahead + behind - (ahead - behind) ** 2) / (rows + 2))
    low, high = np.clip(norm.interval(1 - risk, ahead - behind, error), -1, 1)
    return float(low), float(high)


def label_scores(pairs: Pairs, order: Sequence[str]) -> dict[str, LabelScore]:
    """Score each label that is gold or given. In lists of labels, each member counts."""
    gold, predicted, both = Counter[str](), Counter[str](), Counter[str]()
    for truth, answer, rows in pairs:
        true, given = members(truth), members(answer)
        for counter, labels in ((gold, true), (predicted, given), (both, true & given)):
            counter.update(dict.fromkeys(labels, rows))
    seen = gold.keys() | predicted.keys()
    return {
        label: LabelScore(
            precision=both[label] / predicted[label] if predicted[label] else None,
            recall=both[label] / gold[label] if gold[label] else None,
            f1=2 * both[label] / (gold[label] + predicted[label]),
            gold=gold[label],
            predicted=predicted[label],
        )
        for label in [*filter(seen.__contains__, order), *sorted(seen.difference(order))]
    }


def item_score(pairs: Pairs) -> ItemScore:
    """Score the members of lists as one pool. A row with no answer misses all of its gold."""
    found, missed, extra = 0, Counter[str](), Counter[str]()
    for truth, answer, rows in pairs:
        true, given = members(truth), members(answer)
        found += rows * len(true & given)
        missed.update(dict.fromkeys(true - given, rows))
        extra.update(dict.fromkeys(given - true, rows))
    gold, predicted = found + missed.total(), found + extra.total()
    return ItemScore(
        precision=found / predicted if predicted else None,
        recall=found / gold if gold else None,
        f1=2 * found / (gold + predicted) if gold or predicted else 1.0,
        gold=gold,
        predicted=predicted,
        found=found,
        missed=_commonest(missed),
        extra=_commonest(extra),
    )


def _commonest(counts: Counter[str]) -> dict[str, int]:
    return dict(nsmallest(_SHOWN_ITEMS, counts.items(), key=lambda pair: (-pair[1], pair[0])))


def confusion(pairs: Pairs, labels: list[str]) -> Confusion:
    place: dict[str | None, int] = {label: number for number, label in enumerate(labels)}
    rows = [[0] * (len(labels) + 1) for _ in labels]
    for truth, answer, count in pairs:
        rows[place[truth]][place.get(answer, -1)] += count
    return Confusion(labels, rows)


def members(text: str | None) -> set[str]:
    """The labels in an answer, which may be a list of them."""
    return set(text.split(SEPARATOR)) if text else set()
