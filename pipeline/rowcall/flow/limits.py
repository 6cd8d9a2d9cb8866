"""The `limits` section of a job."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict, Field


class Limits(BaseModel):
    """Ceilings and patience. A rate or concurrency that is left out is found while running."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    rpm: float | None = Field(None, gt=0, description="Most requests a minute.")
    tpm: float | None = Field(None, gt=0, description="Most tokens a minute, input plus output.")
    input_tpm: float | None = Field(None, gt=0, description="Most input tokens a minute.")
    output_tpm: float | None = Field(None, gt=0, description="Most output tokens a minute.")
    concurrency: int | None = Field(
        None, ge=1, le=1_000_000, description="Most requests in flight at once."
    )
    timeout: float = Field(
        120, gt=0, le=86_400, description="Seconds allowed for one whole request."
    )
    failures: float = Field(
        0.25, ge=0, le=1, description="Pause when over this share of the last 200 rows failed."
    )
    outage: float = Field(
        300, gt=0, le=604_800, description="Seconds without an answer before the job pauses."
    )
