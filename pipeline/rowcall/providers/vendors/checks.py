"""The settings that a server or a model is known to reject, found before anything is sent."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from urllib.parse import urlsplit

from rowcall.errors import JobError
from rowcall.providers.model import Model
from rowcall.providers.vendors.families import Family
from rowcall.providers.vendors.settings import (
    SAMPLING,
    api_of,
    needs_responses,
    takes_sampling,
    version_rejects_sampling,
)
from rowcall.providers.vendors.table import VENDORS
from rowcall.schema import Shape

_MIN_CLAUDE_BUDGET = 1024
# The settings that only some vendors have, each with the providers that have it for some model.
_PROVIDERS_WITH = {
    setting: [
        provider
        for provider, vendor in VENDORS.items()
        if any(setting in entry.own_settings for entry in vendor.entries)
    ]
    for vendor in VENDORS.values()
    for setting in vendor.own_settings
}
_FOR_TEXT = (*SAMPLING, "seed", "stop", "effort", "thinking", "num_ctx", "max_tokens")

Problem = tuple[str, str]  # a setting, and what is wrong with it


def check_settings(
    model: Model, shape: Shape | None = None, *, tools: bool = False, attachments: bool = False
) -> None:
    """Raise `JobError` for the first setting that is known to be rejected."""
    problems = [*_address_problems(model), *_vendor_problems(model, shape), *_tier_problems(model)]
    if model.embeds:
        problems += _embedding_problems(model)
    else:
        problems += _api_problems(model, tools, attachments)
    if not model.vendor.embedded:
        problems += _wire_problems(model)
        family = model.family
        if family and family.wire in (None, model.vendor.wire):
            problems += _reasoning_problems(model, family)
            problems += _sampling_problems(model, family)
    if problems:
        setting, message = problems[0]
        raise JobError(message, setting)


def _address_problems(model: Model) -> Iterator[Problem]:
    """Find an address that does not fit its model. A cloud has a path of its own for Claude."""
    if not (model.hosted and VENDORS[model.provider].variants and model.vendor.sign_in):
        return
    is_claude = model.vendor.wire == "messages"
    for url in model.urls:
        serves_claude = "anthropic" in urlsplit(url).path.split("/")
        if serves_claude and not is_claude:
            remedy = "Name the model behind it in 'base_model', such as claude-haiku-5-5."
            yield "base_model", f"The address is Claude's, but {model.name} is not. {remedy}"
        if is_claude and not serves_claude:
            yield "base_url", "Claude is not served at this path. Give the address without it."


def _vendor_problems(model: Model, shape: Shape | None) -> Iterator[Problem]:
    for name, providers in _PROVIDERS_WITH.items():
        if not getattr(model, name) or name in model.vendor.own_settings:
            continue
        if len(providers) == 1:
            yield name, f"Only the provider '{providers[0]}' has the setting '{name}'. Remove it."
        else:
            yield name, f"{model.provider}/{model.name} has no setting '{name}'. Remove it."
    if (model.logprobs or model.top_logprobs) and not model.gives_logprobs:
        setting = "logprobs" if model.logprobs else "top_logprobs"
        yield setting, f"{model.name} gives no log probabilities as it is set. Remove '{setting}'."
    if model.citations and shape:
        yield "citations", "Anthropic cites only in free text. Remove 'citations', or the fields."
    if version_rejects_sampling(model):
        for name in _given(model, SAMPLING):
            yield name, f"API version {model.api_version} takes no '{name}'. Remove one of them."


def _tier_problems(model: Model) -> Iterator[Problem]:
    tier, offered = model.service_tier, model.vendor.tiers
    if tier is None:
        return
    if tier not in offered:
        remedy = f"Choose from: {', '.join(offered)}." if offered else "Remove 'service_tier'."
        if tier == "flex" and model.vendor.batch_api:
            remedy += " For half the price, set mode: batch."
        yield "service_tier", f"rowcall knows no tier '{tier}' at '{model.provider}'. {remedy}"
    elif model.embeds or model.decides:
        yield "service_tier", f"{model.name} is no chat model, so it has no tiers. Remove it."


def _embedding_problems(model: Model) -> Iterator[Problem]:
    for setting in _given(model, _FOR_TEXT):
        yield setting, f"{model.name} is an embedding model, which has no '{setting}'. Remove it."


def _api_problems(model: Model, tools: bool, attachments: bool) -> Iterator[Problem]:
    name, provider, wire = model.name, model.provider, model.vendor.wire
    offered = {"chat": ("chat", "responses", "decision"), "ollama": ("chat", "decision")}
    apis = () if model.vendor.embedded else offered.get(wire, (wire,))
    if model.api and model.api not in apis:
        yield "api", f"The provider '{provider}' has no API '{model.api}'. Remove 'api'."
    if model.api == "chat" and needs_responses(model, tools):
        yield "api", f"With these settings, {name} needs the Responses API. Remove 'api'."
    api = api_of(model, tools)
    if api == "responses":
        for setting in _given(model, ("seed", "stop", "top_k")):
            yield setting, f"The Responses API, used for {name}, has no '{setting}'. Remove it."
    if model.structured_output == "json" and api == "messages":
        yield "structured_output", "Messages has no JSON mode. Choose 'schema' or 'prompt'."
    if api != "decision":
        return
    if tools:
        yield "name", f"{name} only decides among options. Remove the tools, or use a chat model."
    if attachments and model.vendor.embedded:
        yield "name", f"{name} reads only the prompt. Remove the attachments, or use another model."
    if not model.vendor.embedded:
        for setting in _given(model, _FOR_TEXT):
            yield setting, f"{name} is a decision model, which has no '{setting}'. Remove it."


def _given(model: Model, names: Iterable[str]) -> list[str]:
    return [name for name in names if getattr(model, name) is not None]


def _wire_problems(model: Model) -> Iterator[Problem]:
    wire = model.vendor.wire
    lacking = [] if wire == "ollama" else ["num_ctx", "keep_alive"]
    lacking += model.vendor.lacks
    if wire == "messages":
        lacking.append("seed")
    if model.hosted and model.vendor.openai_api:
        lacking.append("top_k")
    for name in _given(model, lacking):
        yield name, f"The provider '{model.provider}' has no setting '{name}'. Remove it."
    highest = model.vendor.max_temperature
    if model.hosted and (model.temperature or 0) > highest:
        yield "temperature", f"The temperature must be from 0 to {highest}."
    if model.thinking and model.effort == "none":
        yield "effort", "Effort 'none' turns thinking off. Remove it, or remove 'thinking'."
    if type(model.thinking) is int:
        yield from _budget_problems(model, model.thinking)


def _budget_problems(model: Model, budget: int) -> Iterator[Problem]:
    vendor = model.vendor
    if not (vendor.wire == "messages" or vendor.router):
        yield "thinking", f"'{model.provider}' takes no thinking budget. Use true, or 'effort'."
    if vendor.router and model.effort:
        yield "thinking", "OpenRouter takes a thinking budget or an effort. Remove one of them."
    if vendor.wire == "messages" and budget < _MIN_CLAUDE_BUDGET:
        yield "thinking", f"A thinking budget must be at least {_MIN_CLAUDE_BUDGET} tokens."
    if model.max_tokens and model.max_tokens <= budget:
        yield "max_tokens", f"max_tokens includes thinking. Raise it above {budget}."


def _reasoning_problems(model: Model, family: Family) -> Iterator[Problem]:
    name, thinking, effort = model.name, model.thinking, model.effort
    if family.thinks == "always" and (thinking is False or effort == "none"):
        setting = "thinking" if thinking is False else "effort"
        yield setting, f"{name} always thinks. Remove '{setting}' to get the least that it allows."
    if family.thinks == "never" and (thinking or effort):
        setting = "thinking" if thinking else "effort"
        yield setting, f"{name} does not reason. Remove '{setting}'."
    if effort not in (None, "none", *family.efforts) and not model.vendor.router:
        remedy = f"Choose from: {', '.join(family.efforts)}." if family.efforts else "Remove it."
        yield "effort", f"{name} does not take effort '{effort}'. {remedy}"
    if family.wire != "messages":
        return
    if thinking is True and "adaptive" not in family.modes:
        yield "thinking", f"{name} needs a thinking budget in tokens, such as 2048."
    if type(thinking) is int and "enabled" not in family.modes:
        yield "thinking", f"{name} takes no thinking budget. Use true, with an 'effort'."
    if thinking is False and family.thinks == "on" and effort in ("xhigh", "max"):
        yield "effort", f"{name} must think at effort '{effort}'. Lower it, or remove 'thinking'."


def _sampling_problems(model: Model, family: Family) -> Iterator[Problem]:
    given = _given(model, SAMPLING)
    if given and not takes_sampling(model):
        when = " while it thinks. Turn thinking off, or remove" if family.sampling else ". Remove"
        yield given[0], f"{model.name} does not take '{given[0]}'{when} it."
    if family.wire == "messages" and {"temperature", "top_p"} <= set(given):
        yield "top_p", f"{model.name} takes 'temperature' or 'top_p'. Remove one of them."
    for name in _given(model, family.lacks):
        yield name, f"{model.name} does not take '{name}'. Remove it."
