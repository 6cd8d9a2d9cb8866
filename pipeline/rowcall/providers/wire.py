"""What the wire formats share. A wire does no I/O: request to bytes, and bytes to outcome."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import orjson

from rowcall.errors import Failure, Kind, Paused, Throttled
from rowcall.providers import addresses, secrets
from rowcall.providers.exchange import Reply, Request
from rowcall.providers.failures import Complaint, Trouble, classify, read_complaint
from rowcall.providers.families import family_of
from rowcall.providers.keys import key_variable
from rowcall.providers.limits import OPENAI_GAUGES
from rowcall.providers.model import Model
from rowcall.providers.settings import resolve
from rowcall.schema import Shape

Json = dict[str, Any]

_BYTES_PER_TOKEN = 4
_TOKENS_PER_MESSAGE = 4
_MAX_NAME_CHARS = 200
_OPENED_THOUGHT = re.compile(r"\s*<think>.*?(</think>\s*|\Z)", re.DOTALL)
# Some chat templates open the block themselves. A JSON string cannot hold these line breaks.
_THOUGHT_END = re.compile(r"((\A|\n)</think>|</think>\n)\s*")

_REMEDIES = {
    Trouble.CREDIT: "The account is out of credit or over its spending limit. Top it up.",
    Trouble.REDIRECT: "Redirects are not followed. Set model.base_url to the final address.",
    Trouble.PROXY: "The proxy wants a login. Put it in HTTPS_PROXY or HTTP_PROXY.",
    Trouble.SETTING: (
        "No row can be sent like this. Change the job's model settings or its schema. To leave "
        "out one of rowcall's defaults, set it to null in model.extra_body."
    ),
}


class ErrorInside(Exception):
    """A reply with status 200 reports an error."""


class Template(NamedTuple):
    """The part of a request that is the same for every row."""

    head: bytes  # an unclosed JSON object
    instructions: str  # for the end of the system text
    tokens: int


class Wire(ABC):
    """One protocol, as spoken to one model at one address."""

    route: ClassVar[str]
    gauges = OPENAI_GAUGES

    def __init__(self, model: Model, base_url: str, key: str | None) -> None:
        self.model = model
        self.family = family_of(model.name)
        self.settings = resolve(model)
        self.url = addresses.join(base_url, self.route)
        self.address = addresses.public_address(base_url)
        self._key = key
        self._key_variable = key_variable(model, base_url)
        self._template = lru_cache(maxsize=64)(self._build_template)
        self.scrub = secrets.Scrubber(
            [
                key or "",
                *(model.extra_headers or {}).values(),
                *secrets.in_url(base_url),
                *secrets.in_body(model.extra_body),
            ]
        )

    @abstractmethod
    def fixed_body(self, shape: Shape | None) -> Json:
        """Everything in a request but the conversation."""

    @abstractmethod
    def read(self, data: Any) -> Reply:
        """Read a parsed reply, trusting its form: `decode` catches what that raises."""

    def conversation(self, system: str | None, request: Request) -> Json:
        messages = [{"role": "system", "content": system}] if system else []
        for role, text, *_ in request.messages:
            messages.append({"role": role, "content": text})
        return {"messages": messages}

    def describes(self, shape: Shape) -> bool:
        """Whether the prompt must explain the schema, as many servers only mask tokens by it."""
        if self.model.schema_in_prompt is not None:
            return self.model.schema_in_prompt
        return not (self.model.hosted and self.model.vendor.shows_schema)

    def headers(self) -> dict[str, str]:
        headers = {"content-type": "application/json", "accept": "application/json"}
        if self._key:
            name = self.model.vendor.key_header
            headers |= {name: self._key} if name else {"authorization": f"Bearer {self._key}"}
        return headers | {k.lower(): v for k, v in (self.model.extra_headers or {}).items()}

    def estimate(self, request: Request) -> int:
        size = _size(request.system) if request.system else 0
        for message in request.messages:
            size += _size(message.text) + _TOKENS_PER_MESSAGE * _BYTES_PER_TOKEN
        return self._template(request.shape).tokens + size // _BYTES_PER_TOKEN

    def encode(self, request: Request) -> bytes:
        head, instructions, _ = self._template(request.shape)
        system = request.system
        if instructions:
            system = f"{system}\n\n{instructions}" if system else instructions
        return head + orjson.dumps(self.conversation(system, request))[1:]

    def decode(self, status: int, body: bytes) -> Reply | Failure:
        """The outcome of a reply, whatever it holds. Raises `Paused` if no row could succeed."""
        if not 200 <= status < 300:
            return self._failure(status, read_complaint(body))
        try:
            data = orjson.loads(body)
            if data.get("error"):
                raise ErrorInside
            reply = self.read(data)
        except ErrorInside:
            complaint = read_complaint(body)
            return self._failure(complaint.status or status, complaint)
        except (ValueError, LookupError, TypeError, AttributeError):
            quote = self.scrub(read_complaint(body).message) or "an empty body"
            message = f"The reply from {self.address} is not a model's answer: {quote}"
            return Failure(Kind.TRANSPORT, message, status=status)
        return self._finish(reply, data.get("model"))

    def _build_template(self, shape: Shape | None) -> Template:
        body = _merge(self.fixed_body(shape), self.model.extra_body or {})
        instructions = shape.describe() if shape and self.describes(shape) else ""
        size = _size(instructions)
        if shape and self.model.hosted:  # vendors bill for the schema
            size += len(orjson.dumps(shape.for_dialect(self.model.vendor.dialect).schema))
        return Template(orjson.dumps(body)[:-1] + b",", instructions, size // _BYTES_PER_TOKEN)

    def _finish(self, reply: Reply, answered_by: Any) -> Reply:
        if type(answered_by) is str and 0 < len(answered_by) <= _MAX_NAME_CHARS:
            reply.model = answered_by
        if "think>" in reply.text:
            reply.text = _without_thought(reply.text)
        if reply.reason:
            reply.reason = self.scrub(reply.reason)
        usage, price = reply.usage, self.model.price
        if usage.cached_tokens > usage.input_tokens:
            usage.cached_tokens = usage.input_tokens
        # A reply that reports no usage was not free: its cost is unknown.
        if price and usage.cost_usd is None and (usage.input_tokens or usage.output_tokens):
            usage.cost_usd = price.of(usage)
        return reply

    def _failure(self, status: int, complaint: Complaint) -> Failure:
        verdict = classify(status, complaint)
        quote = self.scrub(complaint.message)
        said = f"HTTP {status}: {quote}" if quote else f"HTTP {status}"
        if isinstance(verdict, Kind):
            return Failure(verdict, said, status=status)
        if verdict is Trouble.RATE:
            return Throttled(said)
        raise Paused(f"{self.address} answered {said.rstrip('.')}. {self.remedy(verdict)}")

    def remedy(self, trouble: Trouble) -> str:
        if trouble is Trouble.ADDRESS:
            return (
                f"Check that the server has a model named '{self.model.name}' (model.name), "
                "and check model.base_url, which usually ends in /v1."
            )
        if trouble is not Trouble.KEY:
            return _REMEDIES[trouble]
        if self._key_variable:
            return f"Check that the API key in {self._key_variable} is valid for this model."
        return "No API key was sent. Name the variable that holds one in model.api_key_env."


def count(section: Any, name: str) -> int:
    """A token count, or 0: odd bookkeeping must not cost an answer that has been paid for."""
    value = section.get(name) if type(section) is dict else None
    return int(value) if isinstance(value, (int, float)) and 0 <= value < 2**31 else 0


def text_of(content: Any) -> str:
    """The text of a message's content, which is a string, null, or a list of typed parts."""
    if type(content) is str:
        return content
    if content is None:
        return ""
    if type(content) is not list:
        raise TypeError
    return "".join([part["text"] for part in content if part["type"] == "text"])


def _without_thought(text: str) -> str:
    """Drop reasoning that a server left in front of the answer."""
    if thought := _OPENED_THOUGHT.match(text):
        return text[thought.end() :]
    end = _THOUGHT_END.search(text)
    return text[end.end() :] if end and "<think>" not in text[: end.start()] else text


def _size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def _merge(ours: Json, theirs: Json) -> Json:
    merged = dict(ours)
    for name, value in theirs.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, dict) and isinstance(merged.get(name), dict):
            merged[name] = _merge(merged[name], value)
        else:
            merged[name] = value
    return merged
