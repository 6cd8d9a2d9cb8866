"""Ollama's own chat protocol. Its Chat Completions route cannot be told not to cut a prompt."""

from __future__ import annotations

from typing import Any

from rowcall.providers.exchange import Reply, Usage
from rowcall.providers.failures import Trouble
from rowcall.providers.wire import Json, Wire, count, text_of
from rowcall.schema import Shape


class OllamaWire(Wire):
    route = "/api/chat"

    def fixed_body(self, shape: Shape | None) -> Json:
        options = dict(self.settings)
        options["num_predict"] = options.pop("max_tokens")
        thinking = options.pop("thinking", False)
        body = {
            "model": self.model.name,
            "stream": False,
            # Without these two, a long prompt loses its start and is answered as if whole.
            "truncate": False,
            "shift": False,
            "think": options.pop("effort", thinking),
            "options": options,
        }
        if self.model.keep_alive is not None:
            body["keep_alive"] = self.model.keep_alive
        if shape:
            body["format"] = shape.for_dialect("grammar").schema
        return body

    def read(self, data: Any) -> Reply:
        if data.get("done") is False:
            raise ValueError  # the runner died halfway, or this is one piece of a stream
        usage = Usage(count(data, "prompt_eval_count"), count(data, "eval_count"))
        reply = Reply(text_of(data["message"].get("content")), self.model.name, usage)
        if data.get("done_reason") == "length":
            reply.stop, reply.reason = "truncated", "length"
        return reply

    def remedy(self, trouble: Trouble) -> str:
        if trouble is Trouble.ADDRESS:
            return (
                f"Fetch the model with `ollama pull {self.model.name}`, "
                "or check model.name and model.base_url."
            )
        return super().remedy(trouble)
