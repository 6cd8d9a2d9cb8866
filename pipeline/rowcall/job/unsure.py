"""When an answer is flagged as unsure."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

Share = Annotated[float, Field(strict=True, ge=0, le=1)]


class Unsure(BaseModel):
    """They judge stored probabilities, so a change of them asks nothing again."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    confidence: Share = Field(default=0.5, description="A choice is unsure under this confidence.")
    between: tuple[Share, Share] = Field(
        default=(0.35, 0.65), description="A yes or no is unsure with p between these two."
    )
    below: Share | dict[str, Share] | None = Field(
        default=None,
        description="In place of both: unsure under this p, for all fields or by field.",
    )

    def below_for(self, field: str) -> float | None:
        return self.below.get(field) if isinstance(self.below, dict) else self.below

    @field_validator("between")
    @classmethod
    def _in_order(cls, ends: tuple[float, float]) -> tuple[float, float]:
        if ends[0] > ends[1]:
            raise ValueError("Give the lower end first, as in [0.35, 0.65].")
        return ends

    @field_validator("below", mode="wrap")
    @classmethod
    def _one_message(cls, value: Any, validate: Any) -> Any:
        try:
            return validate(value)
        except ValueError:
            raise ValueError("Give a probability, or one by field, as in {team: 0.8}.") from None
