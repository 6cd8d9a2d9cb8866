"""How each field of an answer is shown in the form, and how the form's text becomes a value."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import orjson
import polars as pl

from rowcall.askers.probabilities.slots import scale_of, spelling
from rowcall.engine.labels import as_labels
from rowcall.errors import JobError
from rowcall.job import Job
from rowcall.report.page.rows import cell_text
from rowcall.schema import Node

EditorKind = Literal["label", "labels", "number", "text", "lines", "json"]
_NO_VALUE = "(none)"
_LABELS_IN_VIEW = 20


@dataclass(frozen=True)
class FieldEditor:
    """The control for one field. A form holds it as a list of texts, as HTML forms do."""

    name: str
    kind: EditorKind
    nullable: bool = False
    choices: dict[str, Any] = field(default_factory=dict)  # each label's value, by its spelling
    meanings: dict[str, str | None] = field(default_factory=dict)

    @cached_property
    def options(self) -> list[str]:
        """The labels that an answer can have."""
        return [label for label, value in self.choices.items() if value is not None]

    @cached_property
    def number_keys(self) -> dict[str, int]:
        """The key that picks each of the first labels. If labels have digits, digits spell them."""
        if any(label[:1].isdigit() for label in self.choices):
            return {}
        return dict(zip(self.choices, range(1, 10), strict=False))

    def in_order(self, chosen: list[str]) -> list[str]:
        """The labels as they are listed. Among many, the chosen ones come first, to be in view."""
        if len(self.choices) <= _LABELS_IN_VIEW:
            return list(self.choices)
        return sorted(self.choices, key=lambda label: label not in chosen)

    def texts(self, value: Any) -> list[str]:
        """What the control holds for this value."""
        if value is None:
            return []
        if self.kind == "labels":
            return [spelling(item) for item in value]
        if self.kind == "lines":
            return ["\n".join(map(spelling, value))]
        if self.kind == "json":
            return [orjson.dumps(value, default=str, option=orjson.OPT_INDENT_2).decode()]
        return [spelling(value)]

    def value(self, texts: list[str]) -> Any:
        """The value that the control's texts stand for. The schema has yet to check it."""
        if self.kind == "labels":
            return [self.choices.get(text, text) for text in texts]
        text = "".join(texts)
        if self.kind == "lines":
            return [line.strip() for line in text.splitlines() if line.strip()]
        if not text.strip():
            return None
        if self.kind in ("label", "text"):
            return self.choices.get(text, text)
        try:
            return orjson.loads(text)
        except orjson.JSONDecodeError as error:
            wanted = "a number, such as 12.5" if self.kind == "number" else f"JSON: {error}"
            raise JobError(f"'{self.name}' must be {wanted}.") from error

    def matches(self, gold: pl.Series, answers: pl.Series) -> pl.Series:
        """Whether each answer is its gold, by `eval`'s rules. Nested values must be the same."""
        if self.kind == "json":
            pairs = zip(gold.to_list(), answers.to_list(), strict=True)
            return pl.Series([cell_text(a) == cell_text(b) for a, b in pairs], dtype=pl.Boolean)
        known, given = (as_labels(each, answers, self.options) for each in (gold, answers))
        return known.eq_missing(given)


def editors_of(job: Job) -> list[FieldEditor]:
    """An editor for each of the job's fields. A vector has none."""
    if job.model.embeds:
        return []
    if job.shape is None:
        return [FieldEditor(name, "text") for name in job.answer_columns]
    tree = job.shape.tree
    optional = tree.columns.keys() - tree.root.required if tree.has_fields else set()
    return [
        _editor(name, node, nullable=node.nullable or name in optional)
        for name, node in tree.columns.items()
    ]


def labels_of(node: Node) -> Mapping[Any, str | None]:
    """The few values that a node allows, with their meanings. It is empty if it allows many."""
    if node.choices:
        return node.choices
    if node.kind == "boolean":
        return dict.fromkeys([True, False])
    return scale_of(node)


def _editor(name: str, node: Node, *, nullable: bool) -> FieldEditor:
    items = node.rest if node.kind == "array" and not node.prefix else None
    single = items or node
    if labels := labels_of(single):
        choices = {spelling(label): label for label in labels}
        meanings = {spelling(label): meaning for label, meaning in labels.items()}
        if nullable and not items:
            choices[_NO_VALUE], meanings[_NO_VALUE] = None, None
        return FieldEditor(name, "labels" if items else "label", nullable, choices, meanings)
    if single.kind == "string":
        return FieldEditor(name, "lines" if items else "text", nullable)
    return FieldEditor(name, "number" if node.kind in ("integer", "number") else "json", nullable)
