"""The most that a job may spend."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from rowcall.providers import Usage


class Budget(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    usd: float | None = Field(None, ge=0, allow_inf_nan=False, description="In US dollars.")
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
    def limit(self) -> float:
        return self.usd or self.tokens or 0

    def amount(self, usage: Usage) -> float | None:
        """What the usage counts for, if that is known."""
        return usage.input_tokens + usage.output_tokens if self.usd is None else usage.cost_usd

    def words(self, amount: float) -> str:
        return f"{amount:,.0f} tokens" if self.usd is None else f"${amount:,.4f}".removesuffix("00")
