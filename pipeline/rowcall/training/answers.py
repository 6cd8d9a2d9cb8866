"""Read what each row teaches: a person's answer, or else the model's own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from rowcall.askers.probabilities.slots import AnswerSlot, chosen_in, value_at
from rowcall.engine.corrections import ORIGINAL, Corrections, model_answers
from rowcall.errors import JobError
from rowcall.inputs import Rows
from rowcall.job import Job
from rowcall.report.scores.gold import input_columns
from rowcall.report.scores.truths import cells_to_match
from rowcall.report.scores.variant import Variant
from rowcall.training.fitting import UNKNOWN

_CHEAP_STAGE = "cascade/"  # starts the `_model` of a cheap answer


class Answers(NamedTuple):
    """For each row of the results, its text and what is known of it."""

    texts: pl.Series
    options: dict[str, np.ndarray]  # by question, the number of the row's option or UNKNOWN
    by_people: dict[str, np.ndarray]  # by question, whether a person gave that option
    drawn: np.ndarray  # whether the review drew the row at random
    cheap_rows: int  # that teach nothing, since only a cascade's cheap stage answered them


def read_answers(
    variant: Variant, job: Job | None, text: str, slots: Sequence[AnswerSlot]
) -> Answers:
    """Read each row's text and answer. Corrections come from their file, published or not."""
    texts = input_columns(variant, [text])[text]
    if not isinstance(texts.dtype, pl.String | pl.Categorical | pl.Enum):
        raise JobError(f"'{text}' holds {texts.dtype}, and a classifier reads text. Name another.")
    fields = list(dict.fromkeys(slot.path[0] for slot in slots))
    results = variant.columns([*fields, "_model", ORIGINAL])
    own = pl.DataFrame(model_answers(results.to_arrow(), fields))
    models = results["_model"].cast(pl.String)
    cheap = models.str.starts_with(_CHEAP_STAGE).fill_null(False).to_numpy()
    answered = (variant.rows["_status"] == "ok").to_numpy() & ~cheap

    corrections = _corrections(variant, job, results)
    entries, drawn = _match(variant, corrections)
    corrected = np.flatnonzero(entries >= 0)
    options: dict[str, np.ndarray] = {}
    by_people: dict[str, np.ndarray] = {}
    for slot in slots:
        field = slot.path[0]
        checked = corrected[corrections.filled[field][entries[corrected]]]
        numbers = np.where(answered[:, None], _numbers(slot, own[field]), UNKNOWN)
        given = pl.Series(field, corrections.values[field])
        numbers[checked] = _numbers(slot, given)[entries[checked]]
        people = np.zeros(len(texts), bool)
        people[checked] = True
        options |= zip(slot.questions, numbers.T, strict=True)
        by_people |= dict.fromkeys(slot.questions, people)
    cheap_rows = int((cheap & (entries < 0)).sum())
    return Answers(texts.cast(pl.String), options, by_people, drawn, cheap_rows)


def _corrections(variant: Variant, job: Job | None, results: pl.DataFrame) -> Corrections:
    """The corrections as the file has them now, read as values of the run's own fields."""
    ran = variant.job
    if job and job.corrections:
        ran = ran.model_copy(update={"corrections": job.corrections, "key": job.key})
    corrections = Corrections.read(ran)
    if not corrections.entries and ORIGINAL in results and results[ORIGINAL].count():
        raise JobError(
            f"The results have corrections, but {ran.corrections} has none now. Put that file "
            "back, or run the job again, which costs nothing."
        )
    return corrections


def _match(variant: Variant, corrections: Corrections) -> tuple[np.ndarray, np.ndarray]:
    """The number of each row's correction, negative if it has none, and the random draws."""
    key, count = corrections.job.key, len(variant.rows)
    if not (key and corrections.entries):
        return np.full(count, UNKNOWN), np.zeros(count, bool)
    rows = cells_to_match(variant, corrections)
    # A draw that is set aside is offered again, and will then be scored on.
    draws = {name for name, correction in corrections.entries.items() if correction.random}
    keys = Rows(rows.select([key])).keys(key)
    return corrections.match(rows), np.array([each in draws for each in keys], bool)


def _numbers(slot: AnswerSlot, values: pl.Series) -> np.ndarray:
    """For each of a field's values, the number of its option in each of the slot's questions."""
    _, firsts, kinds = np.unique(values.hash().to_numpy(), return_index=True, return_inverse=True)
    distinct = [_numbers_in(slot, {slot.path[0]: value}) for value in values[firsts].to_list()]
    return np.array(distinct, np.int16).reshape(-1, len(slot.questions))[kinds]


def _numbers_in(slot: AnswerSlot, answer: dict[str, Any]) -> list[int]:
    chosen = chosen_in(answer, slot)
    if slot.kind != "members":
        return [list(slot.labels).index(chosen[0]) if chosen else UNKNOWN]
    if value_at(answer, slot.path) is None:
        return [UNKNOWN] * len(slot.labels)
    return [int(option not in chosen) for option in slot.labels]  # "true" is the first option
