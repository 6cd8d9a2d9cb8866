"""A job's rows as they were at one moment, held so that any query on them is quick."""

from __future__ import annotations

from collections.abc import Iterator
from uuid import uuid4

import numpy as np
import polars as pl
import pyarrow as pa

from rowcall.engine.corrections import ORIGINAL, model_answers
from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.partitions.names import renamed
from rowcall.errors import JobError, suggest
from rowcall.inputs import REPEAT, folded
from rowcall.job import Job
from rowcall.report.review.editors import editors_of
from rowcall.report.review.mapped import MappedTable
from rowcall.report.scores import Gold
from rowcall.report.scores.variant import Variant
from rowcall.report.tables import kept_columns, keys_of, read_by_partition, read_published
from rowcall.storage import PublishedTable

_ROW_NAME = ["partition", "index", "repeat"]
# The columns of `index` that come from the results or the errors, under their names there.
_STATES = {
    "_index": pl.Field("index", pl.Int64),
    REPEAT: pl.Field("repeat", pl.Int64),
    "_status": pl.Field("status", pl.Categorical),
    "_p": pl.Field("p", pl.Float64),
    "_unsure": pl.Field("unsure", pl.Boolean),
}
_FAILURES = {
    "_index": _STATES["_index"],
    REPEAT: _STATES[REPEAT],
    "kind": pl.Field("kind", pl.Categorical),
    "message": pl.Field("message", pl.String),
}


class ReviewTable:
    """The rows of some results, each at its place in every part.

    `cells` has the input's columns, `answers` the model's own fields and `replies` their text.
    `index`, which alone is in memory, has what rows are filtered and sorted by.
    """

    def __init__(self, published: PublishedFiles, job: Job, gold: Gold | None) -> None:
        self.job, self.version, self.editors = job, uuid4().hex, editors_of(job)
        self.unseen: str | None = None  # why the cells that the model read are not to be had
        results, fields = published.results, [editor.name for editor in self.editors]
        self.index = _index_of(published, job)
        self.cells = self._cells(published)
        schema = results.schema()
        answers = (
            model_answers(chunk, fields).select(fields)
            for chunk in read_published(results, [*fields, ORIGINAL])
        )
        self.answers = MappedTable(pa.schema(map(schema.field, fields)), answers)
        self.replies = MappedTable(
            pa.schema([schema.field("_response")]), read_published(results, ["_response"])
        )
        self.gold = self._for_repeats(gold.read(Variant(published))) if gold else {}
        if unknown := [name for name in self.gold if name not in fields]:
            raise JobError(
                f"--gold: There is no field '{unknown[0]}'. {suggest(unknown[0], fields)}"
            )
        self.matches_gold = {
            editor.name: editor.matches(
                known, pl.Series(editor.name, self.answers.whole[editor.name])
            )
            for editor in self.editors
            if (known := self.gold.get(editor.name)) is not None
        }

    def __len__(self) -> int:
        return len(self.index)

    def use_key(self, column: str | None) -> None:
        """Add `key` to the index. It is null where a row has none."""
        keys = pl.lit(None, pl.String)
        if column in self.cells.whole.column_names:
            assert column
            texts = pl.Series(keys_of(self.cells.whole, column), dtype=pl.String)
            keys = pl.when(texts.str.strip_chars() != "").then(texts)
        self.index = self.index.with_columns(key=keys)

    def _cells(self, published: PublishedFiles) -> MappedTable:
        schema = published.results.schema()
        kept = kept_columns(schema.names, self.job.answer_columns)
        # A column that publishing renamed is listed twice, and last under the input's name.
        names = {own: name for name, own in kept.items()}
        chunks = (
            chunk.select(list(names)).rename_columns(list(names.values()))
            for chunk in read_published(published.results, list(names))
        )
        shown = pa.schema(schema.field(own).with_name(name) for own, name in names.items())
        if not (dropped := self._dropped_columns(published, list(kept))):
            return MappedTable(shown, chunks)
        added = pl.DataFrame(dropped).to_arrow()
        beside = pa.schema([*shown, *added.schema])
        return MappedTable(beside, _beside(chunks, added, beside) if names else [added])

    def _dropped_columns(self, published: PublishedFiles, kept: list[str]) -> dict[str, pl.Series]:
        """The key and the columns that the model read, if `keep` leaves them out of the results."""
        job = self.job
        wanted = {folded(name) for name in job.named_columns}
        whole_row = job.template.reads_whole_row(kept)
        if (
            job.keep is None
            or not len(self)
            or (wanted <= set(map(folded, kept)) and not whole_row)
        ):
            return {}
        try:
            variant = Variant(published)
            known = variant.source.schema.names
            names = [n for n in known if n not in kept and (whole_row or folded(n) in wanted)]
            if not names:
                return {}
            return self._for_repeats(Gold({n: n for n in names}).read(variant))
        except JobError as error:
            self.unseen = f"`keep` leaves the rows' text out of the results. {error}"
            return {}

    def _for_repeats(self, columns: dict[str, pl.Series]) -> dict[str, pl.Series]:
        """Columns with a value for each row of the input, spread over the row's repeats."""
        rows = np.arange(len(self)) // (self.job.repeat or 1)
        return {name: values.gather(rows) for name, values in columns.items()}


def _beside(chunks: Iterator[pa.Table], added: pa.Table, schema: pa.Schema) -> Iterator[pa.Table]:
    start = 0
    for chunk in chunks:
        yield pa.table([*chunk.columns, *added.slice(start, len(chunk)).columns], schema=schema)
        start += len(chunk)


def _index_of(published: PublishedFiles, job: Job) -> pl.DataFrame:
    states, failures = (
        _read(published.results, _STATES, job),
        _read(published.errors, _FAILURES, job),
    )
    index = states.join(failures, on=_ROW_NAME, how="left", maintain_order="left")
    return index.drop("partition").with_row_index("place").rechunk()


def _read(table: PublishedTable, fields: dict[str, pl.Field], job: Job) -> pl.DataFrame:
    """Some columns of a table, with each row's `partition`. One that it lacks is null."""
    schema = {field.name: field.dtype for field in fields.values()} | {"partition": pl.Categorical}
    frames = [pl.DataFrame(schema=schema)]
    if not job.repeat:  # then a column of that name is the input's
        fields = {name: field for name, field in fields.items() if name != REPEAT}
    for partition, chunk in read_by_partition(table, list(fields)) if table.exists() else ():
        frame = pl.DataFrame(chunk).rename(lambda name: fields[name].name)
        name = renamed(partition, job.partition_by) if partition else ""
        frames.append(
            frame.with_columns(partition=pl.lit(name)).cast(
                {column: schema[column] for column in [*frame.columns, "partition"]}
            )
        )
    return pl.concat(frames, how="diagonal").with_columns(pl.col("repeat").fill_null(0))
