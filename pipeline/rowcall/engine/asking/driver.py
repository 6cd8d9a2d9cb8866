"""The one driver of a row: for live runs, batches, packs and single calls.

It replays the steps that the row already has, and only then sends. Each new step is in the journal
before the next request leaves and before any of the user's code sees it.
"""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Protocol, cast

import orjson

from rowcall.askers import AnswerDetails, Asker, Deferred, RowContext
from rowcall.engine.asking.recorder import Recorder, RowCost
from rowcall.engine.asking.steps import Step, decode_step, encode_step
from rowcall.engine.attachments import load
from rowcall.engine.row import FileRef, Row
from rowcall.errors import Failure, Kind
from rowcall.flow import Stopped
from rowcall.providers import Attachment, Message, Model, Reply, Request, Usage, says_too_long
from rowcall.storage import Status

Load = Callable[[Sequence[FileRef]], Awaitable[Sequence[Attachment]]]


class ModelRoute(NamedTuple):
    """One of a job's models, with the way in which it is asked."""

    name: str  # of its steps; it changes with anything that would change them
    model: Model
    asker: Asker
    runs_code: bool  # whether a tool, a validator or a hook sees its replies

    @property
    def shared_step(self) -> str:
        """The name of a row's part of a reply that it shares with other rows."""
        return f"{self.name}/shared/0"

    def opening(self, row: Row, files: Sequence[Attachment]) -> Request:
        """The row's first request to this model."""
        return self.asker.opening(row.prompt, files, RowContext.decode(row.context))


class Sender(Protocol):
    """Takes one row's requests to its models."""

    async def send(self, route: int, step: str, request: Request) -> Reply:
        """Raises Failure if there will be no reply, or Stopped if there is none for now."""

    def take_cost(self) -> tuple[int, Usage | None]:
        """The attempts since the last call, and any usage beside that of their replies."""

    @property
    def troubled(self) -> bool:
        """Whether a request has failed and would have been tried again."""


@dataclass(slots=True)
class Arrival:
    """The outcome of a request that was made for the row elsewhere, as in a pack or a batch."""

    step: str | None  # None if the request is to be made again
    outcome: Reply | Failure
    attempts: int = 1
    elapsed_s: float = 0.0


@dataclass(slots=True)
class Outcome:
    """How a row stands when the driver has gone as far as it can."""

    status: Status
    details: AnswerDetails
    answer: str | None = None  # as JSON; None for free text
    failure: Failure | None = None
    steps: Sequence[str] = ()  # of a pending row, to go on from

    @property
    def too_large(self) -> bool:
        """Whether the row failed for its size, which smaller parts would mend.

        A reply that is cut off before its first word has more likely used its tokens to think.
        """
        if (failure := self.failure) is None:
            return False
        if failure.kind is Kind.REJECTED:
            return says_too_long(failure.status, str(failure))
        reply = self.details.reply
        return failure.kind is Kind.TRUNCATED and bool(reply and reply.text)


async def answer_row(
    row: Row,
    routes: Sequence[ModelRoute],
    sender: Sender,
    recorder: Recorder,
    arrivals: Sequence[Arrival] = (),
    load_files: Load = load,
    opening: Request | None = None,
) -> Outcome:
    """Ask each model in turn until one answers, and record all that happens.

    `opening` is the row's first request to the first model, if the caller has already made it.
    """
    log = _RowLog(row, sender, recorder)
    try:
        for arrival in arrivals:
            await log.add(arrival, at_once=routes[0].runs_code)
        files = await load_files(row.files) if row.files else ()
        answer = await _ask_in_turn(row, routes, log, files, opening)
    except Failure as failure:
        await log.conclude("failed", failure=failure)
        return Outcome("failed", log.details, failure=failure)
    except Stopped:
        await log.suspend()
        return Outcome("pending", log.details, steps=log.encoded_steps())
    await log.conclude("ok", answer=answer)
    return Outcome("ok", log.details, answer)


async def _ask_in_turn(
    row: Row,
    routes: Sequence[ModelRoute],
    log: _RowLog,
    files: Sequence[Attachment],
    opening: Request | None,
) -> str | None:
    cells = orjson.loads(row.cells) if row.cells else {}
    number, route = 0, routes[0]
    opening = opening or route.opening(row, files)
    if log.steps and route.shared_step in log.steps:
        with suppress(Failure, Deferred):  # no row fails for what its pack did
            replay = _Dialogue(log, None, route, "/shared")
            return await route.asker.converse(opening, replay, log.details, cells)
        log.details = AnswerDetails()
    while True:
        try:
            dialogue = _Dialogue(log, number, route)
            return await route.asker.converse(opening, dialogue, log.details, cells)
        except Failure:
            if number == len(routes) - 1:
                raise
        await log.give_up_model(route)
        number += 1
        route, log.details = routes[number], AnswerDetails()
        opening = route.opening(row, files)


