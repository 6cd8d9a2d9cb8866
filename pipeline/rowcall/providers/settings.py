"""The settings that are really sent, and the API that they are sent to."""

from __future__ import annotations

from typing import Any

from rowcall.providers.families import Family, family_of
from rowcall.providers.model import Model
from rowcall.providers.vendors import WireName

SAMPLING = ("temperature", "top_p", "top_k")
SAMPLING_ENDED = "2026-10-21"  # the version of Anthropic's API that rejects all three

# Some vendors charge the whole cap against the token limit, so it is no larger than it need be.
_ANSWER_TOKENS = 1024
_MAY_THINK_TOKENS = 4096
_ASKED_TO_THINK_TOKENS = 16384

# Keys of `extra_body` that stand for one of our settings.
_ALIASES = {
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "num_predict": "max_tokens",
    "reasoning_effort": "effort",
    "think": "thinking",
}


def api_of(model: Model, tools: bool = False) -> WireName:
    """The wire format of a request, which may depend on whether it carries tools."""
    if model.decides:
        return "decision"
    if model.api == "responses" or (model.api is None and needs_responses(model, tools)):
        return "responses"
    return model.vendor.wire


def needs_responses(model: Model, tools: bool) -> bool:
    if model.provider not in ("openai", "azure"):
        return False
    family = family_of(model.name)
    if family is None:  # a new model is likely to follow the newest rules
        return tools and model.hosted and model.api is None and model.effort != "none"
    if family.wire != "chat":
        return False
    return family.needs_responses or (tools and _thinks(_reasoning(model, family), family))


def effective_settings(model: Model) -> dict[str, Any]:
    """The sampling, reasoning and length settings that requests carry, defaults included."""
    settings = resolve(model)
    extra = model.extra_body or {}
    options = extra.get("options")
    for key, value in (extra | (options if isinstance(options, dict) else {})).items():
        name = _ALIASES.get(key, key)
        if name in settings or name in SAMPLING:
            settings[name] = value
    return {name: value for name, value in settings.items() if value is not None}


def resolve(model: Model) -> dict[str, Any]:
    """The user's settings over defaults that suit labelling, before `extra_body` is merged."""
    if model.decides:
        return {}
    family = family_of(model.name)
    settings = model.model_dump(include={*SAMPLING, "seed", "stop", "num_ctx"}, exclude_none=True)
    reasoning = _reasoning(model, family)
    if takes_sampling(model) and settings.keys().isdisjoint(SAMPLING):
        settings["temperature"] = 0
    if model.logprobs or model.top_logprobs:
        settings["logprobs"] = True
        settings |= model.model_dump(include={"top_logprobs"}, exclude_none=True)
    cap = model.max_tokens or _cap(model, family, _thinks(reasoning, family))
    return settings | reasoning | {"max_tokens": cap}


def takes_sampling(model: Model) -> bool:
    if (model.api_version or "") >= SAMPLING_ENDED:
        return False
    family = family_of(model.name)
    thinks = _thinks(_reasoning(model, family), family)
    if family:
        return family.sampling and (not thinks or family.wire is None)  # open weights always do
    return not (thinks or (model.hosted and model.vendor.may_reject_sampling))


def _reasoning(model: Model, family: Family | None) -> dict[str, Any]:
    """`effort` and `thinking`, in the terms of the model's wire format."""
    wire = model.vendor.wire
    chosen = model.model_dump(include={"effort", "thinking"}, exclude_none=True)
    chosen = chosen or _least_reasoning(model, family)
    if wire != "chat" and chosen.get("effort") == "none":
        return {"thinking": False}
    if wire == "chat" and (family or model.hosted) and isinstance(chosen.get("thinking"), bool):
        if family and family.thinks == "never":
            return {}
        return {"effort": chosen.get("effort", "medium" if chosen["thinking"] else "none")}
    return chosen


def _least_reasoning(model: Model, family: Family | None) -> dict[str, Any]:
    if family is None:  # these servers take the switch for any model
        return {"thinking": False} if model.provider in ("ollama", "vllm", "local") else {}
    if family.wire not in (None, model.vendor.wire):
        return {}
    if family.thinks == "always":
        return {"effort": "low" if "low" in family.efforts else family.efforts[0]}
    return {"effort": "none"} if family.thinks == "on" else {}


def _thinks(reasoning: dict[str, Any], family: Family | None) -> bool:
    if "thinking" in reasoning:
        return bool(reasoning["thinking"])
    if reasoning.get("effort") == "none":
        return False
    return family.thinks in ("always", "on") if family else "effort" in reasoning


def _cap(model: Model, family: Family | None, thinks: bool) -> int:
    if not thinks:
        return _MAY_THINK_TOKENS if model.hosted and not family else _ANSWER_TOKENS
    if type(model.thinking) is int:
        return model.thinking + _ANSWER_TOKENS
    asked = model.thinking or model.effort not in (None, "minimal", "low")
    return _ASKED_TO_THINK_TOKENS if asked else _MAY_THINK_TOKENS
