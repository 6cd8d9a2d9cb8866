"""Choose the examples to learn from: one for each distinct text, and no more than fit."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import polars as pl

from rowcall.errors import JobError
from rowcall.providers.local.picker import MAX_CHARS
from rowcall.training.answers import Answers
from rowcall.training.fitting import UNKNOWN

MIN_TEXTS = 20
MAX_TEXTS = 8000  # the fit's memory grows as the square of this, and a row's time in step with it
_PER_LABEL = 10  # examples that even the rarest label keeps, when not all texts fit


class Examples(NamedTuple):
    """Distinct texts with their answers."""

    texts: list[str]
    answers: dict[str, np.ndarray]  # each text's option, by question that has enough answers
    typical: np.ndarray  # flags a uniform sample, which has not favoured hard rows or rare labels
    corrected: int
    available: int  # distinct texts, of which these may be only some


def choose_examples(given: Answers) -> Examples:
    """Choose the texts to learn from. Raises JobError if there are too few."""
    texts = given.texts.str.strip_chars().str.slice(0, MAX_CHARS).fill_null("")
    # Equal texts become one example, or each would vouch for the other when it is held out.
    # Numbering them by hash also shuffles them, whatever the order of the rows.
    _, groups = np.unique(_without_spelling(texts).hash().to_numpy(), return_inverse=True)
    usable = (texts != "").to_numpy() & ~np.isin(groups, groups[given.drawn])
    answers = {
        name: _vote(groups, np.where(usable, numbers, UNKNOWN), given.by_people[name])
        for name, numbers in given.options.items()
    }
    answered = np.any([numbers != UNKNOWN for numbers in answers.values()], axis=0)
    corrected = np.zeros(len(answered), bool)
    corrected[groups[usable & np.any(list(given.by_people.values()), axis=0)]] = True
    chosen, typical = _sample(answered, corrected, list(answers.values()))
    enough = {
        name: numbers[chosen]
        for name, numbers in answers.items()
        if (numbers[typical] != UNKNOWN).sum() >= MIN_TEXTS
    }
    if not enough:
        raise JobError(
            f"A classifier needs answers to at least {MIN_TEXTS} different texts, and there are "
            f"{answered.sum()} in '{given.texts.name}', not counting a cascade's cheap answers or "
            "the review's random draws. Run the job on more rows, or correct some."
        )
    if all(len(set(numbers.tolist()) - {UNKNOWN}) == 1 for numbers in enough.values()):
        raise JobError(
            "Every row has the same answer, so there is nothing to tell apart. Run the job on more "
            "rows, or correct some."
        )
    spellings = pl.DataFrame({"group": groups, "text": texts}).filter(chosen[groups] & usable)
    kept = spellings.group_by("group").agg(pl.col("text").min()).sort("group")["text"].to_list()
    count = int(corrected[chosen].sum())
    return Examples(kept, enough, typical[chosen], count, int(answered.sum()))


def _without_spelling(texts: pl.Series) -> pl.Series:
    """The texts without what hardly sets two apart: letter case, spacing and punctuation."""
    return texts.str.to_lowercase().str.replace_all(r"[\s\p{P}]+", " ").str.strip_chars()


def _vote(groups: np.ndarray, options: np.ndarray, by_people: np.ndarray) -> np.ndarray:
    """Each group's option: the one that most people gave, or else the one that most rows have."""
    rows = pl.DataFrame({"group": groups, "option": options, "people": by_people})
    counts = rows.filter(options != UNKNOWN).group_by("group", "option")
    ranked = counts.agg(pl.col("people").sum(), pl.len()).sort("people", "len", "option")
    winners = ranked.unique("group", keep="last")
    voted = np.full(groups.max(initial=-1) + 1, UNKNOWN, np.int16)
    voted[winners["group"].to_numpy()] = winners["option"].to_numpy()
    return voted


def _sample(
    answered: np.ndarray, corrected: np.ndarray, answers: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Flags for the texts to learn from, and for those of them that are a uniform sample."""
    if answered.sum() <= MAX_TEXTS:
        return answered, answered
    wanted = corrected.copy()
    for numbers in answers:
        places = pl.DataFrame({"option": numbers}).select(pl.int_range(pl.len()).over("option"))
        wanted |= (places.to_series().to_numpy() < _PER_LABEL) & (numbers != UNKNOWN)
    wanted &= wanted.cumsum() <= MAX_TEXTS * 3 // 4
    typical = answered & ((answered & ~wanted).cumsum() <= MAX_TEXTS - wanted.sum())
    return wanted | typical, typical
