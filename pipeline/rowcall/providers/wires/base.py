"""What the wire formats share. A wire does no I/O: request to bytes, and bytes to outcome."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple
from urllib.parse import urlsplit

import orjson

from rowcall.errors import Failure, Kind, NoCapacity, Paused, ReasonCode, Throttled
from rowcall.providers import addresses
from rowcall.providers.credentials import secrets
from rowcall.providers.credentials.base import Credential, Credentials, Headers
from rowcall.providers.credentials.keys import read_headers
from rowcall.providers.exchange import Declined, Hint, Message, Reply, Request, Usage
from rowcall.providers.findings import refusals
from rowcall.providers.findings.finding import Finding
from rowcall.providers.model import Model
from rowcall.providers.pricing.lookup import Pricing
from rowcall.providers.pricing.tokens import (
    CEILING,
    GUESS,
    LONGEST_CONTEXT_TOKENS,
    TokenWeights,
    size_of,
)
from rowcall.providers.vendors import defaults
from rowcall.providers.vendors.families import thinks_past_cap
from rowcall.providers.vendors.settings import effective_settings, resolve
from rowcall.providers.vendors.vendor import WireName
from rowcall.providers.wires.content import Json, parse
from rowcall.providers.wires.replies import reasoning
from rowcall.providers.wires.replies.failures import (
    Cause,
    ErrorBody,
    advice_on,
    blames_the_row,
    classify,
    lacks_capacity,
    names_rate_limit,
    read_error_body,
)
from rowcall.providers.wires.replies.rate_limits import OPENAI_LIMIT_HEADERS
from rowcall.providers.wires.replies.stops import Stop, stop_of
from rowcall.providers.wires.replies.streams import ReplyStream
from rowcall.schema import Shape, is_json_object

NOT_THE_PROTOCOL = (ValueError, LookupError, TypeError, AttributeError)

_NO_REQUEST = Request(())
_FRAME_TOKENS = 128  # the most that a chat template adds
_TOOL_PROMPT_TOKENS = 1024  # and the most that a vendor adds to explain tools or a schema
CACHED_FROM_TOKENS = 800  # a little under the true 1,024, since sizes are guesses
# Likewise for Claude, whose least varies by model. A mark on too short a prefix costs nothing.
CLAUDE_CACHED_FROM_TOKENS = 400
CLAUDE_CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
_UNCAPPED_THINKING_TOKENS = 16_384  # an allowance, since nothing limits it
_MAX_NAME_CHARS = 200

_REASON_CODES: dict[Kind | Cause, ReasonCode] = {
    Cause.KEY: ReasonCode.KEY,
    Cause.CREDIT: ReasonCode.CREDIT,
    Cause.ADDRESS: ReasonCode.MODEL,
}
_HINTS: dict[Kind | Cause, Hint] = {
    Cause.CREDIT: "credit",
    Cause.KEY: "access",
    Cause.ADDRESS: "access",
    Cause.REDIRECT: "access",
    Cause.PROXY: "access",
}
_REMEDIES = {
    Cause.CREDIT: "The account is out of credit or over its spending limit. Top it up.",
    Cause.REDIRECT: "Redirects are not followed. Set model.base_url to the final address.",
    Cause.PROXY: "The proxy wants a login. Put it in HTTPS_PROXY or HTTP_PROXY.",
    Cause.SETTING: (
        "No row can be sent like this. Change the job's model settings or its schema. To leave "
        "out one of rowcall's defaults, set it to null in model.extra_body."
    ),
}


class ErrorInside(Exception):
    """A reply with status 200 reports an error."""


class FixedPart(NamedTuple):
    """The part of a request that is the same for every row."""

    body: Json
    head: bytes  # an unclosed JSON object
    instructions: str  # for the end of the system text
    tokens: int


class Wire(ABC):
    """One wire format, as spoken to one model at one address."""

    api: ClassVar[WireName]
    route: ClassVar[str]
    stream: ClassVar[type[ReplyStream] | None] = None
    limit_headers = OPENAI_LIMIT_HEADERS

    def __init__(
        self, model: Model, base_url: str, credentials: Credentials, batch: bool = False
    ) -> None:
        self.model = model
        self.family = model.family
        self.settings = resolve(model)
        self.url = addresses.join(base_url, self.route)
        self.stream_url = addresses.join(base_url, self.stream_route)
        self.address = addresses.public_address(base_url)
        self.credentials = credentials
        self._scrubber = lru_cache(maxsize=1)(self._build_scrubber)
        self._batch = batch
        self.pricing = Pricing(model, batch=batch)
        self._fixed_part = lru_cache(maxsize=64)(self._build_fixed_part)

    @property
    def stream_route(self) -> str:
        """The route of a request whose reply is streamed."""
        return self.route

    def stream_fields(self) -> Json:
        """The fields that ask for the reply as a stream, if this format has streams."""
        return self.stream.fields if self.stream else {}

    @cached_property
    def _extra_headers(self) -> dict[str, str]:
        # Read only when needed, since a process that merely estimates may lack their secrets.
        return read_headers(self.model)

    @cached_property
    def _users_headers(self) -> set[str]:
        """The names of the headers that the user sets, which no credential replaces."""
        login = {"authorization"} if "@" in urlsplit(self.url).netloc else set()
        return login | {name.lower() for name in self.model.extra_headers or ()}

    def scrub(self, text: str) -> str:
        """A server's words without any secret that was sent to it, renewed ones included."""
        return self._scrubber(self.credentials.secrets)(text)

    def _build_scrubber(self, credentials: tuple[str, ...]) -> secrets.Scrubber:
        return secrets.Scrubber(
            [
                *credentials,
                *self._extra_headers.values(),
                *secrets.in_url(self.url),
                *secrets.in_body(self.model.extra_body),
            ]
        )

    @abstractmethod
    def fixed_body(self, shape: Shape | None) -> Json:
        """Everything in a request but the conversation."""

    @abstractmethod
    def conversation(self, system: str | None, request: Request) -> Json:
        """The part of a request that is its row's. Raises `Failure` if it cannot be sent."""

    @abstractmethod
    def read(self, data: Any, request: Request) -> Reply:
        """Read a parsed reply, trusting its form: `decode` catches what that raises."""

    def tool_fields(self, request: Request, body: Json) -> Json:
        """The fields that declare the request's tools, beside any that the fixed `body` has."""
        raise Failure(Kind.REJECTED, f"A model with the API '{self.api}' cannot use tools.")

    def conclude(self, reply: Reply, reason: object, request: Request) -> Reply:
        """Finish `read`: separate the answer from reasoning, and judge whether it is whole."""
        reasoning.separate(reply, request)
        match stop_of(reason):
            case Stop.FINISHED:
                pass
            case Stop.BROKEN:
                raise ErrorInside
            case Stop.FILTERED:
                reply.stop, reply.reason = "refusal", str(reason)
            case Stop.CAPPED:
                reply.stop, reply.reason = "truncated", str(reason)
            case Stop.MALFORMED:  # billed, but not to be trusted: it is asked again as invalid
                reply.text, reply.reasoning, reply.calls, reply.native = "", "", (), None
            case _ if reply.calls or (request.shape and is_json_object(reply.text)):
                pass  # JSON shows by itself that it is whole
            case Stop.UNKNOWN:
                reply.stop, reply.reason = "truncated", f"unknown stop reason {reason}"
            case Stop.UNREPORTED if reply.usage.output_tokens >= self._output_cap:
                reply.stop, reply.reason = "truncated", "it used all of max_tokens"
        return reply

    def native_turn(self, message: Message) -> Any:
        """An assistant's turn as this format wrote it, if it did."""
        return message.native.get(self.api) if type(message.native) is dict else None

    def describes(self, shape: Shape) -> bool:
        """Whether the prompt must explain the schema, as many servers only mask tokens by it."""
        if self.model.enforced_output != "schema":
            return True
        if self.model.schema_in_prompt is not None:
            return self.model.schema_in_prompt
        return not (self.model.hosted and self.model.vendor.shows_schema)

    def headers(self) -> dict[str, str]:
        headers = {"content-type": "application/json", "accept": "application/json"}
        headers |= self.credentials.fixed_headers
        for setting, header in self.model.vendor.id_headers.items():
            if value := getattr(self.model, setting):
                headers[header] = value
        return headers | {k.lower(): v for k, v in self._extra_headers.items()}

    def sign(self, credential: Credential, method: str, url: str, body: bytes) -> Headers:
        """The headers that one request needs beside `headers`."""
        signed = credential.sign(method, url, body)
        if not (signed and self._users_headers):
            return signed
        return {name: value for name, value in signed.items() if name not in self._users_headers}

    def estimate(self, request: Request) -> int:
        """A quick guess at the request's input tokens."""
        fixed = self._fixed_part(request.shape).tokens + GUESS.of_preamble(request)
        return fixed + GUESS.of_messages(request.messages)

    def worst_case(self, request: Request) -> Usage:
        """The most that the request can be billed."""
        usage = Usage(*self._ceilings(request, self._ceiling_weights))
        usage.cost_usd = self.pricing.at_most(usage)
        return usage

    def caches_prefix(self, request: Request) -> bool:
        """Whether the server will cache what rows share."""
        return False

    def shared_tokens(self, request: Request) -> int:
        """A guess at the tokens in the prefix that all rows share."""
        if request.shared is None or self.model.prompt_cache is False:
            return 0
        fixed = self._fixed_part(request.shape).tokens + GUESS.of_preamble(request)
        return fixed + GUESS.of_messages(request.messages[: request.shared])

    def encode(self, request: Request) -> bytes:
        """The body to send. Raises `Failure` if the request cannot be sent."""
        body, head, instructions, _ = self._fixed_part(request.shape)
        system = request.system
        if instructions:
            system, request = self.instruct(request, instructions)
        if not (request.tools or request.on_chunk):
            return head + orjson.dumps(self.conversation(system, request))[1:]
        tools = self.tool_fields(request, body) if request.tools else {}
        streaming = self.stream_fields() if request.on_chunk else {}
        return orjson.dumps(body | tools | streaming | self.conversation(system, request))

    def instruct(self, request: Request, instructions: str) -> tuple[str | None, Request]:
        """The system text and the request, with the description of the answer in one of them."""
        return f"{request.system}\n\n{instructions}" if request.system else instructions, request

    def decode(self, status: int, body: bytes, request: Request = _NO_REQUEST) -> Reply | Failure:
        """The outcome of a reply, whatever it holds. An error that may be the job's is `Declined`.

        Given a live request, it raises `DefaultRefused` if other settings could have it answered.
        """
        if not 200 <= status < 300:
            return self._failure(status, read_error_body(body), request)
        try:
            data = parse(body)
            if data.get("error"):
                raise ErrorInside
            reply = self.read(data, request)
        except Failure as failure:
            return failure.with_traceback(None)
        except ErrorInside:
            error_body = read_error_body(body)
            return self._failure(error_body.status or status, error_body, request)
        except NOT_THE_PROTOCOL:
            error_body = read_error_body(body)
            quote = self.scrub(error_body.message) or "an empty body"
            message = f"The reply from {self.address} is not a model's answer: {quote}"
            return Failure(
                Kind.TRANSPORT, message, status=status, retry_after_s=error_body.retry_after_s
            )
        if reply.calls and (reply.stop != "done" or not request.may_call):
            reply.calls, reply.native = (), None  # cut short or forbidden, so never to be run
        return self._finish(reply, data)

    def _ceilings(self, request: Request, weights: TokenWeights) -> tuple[int, int]:
        """The most input and output tokens of one attempt."""
        _, head, instructions, _ = self._fixed_part(request.shape)
        tokens = _FRAME_TOKENS + len(head) + size_of(instructions) + weights.of_preamble(request)
        if request.tools or (request.shape and self.api == "messages"):
            tokens += _TOOL_PROMPT_TOKENS
        return tokens + weights.of_messages(request.messages), self._output_ceiling

    @cached_property
    def _output_cap(self) -> int:
        cap = effective_settings(self.model).get("max_tokens")
        return cap if type(cap) is int and cap > 0 else LONGEST_CONTEXT_TOKENS

    @cached_property
    def _output_ceiling(self) -> int:
        choices = (self.model.extra_body or {}).get("n")
        tokens = self._output_cap
        if thinks_past_cap(self.model.base_model or self.model.name):
            tokens += _UNCAPPED_THINKING_TOKENS
        return tokens * choices if type(choices) is int and choices > 1 else tokens

    @cached_property
    def _ceiling_weights(self) -> TokenWeights:
        # This one model counts an image as up to 48,169 tokens, to match its larger kin's price.
        if "gpt-4o-mini" in (self.model.base_model or self.model.name):
            return CEILING._replace(image_tokens=50_000, page_tokens=66_000)
        return CEILING

    def _build_fixed_part(self, shape: Shape | None) -> FixedPart:
        routing = {"provider": {"zdr": True}} if self.model.zero_data_retention else {}
        body = _merge(self.fixed_body(shape) | routing, self.model.extra_body or {})
        if self.model.service_tier:  # over `extra_body`, which cannot be edited without new ids
            body["service_tier"] = self.model.service_tier
        instructions = shape.describe() if shape and self.describes(shape) else ""
        size = size_of(instructions)
        if shape and self.model.hosted:  # vendors bill for the schema
            size += len(orjson.dumps(shape.for_dialect(self.model.vendor.dialect).schema))
        head = orjson.dumps(body)[:-1] + b","
        return FixedPart(body, head, instructions, size // GUESS.bytes_per_token)

    def _finish(self, reply: Reply, data: Json) -> Reply:
        """Add the model's name and the cost to a reply, and take secrets out of it."""
        answered_by = data.get("model")
        if type(answered_by) is str and 0 < len(answered_by) <= _MAX_NAME_CHARS:
            reply.model = answered_by
        tier = data.get("service_tier")
        if type(tier) is not str and type(used := data.get("usage")) is dict:
            tier = used.get("service_tier")
        if type(tier) is str:
            reply.service_tier = tier[:_MAX_NAME_CHARS]
        if reply.reason:
            reply.reason = self.scrub(reply.reason)
            reply.category = reply.category and self.scrub(reply.category)
        usage = reply.usage
        if usage.cached_tokens + usage.cache_write_tokens > usage.input_tokens:
            usage.cached_tokens = min(usage.cached_tokens, usage.input_tokens)
            usage.cache_write_tokens = usage.input_tokens - usage.cached_tokens
        # A reply that reports no usage was not free: its cost is unknown.
        if usage.cost_usd is None and (usage.input_tokens or usage.output_tokens):
            usage.cost_usd = self.cost_of(usage, data)
        return reply

    def cost_of(self, usage: Usage, data: Json) -> float | None:
        """The cost of a reply that does not give its own."""
        cost = self.pricing.of_tokens(usage, data)
        return None if cost is None else cost + self.pricing.of_extras(usage, data)

    def diagnose(self, error_body: ErrorBody, request: Request) -> str | None:
        """The remedy for a refused request, if its error shows which setting would mend it."""
        words = f"{error_body.param} {error_body.message}"
        if not (changes := defaults.changes_for(self.model, self.api, words)):
            return None
        if self._batch or request is _NO_REQUEST:  # it cannot simply be sent again
            return f"Set {defaults.as_settings(changes)}."
        raise defaults.DefaultRefused(self.model, changes)

    def _failure(self, status: int, error_body: ErrorBody, request: Request) -> Failure:
        verdict, malformed = classify(status, error_body), status in (400, 422)
        quote = self.scrub(error_body.message)
        said = f"HTTP {status}: {quote}" if quote else f"HTTP {status}"
        if self.model.tier == "flex" and lacks_capacity(status, verdict, error_body):
            limited = names_rate_limit(error_body)
            return NoCapacity(said, retry_after_s=error_body.retry_after_s, names_limit=limited)
        finding = None
        if malformed and (remedy := self.diagnose(error_body, request)):
            finding = Finding("setting", remedy)
        elif isinstance(verdict, Cause) and verdict is not Cause.RATE:
            usual = self.remedy(verdict)
            finding = refusals.of_cause(verdict, error_body, self.model, self.url, usual)
        if finding:
            pause = Paused(
                f"{self.address} answered {said.rstrip('.')}. {finding.remedy}",
                _REASON_CODES.get(verdict, ReasonCode.REJECTED),
            )
            kind, hint = Kind.REJECTED if malformed else Kind.SERVER, _HINTS.get(verdict, "setting")
            return Declined(kind, said, status=status, hint=hint, pause=pause, finding=finding)
        if isinstance(verdict, Cause):  # which can only be the rate
            return Throttled(said, retry_after_s=error_body.retry_after_s)
        if verdict not in (Kind.REJECTED, Kind.REFUSAL):
            return Failure(verdict, said, status=status, retry_after_s=error_body.retry_after_s)
        finding = refusals.of_request(error_body, self.model)
        remedy = finding.remedy if finding else refusals.LAST_REMEDY
        pause = Paused(
            f"{self.address} refuses every request with {said.rstrip('.')}. {remedy}",
            ReasonCode.REJECTED,
        )
        hint = "row" if blames_the_row(status, error_body) else "unknown"
        if verdict is Kind.REJECTED:
            said += advice_on(status, error_body)
        return Declined(verdict, said, status=status, hint=hint, pause=pause, finding=finding)

    def remedy(self, cause: Cause) -> str:
        """What the user should do about an error with this cause."""
        if cause is Cause.ADDRESS and self.model.region and not self.model.base_url:
            return (
                f"Check that the cloud spells the model '{self.model.name}' (model.name), that "
                f"it offers it in {self.model.region} (model.region), and that you have enabled it."
            )
        if cause is Cause.ADDRESS:
            return (
                f"Check that the server has a model named '{self.model.name}' (model.name), "
                "and check model.base_url, which usually ends in /v1."
            )
        return self.credentials.remedy if cause is Cause.KEY else _REMEDIES[cause]


def _merge(ours: Json, theirs: Json) -> Json:
    """Our fields with the user's merged in, at any depth. None removes a field."""
    merged = dict(ours)
    for name, value in theirs.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, dict) and isinstance(merged.get(name), dict):
            merged[name] = _merge(merged[name], value)
        else:
            merged[name] = value
    return merged
