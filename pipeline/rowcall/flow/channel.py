"""The asyncio face of flow control: rows wait here, and the decisions are made elsewhere."""

from __future__ import annotations

import asyncio
import math
import sys
from collections import deque
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from rowcall.errors import Failure, Kind, Paused, Throttled
from rowcall.flow.dispatch import Dispatcher, Found, Wait
from rowcall.flow.health import FailureGuard, Spell
from rowcall.flow.limits import Limits
from rowcall.flow.replica import Flight, Replica
from rowcall.flow.retry import PROMPT_REFUSALS, RetryPolicy
from rowcall.providers.exchange import Endpoint, Reply, Request

MOST_SLOTS = 20_000
SPARE_FILES = 128  # for the input, the journal and the ledger
MOST_HELD = 1024  # rows awaiting another try, beyond which no fresh row is admitted
YIELD_EVERY = 64
THROTTLED_S = 10.0


class Stopped(Exception):
    """The channel no longer admits requests. The row stays pending."""


class Waiter(NamedTuple):
    ticket: Ticket
    request: Request
    turn: asyncio.Future[None]


class Channel:
    """All traffic of one job to one model, in one process. Several endpoints are replicas."""

    def __init__(
        self, endpoints: Sequence[Endpoint], limits: Limits, *, random: Random | None = None
    ) -> None:
        self.paused: Paused | None = None
        self._dispatcher = Dispatcher(endpoints, limits, _most_sockets())
        self._retries = RetryPolicy(random or Random())
        self._guard = FailureGuard(limits.failures)
        self._fresh: deque[Waiter] = deque()
        self._again: deque[Waiter] = deque()
        self._sleepers: dict[asyncio.Future[None], asyncio.TimerHandle] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._stopped = False
        self._admitted = 0
        self._throttled_at = -math.inf
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def in_flight(self) -> int:
        return self._dispatcher.in_flight

    @property
    def waiting_for(self) -> Wait | None:
        if all(replica.health.down for replica in self._dispatcher.replicas):
            return "outage"
        return self._dispatcher.waiting_for if self._fresh or self._again else None

    @property
    def throttled(self) -> bool:
        """Whether the provider has sent a 429 lately, or nothing else since its last."""
        refusing = any(replica.refusing for replica in self._dispatcher.replicas)
        return refusing or self._now() < self._throttled_at + THROTTLED_S

    @property
    def found(self) -> Found:
        return self._dispatcher.found

    async def admit(self, request: Request, *, failed_before: bool = False) -> Ticket:
        """Wait until a fresh row may be sent, and return holding its slot. Raises `Stopped`."""
        if self._loop is None:
            self._loop = asyncio.get_running_loop()
        self._admitted += 1
        if not self._admitted % YIELD_EVERY:
            await asyncio.sleep(0)
        ticket = Ticket(self, failed_before)
        busy = self._stopped or self._fresh or self._again or self._crowded()
        if busy or self._offer(ticket, request):
            await self._queue(self._fresh, ticket, request)
        return ticket

    def stop(self, cause: Paused | None = None) -> None:
        """Let no new request leave. Those in flight finish, and their replies are returned."""
        self.paused = self.paused or cause
        self._stopped = True
        for alarm in (*self._sleepers.values(), self._timer):
            if alarm is not None:
                alarm.cancel()
        for turn in (*self._sleepers, *(waiter.turn for waiter in self._fresh + self._again)):
            _wake(turn)
        self._fresh.clear()
        self._again.clear()

    def share(self, fraction: float, slots: int | None, pooled: Found | None = None) -> None:
        """Use only `fraction` of each known rate limit, and at most `slots` requests in flight.

        `pooled` is the sum of `found` over all who share the provider, this channel included.
        With it, limits that are found by trial are split by `fraction` too.
        """
        self._dispatcher.share(self._now(), fraction, slots, pooled)
        self._pump()

    async def close(self) -> None:
        self.stop()
        for replica in self._dispatcher.replicas:
            await replica.endpoint.close()

    def _now(self) -> float:
        return 0.0 if self._loop is None else self._loop.time()

    def _crowded(self) -> bool:
        held = len(self._sleepers) + len(self._again)
        return held >= MOST_HELD and held >= self.in_flight

    def _offer(self, ticket: Ticket, request: Request) -> float:
        """Give the ticket its turn and return 0, or return the seconds until it may come."""
        turn = self._dispatcher.launch(self._now(), request, not ticket.troubled, ticket._failed_on)
        if isinstance(turn, float):
            return turn
        ticket._turn, ticket._used = turn, False
        return 0.0

    async def _queue(self, queue: deque[Waiter], ticket: Ticket, request: Request) -> None:
        try:
            if not self._stopped:
                waiter = Waiter(ticket, request, asyncio.get_running_loop().create_future())
                queue.append(waiter)
                ticket._vacate()
                self._pump()
                await waiter.turn
            if self._stopped:
                raise Stopped
        except BaseException:
            ticket.release()
            raise

    def _pump(self) -> None:
        """Give turns until the next in line must wait."""
        while self._fresh or self._again:
            fresh = self._fresh and not self._crowded()
            prefer_fresh = fresh and (not self._again or self._in_doubt(self._again[0].ticket))
            if not (queue := self._fresh if prefer_fresh else self._again):
                return
            ticket, request, turn = queue[0]
            if not turn.done() and (wait_s := self._offer(ticket, request)):
                self._pump_in(min(wait_s, self._dispatcher.patience_s(self._now())))
                return
            queue.popleft()
            _wake(turn)

    def _in_doubt(self, ticket: Ticket) -> bool:
        """Whether the server may be at fault, which only rows that have not failed can show."""
        if ticket._failed_on and len(ticket._failures) > 1:
            _, spell = ticket._failures[-2]
            if spell is ticket._failed_on.health.spell and len(self._dispatcher.replicas) == 1:
                return True
        return self._dispatcher.suspect

    def _pump_in(self, wait_s: float) -> None:
        if wait_s == math.inf:
            return
        wait_s = max(wait_s, 0.001)  # uvloop's clock has no finer step
        if (at := self._now() + wait_s) < self._timer_at - 0.001:
            if self._timer is not None:
                self._timer.cancel()
            self._timer_at = at
            self._timer = asyncio.get_running_loop().call_later(wait_s, self._on_timer)

    def _on_timer(self) -> None:
        self._timer_at = math.inf
        self._pause_if_due()
        self._pump()

    def _pause_if_due(self) -> None:
        if not self._stopped and (cause := self._dispatcher.reason_to_pause(self._now())):
            self.stop(cause)

    async def _sleep(self, wait_s: float) -> None:
        if self._stopped:
            return
        loop = asyncio.get_running_loop()
        alarm = loop.create_future()
        self._sleepers[alarm] = loop.call_later(wait_s, _wake, alarm)
        try:
            await alarm
        finally:
            self._sleepers.pop(alarm).cancel()


