"""What a run's strategy and its backends share."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import compress

import numpy as np

from rowcall.engine.asking.recorder import AskSpec
from rowcall.engine.backend import Backend
from rowcall.engine.budget import BudgetLedger
from rowcall.engine.cutoff import Cutoff
from rowcall.engine.examples.picker import ExamplePicker
from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.progress import Tally
from rowcall.engine.row import Row
from rowcall.errors import Paused, ReasonCode, RowcallError
from rowcall.flow import Stopped
from rowcall.job import Job, settings_hash
from rowcall.storage import ID, MAIN, CodeDigest, ids_from_hex, locate
from rowcall.storage.steps import StepIndex


class StopSignal:
    """Tells a backend to finish the requests in flight and send no more. It is true once set."""

    def __init__(self) -> None:
        self.interrupted = False
        self.paused: Paused | None = None
        self._listeners: list[Callable[[Paused | None], None]] = []

    def __bool__(self) -> bool:
        return self.interrupted or self.paused is not None

    def set(self, cause: Paused | None = None) -> None:
        """Stop the run: pause it for `cause`, or with no cause, interrupt it."""
        self.paused = self.paused or cause
        self.interrupted = self.interrupted or cause is None
        for listener in self._listeners:
            listener(cause)

    @contextmanager
    def listening(self, listener: Callable[[Paused | None], None]) -> Iterator[None]:
        """Call `listener` when the signal is set, or at once if it already is."""
        self._listeners.append(listener)
        try:
            if self:
                listener(self.paused)
            yield
        finally:
            self._listeners.remove(listener)


class RunContext:
    """A run's ledger, budget and stop signal, and the one way to have rows asked."""

    def __init__(self, job: Job, published: PublishedFiles, backends: Sequence[Backend]) -> None:
        """Make the context of a run that sends through the first of `backends`."""
        self.job, self.ledger, self.variant = job, published.ledger, published.variant
        self.backends, self.stop, self.cutoff = backends, StopSignal(), Cutoff()
        self.number = 0  # of this run, among all that have used the output
        self.budget: BudgetLedger | None = None
        self.examples: ExamplePicker | None = None  # if each row is shown its nearest
        self.done = Tally()  # by the calls that have ended, and by the strategy itself
        self.calls = 0  # to `ask`, that have ended
        self.doing = ""  # as last announced
        self._counts_rows, self._noun = True, ""
        self._sending = False

    @property
    def tally(self) -> Tally:
        """The run's work so far, with that of any call to `ask` that is under way."""
        total = Tally()
        total.add(self.done)
        if self._sending:
            total.add(self._counted(self.backends[0].tally))
        return total

    @property
    def activity(self) -> str:
        """What the run and its backends are doing, for the progress line."""
        parts = [
            self.doing,
            self._asked_so_far(),
            *(backend.activity for backend in self.backends),
        ]
        return ", ".join(filter(None, parts))

    def announce(self, doing: str) -> None:
        """Show what the run does next. Raises Stopped if it has been told to stop."""
        if self.stop:
            raise Stopped
        self.doing = doing

    async def ask(
        self, job: Job, chunks: Iterable[list[Row]], *, counts_rows: bool = True, noun: str = ""
    ) -> Tally:
        """Send rows with the settings of `job`, and return this call's tally once all are final.

        Each answer is stored under its `Row.id`. `chunks` is read in a thread. With
        `counts_rows=False`, the cost counts in the run's totals but the rows do not; the progress
        line then counts them under `noun`, if given. Raises Paused or Stopped if rows are left.
        """
        if self.stop:
            raise Stopped
        backend, spec = self.backends[0], await asyncio.to_thread(self.spec_of, job)
        if self.examples:
            chunks = self.examples.added_to(chunks, self.announce)
        feed = await asyncio.to_thread(_RowFeed, self, iter(chunks))
        self._sending, self._counts_rows, self._noun = True, counts_rows, noun
        try:
            await backend.run(spec, feed.chunks(), self)
        finally:
            feed.close()
            self._sending, self.calls = False, self.calls + 1
            self.done.add(self._counted(backend.tally))
        if self.stop:
            raise Stopped
        if paused := feed.reason_to_pause():
            raise paused
        return backend.tally

    def _asked_so_far(self) -> str:
        if not (self._sending and self._noun):
            return ""
        return f"{self.backends[0].tally.ok:,} {self._noun} answered"

    def _counted(self, tally: Tally) -> Tally:
        return tally if self._counts_rows else Tally(usage=tally.usage)

    def spec_of(self, job: Job) -> AskSpec:
        """Store the job's settings under their hash, and return the spec to ask it by."""
        asking, code = job.asking(), self.ledger.code
        self.ledger.paths.settings(settings_hash(asking)).write_json(asking)
        # A retry may use other code than the job's own, which must not pass for it.
        tools = code.tools if job.tools == self.job.tools else None
        validators = code.validators if job.validators == self.job.validators else None
        return AskSpec(job, settings_hash(asking), CodeDigest(tools, validators))


