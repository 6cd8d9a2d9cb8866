"""The log probabilities of a reply's tokens. Positions count from 0."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

import orjson
import polars as pl

from rowcall.api.answer import Answer
from rowcall.api.results import Results
from rowcall.errors import JobError

# A run's results, answers, or the cells of a `_logprobs` column.
Many = Results | Iterable[Answer | str | None]
Tokens = Sequence[dict[str, Any]]

_COLUMNS = {"_index": pl.Int64, "position": pl.Int64, "token": pl.String, "logprob": pl.Float64}


def logprobs(answers: Answer | Many, *, top: bool = False) -> pl.DataFrame:
    """A line for each token written, or with `top` for each one listed at its position.

    An answer without log probabilities has no lines.
    """
    lines = [
        (index, position, each["token"], each["logprob"])
        for index, tokens in enumerate(
            _tokens([answers] if isinstance(answers, Answer) else answers)
        )
        for position, token in enumerate(tokens)
        for each in (token["top"] if top else [token])
    ]
    table = pl.DataFrame(lines, _COLUMNS, orient="row")
    return table.with_columns(prob=pl.col("logprob").exp())


@overload
def token_probs(
    answers: Answer, tokens: Sequence[str], position: int = 0
) -> dict[str, float | None]: ...
@overload
def token_probs(answers: Many, tokens: Sequence[str], position: int = 0) -> pl.DataFrame: ...
def token_probs(
    answers: Answer | Many, tokens: Sequence[str], position: int = 0
) -> dict[str, float | None] | pl.DataFrame:
    """Each token's probability at one position: a mapping for one answer, and a table for many.

    Tokens are matched trimmed and case-folded, and matches are summed. One that is not listed is
    None, never zero: raise `top_logprobs` to learn it.
    """
    wanted = [tokens] if isinstance(tokens, str) else list(tokens)
    if position < 0:
        raise JobError("position: Positions count from 0.")
    if isinstance(answers, Answer):
        return _at(answers.logprobs or (), wanted, position)
    rows = [_at(each, wanted, position) for each in _tokens(answers)]
    return pl.DataFrame(rows, dict.fromkeys(wanted, pl.Float64))


def _at(tokens: Tokens, wanted: Sequence[str], position: int) -> dict[str, float | None]:
    sums: dict[str, float] = {}
    for written in tokens[position : position + 1]:
        listed = written["top"]
        if all(each["token"] != written["token"] for each in listed):
            listed = [*listed, written]
        for each in listed:
            if each["logprob"] is not None:  # as JSON stores minus infinity
                text = _plain(each["token"])
                sums[text] = sums.get(text, 0) + math.exp(each["logprob"])
    return {token: sums.get(_plain(token)) for token in wanted}


def _plain(token: str) -> str:
    return token.strip().casefold()


def _tokens(answers: Many) -> Iterator[Tokens]:
    if isinstance(answers, Results):
        try:
            answers = pl.Series(answers.table["_logprobs"])
        except (KeyError, pl.exceptions.ColumnNotFoundError):
            raise JobError("These results have no tokens. Ask with logprobs=True.") from None
    for answer in answers:
        if isinstance(answer, Answer):
            yield answer.logprobs or ()
        else:
            yield orjson.loads(answer) if isinstance(answer, str) else ()
