"""The rows that the page holds: which they are, and how much of their text it has room for."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from rowcall.engine.corrections import CORRECTED, ORIGINAL
from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.partitions.names import renamed
from rowcall.inputs import REPEAT, folded
from rowcall.job import Job
from rowcall.report.commands import Commands
from rowcall.report.failures import FailuresOfKind
from rowcall.report.page.charts import Distribution
from rowcall.report.page.groups import (
    FLAGS,
    KIND,
    Group,
    StratifiedSample,
    gold_members,
    label_members,
)
from rowcall.report.page.rows import GoldCheck, Passage, RowView, row_title, row_view, show_command
from rowcall.report.tables import kept_columns, keys_of, read_by_partition, shown_values
from rowcall.storage.published import WHOLE

if TYPE_CHECKING:
    import polars as pl

    from rowcall.report.scores import Score

_ROWS, _COLUMNS = 1000, 24  # of the input, and as many of the answer
_TEXT_CHARS, _PAGE_CHARS = 20_000, 1_500_000
RowId = tuple[str, int, int | None]  # a row's partition, index and repeat


@dataclass(frozen=True)
class RowSample:
    """The rows of the page's list."""

    rows: list[tuple[RowView, list[int]]]  # each with the numbers of its groups
    groups: list[Group]
    flagged: Counter[str]  # the rows of the whole table with each flag
    not_shown: list[str]  # the columns that the job reads or gives, and that the rows lack
    max_chars: int | None  # at which texts are cut, if any is


class RowSampler:
    """Reads the results twice: to draw the rows, and to show them."""

    def __init__(
        self,
        published: PublishedFiles,
        job: Job,
        commands: Commands,
        distributions: Sequence[Distribution],
        scores: Mapping[str, Score],
        scored: Mapping[str, pl.DataFrame],
    ) -> None:
        self._published, self._job, self._commands = published, job, commands
        self._distributions, self._scored = distributions, scored
        self._gold_members = list(gold_members(scores, scored))
        schema = published.results.schema()
        self._names = schema.names
        kept = kept_columns(schema.names, job.answer_columns)
        self._key = kept.get(job.key or "")
        inputs, missing = _inputs(job, kept, schema)
        self._inputs = {name: kept[name] for name in inputs[:_COLUMNS]}
        self._fields = job.answer_columns[:_COLUMNS]
        self._not_shown = [*missing, *inputs[_COLUMNS:], *job.answer_columns[_COLUMNS:]]
        self._grouping = self._present("_status", *FLAGS, *job.answer_columns)

    def sample(self, table_rows: int, failures: Sequence[FailuresOfKind]) -> RowSample:
        places, flagged = self._draw(table_rows, failures)
        views: dict[RowId, RowView] = {}
        groups: dict[Group, set[int]] = defaultdict(set)  # positions among the views
        gold = self._gold(places)
        for partition, table in self._rows_at(places):
            for group, rows in label_members(table.select(self._grouping), self._distributions):
                groups[group].update((rows + len(views)).tolist())
            for row_id, values, key in zip(
                _row_ids(partition, table), _dicts(table), self._keys(table), strict=True
            ):
                views[row_id] = self._view(values, key, gold[places[len(views)]])
        for group, members in self._gold_members:
            groups[group].update(np.flatnonzero(np.isin(places, members)).tolist())
        self._add_failures(views)
        for position, view in enumerate(views.values()):
            if view.failure_kind:
                groups[Group(KIND, view.failure_kind)].add(position)

        numbers: list[list[int]] = [[] for _ in views]
        for number, positions in enumerate(groups.values()):
            for position in positions:
                numbers[position].append(number)
        max_chars = _room_for(list(views.values()))
        shown = [view.cut(max_chars or _TEXT_CHARS) for view in views.values()]
        rows_with_groups = list(zip(shown, numbers, strict=True))
        return RowSample(rows_with_groups, list(groups), flagged, self._not_shown, max_chars)

    def _draw(
        self, table_rows: int, failures: Sequence[FailuresOfKind]
    ) -> tuple[np.ndarray, Counter[str]]:
        """The places of the rows to show, and the number of all rows with each flag."""
        sample, flagged, start = StratifiedSample(table_rows, _ROWS), Counter[str](), 0
        examples = defaultdict(list)
        for each in failures:
            for example in (example for cause in each.causes for example in cause.examples):
                examples[example.partition or WHOLE].append(example)
        for folders, table in read_by_partition(
            self._published.results, ["_index", *self._grouping]
        ):
            partition = folders if folders == WHOLE else renamed(folders, self._job.partition_by)
            for example in examples[partition]:  # a group each, so that none is left out
                rows = np.flatnonzero(table["_index"].to_numpy() == example.index)
                sample.offer(Group(KIND, f"{partition} {example.index}"), rows + start)
            for group, rows in label_members(table.select(self._grouping), self._distributions):
                sample.offer(group, rows + start)
                if group.field in FLAGS:
                    flagged[group.field] += len(rows)
            start += len(table)
        for group, places in self._gold_members:
            sample.offer(group, places)
        return sample.places(), flagged

    def _rows_at(self, places: np.ndarray) -> Iterator[tuple[str, pa.Table]]:
        about = ["_index", REPEAT, "_p", ORIGINAL, "_response", self._key]
        start = 0
        columns = self._present(*about, *self._inputs.values(), *self._grouping)
        for partition, table in read_by_partition(self._published.results, columns):
            low, high = np.searchsorted(places, [start, start + len(table)])
            if high > low:
                yield partition, table.take(places[low:high] - start)
            start += len(table)

    def _present(self, *names: str | None) -> list[str]:
        return [name for name in dict.fromkeys(names) if name and name in self._names]

    def _keys(self, table: pa.Table) -> Sequence[str | None]:
        return keys_of(table, self._key) if self._key else [None] * len(table)

    def _gold(self, places: np.ndarray) -> dict[int, dict[str, tuple[str | None, GoldCheck]]]:
        """By place and field, the model's answer as it was scored, and the verdict on it."""
        found: dict[int, dict[str, tuple[str | None, GoldCheck]]] = defaultdict(dict)
        for field, rows in self._scored.items():
            shown = rows.filter(rows["place"].is_in(places.tolist()))
            for place, gold, given, right in shown["place", "gold", "predicted", "right"].rows():
                found[place][field] = given, GoldCheck(gold, wrong=not right)
        return found

    def _view(
        self,
        values: dict[str, Any],
        key: str | None,
        scored: Mapping[str, tuple[str | None, GoldCheck]],
    ) -> RowView:
        job, index = self._job, values["_index"]
        # A scored field may be a path inside a column, which the results do not have.
        answer = {field: given for field, (given, _) in scored.items()}
        answer |= {name: values[name] for name in job.answer_columns}
        view = row_view(
            job,
            row_title(job, key, index, values.get(REPEAT)),
            values["_status"],
            cells={name: values[column] for name, column in self._inputs.items()},
            answer=answer,
            model_answer=answer | (values.get(ORIGINAL) or {}),
            fields=dict.fromkeys([*scored, *self._fields]),
            verdicts={field: verdict for field, (_, verdict) in scored.items()},
            max_chars=_TEXT_CHARS,
        )
        # The reply of an answered row would only repeat its fields.
        reply = values.get("_response") if values["_status"] == "failed" else None
        return replace(
            view,
            reply=Passage.of("Reply", reply, max_chars=_TEXT_CHARS) if reply else None,
            p=values.get("_p"),
            unsure=bool(values.get("_unsure")),
            corrected=bool(values.get(CORRECTED)),
            command=show_command(self._commands, job, key, index),
        )

    def _add_failures(self, views: dict[RowId, RowView]) -> None:
        indices = [index for (_, index, _), view in views.items() if view.status == "failed"]
        if not indices:
            return
        for partition, table in read_by_partition(self._published.errors):
            own = table.filter(np.isin(table["_index"].to_numpy(), indices))
            causes = own["kind"].to_pylist(), own["message"].to_pylist()
            for row_id, kind, message in zip(_row_ids(partition, own), *causes, strict=True):
                if row_id in views:
                    views[row_id] = replace(views[row_id], failure_kind=kind, failure=message)


