"""The small groups of settings in a job: `attach`, `budget`, `schedule` and `unsure`."""

from __future__ import annotations

import math
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from rowcall.providers import Usage

DEFAULT_MAX_SIDE = 1568  # hosted models scale anything larger down themselves
_PER_USD = 10**9  # amounts are whole tokens or billionths of a dollar, so that sums are exact
_Share = Annotated[float, Field(strict=True, ge=0, le=1)]


class Attach(BaseModel):
    """A column of images or documents, which are sent along with each row's prompt."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    column: str = Field(description="A column of bytes, paths or file ids, or of lists of them.")
    folder: str | None = Field(
        None, description="For paths: the folder that they start from, and may not leave."
    )
    anywhere: bool = Field(
        False,
        exclude_if=lambda anywhere: not anywhere,
        description="Let the paths leave `folder`. Only for rows that you trust.",
    )
    file_ids: str | None = Field(
        None,
        pattern=r"^[\w.+-]+/[\w.+-]+$",
        description="For ids of files that the provider holds: their type, as application/pdf.",
    )
    max_side: int | None = Field(
        None,
        ge=16,
        le=16_384,
        description=f"Images shrink to this many pixels, {DEFAULT_MAX_SIDE} by default.",
    )

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, value: Any) -> Any:
        return {"column": value} if isinstance(value, str) else value


class Budget(BaseModel):
    """The most that a job may spend."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    usd: float | None = Field(None, ge=0, le=10**9, description="In US dollars.")
    tokens: int | None = Field(None, ge=0, description="In tokens, input and output together.")
    per: Literal["day", "month"] | None = Field(
        None, description="`day` or `month`, to renew the budget that often, in UTC."
    )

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

    def in_unit(self, amount: int) -> float:
        """An amount as the budget itself is written: in dollars or in tokens."""
        return amount if self.usd is None else amount / _PER_USD

    def period(self, day: date) -> tuple[date, date]:
        """Under `per`, the first day of the period that holds `day`, and of the next period."""
        if self.per == "day":
            return day, day + timedelta(days=1)
        first = day.replace(day=1)
        return first, (first + timedelta(days=31)).replace(day=1)

    def __str__(self) -> str:
        return f"{self.words(self.limit)} a {self.per}" if self.per else self.words(self.limit)

    def words(self, amount: int) -> str:
        if self.usd is None:
            return f"{amount:,} tokens"
        return f"${amount / _PER_USD:,.4f}".removesuffix("00")


class Schedule(BaseModel):
    """When `rowcall schedule` runs a job."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    cron: str = Field(max_length=1000, description="Minute, hour, day, month and weekday.")
    timezone: str = Field("UTC", max_length=100, description="A name such as Europe/Berlin.")

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: object) -> object:
        return {"cron": value} if isinstance(value, str) else value

    @field_validator("cron")
    @classmethod
    def _check_cron(cls, cron: str) -> str:
        from cronsim import CronSim, CronSimError

        try:
            next(CronSim(cron, datetime.now(UTC)))
        except (CronSimError, StopIteration) as error:
            raise ValueError(
                f"{str(error) or 'That day never comes'}. Write minute, hour, day, month and "
                'weekday, such as "0 3 * * *" for 03:00 each day.'
            ) from None
        return cron

    @field_validator("timezone")
    @classmethod
    def _check_timezone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"Unknown time zone '{name}'. Write it like Europe/Berlin.") from None
        return name

    def tick_after(self, moment: datetime) -> datetime:
        """The first tick after `moment`, in UTC, where arithmetic ignores changes of the clocks."""
        from cronsim import CronSim

        # In an hour that comes twice, the library can name a time in its first pass.
        ticks = CronSim(self.cron, moment.astimezone(ZoneInfo(self.timezone)))
        return next(utc for tick in ticks if (utc := tick.astimezone(UTC)) > moment)


class Unsure(BaseModel):
    """When an answer is flagged as unsure. It judges stored probabilities, so a change is free."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    confidence: _Share = Field(default=0.5, description="A choice is unsure under this confidence.")
    between: tuple[_Share, _Share] = Field(
        default=(0.35, 0.65), description="A yes or no is unsure with a probability in this range."
    )
    below: _Share | dict[str, _Share] | None = Field(
        default=None,
        description="Replaces both: unsure under this probability, overall or by field.",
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
