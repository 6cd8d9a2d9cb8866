"""Choose the right answers to score against: the gold that was named, or else the corrections."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from rowcall.engine.corrections import Corrections
from rowcall.errors import JobError
from rowcall.job import job_at
from rowcall.report.scores.fields import fields_in
from rowcall.report.scores.gold import Gold, input_columns, input_names
from rowcall.report.scores.variant import Variant
from rowcall.storage import Location


@dataclass(frozen=True)
class Truths:
    """One field's right answers, with a value for each of a variant's rows."""

    values: pl.Series  # null where there is no gold, and where `absent` is true
    random: bool  # whether the rows that have gold are a random sample
    absent: pl.Series | None = None  # where a person has said that the field has no value
    not_drawn: int = 0  # corrections that are left out, since their rows were not drawn at random


def corrections_named(path: str) -> str | None:
    """The corrections of a job file, which may have been named since its last run."""
    return job.corrections if (job := job_at(path)) else None


def read_truths(gold: Gold, variant: Variant) -> dict[str, Truths]:
    """The right answers, by field."""
    file = gold.corrections or variant.job.corrections
    named = file and gold.file and Location.of(gold.file).url == Location(file).url
    if file and (named or not (gold.columns or gold.file or gold.key)):
        return _from_corrections(gold, variant, file)
    return {field: Truths(values, gold.random) for field, values in gold.read(variant).items()}


def cells_to_match(variant: Variant, corrections: Corrections) -> pa.Table:
    """The key of each of a variant's rows, and the cells that people saw of it."""
    assert corrections.job.key
    names = dict.fromkeys([corrections.job.key, *corrections.seen_columns(input_names(variant))])
    return input_columns(variant, list(names))[list(names)].to_arrow()


def _from_corrections(gold: Gold, variant: Variant, file: str) -> dict[str, Truths]:
    if not variant.job.key:
        raise JobError("These results have no key to find corrections by. Run the job again.")
    corrections = Corrections.read(variant.job.model_copy(update={"corrections": file}))
    numbers = corrections.match(cells_to_match(variant, corrections))
    applying = np.unique(numbers[numbers >= 0])
    usable, random = _fair_entries(corrections, applying, stated=gold.random)
    values = pl.DataFrame(corrections.values)
    columns = {name: pl.nth(place) for place, name in enumerate(values.columns)}
    truths = {}
    for path, field in fields_in(columns, values.schema).items():
        filled = np.flatnonzero(corrections.filled[field.column])
        has_gold = np.isin(numbers, np.intersect1d(filled, usable))
        if field.can_be_scored and has_gold.any() and path in (gold.columns or [path]):
            places = pl.Series(numbers).set(pl.Series(~has_gold), None)
            own = values.select(field.values.alias(path)).to_series().gather(places)
            absent = own.is_null() & pl.Series(has_gold)
            not_drawn = len(np.setdiff1d(np.intersect1d(filled, applying), usable))
            truths[path] = Truths(own, random, absent, not_drawn)
    if missing := [path for path in gold.columns if path not in truths]:
        raise JobError(f"No usable correction in {file} gives '{missing[0]}'.")
    if not truths:
        picked = " that was drawn at random" if len(applying) else ""
        raise JobError(
            f"{file} has no correction for a row{picked} of these results. Check some rows in "
            "the audit of `rowcall review`, or name other gold with --gold."
        )
    return truths


def _fair_entries(
    corrections: Corrections, applying: np.ndarray, *, stated: bool
) -> tuple[np.ndarray, bool]:
    """The numbers of the corrections to score against, and whether they are a random sample.

    The review page notes what was seen, and whether the row was drawn. A row that it did not draw
    was picked, as for being unsure. Of a correction that was typed in, only the user can tell.
    """
    entries = list(corrections.entries.values())
    drawn = [n for n in applying if entries[n].random]
    typed = [n for n in applying if not entries[n].random and entries[n].seen is None]
    if stated:
        return np.array([*drawn, *typed], int), True
    return np.array(drawn or typed, int), bool(drawn)
