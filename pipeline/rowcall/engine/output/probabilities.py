"""The probabilities table: a line for each option of each field of each row.

A choice's confidence is 1 + (Σ p log p) / log n over its n options, whatever figure the host
returns. It is 1 when one option holds all the probability, and 0 when all are equal. It is not the
chance of being right. The formula and the default thresholds are those of the R package rtemis.llm.

In a list of labels, each label is a yes or no of its own, so their probabilities need not sum to 1.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowcall.job import ProbabilitySettings

# Among many labels, even a tie between two leaves the confidence high. So p counts too.
_CLOSE_CALL = 0.65
_MANY_OPTIONS = 32
_LINES_AT_A_TIME = 1 << 18

PROBABILITIES_SCHEMA = pa.schema(
    {
        "_index": pa.int64(),
        "field": pa.string(),
        "option": pa.string(),
        "p": pa.float64(),
        "chosen": pa.bool_(),
        "confidence": pa.float64(),
        "unsure": pa.bool_(),
    }
)

P, UNSURE = "_p", "_unsure"
CERTAINTY_FIELDS = [pa.field(P, pa.float64()), pa.field(UNSURE, pa.bool_())]


class Certainty:
    """Gathers `_p` and `_unsure` for some rows, from their lines of the probabilities table."""

    def __init__(self, indices: pa.ChunkedArray) -> None:
        """`indices` are the rows' `_index`, in rising order."""
        self._indices = indices.to_numpy()
        self._p, self._unsure = np.full((2, len(indices)), np.nan)

    def add(self, lines: pa.Table) -> None:
        rows = np.searchsorted(self._indices, lines["_index"].to_numpy())
        chosen = lines["chosen"].to_numpy()
        np.fmin.at(self._p, rows[chosen], lines["p"].to_numpy()[chosen])
        np.fmax.at(self._unsure, rows, lines["unsure"].cast(pa.float64()).to_numpy())

    def columns(self) -> list[pa.Array]:
        """The lowest probability of a chosen value, and whether any field is unsure."""
        return [
            pa.array(self._p, mask=np.isnan(self._p)),
            pa.array(self._unsure == 1, mask=np.isnan(self._unsure)),
        ]


