"""Precision, recall and confusion, from how often each gold label met each answer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from rowcall.report.scores.labels import SEPARATOR
from rowcall.report.scores.results import Confusion, LabelScore

Pairs = Sequence[tuple[str, str | None, int]]  # gold, the answer and how many rows


def label_scores(pairs: Pairs, order: Sequence[str]) -> dict[str, LabelScore]:
    """For each label that is gold or given. In lists of labels, each member counts."""
    gold, predicted, both = Counter[str](), Counter[str](), Counter[str]()
    for truth, answer, rows in pairs:
        true, given = _members(truth), _members(answer)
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


def confusion(pairs: Pairs, labels: list[str]) -> Confusion:
    place: dict[str | None, int] = {label: number for number, label in enumerate(labels)}
    rows = [[0] * (len(labels) + 1) for _ in labels]
    for truth, answer, count in pairs:
        rows[place[truth]][place.get(answer, -1)] += count
    return Confusion(labels, rows)


def _members(text: str | None) -> set[str]:
    return set(text.split(SEPARATOR)) if text else set()