class _RowFeed:
    """Feeds rows to a backend, each with its stored steps.

    It leaves out rows that are in another variant's outstanding work, such as an open batch.
    """

    def __init__(self, context: RunContext, chunks: Iterator[list[Row]]) -> None:
        ledger, self._chunks = context.ledger, chunks
        self._steps = StepIndex(
            ledger.read(("id", "step"), rows=1024, segments=ledger.paths.steps.files())
        )
        self._holders: list[str] = []
        held = [np.empty(0, ID)]
        for work in filter(None, (backend.outstanding(ledger) for backend in context.backends)):
            for variant in sorted(work.held_by.keys() - {context.variant}):
                owner = "the main job" if variant == MAIN else f"`{variant}`"
                self._holders.append(f"{work.noun} of {owner}")
                held.append(work.held_by[variant]())
        self._held, self._withheld = np.sort(np.concatenate(held)), 0
        self._stop = context.stop
        self._broken: Paused | None = None
        # Always the same thread, since each that reads a chunk keeps memory for the next.
        self._reader = ThreadPoolExecutor(1, "rowcall-feed")

    async def chunks(self) -> AsyncIterator[list[Row]]:
        while not self._stop:
            try:
                rows = await self._next_unless_interrupted()
            except RowcallError as error:  # raising it would cancel the requests in flight
                self._broken = Paused.because_of(error, str(error))
                return
            except Exception as error:
                self._broken = Paused(f"Cannot read the input: {error!r}", ReasonCode.BAD_INPUT)
                return
            if rows is None:
                return
            if rows:
                yield rows

    def close(self) -> None:
        self._reader.shutdown(wait=False)

    def reason_to_pause(self) -> Paused | None:
        if self._broken or not self._withheld:
            return self._broken
        return Paused(
            f"{self._withheld:,} of these rows are in {' or '.join(self._holders)}, and are not "
            "bought twice. Run that again to collect them, or stop them with `rowcall cancel`.",
            ReasonCode.HELD,
            retryable=False,
        )

    async def _next_unless_interrupted(self) -> list[Row] | None:
        """Read the next chunk, which may take long. Returns None at the end, or on an interrupt."""
        reading = asyncio.get_running_loop().run_in_executor(self._reader, self._next)

        def give_up(pause: Paused | None) -> None:
            if pause is None:
                reading.cancel()

        with self._stop.listening(give_up):
            try:
                await asyncio.wait([reading])
            finally:
                reading.cancel()
        return None if reading.cancelled() else reading.result()

    def _next(self) -> list[Row] | None:
        rows = next(self._chunks, None)
        if rows and len(self._held):
            _, held = locate(ids_from_hex(row.id for row in rows), self._held)
            self._withheld += int(held.sum())
            rows = list(compress(rows, ~held))
        if rows and self._steps:
            steps = self._steps.of(ids_from_hex(row.id for row in rows))
            rows = [row._replace(steps=own) for row, own in zip(rows, steps, strict=True)]
        return rows
