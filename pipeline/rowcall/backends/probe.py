"""The backend of `plan --probe`, which sends the first row that it is given and no other."""

from __future__ import annotations

from collections.abc import AsyncIterable, Iterator, Sequence
from contextlib import AsyncExitStack

from rowcall.askers import AnswerDetails
from rowcall.backends.local import LocalBackend
from rowcall.engine.asking.recorder import AskSpec, RowCost
from rowcall.engine.asking.routes import Routes
from rowcall.engine.backend import refuse_code
from rowcall.engine.context import RunContext
from rowcall.engine.probing.asking import ModelProbe, ProbeRecorder
from rowcall.engine.probing.batches import batch_refusal
from rowcall.engine.probing.result import Check, Probe
from rowcall.engine.row import Row
from rowcall.flow import Stopped
from rowcall.flow.diagnosis import MINIMAL_PROMPT
from rowcall.job import Job
from rowcall.providers import Model, Request
from rowcall.storage import FileJournal, unwritable


class ProbeBackend(LocalBackend):
    """Asks the job's own model about one row, and sends its other models a test request each.

    So a fallback neither hides a refusal nor goes untried.
    """

    def __init__(self, job: Job, drafting: Sequence[Job], *, allow_code: bool) -> None:
        """`drafting` has the job as its cascade's cheaper model is asked it, if there is one."""
        super().__init__(allow_code=allow_code)
        self._job, self._drafting = job, drafting
        self.checks: list[Check] = []
        self._notes: list[str] = []

    def result(self, *, has_workers: bool) -> Probe:
        """What the probe has found, and what it could not show."""
        if not self.checks:
            return Probe(outcome="nothing_due")
        notes = list(self._notes)
        if self._job.mode == "batch":
            notes.append(
                "This was a live request, at the live price. A deployment that is only for "
                "batches refuses one, and may still serve a run."
            )
        elif has_workers:
            notes.append("This machine sent it. Workers have their own credentials and network.")
        refused = any(check.refusal for check in self.checks)
        return Probe(outcome="refused" if refused else "answered", checks=self.checks, notes=notes)

    def check_access(self, job: Job) -> None:
        """Check only the job's code. A missing key is no error here, but its model's finding."""
        if not self._allow_code:
            refuse_code(job)
        job.load_code()

    async def run(
        self, spec: AskSpec, chunks: AsyncIterable[list[Row]], context: RunContext
    ) -> None:
        """Probe with one row, and then raise Stopped, so that no strategy goes on to others."""
        async for rows in chunks:
            due = (row for row in rows if not row.stored)
            # A row that has failed before may fail for reasons of its own.
            if row := min(due, key=lambda row: row.failed_before, default=None):
                await self.probe(spec, row, context)
                raise Stopped

    async def probe(self, spec: AskSpec, row: Row | None, context: RunContext) -> None:
        """Try every model. With no `row`, the job's own gets a test request too."""
        ledger, routes = context.ledger, Routes(spec)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(routes.close)
            journal = FileJournal(ledger, lambda error: context.stop.set(unwritable(ledger, error)))
            recorder = ProbeRecorder(
                spec, await stack.enter_async_context(journal.writing()), self.tally
            )
            for setting, model, request in self._targets(routes):
                if self.checks and model.vendor.embedded:
                    self._notes.append(f"The embedded model in `{setting}` was not loaded.")
                    continue
                probe = ModelProbe(setting, model, context)
                if probe.has_credentials():
                    if row and not self.checks:
                        await probe.ask_row(row, routes.all[0], recorder)
                    else:
                        await probe.ask_test(request)
                self.checks.append(probe.check)
                if row and probe.unrecorded.input_tokens:  # it goes on the row's bill, as in a run
                    cost = RowCost(usage=probe.unrecorded)
                    await recorder.record(row, "pending", cost, AnswerDetails())
        own = self.checks[0]
        if row and row.divisible and own.row is not None:
            self._notes.append("Only one part of the row was sent.")
        if self._job.mode == "batch" and not (own.refusal or context.stop):
            own.refusal = await batch_refusal(self._job.model)

    def _targets(self, routes: Routes) -> Iterator[tuple[str, Model, Request]]:
        """Each model at each of its addresses, with its setting and its test request."""
        named = list(zip(self._job.models, routes.all, strict=True))
        named += [("cascade.model", Routes(AskSpec(job, "")).all[0]) for job in self._drafting]
        models = [(name, route.model, route.asker.opening(MINIMAL_PROMPT)) for name, route in named]
        if (cascade := self._job.cascade) and cascade.text:
            embedder = cascade.cheap_model.replace(api="embeddings")
            models.append(("cascade.embeddings", embedder, Request(texts=[MINIMAL_PROMPT])))
        for setting, model, request in models:
            replicas = [model.replace(base_url=url) for url in model.urls[1:]]
            first = model.replace(base_url=model.urls[0]) if replicas else model
            yield from ((setting, each, request) for each in (first, *replicas))
