"""What a request takes from the budget, before it is sent and after."""

from __future__ import annotations

import math

from rowcall import providers
from rowcall.engine.budget.share import BudgetShare
from rowcall.errors import Failure, Paused
from rowcall.job import Budget
from rowcall.providers import Endpoint, Exchange, Model, Reply, Request
from rowcall.providers.exchange import may_be_billed


class Charges:
    """Prices one model's requests in a budget's unit."""

    def __init__(self, model: Model, budget: Budget, *, batch: bool = False) -> None:
        self._model, self._budget, self._batch = model, budget, batch
        self._markup = providers.unseen_markup(model) if budget.unit == "usd" else 1
        # The most by which a reply has been billed past its bound: as a sum, and as a ratio.
        self._excess, self._ratio = 0, 1.0

    def bound(self, request: Request) -> int:
        """The most that the request should cost."""
        usage = providers.worst_case(self._model, request, batch=self._batch)
        return self._budget.amount(usage) or 0

    def worst(self, bound: int) -> int:
        """What to reserve for a request with this bound."""
        return max(bound + self._excess, math.floor(bound * self._ratio))

    def settled(self, outcome: Reply | Failure, reserved: int) -> int:
        """What the request counts for. One whose cost is not known keeps all that it reserved."""
        if isinstance(outcome, Failure):
            return reserved if may_be_billed(outcome) else 0
        reported = outcome.usage.input_tokens or outcome.usage.output_tokens
        amount = self._budget.amount(outcome.usage)
        return math.ceil(amount * self._markup) if reported and amount is not None else reserved

    def note_overrun(self, bound: int, spent: int) -> None:
        """Note a bill above its bound, so that later requests reserve more.

        Uncapped thinking adds to a bill and a dearer host multiplies it, so both are allowed for.
        """
        self._excess = spent - bound
        self._ratio = spent / bound if bound else 1


class BudgetedEndpoint:
    """An endpoint that sends nothing for which its share of the budget could not pay."""

    def __init__(self, endpoint: Endpoint, charges: Charges, share: BudgetShare) -> None:
        self._endpoint, self._charges, self._share = endpoint, charges, share
        self.address, self.accounting = endpoint.address, endpoint.accounting

    def estimate(self, request: Request) -> int:
        return self._endpoint.estimate(request)

    async def close(self) -> None:
        await self._endpoint.close()

    async def send(self, request: Request) -> Exchange:
        bound = self._charges.bound(request)
        spent = reserved = self._charges.worst(bound)
        await self._share.reserve(reserved)
        try:
            exchange = await self._endpoint.send(request)
            spent = self._charges.settled(exchange.outcome, reserved)
            if spent > reserved:
                self._charges.note_overrun(bound, spent)
            if isinstance(exchange.outcome, Reply):
                self._share.note_reply(reserved, spent)
            return exchange
        except Paused:
            spent = 0
            raise
        finally:
            self._share.settle(reserved, spent)
