"""Put answers, gold and corrections in the same words, however each was typed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal

import orjson
import polars as pl

from rowcall.askers.probabilities.slots import spelling
from rowcall.errors import JobError

SEPARATOR = "\x1f"  # between the members of a list of labels, which is scored as one text

_NUMBER = re.compile(r"[+-]?[0-9]{1,19}(\.[0-9]{0,9})?")
_TRUTHS = dict.fromkeys(["true", "yes", "y", "t", "1"], "true")
_TRUTHS |= dict.fromkeys(["false", "no", "n", "f", "0"], "false")


def as_labels(values: pl.Series, answers: pl.Series, options: Sequence[str]) -> pl.Series:
    """Values in the spelling of the field's options, or else of its answers. Blank is null."""
    listed = isinstance(answers.dtype, pl.List)
    if isinstance(values.dtype, pl.List) and not listed:
        raise JobError(f"The gold '{values.name}' holds lists, but '{answers.name}' is one value.")
    if listed:
        values = _as_lists(values, answers)
    text = _as_text(values.fill_nan(None) if values.dtype.is_float() else values)
    if not isinstance(values.dtype, pl.List):
        text = text.set(text.str.strip_chars().eq("").fill_null(False), None)
    given = answers.explode(empty_as_null=True) if listed else answers
    known = options or _one_spelling_each(_as_text(given))
    if not listed:
        return text.replace(spellings_of(text.drop_nulls().unique(), known))
    members = text.str.split(SEPARATOR)
    spellings = spellings_of(members.explode(empty_as_null=True).drop_nulls().unique(), known)
    return _joined(members.list.eval(pl.element().replace(spellings).replace("", None)))


def members_of(cell: str, field: str, answers: Sequence[str]) -> list[str]:
    """The members of one list that was typed as text, in order. `answers` are some that occur."""
    lists = _as_lists(pl.Series(field, [cell]), pl.Series(field, answers, pl.String))
    return [member.strip() for member in lists[0] if member.strip()]


def _as_lists(values: pl.Series, answers: pl.Series) -> pl.Series:
    """Values that stand for lists, as lists. Of objects, only the scored field is kept.

    Text is read as JSON, or else split at semicolons and line breaks. If the whole column has
    neither, it is split at commas.
    """
    field = answers.name.rpartition(".")[2]
    if isinstance(values.dtype, pl.List):
        inner = values.dtype.inner
        if isinstance(inner, pl.Struct) and field in inner.to_schema():
            return values.list.eval(pl.element().struct.field(field))
        return values
    text = _as_text(values.fill_nan(None) if values.dtype.is_float() else values).str.strip_chars()
    text = text.set(text.eq("").fill_null(False), None)
    if text.drop_nulls().str.contains(r"(?s)^\[.*\]$").all():
        with suppress(orjson.JSONDecodeError):
            lists = [None if cell is None else _parsed(cell, field) for cell in text]
            return pl.Series(values.name, lists, pl.List(pl.String))
    text = text.replace("[]", "")
    if text.str.contains(r"[;\n]").any():
        return text.str.replace_all("\n", ";", literal=True).str.split(";")
    if text.str.contains(",").any() and _as_text(answers).str.contains(",").any():
        raise JobError(
            f"Commas cannot separate the items of '{values.name}', since answers hold commas too. "
            "Put a semicolon after each item, or write each cell as a JSON list."
        )
    return text.str.split(",")


def _parsed(cell: str, field: str) -> list[str]:
    """The members of a JSON list, as text."""
    items = (item.get(field) if isinstance(item, dict) else item for item in orjson.loads(cell))
    return [spelling(item) for item in items if item is not None]


def _as_text(values: pl.Series) -> pl.Series:
    """Cast values to text. A list becomes its distinct members, in order."""
    if isinstance(values.dtype, pl.List) and not values.dtype.inner.is_nested():
        return _joined(values.cast(pl.List(pl.String)))
    if values.dtype.is_nested() or values.dtype == pl.Binary:
        raise JobError(
            f"'{values.name}' is of type {values.dtype}, which cannot be scored as a label. For a "
            "field inside an object or a list of them, write its path, as in "
            "`--gold parties.name=names`."
        )
    return values.cast(pl.String)


def _joined(lists: pl.Series) -> pl.Series:
    return lists.list.drop_nulls().list.unique().list.sort().list.join(SEPARATOR)


def _one_spelling_each(answers: pl.Series) -> list[str]:
    distinct = answers.drop_nulls().unique(maintain_order=True)
    return list({_plain(answer): answer for answer in distinct}.values())


def spellings_of(values: Iterable[str], known: Sequence[str]) -> dict[str, str]:
    """For each value that is not a known label, the label that it stands for, if any."""
    exact = set(known)
    strange = [value for value in values if value not in exact]
    if not strange:
        return {}
    by_plain = {_plain(label): label for label in reversed(known)}
    # "1" or "true" stands for "yes" only where the labels hold just one yes and one no.
    truths = [label for plain, label in by_plain.items() if plain in _TRUTHS]
    by_truth = {_TRUTHS[_plain(label)]: label for label in truths}
    if not len(by_truth) == len(truths) == 2:
        by_truth = {}
    spellings = {}
    for value in strange:
        plain = _plain(value)
        spellings[value] = (
            by_plain.get(plain) or by_truth.get(_TRUTHS.get(plain, "")) or value.strip()
        )
    return spellings


def _plain(label: str) -> str:
    text = label.strip().casefold()
    return f"{Decimal(text).normalize():f}" if _NUMBER.fullmatch(text) else text
