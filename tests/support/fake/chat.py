"""OpenAI's Chat Completions, Anthropic's Messages and Ollama's chat, without streaming."""

from contextlib import suppress

import orjson

from tests.support.fake.model import Call
from tests.support.fake.quota import anthropic_style
from tests.support.fake.settings import REPLY_TOKENS, answer


def routes(model):
    listing = {"object": "list", "data": [{"id": "sim", "object": "model"}]}
    return {
        "/v1/chat/completions": lambda request: model.take(Completion(request)),
        "/v1/messages": lambda request: model.take(Message(request)),
        "/api/chat": lambda request: model.take(OllamaChat(request)),
        ".*/v1/models": lambda request: request.send(200, listing),  # some clients repeat /v1
        "/v1/models/(.+)": lambda request, name: request.send(200, {"id": name, "object": "model"}),
    }


def speak(act, row, cap):
    """The model's text and why it stopped."""
    if act.stop != "done":
        return "", act.stop
    text = orjson.dumps(answer(row)).decode() if act.text is None else act.text
    if cap and cap < act.needs_tokens:
        return text[: len(text) // 2], "cut"
    return f"```json\n{text}\n```" if act.fenced else text, "done"


class Completion(Call):
    def reply(self, act):
        cap = self.body.get("max_completion_tokens") or self.body.get("max_tokens")
        text, stop = speak(act, self.row, cap)
        refusal = "Declined." if stop == "refused" else None
        message = {"role": "assistant", "content": text or None, "refusal": refusal}
        reason = {"cut": "length", "filtered": "content_filter"}.get(stop, "stop")
        return {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "created": 1,
            "model": self.body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {
                "prompt_tokens": self.input_tokens,
                "completion_tokens": REPLY_TOKENS,
                "total_tokens": self.input_tokens + REPLY_TOKENS,
            },
        }


class Message(Call):
    limit_style = staticmethod(anthropic_style)

    def reply(self, act):
        text, stop = speak(act, self.row, self.body["max_tokens"])
        block = {"type": "text", "text": text}
        reason = {"done": "end_turn", "cut": "max_tokens"}.get(stop, "refusal")
        if tool := self.body.get("tool_choice", {}).get("name"):
            with suppress(orjson.JSONDecodeError):  # what is not JSON stays text
                block = {"type": "tool_use", "id": "t1", "name": tool, "input": orjson.loads(text)}
                reason = "tool_use"
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": self.body["model"],
            "content": [block] if text else [],
            "stop_reason": reason,
            "usage": {"input_tokens": self.input_tokens, "output_tokens": REPLY_TOKENS},
        }

    def error(self, code):
        return {"type": "error"} | super().error(code)


class OllamaChat(Call):
    def reply(self, act):
        text, stop = speak(act, self.row, self.body.get("options", {}).get("num_predict"))
        return {
            "model": self.body["model"],
            "message": {"role": "assistant", "content": text},
            "done": True,
            "done_reason": "length" if stop == "cut" else "stop",
            "prompt_eval_count": self.input_tokens,
            "eval_count": REPLY_TOKENS,
        }

    def error(self, code):
        return {"error": code.replace("_", " ")}
