"""A row's conversation, one batch at a time.

The live path's own asker is given the replies so far, until it ends or wants one more.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import orjson

from rowcall.agents import Asker, Notes
from rowcall.engine.attachments import load, stand_in
from rowcall.engine.batch.orders import Entry
from rowcall.engine.passage import record_of
from rowcall.engine.row import Row
from rowcall.errors import Failure, Kind, Paused, Throttled
from rowcall.flow import Stopped
from rowcall.providers import Attachment, Reply, Request, Usage
from rowcall.providers.batch import Line
from rowcall.providers.wire import Wire
from rowcall.storage import Record, Status

TRIES = 4  # fewer than live, since each may take a day


class Step(NamedTuple):
    """What a line of results did for its row."""

    record: Record
    usage: Usage | None  # None if the line may have been billed, but does not say for what
    again: Entry | None  # the row as it goes into a later batch, unless it is finished
    paused: Paused | None = None


class _Wants(Stopped):
    def __init__(self, request: Request) -> None:
        self.request = request


def unsent(row: Row, settings: str, failure: Failure) -> Record:
    return record_of(row, "failed", settings, elapsed=0, attempts=0, usage=Usage(), failure=failure)


class Replayer:
    def __init__(self, asker: Asker, wire: Wire) -> None:
        self._asker, self._wire = asker, wire

    async def request(self, entry: Entry, settings: str) -> Request | Record:
        """The row's next request, or its last record if it needs none or cannot be sent."""
        row, notes, earlier = entry.row, Notes(), self._earlier(entry)
        try:
            files = await load(row.files) if row.files else ()
            # It ends here only if a validator has changed its mind, or `reasks` was lowered.
            answer = await self._converse(row, files, earlier, notes)
        except _Wants as wants:
            return wants.request
        except Failure as failure:
            return unsent(row, settings, failure)
        reply = next((each for each in reversed(earlier) if isinstance(each, Reply)), None)
        return record_of(
            row,
            "ok",
            settings,
            elapsed=0,
            attempts=0,
            usage=Usage(),
            reply=reply,
            notes=notes,
            answer=answer,
        )

    async def take(self, entry: Entry, line: Line, settings: str, elapsed: float) -> Step:
        row, notes = entry.row, Notes()
        outcome: Reply | Failure | Paused
        try:
            outcome = self._wire.decode(line.status, line.body)
        except Paused as paused:
            outcome = paused
        reply = outcome if isinstance(outcome, Reply) else None
        usage = reply.usage if reply else Usage()
        billed = None if line.status == 200 and not usage.input_tokens else usage

        def record(status: Status, answer: str | None, failure: Failure | None) -> Record:
            return record_of(
                row,
                status,
                settings,
                elapsed=elapsed,
                attempts=int(not isinstance(outcome, Throttled | Paused)),
                usage=usage,
                reply=reply,
                notes=notes,
                answer=answer,
                failure=failure,
            )

        if isinstance(outcome, Paused):
            return Step(record("pending", None, None), billed, entry, outcome)
        if isinstance(outcome, Failure) and outcome.kind.transient and entry.troubles + 1 < TRIES:
            again = entry._replace(troubles=entry.troubles + 1)
            return Step(record("pending", None, outcome), billed, again)
        # The attachments have been seen, and their files may be gone by now.
        files = [stand_in(file) for file in row.files]
        try:
            answer = await self._converse(row, files, [*self._earlier(entry), outcome], notes)
        except _Wants:
            # An error's body is not kept, since it may quote a secret.
            again = Entry(row, [*entry.replies, line.body if reply else None])
            return Step(record("pending", None, None), billed, again)
        except Failure as failure:
            return Step(record("failed", None, failure), billed, None)
        return Step(record("ok", answer, None), billed, None)

    def _earlier(self, entry: Entry) -> list[Reply | Failure]:
        return [
            self._wire.decode(200, body) if body else Failure(Kind.SERVER, "A request failed.")
            for body in entry.replies
        ]

    async def _converse(
        self,
        row: Row,
        files: Sequence[Attachment],
        outcomes: Sequence[Reply | Failure],
        notes: Notes,
    ) -> str | None:
        recorded = iter(outcomes)

        async def send(request: Request) -> Reply:
            outcome = next(recorded, None)
            if isinstance(outcome, Reply):
                return outcome
            raise outcome or _Wants(request)

        cells = orjson.loads(row.cells) if row.cells else {}
        return await self._asker.converse(
            self._asker.opening(row.prompt, files), send, notes, cells
        )
