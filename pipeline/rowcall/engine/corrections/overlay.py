"""Lay corrections over the model's answers, and take them off again.

A correction belongs to a row and not to a request, so it has no record in the ledger.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from rowcall.engine.corrections.entries import Corrections

CORRECTED = "_corrected"
ORIGINAL = "_original"  # a corrected row's fields as the model gave them; null for other rows


def overlay_fields(fields: pa.Schema) -> list[pa.Field]:
    """The columns that corrections add to the results of a job with these fields."""
    return [pa.field(CORRECTED, pa.bool_()), pa.field(ORIGINAL, pa.struct(fields))]


def corrected(
    answers: pa.Table, corrections: Corrections, numbers: np.ndarray
) -> tuple[pa.Table, list[pa.Array]]:
    """The fields with people's values, and the `overlay_fields`. `numbers` are from `match`."""
    applies, columns = numbers >= 0, {}
    for name in answers.column_names:
        replaced = applies.copy()
        replaced[applies] = corrections.filled[name][numbers[applies]]
        given = corrections.values[name].take(numbers[replaced])
        columns[name] = _replaced(answers[name], replaced, given)
    places = pa.array(np.arange(len(answers)), mask=~applies)
    return pa.table(columns), [pa.array(applies), answers.to_struct_array().take(places)]


def model_answers(results: pa.Table, fields: Sequence[str]) -> pa.Table:
    """Some results with the model's own answers in these fields. They need `_original`, if any."""
    if ORIGINAL not in results.column_names:
        return results
    replaced = results[ORIGINAL].is_valid().to_numpy()
    originals = pa.Table.from_struct_array(results[ORIGINAL].filter(replaced).combine_chunks())
    for name in fields:
        column = _replaced(results[name], replaced, originals[name])
        results = results.set_column(results.schema.get_field_index(name), name, column)
    return results


def _replaced(column: pa.ChunkedArray, flags: np.ndarray, values: pa.ChunkedArray) -> pa.Array:
    """The column with these values, in order, in its flagged places."""
    if not flags.any():
        return column
    places = np.arange(len(column))
    places[flags] = len(column) + np.arange(len(values))
    return pa.chunked_array([*column.chunks, *values.cast(column.type).chunks]).take(places)