def compact(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A row's probabilities as its record stores them.

    Of thousands of labels, nearly all have no vote or no known probability. One entry with no
    `option` stands for all of those.
    """
    if len(entries) <= _MANY_OPTIONS:
        return entries
    kept = []
    for field, group in groupby(entries, lambda entry: entry["field"]):
        own = list(group)
        rest = None if any(entry["p"] is None for entry in own) else 0.0
        telling = [entry for entry in own if entry["chosen"] or entry["p"] != rest]
        kept += telling
        if len(telling) < len(own):
            kept.append({"field": field, "option": None, "p": rest, "chosen": False})
    return kept


def probability_tables(
    indices: pa.Array, stored: pa.ChunkedArray, job: ProbabilitySettings
) -> Iterator[pa.Table]:
    """`probabilities_of`, for so few rows at a time that many labels take little memory."""
    step = max(1, _LINES_AT_A_TIME // sum(len(slot.labels) for slot in job.slots))
    for start in range(0, len(stored) or 1, step):
        yield probabilities_of(indices[start : start + step], stored[start : start + step], job)


def probabilities_of(
    indices: pa.Array | pa.ChunkedArray,
    stored: pa.Array | pa.ChunkedArray,
    job: ProbabilitySettings,
) -> pa.Table:
    """Spread out the records' probabilities, and judge them by the job's thresholds."""
    entries = pc.list_flatten(stored)
    rows = np.repeat(np.arange(len(stored)), np.asarray(pc.list_value_length(stored).fill_null(0)))
    if not (known := _is_known(entries, job)).all():
        rows, entries = rows[known], entries.filter(known)
    if not len(entries):
        return PROBABILITIES_SCHEMA.empty_table()
    if pc.struct_field(entries, "option").null_count:
        rows, entries = _expanded(rows, entries, job)
    field, option, p, chosen = (
        pc.struct_field(entries, name) for name in ("field", "option", "p", "chosen")
    )
    confidence, unsure = _judge(rows, field, np.asarray(p), np.asarray(chosen), job)
    judged = [
        pa.array(confidence, mask=np.isnan(confidence)),
        pa.array(unsure == 1, mask=np.isnan(unsure)),
    ]
    columns = [indices.take(rows), field, option, p, chosen, *judged]
    return pa.table(columns, schema=PROBABILITIES_SCHEMA)


def _is_known(entries: pa.Array | pa.ChunkedArray, job: ProbabilitySettings) -> np.ndarray:
    """Whether each entry is of one of the job's options. A kept answer's may not be."""
    known = np.zeros(len(entries), bool)
    for slot in job.slots if len(entries) else ():
        options = pa.array([*slot.labels, None], pa.string())
        of_field = pc.equal(pc.struct_field(entries, "field"), slot.name)
        known |= np.asarray(
            pc.and_(of_field, pc.is_in(pc.struct_field(entries, "option"), options))
        )
    return known


def _expanded(
    rows: np.ndarray, entries: pa.Array | pa.ChunkedArray, job: ProbabilitySettings
) -> tuple[np.ndarray, pa.StructArray]:
    """Undo `compact`. Returns each line's row, and the lines in the order of the job's options."""
    fields = pa.array([slot.name for slot in job.slots for _ in slot.labels], pa.string())
    options = pa.array([option for slot in job.slots for option in slot.labels], pa.string())
    field, option, p, chosen = (
        pc.struct_field(entries, name) for name in ("field", "option", "p", "chosen")
    )
    names, known = (
        pc.binary_join_element_wise(*pair, "\0") for pair in ((field, option), (fields, options))
    )
    place = np.asarray(pc.index_in(names, known).fill_null(-1))
    # For each row and option, the entry that speaks for it.
    speaker = np.full((rows[-1] + 1, len(options)), -1)
    for slot in job.slots:
        rest = np.flatnonzero((place < 0) & np.asarray(pc.equal(field, slot.name)))
        columns = np.flatnonzero(np.asarray(pc.equal(fields, slot.name)))
        speaker[np.ix_(rows[rest], columns)] = rest[:, None]
    named = np.flatnonzero(place >= 0)
    speaker[rows[named], place[named]] = named
    row, column = np.nonzero(speaker >= 0)
    lines = {"field": fields.take(column), "option": options.take(column)}
    lines |= {"p": p.take(speaker[row, column]), "chosen": chosen.take(speaker[row, column])}
    return row, pa.table(lines).to_struct_array()


def _judge(
    rows: np.ndarray,
    field: pa.ChunkedArray,
    p: np.ndarray,
    chosen: np.ndarray,
    job: ProbabilitySettings,
) -> tuple[np.ndarray, np.ndarray]:
    """Each line's confidence, and whether it is unsure as 0 or 1. NaN is unknown."""
    slots, limits = job.slots, job.unsure
    slot = np.asarray(pc.index_in(field, pa.array([slot.name for slot in slots], pa.string())))
    opens = np.append(True, (rows[1:] != rows[:-1]) | (slot[1:] != slot[:-1]))
    starts, question = np.flatnonzero(opens), np.cumsum(opens) - 1

    is_choice = np.array([each.kind in ("choice", "score") for each in slots])[slot]
    is_member = np.array([each.kind == "members" for each in slots])[slot]
    confidence = np.where(is_choice, _confidence(p, starts, question)[question], np.nan)
    p_written = np.fmax.reduceat(np.where(chosen, p, np.nan), starts)[question]
    p_written = np.where(is_member, np.where(chosen, p, 1 - p), p_written)
    p_true = np.where(is_member, p, p[starts][question])  # a noul lists "true" first

    below = np.array([limits.below_for(each.name) for each in slots], float)[slot]
    low, high = limits.between
    doubtful_choice = (confidence < limits.confidence) | (p_written <= _CLOSE_CALL)
    by_default = np.where(is_choice, doubtful_choice, (low < p_true) & (p_true < high))
    unsure = np.where(np.isnan(below), by_default, p_written < below)
    return confidence, np.where(np.isnan(p_written), np.nan, unsure)


def _confidence(p: np.ndarray, starts: np.ndarray, question: np.ndarray) -> np.ndarray:
    """For each question, one minus the entropy of its n options over log n.

    Probability that no option is known to hold is spread evenly, which is the cautious reading:
    over the options whose own is unknown, or else over all.
    """
    unknown = np.isnan(p)
    known = np.nan_to_num(p)
    options = np.diff(starts, append=len(p))
    unknowns = np.add.reduceat(unknown, starts, dtype=np.int64)
    rest = np.maximum(1 - np.add.reduceat(known, starts), 0)
    each = rest / np.where(unknowns, unknowns, options)
    shares = known + np.where(unknown | (unknowns == 0)[question], each[question], 0)
    entropy = -np.add.reduceat(shares * np.log(np.where(shares > 0, shares, 1)), starts)
    confidence = np.clip(1 - entropy / np.log(np.maximum(options, 2)), 0, 1)
    return np.where(unknowns == options, np.nan, confidence)
