"""What passes between rowcall and a model, whatever the wire format."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from rowcall.errors import Failure, Kind
from rowcall.schema import Shape


class Message(NamedTuple):
    role: Literal["user", "assistant"]
    text: str


@dataclass(slots=True)
class Request:
    messages: Sequence[Message]
    system: str | None = None
    shape: Shape | None = None  # None asks for free text


@dataclass(slots=True)
class Usage:
    """What requests were billed for. Cached and reasoning tokens are parts of the totals."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cost_usd: float | None = None  # None is unknown, never free

    def add(self, other: Usage) -> None:
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens
        self.cached_tokens += other.cached_tokens
        self.reasoning_tokens += other.reasoning_tokens
        if other.cost_usd is not None:
            self.cost_usd = (self.cost_usd or 0.0) + other.cost_usd


@dataclass(slots=True)
class Reply:
    text: str
    model: str
    usage: Usage
    stop: Literal["done", "truncated", "refusal"] = "done"
    reason: str = ""  # the provider's own words for a stop other than "done"


class Unreachable(Failure):
    """No connection was made: it was refused, the host is unknown, or TLS failed."""

    def __init__(self, message: str) -> None:
        super().__init__(Kind.TRANSPORT, message)


# What a provider counts against its limits.
Meter = Literal["requests", "tokens", "input_tokens", "output_tokens"]


class Allowance(NamedTuple):
    """One limit, as a reply's headers report it."""

    per_minute: float
    remaining: float | None
    full_in_s: float | None


class Exchange(NamedTuple):
    """How one request went, and what the provider said of its limits on the way."""

    outcome: Reply | Failure
    quota: Mapping[Meter, Allowance]


class Accounting(NamedTuple):
    """How a provider charges a request against its token limits."""

    # "used": tokens really used. "larger": the larger of the prompt and the output cap.
    # "sum": the prompt plus the output cap.
    rule: Literal["used", "larger", "sum"] = "used"
    output_cap: int = 0
    counts_cached: bool = True


class Endpoint(Protocol):
    """One model at one address, remote or embedded."""

    address: str  # safe to show and to store
    accounting: Accounting

    def estimate(self, request: Request) -> int:
        """A quick guess at the request's input tokens."""

    async def send(self, request: Request) -> Exchange:
        """Make one request, within the deadline. Raises `Paused` when no row could succeed."""

    async def close(self) -> None: ...
