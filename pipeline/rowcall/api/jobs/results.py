"""What a run or a map gives back."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from tempfile import TemporaryDirectory
from typing import Any

from rowcall.api import display
from rowcall.api.jobs.held import HeldFile, hold
from rowcall.api.jobs.rows import in_library, index_of, library_of
from rowcall.engine.corrections import CORRECTED
from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.output.summary import Summary
from rowcall.errors import Failure, JobError, Paused, ReasonCode
from rowcall.job import Job
from rowcall.report.tables import kept_columns, keys_of
from rowcall.report.terminal import row_counts, row_name
from rowcall.storage import Ledger, Location

_TABLES = ("results", "errors", "probabilities", "security_log")
_SHOWN_ROWS = 10


class Results:
    """The outcome of `run`, `retry` or `map`: every row, in input order, answered or not.

    Tables are read when first used, as this run left them. They are pandas or Arrow tables if a
    map's rows were, and polars otherwise. `len` gives the rows, and `rowcall.evaluate` scores them.
    Under `partition_by` rows come partition by partition, and a table can no longer be read once a
    later run has changed it.

    Attributes:
        summary: The counts `ok`, `failed`, `pending` and `skipped`, with the tokens, `cost` and
            `seconds`.
        upstream: After a run of a chain, the `Results` of its earlier jobs, by their files.

    Example:
        results = rowcall.map(["Hello"], "ollama/qwen3", fields={"language": "string"})
        print(results.answers, results.table, results.errors, results.summary.cost)
    """

    def __init__(
        self, job: Job, published: PublishedFiles, summary: Summary, rows: Any = None
    ) -> None:
        """Only `run`, `retry` and `map` make one. `rows` are those that were given to a map."""
        self.summary = summary
        self.upstream: dict[str, Results] = {}
        self._shape, self._name, self._output = job.shape, published.name, job.output
        self._fields = job.answer_columns
        self._library = library_of(rows)
        self._index = None if job.accumulate or job.partition_by else index_of(rows)
        self._key = job.key if job.partition_by else None
        held = {name: hold(getattr(published, name)) for name in _TABLES}
        self._tables = {name: table for name, table in held.items() if table}
        self._exploded = {name: hold(published.exploded(name)) for name in job.explode}
        # A map's input is about to be removed, and may have gold that the results do not keep.
        self._input = None
        if rows is not None and job.keep is not None:
            self._input = HeldFile(Location(job.input))

    @cached_property
    def table(self) -> Any:
        """The kept columns, the answer's fields and each row's status, time, tokens and cost."""
        table = self._read("results")
        return table if self._index is None else table.set_axis(self._index.take(table["_index"]))

    @cached_property
    def errors(self) -> Any:
        """One row for each failed row, with its `_index`, `kind`, `message` and `issues`."""
        return self._read("errors")

    @cached_property
    def probabilities(self) -> Any:
        """Each option's probability, or None if the job gives none."""
        return self._read("probabilities")

    @cached_property
    def security_log(self) -> Any:
        """The calls to tools that the agent does not carry, or None if there were none."""
        return self._read("security_log")

    @cached_property
    def exploded(self) -> dict[str, Any]:
        """For each field in `explode`, a table with a row for each item."""
        held = self._exploded.items()
        return {name: in_library(table.read(), self._library) for name, table in held if table}

    @cached_property
    def answers(self) -> list[Any]:
        """Each row's text, JSON value, pydantic object or vector. None where it has no answer."""
        table = self._tables["results"].read()
        key = self._key_column(table.column_names)
        rows = zip(
            table["_index"].to_pylist(),
            keys_of(table, key) if key else [None] * len(table),
            table["_status"].to_pylist(),
            table["_response"].to_pylist(),
            table.select(self._fields).to_pylist(),
            table[CORRECTED].to_pylist() if self.summary.corrections else [False] * len(table),
            strict=True,
        )
        answers = []
        for index, key, status, text, cells, corrected in rows:
            answer = None
            if status == "ok":
                answer = self._answer(index, key, None if corrected else text, cells)
            elif corrected:
                with suppress(JobError):  # the person has filled too few fields to make an object
                    answer = self._answer(index, key, None, cells)
            answers.append(answer)
        return answers

    @cached_property
    def elapsed(self) -> list[float | None]:
        """Each row's seconds. Rows overlap, so `summary.seconds` is not their sum."""
        return list(self._tables["results"].read(["_elapsed"])["_elapsed"].to_pylist())

    def __len__(self) -> int:
        return self.summary.rows

    def __repr__(self) -> str:
        done = self.summary
        counts = f"ok={done.ok}, failed={done.failed}, pending={done.pending}"
        if done.skipped:
            counts += f", skipped={done.skipped}"
        return f"Results({counts}, seconds={done.seconds})"

    def _repr_html_(self) -> str:
        done = self.summary
        parts = [
            display.heading(f"{done.rows:,} rows: {row_counts(done)}"),
            self._first_rows_html(),
        ]
        if done.rows > _SHOWN_ROWS:
            parts.append(display.note(f"The first {_SHOWN_ROWS} rows. All are in `table`."))
        if done.failures:
            groups = [(kind, f"{g.rows:,}", g.example) for kind, g in done.failures.items()]
            parts.append(display.table(["failed as", "rows", "example"], groups))
        return display.panel(*parts, display.spending(done, done.cost, done.seconds))

    def _first_rows_html(self) -> str:
        """The kept columns, the fields and the status, without the rest of rowcall's own."""
        first = self._tables["results"].head(_SHOWN_ROWS)
        names = [name for name in first.column_names if not name.startswith("_")]
        named_by = self._key_column(first.column_names) or "_index"
        names = list(dict.fromkeys([named_by, *names, *self._fields, "_status"]))
        return display.table(names, [row.values() for row in first.select(names).to_pylist()])

    def _read(self, name: str) -> Any:
        if name not in self._tables:
            return None
        return in_library(self._tables[name].read(), self._library)

    def _key_column(self, names: list[str]) -> str | None:
        """Under `partition_by`, the column of the results that names their rows."""
        return kept_columns(names, self._fields).get(self._key) if self._key else None

    @contextmanager
    def _as_files(self, name: str | None) -> Iterator[PublishedFiles]:
        """These results in a temporary folder, for code that reads a run's published files.

        `name` is the variant that the caller has asked for, which must be none.
        """
        if name:
            raise JobError("name: These results are one variant already. Remove it.")
        with TemporaryDirectory() as folder:
            copy = PublishedFiles(Location.of(folder), self._name)
            copy.ledger = Ledger(Location(self._output))
            for kind, table in self._tables.items():
                setattr(copy, kind, table.as_published(getattr(copy, kind)))
            summary = self.summary.model_dump(mode="json")
            if self._input:
                rows = Location.of(folder) / "rows.arrows"
                self._input.copy_to(rows)
                summary["job"]["input"] = rows.url
            copy.summary_file.write_json(summary)
            yield copy

    def _answer(self, index: int, key: str | None, text: str | None, cells: dict[str, Any]) -> Any:
        """A row's answer: from its reply if that is it, as columns cannot tell null from absent."""
        if (shape := self._shape) is None:
            return cells[self._fields[0]]
        with suppress(Failure):
            if text:
                if self.summary.kept:  # its reply may have other fields than the schema now has
                    shape.accept(text)
                return shape.value(text)
        required = shape.tree.root.required
        given = {name: cell for name, cell in cells.items() if cell is not None or name in required}
        try:
            return shape.value(shape.as_reply(given if shape.tree.has_fields else cells["answer"]))
        except Failure as refused:
            rows = f"'_index = {index}'" if key is None else f"'true', keys=[{key!r}]"
            raise JobError(
                f"The stored answer of {row_name(index, key)} does not pass today's schema "
                f"({refused}). It is in `table`. To ask it again, retry with where={rows}."
            ) from refused


class Unfinished(Paused):
    """The error of a run or a map that was paused, cancelled or aborted before its last row.

    Attributes:
        results: Every row, with all the answers that were paid for. The rest are `pending`.

    Example:
        try:
            results = rowcall.map(["Hello"], "ollama/qwen3", on_error="abort")
        except rowcall.Unfinished as stopped:
            results = stopped.results
    """

    def __init__(self, message: str, results: Results) -> None:
        summary = results.summary
        reason_code = summary.reason_code or ReasonCode.FAILED_ROWS
        super().__init__(message, reason_code, retryable=summary.retryable)
        self.results = results


class FailedRows(UserWarning):
    """The warning that some rows of a map have no answer. `on_error="collect"` turns it off.

    Attributes:
        results: The map's results, in case warnings are raised as errors.
    """

    def __init__(self, message: str, results: Results) -> None:
        super().__init__(message)
        self.results = results
