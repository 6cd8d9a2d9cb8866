"""The columns of results.parquet and errors.parquet."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowcall.engine.corrections.overlay import overlay_fields
from rowcall.engine.output.items import ItemsTable, as_key
from rowcall.engine.output.probabilities import CERTAINTY_FIELDS
from rowcall.engine.output.vectors import UNKNOWN_LENGTH, vector_column, vector_type
from rowcall.errors import JobError, require_columns
from rowcall.inputs import REPEAT, ROW_INDEX, Rows
from rowcall.job import Job
from rowcall.job.job import EMBEDDING
from rowcall.storage import RECORD_SCHEMA, TOKENS

FREE_TEXT = "answer"
# Each of rowcall's own columns in the results, and the part of a record that fills it.
_BOOKKEEPING = {
    "_status": "status",
    "_elapsed": "elapsed",
    "_attempts": "attempts",
    "_model": "model",
    "_settings": "settings",
    "_answered_at": "at",
    **{f"_{name}": name for name in TOKENS},
    "_cost": "cost",
    "_response": "response",
    "_reasoning": "reasoning",
}
_ERRORS = {
    "kind": "kind",
    "message": "message",
    "attempts": "attempts",
    "status": "http_status",
    "issues": "issues",
}


class Columns:
    """The schemas of the results and the errors, and how their rows are filled.

    They follow from the job and the input's schema. Only the length of vectors comes from data.
    """

    def __init__(
        self, job: Job, source: pa.Schema, prompted: list[str], partition_by: Sequence[str] = ()
    ) -> None:
        self._shape, self._repeat = job.shape, job.repeat
        self._kept = list(dict.fromkeys(_all_but_stale(source) if job.keep is None else job.keep))
        self._key = [job.key] if job.key else []
        self._by = list(partition_by)
        if self._by:
            self._kept = list(dict.fromkeys([*self._kept, *self._key, *self._by]))
        require_columns(self._key, source.names, "key")
        require_columns(self._by, source.names, "partition_by")
        require_columns(self._kept, source.names, "keep")
        wanted = {
            "_transcript": job.transcript,
            "_logprobs": job.model.logprobs or job.model.top_logprobs,
            "_dropped_items": job.shape and job.shape.drops_items,
        }
        self._own = _BOOKKEEPING | {name: name[1:] for name, on in wanted.items() if on}
        self._items = {n: ItemsTable(n, job.shape, source) for n in job.explode if job.shape}
        quoted = [name for items in self._items.values() for name in items.quoted]
        self.read = list(dict.fromkeys(self._kept + self._key + quoted))
        fields = job.shape.arrow if job.shape else pa.schema({FREE_TEXT: pa.string()})
        self.vector_length = UNKNOWN_LENGTH if job.model.embeds else None
        if self.vector_length:
            fields = pa.schema({EMBEDDING: vector_type(self.vector_length)})
        index = pa.field("_index", pa.int64())
        place = [index, index.with_name(REPEAT)] if job.repeat else [index]
        added = [
            *(CERTAINTY_FIELDS if job.gives_probabilities else ()),
            *(overlay_fields(fields) if job.corrections else ()),
        ]
        if taken := set(fields.names) & {*(field.name for field in place + added), *self._own}:
            raise JobError(
                f"'{min(taken)}' is the name of one of rowcall's own columns. Rename the field.",
                "fields" if job.fields else "schema",
            )
        own = [*fields, *place, *_from_record(self._own), *added]
        self.results = pa.schema([*_beside(own, map(source.field, self._kept)), *own])
        for name in self._by:
            if self.results.names[self._kept.index(name)] != name:
                raise JobError(
                    f"'{name}' is also a field's name. Rename the field.", "partition_by"
                )
        shown_inputs = {*self._key, *prompted}
        shown = [
            self.results.field(n).name for n, name in enumerate(self._kept) if name in shown_inputs
        ]
        self.for_preview = [*shown[:2], *fields.names[:5], "_status"]  # worth a place in a preview
        details = _from_record(_ERRORS)
        key = _beside([*place, *details], map(source.field, self._key))
        self._errors = pa.schema([index, *key, *details])
        self.errors = self.as_published(self._errors)
        keys = [as_key(source.field(name)) for name in self._key]
        self.exploded = {
            name: pa.schema([index, *_beside([index, *items.fields], keys), *items.fields])
            for name, items in self._items.items()
        }
        self.key_in_results = None
        if job.key in self._kept:
            self.key_in_results = self.results.names[self._kept.index(job.key)]

    def as_published(self, schema: pa.Schema) -> pa.Schema:
        """The schema that a table about rows has after `with_names`, if it has no partition."""
        return self._with_repeats(schema.empty_table()).schema

    def set_vector_length(self, length: int) -> None:
        field = pa.field(EMBEDDING, vector_type(length))
        self.results = self.results.set(self.results.get_field_index(EMBEDDING), field)
        self.vector_length = length

    def answers_of(self, outcomes: pa.Table) -> pa.Table:
        """The fields, as the model gave them."""
        if self._shape:
            # Most jobs have few distinct answers, and each is read only once.
            answers = outcomes["answer"].combine_chunks().dictionary_encode("encode")
            return self._shape.table(answers.dictionary.to_pylist()).take(answers.indices)
        if self.vector_length:
            return pa.table({EMBEDDING: vector_column(outcomes["vector"], self.vector_length)})
        is_ok = pc.equal(outcomes["status"], "ok")
        return pa.table({FREE_TEXT: pc.if_else(is_ok, outcomes["response"], None)})

    def results_of(
        self, inputs: pa.Table, outcomes: pa.Table, answers: pa.Table, added: Sequence[pa.Array]
    ) -> pa.Table:
        """`added` are the columns of any probabilities, and then those of any corrections."""
        kept = inputs.select(self._kept).columns
        own = [
            outcomes[part].fill_null(0) if part == "dropped_items" else outcomes[part]
            for part in self._own.values()
        ]
        place = self._with_repeats(pa.table({"_index": inputs[ROW_INDEX]})).columns
        return pa.table([*kept, *answers.columns, *place, *own, *added], schema=self.results)

    def errors_of(self, inputs: pa.Table, outcomes: pa.Table) -> pa.Table:
        names = inputs.select([ROW_INDEX, *self._key]).columns
        details = outcomes.select(_ERRORS.values()).columns
        table = pa.table([*names, *details], schema=self._errors)
        return table.filter(pc.equal(outcomes["status"], "failed"))

    def items_of(
        self, name: str, results: pa.Table, inputs: pa.Table, outcomes: pa.Table
    ) -> pa.Table:
        """A row for each item that these results have in an exploded field."""
        owners, own = self._items[name].rows_of(results[name], inputs, outcomes)
        names = inputs.select([ROW_INDEX, *self._key]).take(owners).columns
        return pa.table([*names, *own], schema=self.exploded[name])

    def partition_values(self, inputs: pa.Table) -> pa.Table | None:
        """One row of the columns that name these rows' partition, if they have one."""
        if not self._by or not len(inputs):
            return None
        cells = (_null_if_blank(inputs[name].take([0])) for name in self._by)
        return pa.table(list(cells), schema=pa.schema(map(self.results.field, self._by)))

    def with_names(
        self, table: pa.Table, inputs: pa.Table, *, has_key: bool = False
    ) -> tuple[pa.Table, pa.Table | None]:
        """A table about these rows with their key and partition, and its `partition_values`.

        The `_index` that it comes with is the rows' ROW_INDEX.
        """
        if (values := self.partition_values(inputs)) is None:
            return self._with_repeats(table), None
        key = [] if has_key else [name for name in self._key if name not in self._by]
        places = pc.subtract(table["_index"], inputs[ROW_INDEX][0])
        added = inputs.select([*key, *self._by]).take(places)
        table = self._with_repeats(table)
        fields = _beside(list(table.schema), added.schema)
        named = pa.table([*table.columns, *added.columns], pa.schema([*table.schema, *fields]))
        return named, values.rename_columns(named.column_names[-len(self._by) :])

    def _with_repeats(self, table: pa.Table) -> pa.Table:
        """Under `repeat`, turn an `_index` that counts repeats into the row's, and `_repeat`."""
        if not self._repeat:
            return table
        rows, repeats = np.divmod(table["_index"].to_numpy(), self._repeat)
        table = table.set_column(table.schema.get_field_index("_index"), "_index", [rows])
        return table.append_column(REPEAT, [repeats])


