"""One row's requests: sending, retrying, and telling the controllers what came back."""

from __future__ import annotations

from rowcall.errors import Failure, Kind, Paused, Throttled
from rowcall.flow.health import FailureGuard, Spell
from rowcall.flow.line import Line, Place, Stopped
from rowcall.flow.replica import LONGEST_HOLD_S, Flight
from rowcall.flow.retry import PROMPT_REFUSALS, RetryPolicy
from rowcall.providers.exchange import Reply, Request


class Ticket:
    """One row's passage through a channel."""

    __slots__ = (
        "_failed_before", "_failures", "_finals", "_guard", "_line", "_place", "_retries", "_used",
    )  # fmt: skip

    def __init__(
        self,
        line: Line,
        place: Place,
        retries: RetryPolicy,
        guard: FailureGuard,
        failed_before: bool,
    ) -> None:
        self._line, self._place = line, place
        self._retries, self._guard = retries, guard
        self._failed_before = failed_before
        self._used = False  # whether the turn given at admission has been taken
        self._finals = 0
        self._failures: tuple[tuple[Kind, Spell], ...] = ()

    @property
    def troubled(self) -> bool:
        """Whether the row has had a transient failure."""
        return bool(self._failures)

    @property
    def attempts(self) -> int:
        """Requests for this row, 429s and outages aside."""
        return self._finals + len(self._counted(0)) if self._failures else self._finals

    async def send(self, request: Request) -> Reply:
        """Get a reply, with retries. Raises `Failure` when there will be none, or `Stopped`.

        The slot is still held afterwards, so that the outcome can be saved before it is reused.
        """
        line, place, earlier, refusals = self._line, self._place, len(self._failures), 0
        while True:
            if self._used or place.turn is None or line.stopped:
                await line.wait(place, request, fresh=False)
            flight, self._used = place.turn, True
            if isinstance(flight, Failure):
                raise flight
            assert flight is not None
            outcome = await self._exchange(flight, request, refusals)
            if isinstance(outcome, Reply):
                self._retries.answered(after_failure=bool(self._failures))
                return outcome
            if isinstance(outcome, Throttled):
                refusals += 1
                wait_s = self._retries.after_refusal_s(refusals)
            else:
                wait_s = self._backoff_s(outcome, earlier)
            line.pause_if_due()
            if wait_s:
                self.release()
                await line.sleep(wait_s)

    def release(self) -> None:
        """Give the slot back, if it is held."""
        if self._place.turn is not None:
            self._line.release(self._place)

    def finish(self, *, failed: bool) -> None:
        """Note that the row is final, and give its slot back."""
        if not self._failed_before and (cause := self._guard.note(failed)):
            self._line.stop(cause)
        self.release()

    async def _exchange(self, flight: Flight, request: Request, refusals: int) -> Reply | Failure:
        """Make one request, and let the controllers learn from it."""
        line, replica = self._line, flight.replica
        try:
            exchange = await replica.endpoint.send(request)
        except Paused as cause:
            line.stop(cause)
            self.release()
            raise Stopped from cause
        except BaseException:  # cancelled, or stopped while it waited for budget
            self.release()
            raise
        now, outcome = line.now(), exchange.outcome
        line.dispatcher.settle(flight, outcome)
        news = bool(exchange.quota) and replica.read_headers(now, flight, exchange)
        if isinstance(outcome, Reply) or not outcome.kind.transient:
            self._finals += 1
            replica.answered(now, flight, outcome)
        elif isinstance(outcome, Throttled):
            replica.refused(now, flight, outcome, evidence=not news and refusals <= PROMPT_REFUSALS)
        else:
            spell = replica.failed(
                now, flight, outcome, first=not self._failures, failed_before=self._failed_before
            )
            self._place.failed_on = replica
            self._place.failed_twice_in = self._failures[-1][1] if self._failures else None
            self._failures += ((outcome.kind, spell),)
        return outcome

    def _backoff_s(self, failure: Failure, earlier: int) -> float:
        """The wait before the next try. Raises the failure when there is to be none."""
        if not failure.kind.transient:
            raise failure
        if self._failures[-1][1].outage:
            return 0.0  # held in the line until the outage ends
        wait_s = self._retries.after_failure_s(self._counted(earlier))
        if wait_s is None:
            raise failure
        return max(wait_s, min(failure.retry_after_s or 0.0, LONGEST_HOLD_S))

    def _counted(self, start: int) -> list[Kind]:
        return [kind for kind, spell in self._failures[start:] if not spell.outage]
