"""One row of the table, as the page shows it and as its form starts out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import orjson
import pyarrow as pa

from rowcall.engine.corrections import Correction
from rowcall.inputs import REPEAT, Rows
from rowcall.report.page.rows import GoldCheck, Passage, RowView, cell_text, row_title, row_view
from rowcall.report.review.decisions import Decisions
from rowcall.report.review.table import ReviewTable
from rowcall.report.tables import shown_values

MAX_TEXT_CHARS = 2_000_000


@dataclass(frozen=True)
class ReviewRow:
    """A row with its model's answer and any decision. `state` is its row of the table's index."""

    table: ReviewTable
    state: dict[str, Any]
    stored_cells: pa.Table
    answer: dict[str, Any]  # the model's, as JSON values; empty if it gave none
    decision: Correction | None  # that applies to it
    decided: dict[str, Any]  # its values, in the same form as `answer`

    @property
    def cells(self) -> dict[str, Any]:
        rows = Rows(self.stored_cells)
        return {name: rows.values(name)[0] for name in self.stored_cells.column_names}

    @property
    def values(self) -> dict[str, Any]:
        """Its fields as the results would have them."""
        return self.answer | self.decided

    @property
    def prompted(self) -> list[str]:
        """The columns that its prompt reads, or all if it reads none that are here."""
        names = self.stored_cells.column_names
        read = [] if self.table.unseen else self.table.job.template.columns(names)
        return read or names

    @property
    def name(self) -> str:
        state = self.state
        return row_title(self.table.job, state["key"], state["index"], state["repeat"])

    def view(self, max_chars: int = MAX_TEXT_CHARS) -> RowView:
        state, cells = self.state, self.stored_cells
        view = row_view(
            self.table.job,
            self.name,
            state["status"],
            cells={name: shown_values(cells, name)[0] for name in cells.column_names},
            answer=self.values,
            model_answer=self.answer,
            fields=[editor.name for editor in self.table.editors],
            verdicts=self._verdicts(),
            max_chars=max_chars,
        )
        return replace(
            view,
            failure_kind=state["kind"],
            failure=state["message"],
            p=state["p"],
            unsure=bool(state["unsure"]) and not self.decision,
            corrected=any(field.model_value is not None for field in view.fields),
        )

    def exchange(self) -> list[Passage]:
        """Its prompt and the model's reply, as far as it has them."""
        job, cells = self.table.job, self.stored_cells
        texts = {"Reply": self.table.replies.take([self.state["place"]])[0][0].as_py()}
        if not self.table.unseen and self.state["status"] != "skipped":
            if job.repeat:
                cells = cells.append_column(REPEAT, [[self.state["repeat"]]])
            texts = {"Prompt": job.template.render_all(cells)[0], **texts}
        return [
            Passage.of(name, text, max_chars=MAX_TEXT_CHARS)
            for name, text in texts.items()
            if isinstance(text, str) and text
        ]

    def _verdicts(self) -> dict[str, GoldCheck]:
        place = self.state["place"]
        return {
            name: GoldCheck(gold, wrong=not self.table.matches_gold[name][place])
            for name, known in self.table.gold.items()
            if (gold := cell_text(known.slice(place, 1).to_list()[0]))
        }


def rows_at(table: ReviewTable, decisions: Decisions, places: Sequence[int]) -> list[ReviewRow]:
    cells = table.cells.take(places) if table.cells.whole.num_columns else None
    answers = table.answers.take(places).to_pylist() if table.editors else [{}] * len(places)
    rows = []
    for n, (place, answer) in enumerate(zip(places, answers, strict=True)):
        state = table.index.row(place, named=True)
        given = _as_json(answer) if state["status"] == "ok" else {}
        own = pa.table({}) if cells is None else cells.slice(n, 1)
        decided = _as_json(decisions.values_at(place))
        rows.append(ReviewRow(table, state, own, given, decisions.at(place), decided))
    return rows


def _as_json(values: dict[str, Any]) -> dict[str, Any]:
    return dict(orjson.loads(orjson.dumps(values, default=str)))
