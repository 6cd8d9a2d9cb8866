"""Reading what a reply's headers say of rate limits. A header that makes no sense is ignored."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from rowcall.providers.exchange import Allowance, Meter

Header = Callable[[str], str | None]

MAX_WAIT_S = 3600.0

_DURATION = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h|d)")
_UNIT_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Gauge(NamedTuple):
    """The three headers that report one limit."""

    meter: Meter
    limit: str
    remaining: str
    reset: str


def _gauges(pattern: str, meters: dict[str, Meter]) -> tuple[Gauge, ...]:
    return tuple(
        Gauge(meter, *(pattern.format(name=name, part=part) for part in Gauge._fields[1:]))
        for name, meter in meters.items()
    )


OPENAI_GAUGES = _gauges(
    "x-ratelimit-{part}-{name}",
    {"requests": "requests", "tokens": "tokens", "project-tokens": "tokens"},
)
ANTHROPIC_GAUGES = _gauges(
    "anthropic-ratelimit-{name}-{part}",
    {
        "requests": "requests",
        "tokens": "tokens",
        "input-tokens": "input_tokens",
        "output-tokens": "output_tokens",
    },
)


def read_quota(header: Header, gauges: tuple[Gauge, ...], now: float) -> dict[Meter, Allowance]:
    """The limits that are reported; of two on one meter, the lower. `now` is Unix time."""
    quota: dict[Meter, Allowance] = {}
    for meter, limit, remaining, reset in gauges:
        if (text := header(limit)) is None or not (per_minute := _number(text)):
            continue
        if meter not in quota or per_minute < quota[meter].per_minute:
            full_in_s = _seconds_until(header(reset), now)
            quota[meter] = Allowance(per_minute, _number(header(remaining)), full_in_s)
    return quota


def read_retry_after_s(header: Header, now: float) -> float | None:
    if (wait_ms := _number(header("retry-after-ms"))) is not None:
        return min(wait_ms / 1000, MAX_WAIT_S)
    return _seconds_until(header("retry-after"), now)


def _number(text: str | None) -> float | None:
    if text is None:
        return None
    try:
        value = float(text)
    except ValueError:
        return None
    return value if 0 <= value < math.inf else None


def _seconds_until(text: str | None, now: float) -> float | None:
    """Read `1.5`, `6m0s`, an RFC 3339 time or an HTTP date."""
    if not text:
        return None
    try:
        if text.endswith("GMT"):
            wait_s = parsedate_to_datetime(text).timestamp() - now
        elif ":" in text:
            wait_s = datetime.fromisoformat(text).timestamp() - now
        elif parts := _DURATION.findall(text):
            wait_s = sum(float(amount) * _UNIT_S[unit] for amount, unit in parts)
        elif (seconds := _number(text)) is not None:
            wait_s = seconds
        else:
            return None
    except (ValueError, OverflowError):
        return None
    return min(max(wait_s, 0.0), MAX_WAIT_S)
