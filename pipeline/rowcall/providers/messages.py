"""Anthropic's Messages, and servers that copy it."""

from __future__ import annotations

from typing import Any

import orjson

from rowcall.providers.exchange import Reply, Request, Usage
from rowcall.providers.limits import ANTHROPIC_GAUGES
from rowcall.providers.settings import SAMPLING, effective_settings
from rowcall.providers.wire import Json, Wire, count, text_of
from rowcall.schema import Shape

_VERSION = "2026-10-21"
_SAMPLING_VERSION = "2023-06-01"  # the current version rejects temperature, top_p and top_k
_TOOL = "answer"
_CUT_SHORT = ("max_tokens", "model_context_window_exceeded", "pause_turn")


class MessagesWire(Wire):
    route = "/messages"
    gauges = ANTHROPIC_GAUGES

    def headers(self) -> dict[str, str]:
        samples = not effective_settings(self.model).keys().isdisjoint(SAMPLING)
        return {"anthropic-version": _SAMPLING_VERSION if samples else _VERSION} | super().headers()

    def describes(self, shape: Shape) -> bool:
        # A schema that Anthropic cannot enforce reaches the model through the prompt alone.
        return super().describes(shape) or not shape.for_dialect("anthropic").strict

    def fixed_body(self, shape: Shape | None) -> Json:
        settings = dict(self.settings)
        body = {"model": self.model.name, **self._thinking(settings.pop("thinking", None))}
        if stop := settings.pop("stop", None):
            body["stop_sequences"] = stop
        output = {"effort": settings.pop("effort")} if "effort" in settings else {}
        if shape:
            schema, strict = shape.for_dialect("anthropic")
            # Compatible servers ignore `format`; the newest Claude models reject a forced tool.
            if not (self.model.hosted or (self.family and self.family.wire == "messages")):
                body |= self._tool(schema)
            elif strict:
                output["format"] = {"type": "json_schema", "schema": schema}
        return body | settings | ({"output_config": output} if output else {})

    def _thinking(self, thinking: bool | int | None) -> Json:
        if thinking is None or (not thinking and self.family and self.family.thinks == "off"):
            return {}
        if thinking is True:
            return {"thinking": {"type": "adaptive"}}
        if thinking:
            return {"thinking": {"type": "enabled", "budget_tokens": thinking}}
        return {"thinking": {"type": self.family.off if self.family else "disabled"}}

    def _tool(self, schema: Any) -> Json:
        tool = {"name": _TOOL, "description": "Give your answer.", "input_schema": schema}
        budgeted = type(self.model.thinking) is int  # which rules out forcing a tool
        choice = {"type": "auto"} if budgeted else {"type": "tool", "name": _TOOL}
        return {"tools": [tool], "tool_choice": choice}

    def conversation(self, system: str | None, request: Request) -> Json:
        # Blank turns are rejected, and a blank answer is sent back when it is asked again.
        messages = [
            {"role": role, "content": text if role == "user" or text.strip() else "(no answer)"}
            for role, text, *_ in request.messages
        ]
        return {"system": system, "messages": messages} if system else {"messages": messages}

    def read(self, data: Any) -> Reply:
        reply = Reply(_answer(data["content"]), self.model.name, _usage(data.get("usage")))
        stop = data.get("stop_reason")
        if stop == "refusal":
            reply.stop, reply.reason = "refusal", _explain_refusal(data.get("stop_details"))
        elif stop in _CUT_SHORT:
            reply.stop, reply.reason = "truncated", stop
        elif stop == "schema_enforcement_failed":
            reply.text = ""  # billed, but not to be trusted: it is asked again as invalid
        return reply


def _answer(content: Any) -> str:
    if type(content) is list:
        for block in content:
            if block["type"] == "tool_use" and block["name"] == _TOOL:
                return orjson.dumps(block["input"]).decode()
    return text_of(content)


def _explain_refusal(details: Any) -> str:
    found = [details.get("category"), details.get("explanation")] if type(details) is dict else []
    return ": ".join(str(words) for words in found if words) or "refusal"


def _usage(used: Any) -> Usage:
    if type(used) is not dict:
        return Usage()
    cached = count(used, "cache_read_input_tokens")
    return Usage(
        count(used, "input_tokens") + count(used, "cache_creation_input_tokens") + cached,
        count(used, "output_tokens"),
        cached,
        count(used.get("output_tokens_details"), "thinking_tokens"),
    )
