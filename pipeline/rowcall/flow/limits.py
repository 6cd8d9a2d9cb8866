"""The `limits` section of a job."""

from __future__ import annotations

from typing import Self

from pydantic import BaseModel, ConfigDict, Field

from rowcall.providers import Model, effective_settings

_SLOW_TOKENS_PER_S = 20  # a large model on a busy day
_FLEX_QUEUE_S = 780.0  # on top of the time to answer
_SHORTEST_FLEX_TIMEOUT_S = 900.0  # as OpenAI advises
_LONGEST_DEFAULT_TIMEOUT_S = 3600.0
_EMBEDDING_REQUESTS = 32  # in flight; each reply takes megabytes to read


class Limits(BaseModel):
    """A job's limits on rates, concurrency and waiting. What is left out is found by trial."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    rpm: float | None = Field(None, gt=0, description="Most requests a minute.")
    tpm: float | None = Field(None, gt=0, description="Most tokens a minute, input plus output.")
    input_tpm: float | None = Field(None, gt=0, description="Most input tokens a minute.")
    output_tpm: float | None = Field(None, gt=0, description="Most output tokens a minute.")
    concurrency: int | None = Field(
        None, ge=1, le=1_000_000, description="Most requests in flight at once."
    )
    timeout: float = Field(
        120,
        gt=0,
        le=86_400,
        description="Seconds for one whole request. The default grows with the output cap.",
    )
    failures: float = Field(
        0.25, ge=0, le=1, description="Pause when over this share of the last 200 rows failed."
    )
    outage: float = Field(
        300, gt=0, le=604_800, description="Seconds without an answer before the job pauses."
    )

    def fitted_to(self, model: Model) -> Self:
        """These limits, with defaults that suit `model`.

        A reply that is abandoned is still billed. So the default `timeout` lets the model fill its
        output cap, and even the user's own is never too short for the flex tier's queue.
        """
        if model.embeds:
            return self.model_copy(update={"concurrency": self.concurrency or _EMBEDDING_REQUESTS})
        if "timeout" in self.model_fields_set:
            least_s = _SHORTEST_FLEX_TIMEOUT_S if model.tier == "flex" else 0
            return self.model_copy(update={"timeout": max(self.timeout, least_s)})
        needed_s = self.timeout
        if type(cap := effective_settings(model).get("max_tokens")) is int:
            needed_s = max(needed_s, round(cap / _SLOW_TOKENS_PER_S))
        if model.tier == "flex":
            needed_s += _FLEX_QUEUE_S
        return self.model_copy(update={"timeout": min(needed_s, _LONGEST_DEFAULT_TIMEOUT_S)})
