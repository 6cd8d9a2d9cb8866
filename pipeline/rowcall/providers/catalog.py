"""Asking a provider which models it has, and what they can do. No model is called."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlsplit

import orjson
from pyreqwest.client import SyncClientBuilder
from pyreqwest.exceptions import DetailedPyreqwestError
from pyreqwest.http import Url

from rowcall.errors import JobError, suggest
from rowcall.providers import addresses
from rowcall.providers.credentials.kinds import credentials_for
from rowcall.providers.exchange import Unreachable
from rowcall.providers.findings import connections
from rowcall.providers.model import Model
from rowcall.providers.pricing.lookup import listed_context_tokens
from rowcall.providers.remote import wire_for
from rowcall.providers.transport import causes_of, check_free_files, configured
from rowcall.providers.vendors.checks import check_settings
from rowcall.providers.vendors.families import names_decision_model
from rowcall.providers.wires.content import Json, count, objects_in
from rowcall.providers.wires.replies.failures import Cause, read_error_body

_TIMEOUT_S = 20
_QUICK_TIMEOUT_S = 3
_MOST_PAGES = 20
_MOST_NAMES_SHOWN = 20
_APPLE_REMEDIES = {
    "deviceNotEligible": "This Mac cannot run it.",
    "appleIntelligenceNotEnabled": "Turn on Apple Intelligence in System Settings.",
    "modelNotReady": "It is still downloading. Try again later.",
}


@dataclass(frozen=True)
class ModelInfo:
    """What a provider says of a model. What it does not say is empty or None."""

    name: str
    capabilities: tuple[str, ...] = ()
    context_tokens: int | None = None
    max_tokens: int | None = None
    details: Json = field(default_factory=dict, repr=False)  # in the provider's own words

    @property
    def decides(self) -> bool:
        return "decision" in self.capabilities


def list_models(provider: str, *, decision: bool = False, **settings: Any) -> list[ModelInfo]:
    """A provider's models, or only its decision models. `settings` are those of a `Model`."""
    models = _CatalogClient(Model(provider=provider, name="-", **settings)).listing(decision)
    return [info for info in models if info.decides or not decision]


def describe_model(model: Model, timeout_s: float = _TIMEOUT_S) -> ModelInfo:
    """What the provider says of the model. Raises `JobError` if it does not list it."""
    client = _CatalogClient(model, timeout_s)
    if model.vendor.catalog == "apple":
        return _info(apple_health(model)["model"])
    if model.vendor.catalog == "anthropic" and (
        entry := client.ask(f"/models/{quote(model.name, '')}")
    ):
        return _info(entry)  # this route also knows aliases
    listed = {info.name: info for info in client.listing(model.decides)}
    name = model.name.removeprefix(model.vendor.name_prefix)
    info = listed.get(name) or listed.get(f"{name}:latest")
    if info is None:
        hint = suggest(model.name, listed) if listed else ""
        if len(listed) > _MOST_NAMES_SHOWN and hint.startswith("Choose"):
            hint = f"`rowcall models {model.provider}` lists those that it has."
        raise JobError(f"{client.address} does not list '{model.name}'. {hint}".strip(), "name")
    if model.vendor.catalog == "ollama":
        shown = client.ask("/api/show", {"model": model.name}) or {}
        kept = {name: shown[name] for name in ("capabilities", "model_info") if name in shown}
        return _info(info.details | kept)
    return info


def context_tokens(model: Model, *, ask_server: bool) -> int | None:
    """The size of the model's context, from its settings, the table of prices or its server."""
    if known := model.num_ctx or listed_context_tokens(model):
        return known
    if model.vendor.embedded:
        from rowcall.providers.local.chat import CONTEXT_TOKENS

        return CONTEXT_TOKENS
    try:
        return describe_model(model, _QUICK_TIMEOUT_S).context_tokens if ask_server else None
    except JobError:
        return None  # the first request will say what is wrong


