"""The protocol of a backend, which decides where requests go.

To add one, write a class in `backends/`, where `LocalBackend` is the shortest example. Its `run`
can use an `Executor` to send live, or call `answer_row` with a `Sender` of its own. Add it to
`backends_for` and `outstanding` in `runner.py`. Every run makes every backend, so import its
libraries only when it has work.
"""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from rowcall import providers
from rowcall.engine.asking.recorder import AskSpec
from rowcall.engine.progress import Tally
from rowcall.engine.row import Row
from rowcall.errors import JobError, within
from rowcall.job import Job
from rowcall.storage import CodeDigest, Ledger

if TYPE_CHECKING:
    from rowcall.engine.context import RunContext


class Outstanding(NamedTuple):
    """Work that a backend has under way, and that is not yet in the ledger."""

    noun: str  # as in "3 batches"
    number: int
    place: str  # as in "at the provider"
    # By variant: a function that reads the ids of the rows that it holds, so none is bought twice.
    held_by: Mapping[str, Callable[[], np.ndarray]] = {}

    def __str__(self) -> str:
        return f"{self.number:,} {self.noun} {self.place}"


class Backend(Protocol):
    """Gets rows answered, and their records into the ledger.

    A run sends through one backend, but asks every kind for what an earlier run has left.
    """

    @property
    def tally(self) -> Tally:
        """The work of the latest call to `run`, while it lasts and afterwards."""

    @property
    def activity(self) -> str:
        """What the backend is waiting for, in a few words."""

    def check(self, job: Job) -> None:
        """Raise JobError if this backend could not do the job from any machine."""

    def check_access(self, job: Job) -> None:
        """Raise JobError if this process lacks a key, or permission to run the job's code."""

    async def code_digest(self, job: Job, context: RunContext) -> CodeDigest:
        """The digest of the job's tools and validators, taken where they will run."""

    async def run(
        self, spec: AskSpec, chunks: AsyncIterable[list[Row]], context: RunContext
    ) -> None:
        """Ask for the rows. Return once they are final, or `context.stop` is set. Raises Paused.

        SIGTERM soon cancels it, except inside `context.cutoff.postponed()`.
        """

    @staticmethod
    def outstanding(ledger: Ledger) -> Outstanding | None:
        """The work that this kind of backend has under way for the output, if any."""

    async def recover(self, context: RunContext) -> None:
        """Bring into the ledger what an earlier run left, unless `run` will go on with it."""

    async def cancel(self, context: RunContext) -> None:
        """End all outstanding work, of every variant, and keep what it has finished."""


def refuse_code(job: Job) -> None:
    """Raise JobError if the job names Python code. A job file may come from anyone."""
    if job.code:
        raise JobError(
            f"The job would run the Python code {', '.join(job.code)}. "
            "If you trust it, add --allow-code."
        )


def require_access(job: Job, *, allow_code: bool) -> None:
    """`check_access`, for a backend that does all its work in this process."""
    if not allow_code:
        refuse_code(job)
    job.load_code()
    require_credentials(job)


def require_credentials(job: Job) -> None:
    """Raise JobError if this process lacks a model's key, or cannot sign in to its cloud."""
    for setting, model in job.models.items():
        with within(setting):
            providers.check_sign_in(model)
