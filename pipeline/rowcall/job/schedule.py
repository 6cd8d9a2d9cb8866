"""The `schedule` section of a job: when `rowcall schedule` runs it."""

from __future__ import annotations

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator


class Schedule(BaseModel):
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
