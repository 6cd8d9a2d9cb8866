"""The bill when Anthropic passes a refused request on: each model's try, at that model's price."""

from __future__ import annotations

from functools import cached_property

from rowcall.providers.exchange import Usage
from rowcall.providers.model import Model
from rowcall.providers.price import Price
from rowcall.providers.tariffs import price_of

BETA = "server-side-fallback-2026-07-01"

_LONGEST_CHAIN = 3


class Chain:
    def __init__(self, model: Model) -> None:
        self._model = model

    def bill(self, tries: list[tuple[str, Usage]]) -> Usage:
        """The total of each model's usage. Its cost is unknown if that of any part is."""
        total = Usage()
        for name, usage in tries:
            price = self._price_for(name)
            usage.cost_usd = price.of(usage) if price and usage.input_tokens else None
            total.add(usage)
        if any(usage.cost_usd is None for _, usage in tries):
            total.cost_usd = None
        return total

    def worst_case(self, once: Usage) -> Usage:
        """If every model is tried, and each uses as many tokens as `once`."""
        prices = self._prices
        costs = [price.at_most(once.input_tokens, once.output_tokens) for price in prices if price]
        cost = sum(costs) if all(prices) else None
        return Usage(once.input_tokens * len(prices), once.output_tokens * len(prices), 0, 0, cost)

    @cached_property
    def _prices(self) -> list[Price | None]:
        model = self._model
        if type(model.fallbacks) is list:
            return [self._price_for(name) for name in (model.name, *model.fallbacks)]
        return [model.price] * (1 + _LONGEST_CHAIN)  # Anthropic does not say who `default` is

    def _price_for(self, name: str) -> Price | None:
        return price_of(self._model.model_copy(update={"name": name}))