class _Dialogue:
    """A `Dialogue` over a row's steps. With no `number` for its route, it can only replay."""

    __slots__ = ("_branch", "_log", "_number", "_requests", "_route", "_step", "replayed")

    def __init__(
        self, log: _RowLog, number: int | None, route: ModelRoute, branch: str = ""
    ) -> None:
        self._log, self._number, self._route, self._branch = log, number, route, branch
        self._requests, self._step, self.replayed = 0, "", False

    async def send(self, request: Request) -> Reply:
        log, step = self._log, f"{self._route.name}{self._branch}/{self._requests}"
        self._requests, self._step, self.replayed = self._requests + 1, step, step in log.steps
        if not self.replayed:
            if self._number is None:
                raise Deferred
            await log.send(self._number, step, request, at_once=self._route.runs_code)
        outcome = log.steps[step]
        if isinstance(outcome, Failure):
            raise outcome
        return cast(Reply, outcome)

    async def run_tool(self, number: int, run: Callable[[], Awaitable[Message]]) -> Message:
        step = f"{self._step}/tool{number}"
        if step not in self._log.steps:
            await self._log.add_tool_result(step, await run())
        return cast(Message, self._log.steps[step])

    def branch(self, name: str) -> _Dialogue:
        return _Dialogue(self._log, self._number, self._route, f"{self._branch}/{name}")


class _RowLog:
    """A row's steps, and the records that are made of them.

    The latest step waits for what follows it, so that a row of one request has one record.
    """

    __slots__ = (
        "_newest", "_recorder", "_row", "_sender", "_since", "_unrecorded", "details", "steps",
    )  # fmt: skip

    def __init__(self, row: Row, sender: Sender, recorder: Recorder) -> None:
        self._row, self._sender, self._recorder = row, sender, recorder
        self.steps: dict[str, Step] = dict(map(decode_step, row.steps)) if row.steps else {}
        self.details = AnswerDetails()
        self._unrecorded: Arrival | None = None
        self._since = time.monotonic()
        self._newest = ""  # the name of the latest step that was not replayed

    async def send(self, route: int, step: str, request: Request, *, at_once: bool) -> None:
        if self._unrecorded:
            await self._record_step()
        outcome: Reply | Failure
        try:
            outcome = await self._sender.send(route, step, request)
        except Failure as failure:
            outcome = failure
        await self.add(Arrival(step, outcome, attempts=0), at_once=at_once)

    async def add(self, arrival: Arrival, *, at_once: bool) -> None:
        if self._unrecorded:
            await self._record_step()
        if arrival.step:
            self.steps[arrival.step] = arrival.outcome
        self._unrecorded, self._newest = arrival, arrival.step or ""
        if at_once and isinstance(arrival.outcome, Reply):
            await self._record_step()

    async def add_tool_result(self, step: str, result: Message) -> None:
        self.steps[step] = result
        encoded = encode_step(step, result)
        await self._recorder.record(self._row, "pending", RowCost(), AnswerDetails(), step=encoded)

    async def give_up_model(self, route: ModelRoute) -> None:
        """Keep the details of a conversation that failed, unless it was only replayed."""
        if self._newest.startswith(route.name):
            await self._record_step(self.details)

    async def suspend(self) -> None:
        if self._unrecorded:
            await self._record_step()
        cost = self._take_cost()
        if cost.attempts or cost.usage.input_tokens or self._sender.troubled:
            trouble = Failure(Kind.SERVER, "") if self._sender.troubled else None
            await self._recorder.record(
                self._row, "pending", cost, AnswerDetails(), failure=trouble
            )

    async def conclude(
        self, status: Status, answer: str | None = None, failure: Failure | None = None
    ) -> None:
        if self._unrecorded and isinstance(self._unrecorded.outcome, Reply):
            self.details.reply = self.details.reply or self._unrecorded.outcome
        cost = self._take_cost()
        await self._recorder.record(
            self._row, status, cost, self.details, answer=answer, failure=failure
        )

    def encoded_steps(self) -> list[str]:
        return [encode_step(name, step) for name, step in self.steps.items()]

    async def _record_step(self, details: AnswerDetails | None = None) -> None:
        arrival = self._unrecorded
        name, outcome = (arrival.step, arrival.outcome) if arrival else (None, None)
        failure = outcome if isinstance(outcome, Failure) else None
        if details is None:
            details = AnswerDetails(outcome if isinstance(outcome, Reply) else None)
        # A later run should try again what failed only for the moment.
        step = None
        if name and outcome and not (failure and failure.kind.transient):
            step = encode_step(name, outcome)
        cost = self._take_cost()
        await self._recorder.record(self._row, "pending", cost, details, failure=failure, step=step)

    def _take_cost(self) -> RowCost:
        now, arrival, self._unrecorded = time.monotonic(), self._unrecorded, None
        elapsed_s, self._since = now - self._since, now
        attempts, usage = self._sender.take_cost()
        if arrival is None:
            return RowCost(elapsed_s, attempts, usage or Usage())
        own = arrival.outcome.usage if isinstance(arrival.outcome, Reply) else Usage()
        if usage:
            usage.add(own)
        return RowCost(elapsed_s + arrival.elapsed_s, attempts + arrival.attempts, usage or own)
