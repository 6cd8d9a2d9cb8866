"""The `model` part of a job: which model, where, and how it is asked."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal, Self

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from rowcall.errors import suggest
from rowcall.providers import addresses, secrets
from rowcall.providers.exchange import Usage
from rowcall.providers.vendors import VENDORS, Vendor

Count = Annotated[int, Field(strict=True, gt=0, lt=2**31)]
Amount = Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

# These cannot change an accepted answer. `num_ctx` is among them because a prompt is never cut.
_NOT_IDENTITY = {
    "base_url",
    "api_key_env",
    "max_tokens",
    "num_ctx",
    "keep_alive",
    "extra_headers",
    "price",
}
_OUR_HEADERS = ("content-length", "transfer-encoding", "host")
_OUR_BODY = ("model", "messages", "system", "stream")


class Price(BaseModel):
    """US dollars per million tokens."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    input: Amount = Field(description="USD per million input tokens.")
    output: Amount = Field(description="USD per million output tokens, reasoning included.")
    cached_input: Amount | None = Field(None, description="For cache reads; by default, `input`.")

    def of(self, usage: Usage) -> float:
        cached = self.input if self.cached_input is None else self.cached_input
        fresh = (usage.input_tokens - usage.cached_tokens) * self.input
        return (fresh + usage.cached_tokens * cached + usage.output_tokens * self.output) / 1e6


class Model(BaseModel):
    """A model, as `provider/name` or as a mapping. None means that the user did not say."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    provider: str = Field(default="openai", description=f"One of: {', '.join(VENDORS)}.")
    name: str = Field(min_length=1, description="The model's name, as its provider spells it.")
    base_url: str | list[str] | None = Field(
        default=None, repr=False, description="The server's address, or a list of replicas."
    )
    api_key_env: str | None = Field(
        default=None, description="The environment variable that holds the API key."
    )
    max_tokens: Count | None = Field(
        default=None, description="The longest reply, reasoning included."
    )
    temperature: Amount | None = Field(
        default=None, description="Randomness. By default 0, where the model accepts it."
    )
    top_p: Amount | None = Field(
        default=None, le=1, description="Sample from this share of the probability."
    )
    top_k: Count | None = Field(default=None, description="Sample from this many likeliest tokens.")
    seed: int | None = Field(
        default=None, strict=True, ge=-(2**63), lt=2**63, description="Seeds the sampling."
    )
    stop: list[str] | None = Field(default=None, description="Texts that end the reply.")
    effort: Effort | None = Field(
        default=None, description="How hard to reason. By default, the least that is allowed."
    )
    thinking: bool | int | None = Field(
        default=None, description="Whether to think before answering, or a budget in tokens."
    )
    schema_in_prompt: bool | None = Field(
        default=None, description="Also describe the fields in the system prompt."
    )
    num_ctx: Count | None = Field(default=None, description="Ollama's context length, in tokens.")
    keep_alive: str | int | None = Field(
        default=None, description="How long Ollama keeps the model loaded: '10m', or seconds."
    )
    extra_headers: dict[str, str] | None = Field(
        default=None, repr=False, description="Headers to add. Their values are never stored."
    )
    extra_body: dict[str, Any] | None = Field(
        default=None, repr=False, description="Merged into each request; null removes a key."
    )
    price: Price | None = Field(default=None, description="USD per million tokens.")

    @property
    def vendor(self) -> Vendor:
        return VENDORS[self.provider]

    @property
    def urls(self) -> list[str]:
        """The base URL of each replica, secrets included."""
        given = self.base_url or self.vendor.base_url or []
        return [given] if isinstance(given, str) else given

    @property
    def hosted(self) -> bool:
        """Whether the vendor's own service answers, and not just a compatible server."""
        return bool(self.urls) and all(map(self.vendor.owns, self.urls))

    def identity(self) -> dict[str, Any]:
        """The user's own values that can change an accepted answer."""
        return {name: value for name, value in self.public().items() if name not in _NOT_IDENTITY}

    def public(self) -> dict[str, Any]:
        """The user's own values, safe to store and to show."""
        values = self.model_dump(exclude_none=True)
        if self.base_url:
            shown = [addresses.public_address(url) for url in self.urls]
            values["base_url"] = shown[0] if isinstance(self.base_url, str) else shown
        if self.extra_headers:
            values["extra_headers"] = dict.fromkeys(self.extra_headers, secrets.HIDDEN)
        if self.extra_body:
            values["extra_body"] = secrets.hide_in_body(self.extra_body)
        return values

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        provider, _, name = value.partition("/")
        if not name:
            raise ValueError(
                "Write the model as provider/name, such as openai/gpt-6-luna or ollama/qwen3."
            )
        return {"provider": provider, "name": name}

    @model_validator(mode="after")
    def _need_address(self) -> Self:
        if self.provider == "azure" and not self.base_url:
            raise ValueError("Azure needs base_url: https://RESOURCE.openai.azure.com/openai/v1.")
        return self

    @field_validator("provider")
    @classmethod
    def _know_provider(cls, provider: str) -> str:
        if provider not in VENDORS:
            raise ValueError(
                f"Unknown provider {provider!r}. {suggest(provider, VENDORS)} "
                "For any other Chat Completions server, use 'openai' with a base_url."
            )
        return provider

    @field_validator("base_url", mode="before")
    @classmethod
    def _tidy_addresses(cls, value: Any, info: ValidationInfo) -> Any:
        vendor = VENDORS[info.data.get("provider", "openai")]
        if isinstance(value, str):
            return addresses.tidy(value, vendor)
        if isinstance(value, list) and value and all(isinstance(url, str) for url in value):
            return list(dict.fromkeys(addresses.tidy(url, vendor) for url in value))
        if value is not None:
            raise ValueError("Give one address, or a list with one address for each replica.")
        return None

    @field_validator("api_key_env")
    @classmethod
    def _name_a_variable(cls, name: str | None) -> str | None:
        # A long run of mixed case and digits is a pasted key, which must not be echoed.
        if name is not None and (
            not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
            or (not name.isupper() and re.search(r"[^_]{24}", name))
        ):
            raise ValueError(
                "Give the name of an environment variable, such as MY_API_KEY, not the key itself."
            )
        return name

    @field_validator("stop", mode="before")
    @classmethod
    def _list_stops(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("thinking", mode="before")
    @classmethod
    def _switch_or_budget(cls, value: Any) -> Any:
        if value is None or (isinstance(value, int) and 0 <= value < 2**31):
            return False if value == 0 else value
        raise ValueError("Give true, false or a budget in tokens. For a level, set `effort`.")

    @field_validator("extra_headers")
    @classmethod
    def _fit_headers(cls, headers: dict[str, str] | None) -> dict[str, str] | None:
        for name, value in (headers or {}).items():
            if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
                raise ValueError("A header's name may hold only letters, digits, '-', '_' and '.'.")
            if name.lower() in _OUR_HEADERS:
                raise ValueError(f"rowcall sets the header '{name}' itself. Remove it.")
            if not secrets.fits_header(value):
                raise ValueError(f"The value of '{name}' must be printable ASCII on one line.")
        return headers

    @field_validator("extra_body")
    @classmethod
    def _fit_body(cls, body: dict[str, Any] | None) -> dict[str, Any] | None:
        for name in _OUR_BODY:
            if name in (body or {}):
                raise ValueError(f"rowcall sets '{name}' itself. Remove it from extra_body.")
        try:
            orjson.dumps(body)
        except TypeError as cause:
            raise ValueError(f"This cannot be sent as JSON: {cause}.") from cause
        return body
