"""What a run or a map gives back."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Any

import orjson
from pydantic import BaseModel

from rowcall.api.tables import Convert, to_polars
from rowcall.engine import Published, Summary
from rowcall.errors import Failure
from rowcall.job import Job


class Results:
    """Every row, in input order. Tables are read when first used, as this run left them."""

    def __init__(
        self,
        job: Job,
        published: Published,
        summary: Summary,
        answer_type: type[BaseModel] | None = None,
        convert: Convert = to_polars,
        index: Any = None,
    ) -> None:
        self.summary = summary
        self._shape, self._answer_type = job.shape, answer_type
        self._convert, self._index = convert, index
        # An open file stays readable when a later run replaces it, or its folder is removed.
        self._results = published.results.open_parquet()
        others = ("errors", "probabilities", "security_log")
        files = {name: getattr(published, name) for name in others}
        self._others = {name: file.open_parquet() for name, file in files.items() if file.exists()}

    @cached_property
    def table(self) -> Any:
        """The kept columns, the answer's fields and each row's status, time, tokens and cost."""
        table = self._convert(self._results.read())
        return table if self._index is None else table.set_axis(self._index)

    @cached_property
    def errors(self) -> Any:
        """One row for each failed row, with its `_index`, `kind`, `message` and `issues`."""
        return self._other("errors")

    @cached_property
    def probabilities(self) -> Any:
        """Each option's probability, or None if the job gives none."""
        return self._other("probabilities")

    @cached_property
    def security_log(self) -> Any:
        """The calls to tools that the agent does not carry, or None if there were none."""
        return self._other("security_log")

    @cached_property
    def answers(self) -> list[Any]:
        """Each row's text, JSON value or pydantic object. None where the row has no answer."""
        names = self._shape.arrow.names if self._shape else ["answer"]
        table = self._results.read()
        rows = zip(
            table["_status"].to_pylist(),
            table["_response"].to_pylist(),
            table.select(names).to_pylist(),
            strict=True,
        )
        return [
            self._answer(text, cells) if status == "ok" else None for status, text, cells in rows
        ]

    @cached_property
    def elapsed(self) -> list[float | None]:
        """Each row's seconds. Rows overlap, so `summary.seconds` is not their sum."""
        return list(self._results.read(["_elapsed"])["_elapsed"].to_pylist())

    def __len__(self) -> int:
        return self.summary.rows

    def __repr__(self) -> str:
        done = self.summary
        counts = f"ok={done.ok}, failed={done.failed}, pending={done.pending}"
        return f"Results({counts}, seconds={done.seconds})"

    def _other(self, name: str) -> Any:
        return self._convert(self._others[name].read()) if name in self._others else None

    def _answer(self, text: str | None, cells: dict[str, Any]) -> Any:
        if self._shape is None:
            return cells["answer"]
        answer = self._json(text, cells)
        return (
            self._answer_type.model_validate_json(answer)
            if self._answer_type
            else orjson.loads(answer)
        )

    def _json(self, text: str | None, cells: dict[str, Any]) -> str | bytes:
        """From the reply where that is the answer, since columns cannot tell null from absent."""
        assert self._shape
        with suppress(Failure):
            if text:
                return self._shape.accept(text)
        given = {name: value for name, value in cells.items() if value is not None}
        return orjson.dumps(given if self._shape.tree.has_fields else cells["answer"])
