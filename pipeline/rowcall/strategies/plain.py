"""The plain way to answer rows: ask the model about each one that is due."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from rowcall.engine.context import RunContext
from rowcall.engine.output.summary import Summary
from rowcall.engine.planning.estimate import Estimate, estimate
from rowcall.engine.planning.ids import RowRenderer
from rowcall.engine.planning.job_input import JobInput
from rowcall.engine.planning.plan import Plan
from rowcall.engine.planning.survey import Survey
from rowcall.inputs import Source
from rowcall.job import Job
from rowcall.storage import Index, Ledger


class PlainStrategy:
    """A `Strategy` that stores each answer under its row's own id. Others build on it."""

    def __init__(self, job: Job) -> None:
        self.job = job

    @property
    def identity(self) -> dict[str, Any]:
        return {}

    @property
    def example_rows(self) -> int:
        return 0

    def check(self, job_input: JobInput) -> None:
        """Do nothing: this strategy fits any input."""

    def check_access(self) -> None:
        """Do nothing: only the backend needs a key."""

    def check_backend(self, check: Callable[[Job], None]) -> None:
        """Do nothing: only the user's own job is sent."""

    def other_columns(self, source: Source) -> Iterable[str]:
        return []

    def recall(self, renderer: RowRenderer, ledger: Ledger) -> None:
        """Do nothing: a row's id tells where its result is."""

    def remember(self) -> None:
        """Do nothing: later runs need only the ledger."""

    async def prepare(self, job_input: JobInput, context: RunContext) -> None:
        """Do nothing: no request comes before the plan."""

    async def run(self, plan: Plan, context: RunContext) -> None:
        await context.ask(self.job, plan.due_rows())

    async def retry(self, plan: Plan, context: RunContext, asked: Job) -> None:
        await context.ask(asked, plan.due_rows())

    def result_ids(self, ids: np.ndarray, index: Index) -> np.ndarray:
        return ids

    def stored_ids(self, ids: np.ndarray) -> Iterable[np.ndarray]:
        return [ids]

    def earlier_ids(self, ids: np.ndarray) -> np.ndarray:
        return ids[:0]

    def sampled_ids(self, job_input: JobInput | None) -> Iterable[np.ndarray]:
        return []

    def needs_request(self, due: np.ndarray) -> np.ndarray:
        return due

    def estimate(self, found: Survey, ledger: Ledger) -> Estimate:
        return estimate(self.job, found, ledger)

    def describe(self, parts: Sequence[tuple[Summary, np.ndarray]], index: Index) -> None:
        """Do nothing: there are no findings to add."""
