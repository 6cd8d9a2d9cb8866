"""A wrapper of the job's strategy, which leaves it only the rows that have no earlier answer."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from rowcall.engine.context import RunContext
from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.output.summary import Summary
from rowcall.engine.planning.estimate import Estimate, estimate
from rowcall.engine.planning.ids import IdSpec, RowRenderer
from rowcall.engine.planning.job_input import JobInput
from rowcall.engine.planning.plan import Plan
from rowcall.engine.planning.survey import Survey, survey_of_rows
from rowcall.engine.strategy import StrategyFor
from rowcall.errors import JobError
from rowcall.inputs import Source
from rowcall.job import Job
from rowcall.storage import ANSWERED, ID, Index, Ledger
from rowcall.strategies.keep.history import RunSettings, history_of, write_history
from rowcall.strategies.keep.search import KeptAnswers
from rowcall.strategies.keep.summary import describe_kept


class KeepStrategy:
    """A `Strategy` under which a row's result is its newest answer, of whichever settings."""

    def __init__(self, job: Job, published: PublishedFiles, asking_for: StrategyFor) -> None:
        """`asking_for` makes the strategy that asks a job's rows, or that once did."""
        self._job, self._published, self._asking_for = job, published, asking_for
        self._asking = asking_for(job, published)
        self._renderer: RowRenderer | None = None
        self._history: list[RunSettings] = []  # with today's settings first
        self._kept: KeptAnswers | None = None  # None if there are no rows or no earlier settings

    @property
    def identity(self) -> dict[str, Any]:
        return self._asking.identity | {"on_change": "keep"}

    @property
    def example_rows(self) -> int:
        return self._asking.example_rows

    def check(self, job_input: JobInput) -> None:
        self._asking.check(job_input)

    def check_access(self) -> None:
        self._asking.check_access()

    def check_backend(self, check: Callable[[Job], None]) -> None:
        self._asking.check_backend(check)

    def other_columns(self, source: Source) -> Iterator[str]:
        yield from self._asking.other_columns(source)
        now = self._settings(IdSpec.of(self._job, source), self._published.ledger)
        for settings in history_of(self._published, now, source):
            spec = settings.id_spec
            yield from (*spec.validated, *(attach.column for attach in spec.attach))
            with suppress(JobError):  # the input no longer has them
                yield from spec.prompted(source.schema.names)

    def recall(self, renderer: RowRenderer, ledger: Ledger) -> None:
        self._asking.recall(renderer, ledger)
        now = self._settings(renderer.id_spec, ledger)
        earlier = history_of(self._published, now, renderer.source)
        self._renderer, self._history, self._kept = renderer, [now, *earlier], None
        renderer.given_ids, ledger.kept_ids = None, np.empty(0, ID)
        history = [
            (settings, self._asking_for(settings.job, self._published))
            for settings in earlier
            if settings.job.revision == self._job.revision
            and settings.job.model.embedding_identity() == self._job.model.embedding_identity()
        ]
        if history and renderer.source.rows:
            self._kept = KeptAnswers(renderer, self._asking, self._job.shape, history, ledger)
            ledger.kept_ids = np.unique(self._kept.result_ids[self._kept.origins >= 0])

    def remember(self) -> None:
        self._asking.remember()
        write_history(self._published, self._history)

    async def prepare(self, job_input: JobInput, context: RunContext) -> None:
        ledger, backend = context.ledger, context.backends[0]
        # Open batches may be of earlier settings. Their rows are paid for, and must not be due.
        under_way = await asyncio.to_thread(backend.outstanding, ledger)
        if under_way and len(self._history) > 1:
            await context.ask(self._job, [])
            await asyncio.to_thread(self.recall, job_input.renderer, ledger)
        if self._kept is None or self._kept.leaves_rows_to_ask:
            await self._asking.prepare(job_input, context)

    async def run(self, plan: Plan, context: RunContext) -> None:
        await self._asking.run(plan, context)

    async def retry(self, plan: Plan, context: RunContext, asked: Job) -> None:
        await self._asking.retry(plan, context, asked)

    def result_ids(self, ids: np.ndarray, index: Index) -> np.ndarray:
        result_ids = self._asking.result_ids(ids, index)
        if self._kept is None:
            return result_ids
        rows, kept = self._kept.rows_of(ids)
        kept &= index.states(result_ids) != ANSWERED  # a retry may have answered it since
        return np.where(kept, self._kept.result_ids[rows], result_ids)

    def stored_ids(self, ids: np.ndarray) -> Iterable[np.ndarray]:
        return [*self._asking.stored_ids(ids), self.earlier_ids(ids)]

    def earlier_ids(self, ids: np.ndarray) -> np.ndarray:
        return self._kept.earlier_ids(ids) if self._kept else ids[:0]

    def sampled_ids(self, job_input: JobInput | None) -> Iterable[np.ndarray]:
        return self._asking.sampled_ids(job_input)

    def needs_request(self, due: np.ndarray) -> np.ndarray:
        return self._asking.needs_request(due)

    def estimate(self, found: Survey, ledger: Ledger) -> Estimate:
        result = self._asking.estimate(found, ledger)
        kept = self._kept
        if kept is None or not (rows := int((kept.origins >= 0).sum())):
            return result
        assert self._renderer, "kept rows were found in it"
        backfill = survey_of_rows(self._renderer, lambda ids: kept.rows_of(ids)[1], found)
        # A retry asks them, which uses no cascade and no trial of packs.
        result.backfill = (
            self._asking.estimate(backfill, ledger)
            if self._job.split
            else estimate(self._job, backfill, ledger)
        )
        result.not_due |= {"answered": result.not_due["answered"] - rows, "kept": rows}
        return result

    def describe(self, parts: Sequence[tuple[Summary, np.ndarray]], index: Index) -> None:
        self._asking.describe(parts, index)
        if self._kept:
            describe_kept(self._kept, self._asking, parts, index, self._published.ledger)

    def _settings(self, id_spec: IdSpec, ledger: Ledger) -> RunSettings:
        return RunSettings(id_spec=id_spec, stored_job=self._job.public(), code=ledger.code)
