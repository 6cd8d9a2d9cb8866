"""`split` as a strategy: parts are asked under ids of their own, and joined under the row's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from rowcall.engine.context import RunContext
from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.planning.estimate import Estimate, estimate
from rowcall.engine.planning.ids import RowRenderer
from rowcall.engine.planning.job_input import JobInput
from rowcall.engine.planning.plan import Plan, PlanChunk, unanswered
from rowcall.engine.planning.seen import Seen
from rowcall.engine.planning.survey import Survey
from rowcall.errors import JobError
from rowcall.job import Job
from rowcall.storage import ANSWERED, ID, NO_ID, Ledger
from rowcall.storage.parts import part_ids
from rowcall.storage.vector_file import is_text
from rowcall.strategies.plain import PlainStrategy
from rowcall.strategies.split.parts import PartStates, Splitter
from rowcall.strategies.split.rounds import Rounds


class SplitStrategy(PlainStrategy):
    """Asks the model about each part of each due row, and joins the parts' lists."""

    def __init__(self, job: Job, published: PublishedFiles) -> None:
        super().__init__(job)
        assert job.split, "only such a job has this strategy"
        self._column, self._ledger = job.split.column, published.ledger
        self._renderer: RowRenderer | None = None

    def check(self, job_input: JobInput) -> None:
        column, source = self._column, job_input.source
        kind = source.schema.field(column).type
        if not (is_text(kind) or kind == "null"):
            raise JobError(f"'{column}' holds {kind}. Name a column of text.", "split", "column")
        if column not in job_input.renderer.prompted:
            raise JobError(
                f"The prompt does not use '{column}', so every part would be asked the same "
                "thing. Put that column in the prompt, in double braces.",
                "split",
                "column",
            )

    def recall(self, renderer: RowRenderer, ledger: Ledger) -> None:
        self._renderer = renderer

    async def run(self, plan: Plan, context: RunContext) -> None:
        assert self._renderer, "`recall` comes first"
        await Rounds(self.job, self._renderer, context).run(plan)

    async def retry(self, plan: Plan, context: RunContext, asked: Job) -> None:
        assert self._renderer, "`recall` comes first"
        await Rounds(self.job, self._renderer, context, asked).run(plan)

    def stored_ids(self, ids: np.ndarray) -> Iterable[np.ndarray]:
        return [ids, part_ids(self._ledger, ids)]

    def needs_request(self, due: np.ndarray) -> np.ndarray:
        needs = np.zeros(len(due), bool)
        for parts in self._parts(np.flatnonzero(due), np.empty(0, ID)):
            needs[parts.rendered.indices[parts.due]] = True
        return needs

    def estimate(self, found: Survey, ledger: Ledger) -> Estimate:
        """Estimate the tokens and cost of the parts to send. The counts are still of rows."""
        surveyed = Survey(found.rows, found.edits)
        due = np.concatenate([np.empty(0, np.int64), *found.due_indices])
        # Answered documents are cut too, since their parts tell what the others will cost.
        for chunk in self._parts(due, found.measured_ids):
            surveyed.add(chunk, np.zeros(len(chunk.due), bool), chunk.states == ANSWERED)
        parts = estimate(self.job.for_parts(), surveyed, ledger)
        counts = {"to_send": found.due.total(), "due": found.due, "not_due": found.not_due}
        return parts.model_copy(update={"parts": parts.to_send, **counts})

    def _parts(self, due_indices: np.ndarray, other_ids: np.ndarray) -> Iterator[PlanChunk]:
        """The parts of the due rows and of some others, with those that a run would send."""
        assert self._renderer, "`recall` comes first"
        if not len(due_indices):
            return
        splitter = Splitter(self.job, self._renderer.source, self._ledger)
        known, seen = PartStates(self._ledger), Seen()
        for chunk in self._renderer.chunks():
            is_due = np.isin(chunk.indices, due_indices)
            wanted = is_due | np.isin(chunk.ids, other_ids)
            for _, parts, states, divided in splitter.chunks(chunk, wanted, known, None):
                due = np.isin(parts.indices, chunk.indices[is_due]) & ~divided
                due &= unanswered(parts.indices, states) & (parts.ids != NO_ID)
                due[due] = seen.count_and_add(parts.ids[due]) == 0
                yield PlanChunk(parts, states, due, 0, None)
