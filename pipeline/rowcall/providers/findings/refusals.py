"""What a refusal's words point to: the model or the address, the schema or which setting."""

from __future__ import annotations

import re

from rowcall.providers.findings import connections
from rowcall.providers.findings.finding import Fault, Finding
from rowcall.providers.model import Model
from rowcall.providers.wires.replies.failures import CAUSE_CHARS, Cause, ErrorBody

LAST_REMEDY = "Check the account, any gateway in between, and the job's settings."

_FAULTS: dict[Cause, Fault] = {
    Cause.KEY: "key",
    Cause.CREDIT: "credit",
    Cause.PROXY: "proxy",
    Cause.REDIRECT: "address",
    Cause.SETTING: "setting",
}
_ABOUT_A_DEPLOYMENT = re.compile(r"deployment ?not ?found|deployment for this resource", re.I)
_ABOUT_A_MODEL = re.compile(r"(?<![/\w])models?(\b|_)|no endpoints found", re.I)
_ABOUT_THE_SCHEMA = re.compile(
    r"schema|grammar|response_?format|(text|output_config)\.format|structured output", re.I
)
# What the wire formats call a setting, where that is not just its own name.
_SPELLINGS = {
    "max_tokens": "max_(completion_|output_)?tokens|maxOutputTokens|num_predict",
    "effort": "(reasoning_)?effort",
    "thinking": "think(ing)?|budget_tokens",
    "stop": "stop(_sequences)?",
    "top_p": "top_?p",
    "top_k": "top_?k",
    "reasoning_summary": r"reasoning\.summary",
    "api_version": "anthropic-version",
    "betas": "anthropic-beta",
    "zero_data_retention": "zdr|zero data retention",
}
_SAME_SPELLING = ("temperature", "seed", "logprobs", "top_logprobs", "fallbacks", "service_tier")


def of_cause(cause: Cause, error: ErrorBody, model: Model, url: str, usual: str) -> Finding:
    """The finding for an error that stops every row. `usual` is the remedy for its cause."""
    if cause is Cause.PROXY and (proxy := connections.proxy_for(url)):
        return connections.wants_login(proxy)
    if cause is Cause.ADDRESS:
        return _of_not_found(error, model, usual)
    if cause is Cause.SETTING and (found := of_request(error, model)):
        return found
    return Finding(_FAULTS[cause], usual)


def of_request(error: ErrorBody, model: Model) -> Finding | None:
    """The finding for a request that was refused as malformed, if the error names a part of it."""
    for words in (error.param, error.message[:CAUSE_CHARS]):
        if _ABOUT_THE_SCHEMA.search(words):
            return Finding(
                "schema",
                "The server does not take the answer's schema. Simplify the fields that it names, "
                "or set model.structured_output to prompt, so that only rowcall enforces them.",
            )
        if setting := _first_setting_in(words, model):
            return _of_setting(setting, model)
    return None


def _of_not_found(error: ErrorBody, model: Model, usual: str) -> Finding:
    words = f"{error.labels} {error.param} {error.message[:CAUSE_CHARS]}"
    if _ABOUT_A_DEPLOYMENT.search(words):
        remedy = (
            f"The resource has no deployment named '{model.name}'. Give model.name the name of "
            "your deployment, which may not be the model's, and check that the resource is its own."
        )
        return Finding("model", remedy, "name")
    if _ABOUT_A_MODEL.search(words) and "<html" not in words.lower():
        return Finding("model", usual, "name")
    remedy = (
        "The server has no such route. Check model.base_url, which usually ends in /v1, and that "
        "model.provider and model.api name a protocol that it speaks."
    )
    return Finding("address", remedy, "base_url")


def _of_setting(setting: str, model: Model) -> Finding:
    given = setting.startswith("extra_body.") or getattr(model, setting, None) is not None
    remedy = f"Change or remove model.{setting}."
    if not given:
        remedy = f"Set model.{setting} to a value that it takes, in place of rowcall's default."
    return Finding("setting", f"No row can be sent like this. {remedy}", setting)


def _first_setting_in(words: str, model: Model) -> str | None:
    """The setting that the words name first, among those that the model is sent."""
    spellings = _SPELLINGS | {name: name for name in _SAME_SPELLING}
    sent = {
        name: spelling
        for name, spelling in spellings.items()
        if getattr(model, name, None) is not None or name == "max_tokens"
    }
    extra = {f"extra_body.{name}": re.escape(name) for name in model.extra_body or ()}
    places = {  # a name such as qwen3-thinking names no setting
        name: found.start()
        for name, spelling in (extra | sent).items()
        if (found := re.search(rf"(?<![\w-])({spelling})(?![\w-])", words, re.I))
    }
    return min(places, key=places.__getitem__, default=None)