def check_model(model: Model) -> ModelInfo:
    """Raise `JobError` unless the provider has the model, ready, and it takes these settings."""
    model = with_capabilities(model)
    check_settings(model)
    info = describe_model(model)
    if info.details.get("availability") == "unavailable":
        reason = str(info.details.get("reason"))
        remedy = _APPLE_REMEDIES.get(reason, f"The bridge says: {reason}.")
        raise JobError(f"Apple's model is unavailable. {remedy}")
    if info.details.get("lifecycle") == "retired":
        raise JobError(f"{model.name} has been retired. Choose another model.", "name")
    if info.max_tokens and (model.max_tokens or 0) > info.max_tokens:
        raise JobError(f"{model.name} writes at most {info.max_tokens:,} tokens.", "max_tokens")
    for setting, capability in _needs(model):
        if info.capabilities and capability not in info.capabilities:
            message = f"{model.name} lacks the capability '{capability}'. Change '{setting}'."
            raise JobError(message, setting)
    return info


def with_capabilities(model: Model, remembered: list[str] | None = None) -> Model:
    """The model with the capabilities that its server reports, if they change how it is asked.

    If the server is down or reports none, those `remembered` count, or else the model's name.
    """
    if not model.vendor.reports_capabilities or model.api or model.capabilities:
        return model
    capabilities = _reported_capabilities(model) or remembered
    if not capabilities or ("decision" in capabilities) == model.decides:
        return model
    return model.replace(capabilities=capabilities)


def _reported_capabilities(model: Model) -> list[str]:
    try:
        client = _CatalogClient(model, _QUICK_TIMEOUT_S)
        entries = objects_in((client.ask("/api/tags") or {}).get("models"))
        names = (model.name, f"{model.name}:latest")
        entry = next((entry for entry in entries if entry.get("name") in names), {})
        if entry and "capabilities" not in entry:  # older servers give them only here
            entry = client.ask("/api/show", {"model": model.name}) or {}
    except JobError:
        return []  # the first request will say what is wrong
    reported = entry.get("capabilities")
    return [str(each) for each in reported] if type(reported) is list else []


def apple_health(model: Model) -> Json:
    """The health report of the rtemis-afm bridge at the model's address."""
    client = _CatalogClient(model)
    health = client.ask("/health", from_root=True) or {}
    if type(health.get("model")) is not dict:
        raise JobError(f"The server at {client.address} is not the rtemis-afm bridge.", "base_url")
    return health


def _needs(model: Model) -> Iterator[tuple[str, str]]:
    """Each setting that needs a capability, in the words of the model's provider."""
    if model.vendor.catalog == "anthropic":
        if model.effort not in (None, "none"):
            yield "effort", f"effort.{model.effort}"
        if model.thinking:
            mode = "adaptive" if model.thinking is True else "enabled"
            yield "thinking", f"thinking.types.{mode}"
    elif model.vendor.catalog == "ollama":
        yield "api", "decision" if model.decides else "completion"
        if model.thinking:
            yield "thinking", "thinking"


