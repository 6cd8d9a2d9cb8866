"""The labels of a table's rows: to count them, to filter by them and to score them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from rowcall.engine.labels import as_labels
from rowcall.report.page.charts import Bar, Distribution
from rowcall.report.review.decisions import Decisions
from rowcall.report.review.editors import FieldEditor, labels_of
from rowcall.report.review.mapped import leaves_of
from rowcall.report.review.table import ReviewTable
from rowcall.schema import Node

_SCHEMA = {"place": pl.UInt32, "label": pl.Categorical}


class Labels:
    """Every label that the model gave, also inside lists and objects, by its path."""

    def __init__(self, table: ReviewTable) -> None:
        self._table = table
        columns = table.job.shape.tree.columns if table.job.shape else {}
        self._fields = {path: name for name, node in columns.items() for path in _paths(name, node)}
        self._given = {path: _listed(table.answers.whole, path) for path in self._fields}
        # The fields that are a label or a list of them, as the texts that are scored.
        self.editors = {editor.name: editor for editor in table.editors if editor.choices}
        self.answers = {
            name: as_text(editor, table.answers.whole) for name, editor in self.editors.items()
        }
        self._gold = {
            name: as_labels(gold, pl.Series(name, table.answers.whole[name]), editor.options)
            for name, gold in table.gold.items()
            if (editor := self.editors.get(name))
        }

    def current(self, path: str, decisions: Decisions) -> pl.DataFrame:
        """Each `label` and its row's `place`. Where a person has decided, the labels are theirs."""
        if path not in self._fields:
            return pl.DataFrame(schema=_SCHEMA)
        places, values = decisions.of_field(self._fields[path])
        decided = _listed(values, path)
        decided = decided.with_columns(place=pl.Series(places, dtype=pl.UInt32)[decided["place"]])
        others = self._given[path].filter(~pl.col("place").is_in(places.tolist()))
        return pl.concat([others, decided])

    def distributions(self, decisions: Decisions) -> Iterator[Distribution]:
        for path in self._fields:
            labels = self.current(path, decisions)["label"]
            counts = sorted(labels.value_counts().rows(), key=lambda each: (-each[1], each[0]))
            if counts:
                yield Distribution(path, [Bar(text, n, text) for text, n in counts], len(labels))

    def gold(self, field: str, decisions: Decisions) -> pl.Series:
        """Each row's right answer, if it is known: a person's decision, or else the given gold."""
        unknown = pl.repeat(None, len(self._table), dtype=pl.String, eager=True)
        places, values = decisions.of_field(field)
        gold = self._gold.get(field, unknown).clone()
        return gold.scatter(places, as_text(self.editors[field], values)) if len(places) else gold


def as_text(editor: FieldEditor, answers: pa.Table) -> pl.Series:
    """A field's column as the texts that `eval` compares."""
    values = pl.Series(editor.name, answers[editor.name])
    return as_labels(values, values, editor.options)


def _paths(path: str, node: Node) -> Iterator[str]:
    if labels_of(node):
        yield path
    elif node.kind == "array" and node.rest:
        yield from _paths(path, node.rest)
    for name, member in node.properties.items():
        yield from _paths(f"{path}.{name}", member)


def _listed(answers: pa.Table, wanted: str) -> pl.DataFrame:
    found = [
        pl.DataFrame({"place": places.astype(np.uint32), "label": values.cast(pa.string())}).cast(
            {"label": pl.Categorical}
        )
        for path, values, places in leaves_of(answers)
        if path == wanted
    ]
    return pl.concat([pl.DataFrame(schema=_SCHEMA), *found], rechunk=True)
