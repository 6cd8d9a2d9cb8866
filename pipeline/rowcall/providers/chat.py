"""OpenAI's Chat Completions, and the many servers that copy it."""

from __future__ import annotations

from typing import Any

from rowcall.providers.exchange import Reply, Usage
from rowcall.providers.wire import ErrorInside, Json, Wire, count, text_of
from rowcall.schema import Shape

_MAX_COST_USD = 1e6


class ChatWire(Wire):
    route = "/chat/completions"

    def fixed_body(self, shape: Shape | None) -> Json:
        settings = dict(self.settings)
        body = {"model": self.model.name, self._cap_name(): settings.pop("max_tokens")}
        body |= self._reasoning(settings.pop("effort", None), settings.pop("thinking", None))
        if shape:
            schema, strict = shape.for_dialect(self.model.vendor.dialect)
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "answer", "strict": strict, "schema": schema},
            }
        return body | settings

    def _cap_name(self) -> str:
        """OpenAI's reasoning models reject `max_tokens`; some other servers read nothing else."""
        if "max_completion_tokens" in (self.model.extra_body or {}):
            return "max_completion_tokens"
        if self.model.hosted:
            return self.model.vendor.cap_name
        behind_gateway = self.family and self.family.wire == "chat"
        return "max_completion_tokens" if behind_gateway else "max_tokens"

    def _reasoning(self, effort: str | None, thinking: bool | int | None) -> Json:
        if self.model.provider == "openrouter":
            if type(thinking) is int:
                return {"reasoning": {"max_tokens": thinking}}
            if effort:
                return {"reasoning": {"effort": effort}}
        body: Json = {"reasoning_effort": effort} if effort else {}
        if thinking is not None:
            body["chat_template_kwargs"] = {"enable_thinking": bool(thinking)}
        return body

    def read(self, data: Any) -> Reply:
        choice = data["choices"][0]
        finish = choice.get("finish_reason")
        if finish in ("error", "abort"):
            raise ErrorInside
        message = (choice.get("message") or {}) if finish == "content_filter" else choice["message"]
        reply = Reply(text_of(message.get("content")), self.model.name, _usage(data.get("usage")))
        if (refusal := message.get("refusal")) or finish == "content_filter":
            reply.stop, reply.reason = "refusal", str(refusal or finish)
        elif finish in ("length", "model_length"):
            reply.stop, reply.reason = "truncated", finish
        return reply


def _usage(used: Any) -> Usage:
    if type(used) is not dict:
        return Usage()
    usage = Usage(count(used, "prompt_tokens"), count(used, "completion_tokens"))
    if details := used.get("prompt_tokens_details"):
        usage.cached_tokens = count(details, "cached_tokens")
    if details := used.get("completion_tokens_details"):
        usage.reasoning_tokens = count(details, "reasoning_tokens")
    if isinstance(cost := used.get("cost"), (int, float)) and 0 <= cost < _MAX_COST_USD:
        usage.cost_usd = float(cost)
    return usage