class _CatalogClient:
    """A client for the routes of a provider that are not model calls."""

    def __init__(self, model: Model, timeout_s: float = _TIMEOUT_S) -> None:
        if not model.urls:
            raise JobError("Embedded models have no server to ask. `rowcall plan` checks one.")
        if model.vendor.catalog is None:
            raise JobError(
                f"{model.provider} has no list in which to look up these models. "
                "`rowcall plan --probe` tries one with a real row."
            )
        self._model, self._url, self._timeout_s = model, model.urls[0], timeout_s
        self._wire = wire_for(model, self._url, credentials_for(model, self._url))
        self.address = self._wire.address
        try:
            self._credential = self._wire.credentials.fetch()  # which outlasts these few requests
        except Unreachable as error:
            raise JobError(str(error)) from None

    def listing(self, decision: bool) -> list[ModelInfo]:
        vendor = self._model.vendor
        query = {"limit": "1000"} if vendor.catalog == "anthropic" else {}
        if decision and vendor.router:
            query["output_modalities"] = "decisions"
        entries = []
        for _ in range(_MOST_PAGES):
            page = self.ask("/api/tags" if vendor.catalog == "ollama" else "/models", query=query)
            if page is None:
                raise JobError(f"{self.address} has no list of models. Check model.base_url.")
            entries += objects_in(page.get("data") or page.get("models"))
            if not (page.get("has_more") and page.get("last_id")):
                break
            query["after_id"] = page["last_id"]
        found = (_info(entry, decides=vendor.wire == "decision") for entry in entries)
        prefix = vendor.name_prefix
        return [replace(info, name=info.name.removeprefix(prefix)) for info in found]

    def ask(
        self,
        route: str,
        body: Json | None = None,
        *,
        query: dict[str, str] | None = None,
        from_root: bool = False,
    ) -> Json | None:
        """A route's reply, or None if there is no such route."""
        wire, parts = self._wire, urlsplit(self._url)
        base = parts._replace(path=parts.path.removesuffix("/v1")) if from_root else parts
        status, content = self._exchange(addresses.join(base.geturl(), route), body, query or {})
        if status == HTTPStatus.NOT_FOUND:
            return None
        if not 200 <= status < 300:
            said = wire.scrub(read_error_body(content).message).rstrip(".")
            remedy = wire.remedy(Cause.KEY) if status in (401, 403) else ""
            raise JobError(f"{self.address} answered HTTP {status}: {said}. {remedy}".strip())
        try:
            data = orjson.loads(content)
            return {"data": data} if objects_in(data) else dict(data)  # Together's is a bare list
        except (ValueError, TypeError):
            raise JobError(f"{self.address} is not a model server. Check model.base_url.") from None

    def _exchange(self, url: str, body: Json | None, query: dict[str, str]) -> tuple[int, bytes]:
        try:
            builder = configured(SyncClientBuilder(), url, self._wire.headers(), self._timeout_s)
            with builder.build() as client:
                whole = Url(url).extend_query(query) if query else Url(url)
                method, content = ("POST", orjson.dumps(body)) if body else ("GET", b"")
                signed = self._wire.sign(self._credential, method, str(whole), content)
                request = client.request(method, whole).headers(signed)
                response = (request.body_bytes(content) if body else request).build().send()
                return response.status, response.bytes().to_bytes()
        except (DetailedPyreqwestError, ValueError, RuntimeError) as error:
            check_free_files(self.address, error)
            causes = causes_of(error) if isinstance(error, DetailedPyreqwestError) else [str(error)]
        usual = "Check the network." if self._model.hosted else self._model.vendor.start
        said = self._wire.scrub(causes[-1])
        remedy = connections.of_connection(self.address, causes, usual).remedy
        raise JobError(f"Cannot reach {self.address}: {said}. {remedy}")


def _info(entry: Json, *, decides: bool = False) -> ModelInfo:
    """Read one entry of a provider's list of models."""
    name = str(entry.get("id") or entry.get("name"))
    given = entry.get("capabilities")
    capabilities = [*map(str, given)] if type(given) is list else [*_supported(given)]
    match entry:
        case {"architecture": {"output_modalities": list(outputs)}}:  # OpenRouter
            decides = "decisions" in outputs
        case _ if not capabilities:
            decides = decides or names_decision_model(name)
    facts = entry | (entry["model_info"] if type(entry.get("model_info")) is dict else {})
    lengths = ("max_input_tokens", "context_length", "context_window", "max_model_len")
    context = next((count(facts, key) for key in facts if key.endswith(lengths)), 0)
    if decides:
        capabilities.append("decision")
    max_tokens = count(entry, "max_tokens")
    return ModelInfo(name, tuple(capabilities), context or None, max_tokens or None, entry)


def _supported(tree: Any, path: str = "") -> Iterator[str]:
    """Anthropic's nested capabilities, as dotted names."""
    if type(tree) is not dict:
        return
    for name, branch in tree.items():
        if name == "supported" and branch:
            yield path
        yield from _supported(branch, f"{path}.{name}".lstrip("."))