def _null_if_blank(cell: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """The cell, or null for an empty text or NaN, since such rows share one partition."""
    (text,) = Rows(pa.table({"": cell})).keys("")
    return cell if text else pa.nulls(1, cell.type)


def _all_but_stale(source: pa.Schema) -> list[str]:
    """The input columns to keep by default: all but the bookkeeping from two jobs upstream."""
    names = source.names
    if not {"_index", "_status", "_index_input", "_status_input"} <= set(names):
        return list(names)
    optional: tuple[str, ...] = ("_transcript", "_logprobs", "_dropped_items")
    optional += ("_p", "_unsure", "_corrected", "_original")
    stale = {f"{name}_input" for name in ("_index", *optional, *_BOOKKEEPING)}
    return [name for name in names if name not in stale]


def _from_record(names: dict[str, str]) -> list[pa.Field]:
    return [RECORD_SCHEMA.field(part).with_name(name) for name, part in names.items()]


def _beside(own: list[pa.Field], inputs: Iterable[pa.Field]) -> list[pa.Field]:
    """The input's columns, renamed where they clash with rowcall's own, even by letter case."""
    inputs = list(inputs)
    ours = {field.name.casefold() for field in own}
    taken = ours | {field.name.casefold() for field in inputs}
    renamed = []
    for field in inputs:
        name = field.name
        if name.casefold() in ours:
            while name.casefold() in taken:
                name += "_input"
            taken.add(name.casefold())
        renamed.append(field.with_name(name).with_nullable(True))
    return renamed
