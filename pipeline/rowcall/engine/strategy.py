"""The protocol of a strategy, which decides which requests answer a row.

To add one:

1. Subclass `PlainStrategy` in `strategies/`, and override `run`. Ask the model through
   `RunContext.ask`, which gives you every backend, the budget and resuming.
2. Add its setting to `Job` and `MapKeywords`, the settings that it excludes to `CONFLICTS`, and a
   branch in `runner.py`. Then run `make docs`.
3. Name any file of its own in `storage/layout.py`. If that file can hold a row's data, erase it in
   `maintenance/forget/`.

`RunContext.ask` stores each answer under its `Row.id`, whatever was asked. So a strategy that
changes the answers has two choices. It can add its setting to `Job.identity`, which changes every
id. Or it can give the rows ids of its own, as the cascade does. It must then override `identity`,
`result_ids`, and `stored_ids` or `sampled_ids`, or `rowcall clean` deletes its answers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from rowcall.engine.context import RunContext
from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.output.summary import Summary
from rowcall.engine.planning.ids import RowRenderer
from rowcall.engine.planning.job_input import JobInput
from rowcall.engine.planning.plan import Plan
from rowcall.inputs import Source
from rowcall.job import Job
from rowcall.storage import Index, Ledger

if TYPE_CHECKING:
    from rowcall.engine.planning.estimate import Estimate
    from rowcall.engine.planning.survey import Survey


class Strategy(Protocol):
    """A way to get a job's due rows answered. Making one reads and writes nothing."""

    @property
    def identity(self) -> dict[str, Any]:
        """The strategy's settings that decide which stored answers count, by their names in a job.

        A run compares them with the last run's, to tell the user when finished rows are due again.
        """

    @property
    def example_rows(self) -> int:
        """How many rows it wants to learn from. A run reads earlier partitions to have them."""

    def check(self, job_input: JobInput) -> None:
        """Raise JobError if the strategy's settings do not fit the input."""

    def check_access(self) -> None:
        """Raise JobError if this process lacks a key for what the strategy itself sends."""

    def check_backend(self, check: Callable[[Job], None]) -> None:
        """Call `check` on each job that the strategy sends beside the user's own."""

    def other_columns(self, source: Source) -> Iterable[str]:
        """The columns that it reads beside the job's own, which accumulated rows must have too."""

    def recall(self, renderer: RowRenderer, ledger: Ledger) -> None:
        """Look up where these rows' results are stored, if not under their ids. Write nothing.

        Call it before any method that takes ids, and again if the input or `ledger.code` changes.
        """

    def remember(self) -> None:
        """Store what `recall` will need in later runs. A run calls it once it has consent."""

    async def prepare(self, job_input: JobInput, context: RunContext) -> None:
        """Send any requests that must come before the plan. Raises Paused or Stopped."""

    async def run(self, plan: Plan, context: RunContext) -> None:
        """Get the plan's due rows answered, through `context.ask`. Raises Paused or Stopped."""

    async def retry(self, plan: Plan, context: RunContext, asked: Job) -> None:
        """As `run`, for the rows that a retry has picked, and with the settings of `asked`.

        The new answers must be stored under the rows' own ids.
        """

    def result_ids(self, ids: np.ndarray, index: Index) -> np.ndarray:
        """For each row's own id, the id under which its result is stored.

        That must be the row's own id if it has an answer, or a retry's answers are never published.
        """

    def stored_ids(self, ids: np.ndarray) -> Iterable[np.ndarray]:
        """Every id under which something may be stored for these rows. `clean` keeps those."""

    def earlier_ids(self, ids: np.ndarray) -> np.ndarray:
        """Those of `stored_ids` that only `recall` finds. They are noted with the published ids."""

    def sampled_ids(self, job_input: JobInput | None) -> Iterable[np.ndarray]:
        """Every id used for a sample that the strategy draws itself. `clean` keeps those.

        `job_input` is None if the input is gone.
        """

    def needs_request(self, due: np.ndarray) -> np.ndarray:
        """Which of the flagged rows would cost a request. Stored answers make up the others."""

    def estimate(self, found: Survey, ledger: Ledger) -> Estimate:
        """What a run of the surveyed rows would send and cost."""

    def describe(self, parts: Sequence[tuple[Summary, np.ndarray]], index: Index) -> None:
        """Add the strategy's findings and spending to each summary, of the rows with its ids."""


# Makes the strategy of a job, which may be that of an earlier run.
StrategyFor = Callable[[Job, PublishedFiles], Strategy]


def row_states(strategy: Strategy, index: Index) -> Callable[[np.ndarray], np.ndarray]:
    """A function from rows' own ids to the states of their results."""
    return lambda ids: index.states(strategy.result_ids(ids, index))
