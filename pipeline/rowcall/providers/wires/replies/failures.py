"""Reading an error reply: does it blame this row, this moment, or the whole job?

Statuses alone mislead. Spent credit arrives as 400, 402, 403 or 429, and a bad schema as 400 or
500. So the wording counts too. It gives the kind of failure and the remedy, but no list of
wordings is complete, so whose fault an error really is gets decided in `flow.attribution`.
"""

from __future__ import annotations

import re
from enum import Enum, auto
from typing import Any, NamedTuple

import orjson

from rowcall.errors import Kind
from rowcall.providers.wires.content import objects_in
from rowcall.providers.wires.replies.rate_limits import MAX_WAIT_S, duration_s

_READ_CHARS = 2000
CAUSE_CHARS = 400  # the cause comes first; what follows is often a copy of the request


class Cause(Enum):
    """The cause of an error that stops more than one row."""

    RATE = auto()
    KEY = auto()
    CREDIT = auto()
    ADDRESS = auto()  # an unknown model or a wrong URL
    REDIRECT = auto()
    PROXY = auto()
    SETTING = auto()


class ErrorBody(NamedTuple):
    """An error body, whichever of the many shapes it came in. It may hold secrets."""

    message: str
    labels: str = ""  # its type, code and the like
    param: str = ""
    status: int | None = None  # routers put the real status in the body
    retry_after_s: float | None = None  # Google puts the wait there too


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns).replace(" ", "[ _]"), re.IGNORECASE)


_CREDIT = _any_of(
    "insufficient quota",
    "credit balance (is too low to access|exhausted)",
    "(spend|usage) limit (exceeded|reached)",
    "billing (hard limit|not active)",
    "you have reached your specified",
    "budget_exceeded",
    "budget has been exceeded",  # LiteLLM's gateway
    "exceeded_current_quota_error",  # Moonshot
)
# A ticket about money could say these too, and a 400 or a 500 may quote its row.
_CREDIT_IF_DENIED = _any_of(
    "insufficient (credit|balance|funds)",
    "key limit exceeded",
    "used all available credits",  # xAI
    "credits are depleted",  # Gemini
)
_BAD_OUTPUT = _any_of(
    "json validate failed|tool use failed|output parse failed|failed_generation",
    "failed to (generate|validate) json",
    "model (produced|generated) (an )?invalid",
    "(model('s)?|generated) (output|json) (was invalid|is invalid|does not match)",
)
_OUTPUT_CUT_OFF = _any_of("tokens reached before generating")
_OVER_QUOTA = _any_of("request too large")
_TOO_LONG = _any_of(
    "context (length|size|window|limit)",
    "too long",
    "too many tokens",
    "input length",
    "max tokens exceeded",
)
_FILTERED = _any_of(
    "content (filter|policy|management)", "moderation", "flagged", "invalid prompt", r"\brefusal\b"
)
_BAD_KEY = _any_of("(invalid|incorrect) (x-)?api.key", "api key (not valid|invalid|expired)")
_NOT_LET_IN = _any_of(
    r"(\b|_)(key|token|credential|permission|region|country|account|project|organization)",
    "authenticat|authori[sz]|access (denied|to)",
)
_NO_MODEL = _any_of(
    "model not found",
    r"model \S+ (not found|does not exist)",
    "(invalid|unknown) model",
    "not a valid model",
    "no models? loaded",
    "model not exist",  # DeepSeek
    "model identifier is invalid",  # Bedrock
    "model not available",  # Together
)
_BAD_SETTING = _any_of(
    "(unsupported|unknown|unrecognized) (parameter|value|request argument|field|name)",
    "extra inputs are not permitted",
    "(invalid|unsupported) (json )?schema",
    "schema (conversion failed|is too complex|is invalid)",
    "failed to parse grammar",
    "does not support (thinking|chat|tools|generate)",
    "anthropic-(version|beta)",
    "service tier",
    r"\b(response format|output config|tool choice|reasoning effort|thinking\.\w+|top [pk])\b",
    r"\b((top )?logprobs|fallbacks)\W{0,2}(:| is | are | must )",
    r"\btemperature\W{0,2}(:| is | must | may )",
    r"\bmax (completion )?tokens\W{0,2}(:| is too large| must )",
)
_CANNOT_SERVE = _any_of("invalid json schema", "requires more system memory")
_NO_CAPACITY = _any_of("resource unavailable", "capacity")
_RATE_LIMIT = _any_of("rate limit", "per min", "exceeded your current quota")
_JOB_PARAM = re.compile(
    r"response_format|temperature|top_[pk]|max_\w*tokens|reasoning|seed|stop|tools|text\.format"
)
_BY_STATUS: dict[int, Kind | Cause] = {
    401: Cause.KEY,
    402: Cause.CREDIT,
    404: Cause.ADDRESS,
    405: Cause.ADDRESS,
    407: Cause.PROXY,
    408: Kind.SERVER,
    409: Kind.SERVER,
    410: Cause.ADDRESS,
    413: Kind.REJECTED,
    425: Kind.SERVER,
    498: Cause.RATE,  # Groq's flex tier has no room at the moment
    499: Kind.SERVER,
}
# For any other 4xx, the first match decides.
_BY_WORDING: tuple[tuple[re.Pattern[str], Kind | Cause], ...] = (
    (_OUTPUT_CUT_OFF, Kind.TRUNCATED),
    (_BAD_OUTPUT, Kind.INVALID),
    (_TOO_LONG, Kind.REJECTED),
    (_FILTERED, Kind.REFUSAL),
    (_BAD_KEY, Cause.KEY),
    (_NO_MODEL, Cause.ADDRESS),
    (_BAD_SETTING, Cause.SETTING),
)