class Ticket:
    """One row's passage through a channel."""

    __slots__ = (
        "_channel", "_failed_before", "_failed_on", "_failures", "_finals", "_turn", "_used",
        "troubled",
    )  # fmt: skip

    def __init__(self, channel: Channel, failed_before: bool) -> None:
        self.troubled = False  # whether the row has had a transient failure
        self._channel = channel
        self._failed_before = failed_before
        self._turn: Flight | Failure | None = None
        self._used = False
        self._finals = 0
        self._failures: tuple[tuple[Kind, Spell], ...] = ()
        self._failed_on: Replica | None = None

    @property
    def attempts(self) -> int:
        """Requests for this row, 429s and outages aside."""
        return self._finals + len(self._counted(0)) if self._failures else self._finals

    async def send(self, request: Request) -> Reply:
        """Get a reply, with retries. Raises `Failure` when there will be none, or `Stopped`.

        The slot is still held afterwards, so that the outcome can be saved before it is reused.
        """
        channel, earlier, refusals = self._channel, len(self._failures), 0
        while True:
            if self._used or self._turn is None or channel._stopped:
                await channel._queue(channel._again, self, request)
            flight, self._used = self._turn, True
            if isinstance(flight, Failure):
                raise flight
            assert flight is not None
            outcome = await self._exchange(flight, request, refusals)
            if isinstance(outcome, Reply):
                channel._retries.answered(after_failure=self.troubled)
                return outcome
            if isinstance(outcome, Throttled):
                refusals += 1
                wait_s = channel._retries.after_refusal_s(refusals)
            else:
                wait_s = self._backoff_s(outcome, earlier)
            channel._pause_if_due()
            if wait_s:
                self.release()
                await channel._sleep(wait_s)

    def release(self) -> None:
        """Give the slot back, if it is held."""
        if self._turn is not None:
            self._vacate()
            self._channel._pump()

    def finish(self, *, failed: bool) -> None:
        """Note that the row is final, and give its slot back."""
        if not self._failed_before and (cause := self._channel._guard.note(failed)):
            self._channel.stop(cause)
        self.release()

    def _vacate(self) -> None:
        if isinstance(self._turn, Flight):
            self._channel._dispatcher.release(self._turn)
        self._turn = None

    async def _exchange(self, flight: Flight, request: Request, refusals: int) -> Reply | Failure:
        """Make one request, and let the controllers learn from it."""
        channel, replica = self._channel, flight.replica
        try:
            exchange = await replica.endpoint.send(request)
        except Paused as cause:
            channel.stop(cause)
            self.release()
            raise Stopped from cause
        now, outcome = channel._now(), exchange.outcome
        channel._dispatcher.settle(flight, outcome)
        news = bool(exchange.quota) and replica.read_headers(now, flight, exchange)
        if isinstance(outcome, Reply) or not outcome.kind.transient:
            self._finals += 1
            replica.answered(now, flight, outcome)
        elif isinstance(outcome, Throttled):
            channel._throttled_at = now
            replica.refused(now, flight, outcome, evidence=not news and refusals <= PROMPT_REFUSALS)
        else:
            spell = replica.failed(
                now, flight, outcome, first=not self.troubled, failed_before=self._failed_before
            )
            self._failures += ((outcome.kind, spell),)
            self._failed_on, self.troubled = replica, True
        return outcome

    def _backoff_s(self, failure: Failure, earlier: int) -> float:
        """The wait before the next try. Raises the failure when there is to be none."""
        if not failure.kind.transient:
            raise failure
        if self._failures[-1][1].outage:
            return 0.0  # held in the queue until the outage ends
        wait_s = self._channel._retries.after_failure_s(self._counted(earlier))
        if wait_s is None:
            raise failure
        return max(wait_s, min(failure.retry_after_s or 0.0, 60.0))

    def _counted(self, start: int) -> list[Kind]:
        return [kind for kind, spell in self._failures[start:] if not spell.outage]


def _wake(turn: asyncio.Future[None]) -> None:
    if not turn.done():
        turn.set_result(None)


def _most_sockets() -> int:
    """What the open-file limit leaves for connections."""
    if sys.platform == "win32":
        return MOST_SLOTS
    import resource

    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if files == resource.RLIM_INFINITY:
        return MOST_SLOTS
    return min(max(files - SPARE_FILES, files // 2), MOST_SLOTS)
