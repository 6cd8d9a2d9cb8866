"""The `model` part of a job: which model, where, and how it is asked."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import orjson
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from rowcall.errors import suggest
from rowcall.providers import addresses
from rowcall.providers.credentials import secrets
from rowcall.providers.pricing.price import Amount, Price
from rowcall.providers.vendors import locations
from rowcall.providers.vendors.families import Family, family_of, names_decision_model
from rowcall.providers.vendors.table import VENDORS
from rowcall.providers.vendors.tiers import OPENAI_TIERS, ServiceTier
from rowcall.providers.vendors.vendor import Cloud, Vendor

Count = Annotated[int, Field(strict=True, gt=0, lt=2**31)]
Word = Annotated[str, Field(pattern=r"^[\x21-\x7e]+$")]  # fit for a header
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
SecretSource = dict[str, str]  # {"env": NAME} or {"file": PATH}: where a header's value is read

# The provider of a model that has a `connector`. Its answers never pass for a real model's.
FAKE = "fake"
_VENDORS = VENDORS | {FAKE: Vendor(tiers=OPENAI_TIERS)}

# These cannot change an accepted answer. `num_ctx` is among them because a prompt is never cut.
NOT_IDENTITY = {
    "base_model",
    "base_url",
    "capabilities",
    "api_key_env",
    "api_key_file",
    "keyring_service",
    "sign_in",
    "organization",
    "project",
    "region",
    "workspace",
    "zero_data_retention",
    "api_version",
    "betas",
    "prompt_cache",
    "service_tier",
    "former_tier",
    "max_tokens",
    "num_ctx",
    "keep_alive",
    "extra_headers",
    "price",
}
_KEY_SOURCES = ("api_key_env", "api_key_file", "keyring_service", "sign_in")
_OUR_HEADERS = ("content-length", "transfer-encoding", "host")
_PASTED_KEY = re.compile(r"^(sk-|AIza)[\w-]{30,}$")
_OUR_BODY = ("model", "messages", "system", "stream", "input", "instructions", "state", "questions")


class Model(BaseModel):
    """A model, as `provider/name` or as a mapping. None means that the user did not say."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    provider: str = Field(
        default="openai", description="Who serves the model.", examples=list(VENDORS)
    )
    name: str = Field(min_length=1, description="The model's name, as its provider spells it.")
    base_model: str | None = Field(
        default=None, min_length=1, description="The model behind a deployment's name or an alias."
    )
    base_url: str | list[str] | None = Field(
        default=None, repr=False, description="The server's address, or a list of replicas."
    )
    api_key_env: str | None = Field(
        default=None, description="The environment variable that holds the API key."
    )
    api_key_file: str | None = Field(
        default=None, description="The file that holds the API key, such as a mounted secret."
    )
    keyring_service: str | None = Field(
        default=None, min_length=1, description="The keyring entry that holds the API key."
    )
    sign_in: Cloud | None = Field(
        default=None, description="The cloud whose own credentials are sent in place of a key."
    )
    api_key: SecretStr | None = Field(
        default=None,
        exclude=True,
        description="The API key itself. It is never stored, and never sent to a worker.",
    )
    api: Literal["chat", "responses", "decision", "embeddings"] | None = Field(
        default=None,
        description="`chat`, `responses`, `decision` or `embeddings`. By default, as needed.",
    )
    capabilities: list[str] | None = Field(
        default=None, description="What Ollama says the model can do. By default, a run asks it."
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
        default=None, description="How hard to reason, from `none` to `max`. By default, the least."
    )
    thinking: bool | int | None = Field(
        default=None, description="Whether to think before answering, or a budget in tokens."
    )
    reasoning_summary: bool | None = Field(
        default=None, description="Ask a model that hides its reasoning for a summary of it."
    )
    logprobs: bool | None = Field(
        default=None, description="Ask for the log probability of each token."
    )
    top_logprobs: int | None = Field(
        default=None,
        strict=True,
        ge=0,
        le=20,
        description="Also ask for this many alternatives to each token.",
    )
    citations: bool | None = Field(
        default=None, description="Have Anthropic cite the attached documents."
    )
    fallbacks: (
        Literal["default"] | Annotated[list[Word], Field(min_length=1, max_length=3)] | None
    ) = Field(default=None, description="Anthropic's models to try after a refusal, or 'default'.")
    api_version: Word | None = Field(default=None, description="Anthropic's API version.")
    betas: list[Word] | None = Field(default=None, description="Anthropic's beta features.")
    organization: Word | None = Field(default=None, description="The OpenAI organization's id.")
    project: Word | None = Field(
        default=None, description="The project's id, at OpenAI or Google Cloud."
    )
    region: str | None = Field(default=None, description="The region, at Bedrock or Vertex.")
    workspace: Word | None = Field(default=None, description="The Anthropic workspace's id.")
    zero_data_retention: bool | None = Field(
        default=None, description="Have OpenRouter use only hosts that keep no data."
    )
    prompt_cache: bool | None = Field(
        default=None, description="False stops asking the provider to cache what rows share."
    )
    service_tier: ServiceTier | None = Field(
        default=None, description="'flex' is slower at half the price; 'priority' costs more."
    )
    former_tier: SkipJsonSchema[str | None] = Field(
        default=None,
        description="The tier that `extra_body` had. A run notes it, so that no id changes.",
    )
    structured_output: Literal["schema", "json", "prompt"] | None = Field(
        default=None,
        description="What the server enforces: `schema`, any `json`, or nothing (`prompt`).",
    )
    schema_in_prompt: bool | None = Field(
        default=None, description="Also describe the fields in the system prompt."
    )
    num_ctx: Count | None = Field(default=None, description="Ollama's context length, in tokens.")
    keep_alive: str | int | None = Field(
        default=None, description="How long Ollama keeps the model loaded: '10m', or seconds."
    )
    extra_headers: dict[str, str | SecretSource] | None = Field(
        default=None,
        repr=False,
        description="Headers to add, each as text, {env: NAME} or {file: PATH}. Never stored.",
    )
    extra_body: dict[str, Any] | None = Field(
        default=None, repr=False, description="Merged into each request; null removes a key."
    )
    price: Price | None = Field(
        default=None, description="Your own price, in place of the built-in one."
    )
    checksum: str | None = Field(
        default=None, description="A trained classifier's checksum, normally read from its folder."
    )
    connector: SkipJsonSchema[Callable[..., Any] | None] = Field(
        default=None,
        exclude=True,
        repr=False,
        description="Makes the endpoint of a `rowcall.testing.FakeModel`. It is never stored.",
    )

    @property
    def vendor(self) -> Vendor:
        """The provider's entry for this model."""
        return _VENDORS[self.provider].serving(self.base_model or self.name)

    @property
    def family(self) -> Family | None:
        return family_of(self.base_model or self.name)

    @property
    def urls(self) -> list[str]:
        """The base URL of each replica, secrets included."""
        given = self.base_url or locations.default_address(self.vendor, self._location) or []
        return [given] if isinstance(given, str) else given

    @property
    def _location(self) -> locations.CloudLocation:
        return {"region": self.region, "project": self.project}

    @property
    def served_name(self) -> str:
        """The name that requests carry."""
        return self.name if "/" in self.name else self.vendor.publisher + self.name

    @property
    def enforced_output(self) -> Literal["schema", "json", "prompt"]:
        """What the server is asked to enforce: `structured_output`, or the most that it can."""
        return self.structured_output or self.vendor.structured_output

    @property
    def hosted(self) -> bool:
        """Whether the vendor's own service answers, and not just a compatible server."""
        return bool(self.urls) and all(map(self.vendor.owns, self.urls))

    @property
    def reaches_vendor(self) -> bool:
        """Whether the vendor answers, at its own address or through the user's gateway."""
        return self.hosted or not self.vendor.generic

    @property
    def tier(self) -> str | None:
        """The service tier that requests ask for, by the setting or else through `extra_body`."""
        tier = self.service_tier or (self.extra_body or {}).get("service_tier")
        return str(tier) if tier else None

    @property
    def embeds(self) -> bool:
        """Whether it answers `Request.texts` with vectors, and writes no text."""
        return self.api == "embeddings"

    @property
    def decides(self) -> bool:
        """Whether it answers `Request.questions` with probabilities, and writes no text."""
        if self.embeds:
            return False
        if self.vendor.embedded:
            from rowcall.providers.local.source import source_of

            return not source_of(self.name).chats
        if self.api or self.vendor.wire == "decision":
            return self.api in (None, "decision")
        if self.capabilities:
            return "decision" in self.capabilities
        return self.vendor.has_decision_models and names_decision_model(self.name)

    @property
    def trained(self) -> bool:
        """Whether it is a classifier that `rowcall train` saved."""
        return self.vendor.embedded and self.checksum is not None

    @property
    def gives_logprobs(self) -> bool:
        """Whether it can be asked for log probabilities, with its other settings as they are."""
        if not self.vendor.gives_logprobs or self.decides or self.embeds:
            return False
        family = self.family
        if family is None or not family.gpt:
            return family is None or family.wire != "messages"
        reasons = family.thinks == "always" or self.thinking or self.effort not in (None, "none")
        return not reasons

    def replace(self, **settings: Any) -> Model:
        """A checked copy with other settings. Unlike a dump, it keeps `api_key`."""
        return Model.model_validate({name: v for name, v in self if v is not None} | settings)

    def __hash__(self) -> int:
        return hash(self.name)  # some settings are lists; equality tells the rest

    def identity(self) -> dict[str, Any]:
        """The user's own values that can change an accepted answer."""
        values = {name: value for name, value in self.public().items() if name not in NOT_IDENTITY}
        if self.former_tier:
            values["extra_body"] = {"service_tier": self.former_tier} | values.get("extra_body", {})
        return values

    def embedding_identity(self) -> dict[str, Any] | None:
        """What two models have in common if their vectors can be compared. None if it has none."""
        return self.identity() if self.embeds else None

    def public(self) -> dict[str, Any]:
        """The user's own values, safe to store and to show."""
        values = self.model_dump(exclude_none=True)
        if self.base_url:
            shown = [addresses.public_address(url) for url in self.urls]
            values["base_url"] = shown[0] if isinstance(self.base_url, str) else shown
        if self.extra_headers:
            values["extra_headers"] = dict.fromkeys(self.extra_headers, secrets.HIDDEN)
        if self.extra_body:
            values["extra_body"] = secrets.hide_in_body(self.extra_body, in_lists=False)
        return values

    # Validators of this mode run from the last to the first, so this one sees no shorthand.
    @model_validator(mode="before")
    @classmethod
    def _note_classifier(cls, value: Any) -> Any:
        """Read the checksum once, so that stored settings keep it when the folder changes."""
        if not isinstance(value, dict) or value.get("provider") != "local" or value.get("checksum"):
            return value
        from rowcall.providers.local.saved import checksum_of
        from rowcall.providers.local.source import path_of

        folder = path_of(str(value.get("name")))
        checksum = folder and checksum_of(folder)
        return value | {"checksum": checksum} if checksum else value

    @model_validator(mode="before")
    @classmethod
    def _note_location(cls, value: Any) -> Any:
        """Read the cloud's variables once, so that every worker asks in the same place."""
        if not isinstance(value, dict) or value.get("base_url"):
            return value
        vendor = VENDORS.get(str(value.get("provider")))
        found = locations.from_environment(vendor) if vendor else {}
        return value | {name: each for name, each in found.items() if value.get(name) is None}

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if not (settings := expand_shorthand(value)):
            raise ValueError(
                "Write the model as provider/name, such as openai/gpt-6-luna or ollama/qwen3."
            )
        return settings

    @model_validator(mode="after")
    def _need_address(self) -> Self:
        vendor = self.vendor
        if self.base_url:
            return self
        if vendor.base_path:
            # Where the path depends on the model, it is best left for rowcall to add.
            path = "" if _VENDORS[self.provider].variants else vendor.base_path
            address = f"https://RESOURCE.{vendor.hosts[0]}{path}"
            raise ValueError(f"{self.provider.capitalize()} needs base_url: {address}.")
        locations.check(vendor, self._location)
        return self

    @model_validator(mode="after")
    def _take_one_key(self) -> Self:
        given = [name for name in _KEY_SOURCES if getattr(self, name)]
        if len(given) > 1:
            raise ValueError(f"Give {given[0]} or {given[1]}, not both.")
        return self

    @field_validator("provider")
    @classmethod
    def _know_provider(cls, provider: str) -> str:
        if provider not in _VENDORS:
            raise ValueError(
                f"Unknown provider {provider!r}. {suggest(provider, VENDORS)} "
                "For any other Chat Completions server, use 'openai' with a base_url."
            )
        return provider

    @field_validator("base_url", mode="before")
    @classmethod
    def _tidy_addresses(cls, value: Any, info: ValidationInfo) -> Any:
        name = info.data.get("base_model") or info.data.get("name", "")
        vendor = _VENDORS[info.data.get("provider", "openai")].serving(name)
        if isinstance(value, str):
            return addresses.tidy(value, vendor)
        if isinstance(value, list) and value and all(isinstance(url, str) for url in value):
            return list(dict.fromkeys(addresses.tidy(url, vendor) for url in value))
        if value is not None:
            raise ValueError("Give one address, or a list with one address for each replica.")
        return None

    @field_validator("project", mode="before")
    @classmethod
    def _take_a_number(cls, project: Any) -> Any:
        return str(project) if type(project) is int else project  # Google's may be given by it

    @field_validator("api_key_env")
    @classmethod
    def _name_a_variable(cls, name: str | None) -> str | None:
        return None if name is None else _variable_name(name)

    @field_validator("api_key_file", mode="before")
    @classmethod
    def _name_a_file(cls, path: Any) -> str | None:
        return None if path is None else _secret_path(path)

    @field_validator("stop", "betas", mode="before")
    @classmethod
    def _list_one(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("thinking", mode="before")
    @classmethod
    def _switch_or_budget(cls, value: Any) -> Any:
        if value is None or (isinstance(value, int) and 0 <= value < 2**31):
            return False if value == 0 else value
        raise ValueError("Give true, false or a budget in tokens. For a level, set `effort`.")

    @field_validator("extra_headers", mode="before")
    @classmethod
    def _fit_headers(cls, headers: Any) -> Any:
        if not isinstance(headers, Mapping):
            return headers
        for name in map(str, headers):
            if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
                raise ValueError("A header's name may hold only letters, digits, '-', '_' and '.'.")
            if name.lower() in _OUR_HEADERS:
                raise ValueError(f"rowcall sets the header '{name}' itself. Remove it.")
        return {name: _header_value(name, value) for name, value in headers.items()}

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


def expand_shorthand(text: str) -> dict[str, str] | None:
    """The settings that `provider/name` stands for, unchecked. None for any other text."""
    provider, _, name = text.partition("/")
    return {"provider": provider, "name": name} if name else None


def _header_value(name: str, value: Any) -> str | SecretSource:
    match value:
        case str() if secrets.fits_header(value):
            return value
        case str():
            raise ValueError(f"The value of '{name}' must be printable ASCII on one line.")
        case {"env": str(variable), **others} if not others:
            return {"env": _variable_name(variable)}
        case {"file": path, **others} if not others:
            return {"file": _secret_path(path)}
    raise ValueError(
        f"Write the value of '{name}' as text in quotes, as {{env: NAME}} or as {{file: PATH}}."
    )


def _variable_name(name: str) -> str:
    # A long run of mixed case and digits is a pasted key, which must not be echoed.
    pasted = not name.isupper() and re.search(r"[^_]{24}", name)
    if pasted or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(
            "Give the name of an environment variable, such as MY_API_KEY, not the key itself."
        )
    return name


def _secret_path(path: Any) -> str:
    """The path of a secret's file, made absolute and with no `..`. Links are not followed.

    A worker compares this very text with the paths that its operator allows, and then opens it.
    """
    text = os.fsdecode(path) if isinstance(path, str | os.PathLike) else ""
    if not text or not text.isprintable() or "://" in text or _PASTED_KEY.search(Path(text).name):
        raise ValueError(
            "Give the path of a file on disk, such as /run/secrets/openai, not the key itself."
        )
    return os.path.abspath(os.path.expanduser(text))  # noqa: PTH100, PTH111
