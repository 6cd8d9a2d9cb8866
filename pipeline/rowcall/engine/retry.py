"""Which rows `retry` sends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from rowcall.engine.plan import Selector
from rowcall.errors import JobError, Kind
from rowcall.job import Job, digest
from rowcall.storage import ANSWERED, FAILED, Ledger, Location

# They say what the rows are, or what an `ok` answer is.
FIXED_IN_RETRY = (
    *("input", "read", "attach", "accumulate", "output"),
    *("fields", "json_schema", "questions", "validation", "validator_columns"),
)


@dataclass(frozen=True)
class Retry:
    asked: Job  # how to ask this time; answers are still stored under the job itself
    kinds: Sequence[Kind] = ()
    indices: Sequence[int] = ()
    where: str | None = None

    def check(self, job: Job, rows: int) -> None:
        # Rows carry cells for validators only if the job itself has some.
        for name in (*FIXED_IN_RETRY, *["validators"] * (not job.validators)):
            if getattr(self.asked, name) != getattr(job, name):
                raise JobError(
                    f"A retry cannot change `{name.removeprefix('json_')}`, since its answers join "
                    "the others in one table. Change it in the job file, and use `rowcall run`."
                )
        for index in self.indices:
            if not 0 <= index < rows:
                raise JobError(f"There is no row {index}: the input has {rows:,}, counted from 0.")

    def selector(self, ledger: Ledger, results: Location) -> Selector:
        """With `where`, the results must be up to date."""
        kinds = self.kinds or (() if self.where else tuple(Kind))
        failures = [FAILED[kind] for kind in kinds]
        again = self._matching(ledger, results) if self.where else np.empty(0, np.int64)

        def select(indices: np.ndarray, standing: np.ndarray) -> np.ndarray:
            low, high = np.searchsorted(again, [indices[0], indices[-1] + 1])
            chosen = np.isin(standing, failures)
            chosen |= np.isin(indices, again[low:high]) & (standing == ANSWERED)
            return chosen & np.isin(indices, self.indices) if self.indices else chosen

        return select

    def finished(self, ledger: Ledger) -> None:
        if self.where:
            ledger.set_note("retries", self._name, None)

    @property
    def _name(self) -> str:
        return digest({"where": self.where, "asking": self.asked.asking()}).hex()[:16]

    def _matching(self, ledger: Ledger, results: Location) -> np.ndarray:
        import polars as pl

        # If this same retry was cut short, the rows that it has already replaced are left alone.
        began = ledger.note("retries", self._name) or datetime.now(UTC).isoformat()
        chosen = [np.empty(0, np.int64)]
        try:
            condition = pl.sql_expr(str(self.where))
            read = {"_index", "_answered_at", *condition.meta.root_names()}
            file = results.open_parquet()
            known = [name for name in file.schema_arrow.names if name in read]
            pl.DataFrame(file.schema_arrow.empty_table().select(known)).filter(condition)
            for batch in file.iter_batches(columns=known):
                older = pl.col("_answered_at") < datetime.fromisoformat(began)
                chosen.append(pl.DataFrame(batch).filter(condition, older)["_index"].to_numpy())
        except pl.exceptions.PolarsError as error:
            raise JobError(
                f"--where {self.where}: {str(error).splitlines()[0]}. "
                "Write a SQL condition on the results' columns, such as \"team = 'other'\"."
            ) from error
        ledger.set_note("retries", self._name, began)
        return np.concatenate(chosen)