def _inputs(job: Job, kept: Mapping[str, str], schema: pa.Schema) -> tuple[list[str], list[str]]:
    """The kept columns that the job's requests use, and the names of those that are not kept."""
    # Bytes, and what may hold them, are attachments.
    known = [
        name
        for name, column in kept.items()
        if "binary" not in str(schema.field(column).type)
        and (name != column or list(kept.values()).count(column) == 1)
    ]
    quoted = job.shape.quoted_columns if job.shape else ()
    attached = (attach.column for attach in job.attach)
    used = {*job.template.variables, *job.conversation_names, *quoted, *filter(None, attached)}
    wanted, there = set(map(folded, used)), set(map(folded, kept))
    inputs = [name for name in known if folded(name) in wanted]
    if job.template.reads_whole_row(known) or not inputs:
        inputs = known
    return inputs, sorted(name for name in job.template.variables if folded(name) not in there)


def _row_ids(partition: str, table: pa.Table) -> list[RowId]:
    repeats = table[REPEAT].to_pylist() if REPEAT in table.column_names else [None] * len(table)
    indices = table["_index"].to_pylist()
    return [(partition, index, repeat) for index, repeat in zip(indices, repeats, strict=True)]


def _dicts(table: pa.Table) -> Iterator[dict[str, Any]]:
    columns = (shown_values(table, name) for name in table.column_names)
    return (dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True))


def _room_for(views: Sequence[RowView]) -> int | None:
    """The length at which to cut the longest texts so that all fit, or None if they do."""
    lengths = np.array([length for view in views for length in view.text_lengths()], np.int64)
    fitting = bisect_right(
        range(1, _TEXT_CHARS + 1), _PAGE_CHARS, key=lambda most: np.minimum(lengths, most).sum()
    )
    return fitting if (lengths > fitting).any() else None
