"""The groups of rows that a click on the page leads to, and a sample that has some of each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, zip_longest
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowcall.report.page import charts

if TYPE_CHECKING:
    import polars as pl

    from rowcall.report.scores import Score

FLAGS = ("_corrected", "_unsure")
KIND = "_kind"  # as a group's field: the kind of failure
_ROWS_PER_GROUP = 40


class Group(NamedTuple):
    """Some rows, named as the `data-` attributes of views.html name them."""

    field: str
    label: str | None = None
    low: str | None = None
    gold: str | None = None
    answer: str | None = None


Members = Iterator[tuple[Group, np.ndarray]]  # each group, with its rows' positions


def label_members(table: pa.Table, distributions: Sequence[charts.Distribution]) -> Members:
    """Group a chunk of the results by each bar of the charts, by status and by flag."""
    bars_of = {each.field: each.bars for each in distributions}
    for column in table.column_names:
        for field, values, rows in charts.leaves(column, table[column].combine_chunks()):
            if field == "_status":
                statuses = pc.unique(values).to_pylist()
                numbers = pc.index_in(values, pa.array(statuses))
                yield from _split([Group(field, status) for status in statuses], numbers, rows)
            elif field in FLAGS:
                yield Group(field, "true"), rows[values.to_numpy(zero_copy_only=False)]
            elif bars := bars_of.get(field):
                yield from _split(*_by_bar(field, bars, values), rows)


def _by_bar(field: str, bars: list[charts.Bar], values: pa.Array) -> tuple[list[Group], pa.Array]:
    """A group for each bar, and the number of each value's bar."""
    if lows := [bar.span[0] for bar in bars if bar.span]:
        numbers = np.searchsorted(lows[1:], values.to_numpy(), "right")
        return [Group(field, low=str(low)) for low in lows], pa.array(numbers)
    labels = [bar.label for bar in bars if bar.label is not None]
    texts = pc.utf8_slice_codeunits(values.cast(pa.string()), 0, charts.VALUE_CHARS)
    return [Group(field, label) for label in labels], pc.index_in(texts, pa.array(labels))


def _split(groups: list[Group], numbers: pa.Array, rows: np.ndarray) -> Members:
    table = pa.table({"group": numbers, "row": rows}).drop_null()
    lists = table.group_by("group", use_threads=False).aggregate([("row", "list")])
    for number, own in zip(lists["group"].to_pylist(), lists["row_list"], strict=True):
        yield groups[number], own.values.to_numpy()


def gold_members(scores: Mapping[str, Score], scored: Mapping[str, pl.DataFrame]) -> Members:
    """Group the whole table by each cell of the confusion matrices, and by wrong field."""
    for field, rows in scored.items():
        yield Group(field, gold="", answer=""), rows.filter(~rows["right"])["place"].to_numpy()
        if (confusion := scores[field].confusion) is None:
            continue
        grid = charts.matrix(confusion)
        drawn = {(cell.gold, cell.answer) for cell in chain(*grid.rows, grid.others)}
        pairs = rows.group_by("gold", rows["predicted"].fill_null(""), maintain_order=True)
        for (gold, answer), own in pairs:
            if (gold, answer) in drawn:
                yield Group(field, gold=gold, answer=answer), own["place"].to_numpy()


class StratifiedSample:
    """Draws a few rows of each group, and then any rows. The draw is the same every time."""

    def __init__(self, table_rows: int, size: int) -> None:
        self._size, self._random = size, np.random.default_rng(0)
        self._any = self._random.choice(table_rows, min(table_rows, size), replace=False)
        # Each row gets a random number, and a group keeps the rows with its lowest.
        self._drawn: dict[Group, tuple[np.ndarray, np.ndarray]] = {}

    def offer(self, group: Group, places: np.ndarray) -> None:
        kept, numbers = self._drawn.get(group, (np.empty(0, np.int64), np.empty(0)))
        kept = np.append(kept, places.astype(np.int64))
        numbers = np.append(numbers, self._random.random(len(places)))
        if len(kept) > _ROWS_PER_GROUP:
            lowest = np.argpartition(numbers, _ROWS_PER_GROUP)[:_ROWS_PER_GROUP]
            kept, numbers = kept[lowest], numbers[lowest]
        self._drawn[group] = kept, numbers

    def places(self) -> np.ndarray:
        """The rows' places, in order. No group gets a second row before all have one."""
        failures_first = sorted(self._drawn.items(), key=lambda pair: pair[0].field != KIND)
        groups = (kept[numbers.argsort()].tolist() for _, (kept, numbers) in failures_first)
        in_turn = (place for turn in zip_longest(*groups) for place in turn if place is not None)
        first = list(dict.fromkeys(chain(in_turn, self._any.tolist())))[: self._size]
        return np.sort(np.array(first, np.int64))
