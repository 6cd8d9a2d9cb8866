"""One process's part of the budget."""

from __future__ import annotations

import asyncio
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from rowcall.flow import Stopped

_REPORTS_AHEAD = 8  # ask for this many reports' worth of spending, so that nobody waits
_TELLING_REPLIES = 32  # fewer say too little of what a request really costs


@dataclass(frozen=True, slots=True)
class BudgetReport:
    """What a share tells the ledger. Totals only grow, so one lost or read twice does no harm."""

    granted: int = 0  # in all, as far as the share has heard
    returned: int = 0  # in all
    asks: int = 0  # for this much more
    needs: int = 0  # at least this much, for the request that has waited longest
    idle: bool = True  # it can send nothing, and holds nothing that might still come back
    exposure: int = 0  # what it has spent in all, and will likely spend on its present requests
    headroom: int = 0  # how far that may grow before its next report is answered
    released: int = 0  # in all, of what was recorded against it and is no longer needed
    spent: int = 0  # in all, on requests that have ended


class Grant(NamedTuple):
    """The ledger's answer to a report. Both amounts are totals."""

    granted: int = 0  # what worst cases may be reserved from
    recorded: int = 0  # less what it has released, this counts as spent should the share die


@dataclass(slots=True)
class Earmark:
    """What a begun row will likely still spend, which new rows must leave to it."""

    give_back: Callable[[int], None]
    each: int
    requests: int

    def use(self) -> None:
        """Note that one of the row's requests has been paid for."""
        if self.requests > 1:  # the last part stays until the row ends, since it may need more
            self.requests -= 1
            self.give_back(self.each)

    def release(self) -> None:
        self.give_back(self.each * self.requests)
        self.requests = 0


class BudgetShare:
    """The money from which one process's requests reserve their worst case."""

    def __init__(self) -> None:
        self.short = asyncio.Event()  # set when something waits, so a report should go soon
        self._grant = Grant()
        self._returned = self._released = self._spent = self._spent_lately = 0
        self._reserved = self._in_flight = 0
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()
        self._earmarked = self._earmark_wanted = 0
        self._changed = asyncio.Event()
        self._replies, self._dearest = 0, 0.0  # the largest part of a reservation that was spent
        self._closed = False

    async def reserve(self, amount: int) -> None:
        """Hold a request's worst case. Raises Stopped once the share is closed."""
        if self._closed:
            raise Stopped
        if not self._waiting and self._affords(amount):
            self._take(amount)
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append((amount, turn))
        self.short.set()
        await turn

    def settle(self, reserved: int, spent: int) -> None:
        self._in_flight -= 1
        self._reserved -= reserved
        self._spent += spent
        self._spent_lately += spent
        self._serve()

    def note_reply(self, reserved: int, spent: int) -> None:
        self._replies += 1
        self._dearest = max(self._dearest, spent / max(reserved, 1))

    def likely(self, worst: int) -> int:
        """What requests with this worst case will cost, if each is as dear as the dearest yet."""
        if self._replies < _TELLING_REPLIES:
            return worst
        return math.ceil(worst * min(self._dearest, 1))

    async def earmark(self, each: int, requests: int) -> Earmark:
        """Wait until a new row of several requests would leave enough for those already begun."""
        amount = each * requests
        while self._earmarked and self._earmarked + amount > self._free + self._reserved:
            if self._closed:
                raise Stopped
            self._earmark_wanted = amount
            self._changed.clear()
            await self._changed.wait()
        self._earmarked, self._earmark_wanted = self._earmarked + amount, 0
        return Earmark(self._release_earmark, each, requests)

    def _release_earmark(self, amount: int) -> None:
        self._earmarked -= amount
        self._changed.set()

    def credit(self, grant: Grant) -> None:
        grew = grant.granted > self._grant.granted
        self._grant = Grant(*map(max, self._grant, grant))
        self._serve()
        if grew and self._waiting:  # the file must count what was granted before it is spent
            self.short.set()

    def report(self) -> BudgetReport:
        """Make the next report for the ledger, in which the share hands back what it can spare."""
        self.short.clear()
        needs = self._waiting[0][0] if self._waiting else 0
        waiting = sum(amount for amount, _ in self._waiting)
        growth = self._reserved // 2 + _REPORTS_AHEAD * self._spent_lately if self._in_flight else 0
        wanted = max(waiting + growth, self._earmarked + self._earmark_wanted - self._reserved)
        # A part of one request's need is no use here, and might complete another share's.
        spare = self._free if needs > self._free else self._free - 2 * wanted
        self._returned += max(spare, 0)
        # A request that waits for a grant cannot leave, so a crash should not forfeit its cost.
        under_way = self.likely(self._reserved + min(waiting, max(self._free, 0)))
        headroom, self._spent_lately = under_way + _REPORTS_AHEAD * self._spent_lately, 0
        exposure = self._spent + under_way
        self._released += max(0, self._recorded - exposure - headroom)
        return BudgetReport(
            self._grant.granted,
            self._returned,
            asks=max(0, wanted - self._free),
            needs=needs,
            idle=not self._in_flight and not 0 < needs <= self._free,
            exposure=exposure,
            headroom=headroom,
            released=self._released,
            spent=self._spent,
        )

    def close(self) -> None:
        self._closed = True
        self._changed.set()
        while self._waiting:
            if not (turn := self._waiting.popleft()[1]).done():
                turn.set_exception(Stopped())

    @property
    def _free(self) -> int:
        return self._grant.granted - self._returned - self._spent - self._reserved

    @property
    def _recorded(self) -> int:
        return self._grant.recorded - self._released

    def _affords(self, amount: int) -> bool:
        exposure = self._spent + self.likely(self._reserved + amount)
        return amount <= self._free and exposure <= self._recorded

    def _take(self, amount: int) -> None:
        self._in_flight += 1
        self._reserved += amount

    def _serve(self) -> None:
        self._changed.set()
        while self._waiting and self._affords(self._waiting[0][0]):
            amount, turn = self._waiting.popleft()
            if not turn.done():
                self._take(amount)
                turn.set_result(None)
