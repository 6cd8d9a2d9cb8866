"""What the checked rows say of the model: its accuracy, the true shares and its confusions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from rowcall.report.review.decisions import Decisions
from rowcall.report.review.editors import FieldEditor
from rowcall.report.review.labels import Labels, as_text
from rowcall.report.review.table import ReviewTable
from rowcall.report.scores.shares import label_shares
from rowcall.report.scores.statistics import Confusion, Interval, Share, confusion, interval

_MAX_CONFUSED_LABELS = 1000


@dataclass(frozen=True)
class Audited:
    """One field's figures, from the random draws alone."""

    field: str
    right: int
    rows: int
    pending: int  # which count as wrong, as in `eval`
    interval: Interval
    shares: dict[str, Share]


class Figures:
    """Scores one table against people's decisions. Only a row's first repeat counts."""

    def __init__(self, table: ReviewTable, labels: Labels) -> None:
        self._table, self._labels = table, labels
        self._counted = (table.index["status"] != "skipped") & (table.index["repeat"] == 0)
        self._given_counts = {
            name: dict(answers.filter(self._counted).alias("answer").value_counts().rows())
            for name, answers in labels.answers.items()
        }

    def audited(self, decisions: Decisions) -> Iterator[Audited]:
        for editor in self._table.editors:
            places, decided = self._draws(editor, decisions)
            if not len(places):
                continue
            name, status = editor.name, self._table.index["status"][places]
            answers = pl.Series(name, self._table.answers.take(places)[name])
            matches = editor.matches(pl.Series(name, decided[name]), answers)
            right, pending = int((matches & (status == "ok")).sum()), (status == "pending").sum()
            shares = self._shares(editor, places, decided) if editor.choices else {}
            rows = len(places)
            yield Audited(name, right, rows, int(pending), interval(right, rows), shares)

    def confusions(self, decisions: Decisions) -> Iterator[tuple[str, Confusion]]:
        """For each field of one label, the matrix of all the rows that have gold."""
        for name, editor in self._labels.editors.items():
            if editor.kind != "label":
                continue
            both = {
                "gold": self._labels.gold(name, decisions),
                "answer": self._labels.answers[name],
            }
            known = pl.DataFrame(both).filter(self._counted).drop_nulls("gold")
            pairs = known.group_by("gold", "answer").len().rows()
            used = {label for pair in pairs for label in pair[:2] if label is not None}
            labels = [label for label in editor.choices if label in used]
            labels += sorted(used - set(labels))
            if 0 < len(labels) <= _MAX_CONFUSED_LABELS:
                yield name, confusion(pairs, labels)

    def _draws(self, editor: FieldEditor, decisions: Decisions) -> tuple[np.ndarray, pa.Table]:
        """The places of the drawn rows that count, and the person's values there."""
        places, decided = decisions.of_field(editor.name, random=True)
        asked = (self._table.index["status"][places] != "skipped").to_numpy()
        return places[asked], decided.filter(pa.array(asked, pa.bool_()))

    def _shares(
        self, editor: FieldEditor, places: np.ndarray, decided: pa.Table
    ) -> dict[str, Share]:
        gold = as_text(editor, decided).fill_null("")
        pairs = Counter(zip(gold, self._labels.answers[editor.name][places], strict=True))
        triples = [(gold, given, n) for (gold, given), n in pairs.items()]
        return label_shares(self._given_counts[editor.name], triples, editor.options)
