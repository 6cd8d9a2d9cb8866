"""Find each row's gold, and the rows that cannot be scored because the job shows their answers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import polars as pl

from rowcall.errors import JobError, suggest
from rowcall.inputs import ROW_INDEX, Source, open_table
from rowcall.report.scores.variant import INDEX, Variant, places_of, row_hashes
from rowcall.storage import Location

_CHUNK_ROWS = 65_536
_RENDER_ROWS = 2048


@dataclass(frozen=True)
class Gold:
    """Where the right answers are."""

    columns: Mapping[str, str]  # by field
    file: str | None = None  # by default, the job's own input
    key: str | None = None  # joins the file to the rows; by default, the job's `key`
    in_order: bool = False  # the file has a row for each row of the results, and needs no key
    random: bool = False  # the rows that have gold are a random sample
    corrections: str | None = None  # the gold if no other is named; by default, the last run's

    def read(self, variant: Variant) -> dict[str, pl.Series]:
        """Read each field's gold, with a value for each of the variant's rows."""
        if not self.columns:
            raise JobError(
                "Name a field and its gold column, as in `--gold team=true_team`, or give the job "
                "`corrections`."
            )
        if self.key and not self.file:
            raise JobError("A key joins a file of gold to the rows. Give that file, or no key.")
        names = list(dict.fromkeys(self.columns.values()))
        table = (
            self._joined(self.file, variant, names) if self.file else _gold_columns(variant, names)
        )
        return {field: table[name] for field, name in self.columns.items()}

    def _joined(self, file: str, variant: Variant, names: list[str]) -> pl.DataFrame:
        if self.in_order:
            return _table(_opened(file, variant, names), names, file)
        key = self.key or variant.job.key
        if not key:
            raise JobError(
                f"Say which column joins {file} to the rows: --key COLUMN, or `key` in the job. "
                f"A column `{INDEX}` of row numbers will do."
            )
        if key == INDEX and variant.partitioned:
            raise JobError(
                f"Under `partition_by`, `{INDEX}` counts within each partition, and names no row. "
                f"Join {file} by the job's key, '{variant.job.key}', or by another column."
            )
        source = _opened(file, variant, [key, *names])
        gold = _table(source, [key, *names], file).drop(ROW_INDEX).unique()
        gold = gold.with_columns(_as_key(gold[key])).drop_nulls(key)
        if gold[key].is_duplicated().any() and self._has_row_per_item(gold, variant):
            gold = gold.group_by(key).all()
        if len(twice := gold.filter(gold[key].is_duplicated())):
            raise JobError(f"{file} gives {key} '{twice[key][0]}' different gold. Keep one row.")
        keys = variant.rows[INDEX] if key == INDEX else input_columns(variant, [key])[key]
        return _as_key(keys).to_frame().join(gold, on=key, how="left", maintain_order="left")

    def _has_row_per_item(self, gold: pl.DataFrame, variant: Variant) -> bool:
        """Whether rows of gold with the same key are the items of one list."""
        return all(
            variant.is_list(field) and not gold[name].dtype.is_nested()
            for field, name in self.columns.items()
        )


def _opened(file: str, variant: Variant, names: list[str]) -> Source:
    return open_table(Location.of(file), variant.published.ledger.output, names)


def _prompt_columns(variant: Variant) -> pl.DataFrame:
    """The input columns that the prompt reads, for a variant's rows. Raises JobError."""
    template = variant.job.template
    if variant.job.keep is not None:
        with suppress(JobError, OSError):
            source = variant.source
            names = template.columns(source.schema.names)
            return _from_input(variant, source, names)[names]
    return variant.inputs(template.columns(list(variant.kept)))


def _gold_columns(variant: Variant, names: list[str]) -> pl.DataFrame:
    """Read gold from the input, where it may have been corrected, if its rows are the same."""
    with suppress(JobError, OSError):
        source = variant.source
        if variant.identifying and set(variant.identifying) <= set(source.schema.names):
            return _from_input(variant, source, names)
    return input_columns(variant, names)


def input_names(variant: Variant) -> list[str]:
    """The names of the input's columns, as far as they can still be read."""
    if variant.job.keep is not None:
        with suppress(JobError, OSError):
            return list(variant.source.schema.names)
    return list(variant.kept)


def input_columns(variant: Variant, names: list[str]) -> pl.DataFrame:
    """Input columns for a variant's rows, whether or not its results keep them."""
    if all(name in variant.kept for name in names):
        return variant.inputs(names)
    try:
        source = variant.source
    except JobError as gone:
        missing = next(name for name in names if name not in variant.kept)
        raise JobError(f"The results have no input column '{missing}'. {gone}") from gone
    return _from_input(variant, source, names)


def _from_input(variant: Variant, source: Source, names: list[str]) -> pl.DataFrame:
    # Rows are matched by position, which holds only if the input is still what was published.
    # Under `partition_by`, where an index is no position in the input, their cells match them.
    identifying = [name for name in variant.identifying if name in source.schema.names]
    table, places = _table(source, [*names, *identifying], "The input"), variant.rows[INDEX]
    if variant.partitioned:
        if not identifying:
            raise _input_changed()
        places = places_of(*row_hashes([variant.inputs(identifying), table.select(identifying)]))
    if (places < len(table)).fill_null(False).all():
        table = table[places]
        if not identifying or table.select(identifying).equals(variant.inputs(identifying)):
            return table
    raise _input_changed()


def _input_changed() -> JobError:
    return JobError(
        "The input has changed since the results were published. Run the job again first: rows "
        "that have an answer cost nothing."
    )


def _table(source: Source, names: Sequence[str], what: str) -> pl.DataFrame:
    for name in names:
        if name not in source.schema.names:
            raise JobError(f"{what} has no column '{name}'. {suggest(name, source.schema.names)}")
    if not source.rows:
        raise JobError(f"{what} has no rows, and so no gold.")
    chunks = source.chunks(list(dict.fromkeys(names)), _CHUNK_ROWS)
    return pl.concat(map(pl.DataFrame, chunks))


def _as_key(keys: pl.Series) -> pl.Series:
    """Keys as text, since a spreadsheet may have turned 17 into "17" or 17.0."""
    if keys.dtype.is_nested() or keys.dtype == pl.Binary:
        raise JobError(f"'{keys.name}' is of type {keys.dtype}. Join by text or by a number.")
    text = keys.cast(pl.String)
    return text.str.strip_suffix(".0") if keys.dtype.is_float() else text


def among_examples(variant: Variant) -> pl.Series | None:
    """Flag the rows whose prompt, or text alone, is in the job's `examples` or `history`.

    Letter case and white space do not count. None if the prompt's columns are not to be had.
    """
    job = variant.job
    turns = [*job.worked_examples(), *(turn.message() for turn in job.history)]
    shown = {_plain(turn.text) for turn in turns if turn.role == "user"}
    # A row with attachments is another question than an example, whatever its prompt.
    if not shown or job.attach:
        return pl.repeat(False, len(variant.rows), eager=True)
    try:
        rows = _prompt_columns(variant)
    except JobError:
        return None
    if rows.is_empty():  # the prompt has no column, and goes with a folder's files
        return pl.repeat(False, len(variant.rows), eager=True)
    found = []
    for some in rows.iter_slices(_RENDER_ROWS):
        prompts = job.template.render_all(some.to_arrow())
        for prompt, cells in zip(prompts, some.iter_rows(), strict=True):
            texts = (text for text in (prompt, *cells) if isinstance(text, str))
            found.append(any(_plain(text) in shown for text in texts))
    return pl.Series(found, dtype=pl.Boolean)


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