def read_error_body(body: bytes) -> ErrorBody:
    text = body[:_READ_CHARS].decode(errors="replace")
    try:
        error = orjson.loads(body)
    except ValueError:
        return ErrorBody(text)
    match error:
        case (
            {"error": dict(inner)}
            | [{"error": dict(inner)}, *_]
            | {"choices": [{"error": dict(inner)}, *_]}
        ):
            return _from_object(inner, text)
        case {"error": str(message)} | {"detail": str(message) | [{"msg": str(message)}, *_]}:
            return ErrorBody(message[:_READ_CHARS])
        case dict():
            return _from_object(error, text)
    return ErrorBody(text)


def _from_object(error: dict[str, Any], whole: str) -> ErrorBody:
    message, code, param = error.get("message"), error.get("code"), error.get("param")
    labels = [error.get("type"), code, error.get("status")]
    retry_after_s = None
    match error:
        case {"details": {"error_code": label}} | {"metadata": {"limit_source": label}}:
            labels.append(label)
        case {"metadata": {"raw": str(upstream)}}:  # OpenRouter's own message says little
            message = f"{message}: {upstream}"
        case {"failed_generation": _}:  # Groq
            labels.append("failed_generation")
        case {"details": list(details)}:  # Google
            retry_after_s = _retry_delay_s(details)
            if quota := _daily_quota(details):  # its delay of a few seconds is then misleading
                message, retry_after_s = f"The daily quota {quota} is spent. {message}", MAX_WAIT_S
    return ErrorBody(
        message[:_READ_CHARS] if isinstance(message, str) and message else whole,
        " ".join(label for label in labels if isinstance(label, str))[:_READ_CHARS],
        param if isinstance(param, str) else "",
        code if isinstance(code, int) and 400 <= code < 600 else None,
        retry_after_s,
    )


def _retry_delay_s(details: list[Any]) -> float | None:
    for detail in details:
        match detail:
            case {"retryDelay": str(delay)} if wait_s := duration_s(delay[:CAUSE_CHARS]):
                return min(wait_s, MAX_WAIT_S)
    return None


def _daily_quota(details: list[Any]) -> str | None:
    for detail in objects_in(details):
        for violation in objects_in(detail.get("violations")):
            if type(name := violation.get("quotaId")) is str and "PerDay" in name:
                return name
    return None


def blames_the_row(status: int, error_body: ErrorBody) -> bool:
    """Whether the error says that this request is too large, or that its text is not allowed."""
    words = _words(error_body)
    return status == 413 or any(each.search(words) for each in (_TOO_LONG, _OVER_QUOTA, _FILTERED))


def lacks_capacity(status: int, verdict: Kind | Cause, error_body: ErrorBody) -> bool:
    """Whether an error in reply to a flex request may mean that the tier is full.

    OpenAI and Azure send a 429, which Azure does not tell from a rate limit. Gemini sends a 503
    too. A request that is dropped after it began has only its words to show it.
    """
    if verdict is Cause.RATE:
        return error_body.retry_after_s != MAX_WAIT_S  # which stands for a spent daily quota
    return verdict is Kind.SERVER and (
        status == 503 or bool(_NO_CAPACITY.search(_words(error_body)))
    )


def names_rate_limit(error_body: ErrorBody) -> bool:
    """Whether the message is of a rate limit. The code is no guide, as a full tier may share it."""
    message = error_body.message[:CAUSE_CHARS]
    return bool(_RATE_LIMIT.search(message)) and not _NO_CAPACITY.search(_words(error_body))


def says_too_long(status: int | None, words: str) -> bool:
    """Whether a rejection with this status and these words is of a request that is too long."""
    return status == 413 or bool(_TOO_LONG.search(words))


def advice_on(status: int, error_body: ErrorBody) -> str:
    """What to add to the provider's words when it rejects a row. `says_too_long` knows it too."""
    if says_too_long(status, _words(error_body)):
        return " (A text that is too long can be sent in parts, with `split`.)"
    return ""


def _words(error_body: ErrorBody) -> str:
    return f"{error_body.labels} {error_body.message[:CAUSE_CHARS]}"


def classify(status: int, error_body: ErrorBody) -> Kind | Cause:
    """The kind of failure that an error is for its row, or its cause if it stops others too."""
    words = _words(error_body)
    if "openrouter_in_flight_budget" in error_body.labels:
        return Cause.RATE  # a 402 that passes once the requests in flight are settled
    if _CREDIT.search(words) or (status in (403, 429) and _CREDIT_IF_DENIED.search(words)):
        return Cause.CREDIT
    if 300 <= status < 400:
        return Cause.REDIRECT
    if not 400 <= status < 500:
        return Cause.SETTING if _CANNOT_SERVE.search(words) else Kind.SERVER
    if status == 429:
        return Kind.REJECTED if _OVER_QUOTA.search(words) else Cause.RATE
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    for wording, verdict in _BY_WORDING:
        if wording.search(words):
            return verdict
    if _JOB_PARAM.match(error_body.param):
        return Cause.SETTING
    if status != 403:
        return Kind.REJECTED
    # A firewall forbids one row's text in the words with which a gateway forbids a caller. As a
    # transient failure, the first fails its row alone, and the second is an outage, which pauses.
    is_page = "<html" in error_body.message.lower()
    return Cause.KEY if _NOT_LET_IN.search(words) and not is_page else Kind.SERVER
