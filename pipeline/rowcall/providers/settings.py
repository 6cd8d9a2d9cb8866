"""The settings that are really sent, and the ones that a model is known to reject."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rowcall.errors import JobError
from rowcall.providers.families import Family, family_of
from rowcall.providers.model import Model

SAMPLING = ("temperature", "top_p", "top_k")

# Some vendors charge the whole cap against the token limit, so it is no larger than it need be.
_ANSWER_TOKENS = 1024
_MAY_THINK_TOKENS = 4096
_ASKED_TO_THINK_TOKENS = 16384
_MIN_CLAUDE_BUDGET = 1024

# Keys of `extra_body` that stand for one of our settings.
_ALIASES = {
    "max_completion_tokens": "max_tokens",
    "num_predict": "max_tokens",
    "reasoning_effort": "effort",
    "think": "thinking",
}

Objection = tuple[str, str]  # a setting, and what is wrong with it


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
    family = family_of(model.name)
    settings = model.model_dump(include={*SAMPLING, "seed", "stop", "num_ctx"}, exclude_none=True)
    reasoning = _reasoning(model, family)
    thinks = _thinks(reasoning, family)
    if family:
        samples = _samples(family, thinks)
    else:
        samples = not (thinks or (model.hosted and model.vendor.may_reject_sampling))
    if samples and settings.keys().isdisjoint(SAMPLING):
        settings["temperature"] = 0
    return settings | reasoning | {"max_tokens": model.max_tokens or _cap(model, family, thinks)}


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
        return {"effort": "low"}
    return {"effort": "none"} if family.thinks == "on" else {}


def _thinks(reasoning: dict[str, Any], family: Family | None) -> bool:
    if "thinking" in reasoning:
        return bool(reasoning["thinking"])
    if reasoning.get("effort") == "none":
        return False
    return family.thinks in ("always", "on") if family else "effort" in reasoning


def _samples(family: Family, thinks: bool) -> bool:
    return family.sampling and (not thinks or family.wire is None)  # open weights always do


def _cap(model: Model, family: Family | None, thinks: bool) -> int:
    if not thinks:
        return _MAY_THINK_TOKENS if model.hosted and not family else _ANSWER_TOKENS
    if type(model.thinking) is int:
        return model.thinking + _ANSWER_TOKENS
    asked = model.thinking or model.effort not in (None, "minimal", "low")
    return _ASKED_TO_THINK_TOKENS if asked else _MAY_THINK_TOKENS


def check_settings(model: Model) -> None:
    """Raise `JobError` for the first setting that the server or the model is known to reject."""
    objections = [*_wire_objections(model)]
    family = family_of(model.name)
    if family and family.wire in (None, model.vendor.wire):
        objections += [*_reasoning_objections(model, family), *_sampling_objections(model, family)]
    if objections:
        setting, message = objections[0]
        raise JobError(message, setting)


def _wire_objections(model: Model) -> Iterator[Objection]:
    wire = model.vendor.wire
    lacking = [] if wire == "ollama" else ["num_ctx", "keep_alive"]
    lacking += ["seed"] if wire == "messages" else []
    lacking += ["top_k"] if model.hosted and model.provider in ("openai", "azure") else []
    for name in lacking:
        if getattr(model, name) is not None:
            yield name, f"The provider '{model.provider}' has no setting '{name}'. Remove it."
    hottest = 1 if wire == "messages" else 2
    if model.hosted and (model.temperature or 0) > hottest:
        yield "temperature", f"The temperature must be from 0 to {hottest}."
    if model.thinking and model.effort == "none":
        yield "effort", "Effort 'none' turns thinking off. Remove it, or remove 'thinking'."
    if type(model.thinking) is int:
        yield from _budget_objections(model, model.thinking)


def _budget_objections(model: Model, budget: int) -> Iterator[Objection]:
    if model.provider not in ("anthropic", "openrouter"):
        yield "thinking", f"'{model.provider}' takes no thinking budget. Use true, or 'effort'."
    if model.provider == "openrouter" and model.effort:
        yield "thinking", "OpenRouter takes a thinking budget or an effort. Remove one of them."
    if model.provider == "anthropic" and budget < _MIN_CLAUDE_BUDGET:
        yield "thinking", f"A thinking budget must be at least {_MIN_CLAUDE_BUDGET} tokens."
    if model.max_tokens and model.max_tokens <= budget:
        yield "max_tokens", f"max_tokens includes thinking. Raise it above {budget}."


def _reasoning_objections(model: Model, family: Family) -> Iterator[Objection]:
    name, thinking, effort = model.name, model.thinking, model.effort
    if family.thinks == "always" and (thinking is False or effort == "none"):
        setting = "thinking" if thinking is False else "effort"
        yield setting, f"{name} always thinks. Remove '{setting}' to get the least that it allows."
    if family.thinks == "never" and (thinking or effort):
        setting = "thinking" if thinking else "effort"
        yield setting, f"{name} does not reason. Remove '{setting}'."
    if effort not in (None, "none", *family.efforts):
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


def _sampling_objections(model: Model, family: Family) -> Iterator[Objection]:
    given = [name for name in SAMPLING if getattr(model, name) is not None]
    if given and not _samples(family, _thinks(_reasoning(model, family), family)):
        when = " while it thinks. Turn thinking off, or remove" if family.sampling else ". Remove"
        yield given[0], f"{model.name} does not take '{given[0]}'{when} it."
    if family.wire == "messages" and {"temperature", "top_p"} <= set(given):
        yield "top_p", f"{model.name} takes 'temperature' or 'top_p'. Remove one of them."
    for name in family.lacks:
        if getattr(model, name) is not None:
            yield name, f"{model.name} does not take '{name}'. Remove it."
