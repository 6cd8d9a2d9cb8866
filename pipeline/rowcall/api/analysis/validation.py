"""Check saved responses against a schema, with no model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from rowcall.api.keywords import Schema
from rowcall.api.settings import shape_of
from rowcall.errors import Failure, Issue, JobError, Kind
from rowcall.schema import Shape


class Verdict(NamedTuple):
    """Whether one response fits a schema, and if not, each way in which it does not."""

    row: int  # its index among the responses
    status: Literal["valid", "invalid", "unavailable"]
    issues: Sequence[Issue] = ()


def validate(
    responses: Iterable[str | None],
    schema: Schema | None = None,
    *,
    fields: Mapping[str, Any] | None = None,
) -> list[Verdict]:
    """Check saved responses against a schema, as a run would, with no model.

    Args:
        responses: The texts, as a list or a column.
        schema: A JSON Schema or a pydantic model.
        fields: The answer's fields in short, in place of `schema`.

    Returns:
        For each response, its `row`, `status` and `issues`. The status is "valid", "invalid", or
        "unavailable" for one that is missing.

    Raises:
        JobError: The schema is wrong, or a response is not text.

    Example:
        for row, status, issues in rowcall.validate(['{"n": 1}', "?"], fields={"n": "integer"}):
            print(row, status, issues)
    """
    if isinstance(responses, str):
        raise JobError("Give a list of responses, also for one.")
    return list(verdicts(responses, shape_of(schema, fields)))


def verdicts(responses: Iterable[Any], shape: Shape) -> Iterator[Verdict]:
    """A verdict for each cell of a column of responses, from any library."""
    for row, cell in enumerate(responses):
        text = cell.as_py() if isinstance(cell, pa.Scalar) else cell
        if isinstance(text, str):
            yield _verdict(row, text, shape)
        elif text is None or str(text) in ("nan", "<NA>"):  # pandas has its own missing values
            yield Verdict(row, "unavailable")
        else:
            raise JobError(f"Response {row} is of type {type(text).__name__}. Give each as text.")


def _verdict(row: int, text: str, shape: Shape) -> Verdict:
    try:
        shape.accept(text)
    except Failure as invalid:
        if invalid.kind is Kind.CRASH:
            raise
        return Verdict(row, "invalid", invalid.issues)
    return Verdict(row, "valid")
