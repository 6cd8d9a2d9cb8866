"""The most that a job may spend."""

from __future__ import annotations

import math
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from rowcall.providers import Usage

_PER_USD = 10**9


class Budget(BaseModel):
    """Amounts are whole tokens or billionths of a dollar, so that their sums are exact."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    usd: float | None = Field(None, ge=0, le=10**9, description="In US dollars.")
    tokens: int | None = Field(None, ge=0, description="In tokens, input and output together.")

    @model_validator(mode="after")
    def _one_unit(self) -> Self:
        if (self.usd is None) == (self.tokens is None):
            raise ValueError("Give either `usd` or `tokens`, as in {usd: 20}.")
        return self

    @property
    def unit(self) -> Literal["usd", "tokens"]:
        return "tokens" if self.usd is None else "usd"

    @property
    def limit(self) -> int:
        return round(self.usd * _PER_USD) if self.usd else self.tokens or 0

    def amount(self, usage: Usage) -> int | None:
        """What the usage counts for, if that is known."""
        if self.usd is None:
            return usage.input_tokens + usage.output_tokens
        return None if usage.cost_usd is None else math.ceil(usage.cost_usd * _PER_USD)

    def words(self, amount: int) -> str:
        if self.usd is None:
            return f"{amount:,} tokens"
        return f"${amount / _PER_USD:,.4f}".removesuffix("00")
