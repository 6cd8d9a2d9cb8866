"""The defaults that rowcall gives up when a server refuses them.

A gateway's alias or a self-hosted model says nothing of what it accepts, and no one publishes
how large a schema Claude can enforce. The refusal does, and costs nothing. What the user has set
is never given up.
"""

from __future__ import annotations

import re
from typing import Any

import orjson

from rowcall.errors import RowcallError
from rowcall.providers.model import Model
from rowcall.providers.vendors.settings import resolve
from rowcall.providers.vendors.vendor import WireName
from rowcall.providers.wires.replies.failures import CAUSE_CHARS

Changes = dict[str, Any]

_REFUSES = re.compile(
    r"unsupported|not? (longer )?support|deprecated|not (permitted|allowed|compatible)|unknown"
    r"|unrecogni[sz]ed|unexpected|unavailable|forbidden|only (1|the default)|may only",
    re.IGNORECASE,
)
_TOO_COMPLEX = re.compile(r"compiled grammar is too large|schema is too complex", re.IGNORECASE)
_NO_SCHEMAS = re.compile(r"json_schema|response_format type is unavailable", re.IGNORECASE)


class DefaultRefused(RowcallError):
    """The server refused one of rowcall's defaults, and `model` does without it."""

    def __init__(self, model: Model, changes: Changes) -> None:
        super().__init__(as_settings(changes))
        if "extra_body" in changes:
            changes = changes | {"extra_body": (model.extra_body or {}) | changes["extra_body"]}
        self.model = model.replace(**changes)


def changes_for(model: Model, api: WireName, words: str) -> Changes | None:
    """The settings that avoid the default which an error's words are about, if there is one."""
    words = words[:CAUSE_CHARS]
    if _TOO_COMPLEX.search(words) and model.enforced_output != "prompt":
        return {"structured_output": "prompt"}
    if not _REFUSES.search(words):
        return None
    if model.structured_output is None and model.vendor.structured_output == "schema":
        if api in ("chat", "responses") and _NO_SCHEMAS.search(words):
            return {"structured_output": "json"}
        if api == "messages" and "tool_choice" in words:
            return {"structured_output": "schema"}
    body = _body_without_default(model, api, words)
    if body and body.keys().isdisjoint(model.extra_body or {}):
        return {"extra_body": body}
    return None


def _body_without_default(model: Model, api: WireName, words: str) -> Changes | None:
    settings = resolve(model)
    if "temperature" in words and model.temperature is None and "temperature" in settings:
        return {"temperature": None}
    if "prompt_cache_" in words:
        return {"prompt_cache_options": None}
    if api != "chat":
        return None
    if "chat_template" in words and settings.get("thinking") is False:
        return {"chat_template_kwargs": None}
    if re.search(r"\bstore\b", words) and not model.hosted:  # a gateway that has no such thing
        return {"store": None}
    if re.search(r"max_tokens.*max_completion_tokens", words):  # the second is what to use
        return {"max_tokens": None, "max_completion_tokens": settings["max_tokens"]}
    if "max_completion_tokens" in words:
        return {"max_completion_tokens": None, "max_tokens": settings["max_tokens"]}
    return None


def as_settings(changes: Changes) -> str:
    written = (f"model.{name}: {orjson.dumps(value).decode()}" for name, value in changes.items())
    return " and ".join(written)
