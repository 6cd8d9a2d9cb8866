"""The values of `format` that are checked. Any other only describes the text to the model."""

import re
from collections.abc import Callable
from datetime import date, datetime, time
from ipaddress import IPv4Address, IPv6Address
from uuid import UUID

# `fromisoformat` checks the values, but reads more spellings than RFC 3339 allows.
_DATE = r"\d{4}-\d\d-\d\d"
_TIME = r"\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:[0-5]\d)"


def has_format(name: str, text: str) -> bool:
    """Whether the text is in one of the `FORMATS`."""
    try:
        return FORMATS[name](text)
    except ValueError:
        return False


def _is_date(text: str) -> bool:
    return bool(re.fullmatch(_DATE, text) and date.fromisoformat(text))


def _is_date_time(text: str) -> bool:
    text = text.upper()
    return bool(re.fullmatch(f"{_DATE}T{_TIME}", text) and datetime.fromisoformat(text))


def _is_time(text: str) -> bool:
    return bool(re.fullmatch(_TIME, text.upper()) and time.fromisoformat(text.upper()))


def _is_uuid(text: str) -> bool:
    return str(UUID(text)) == text.lower()  # `UUID` skips braces, hyphens and underscores


def _is_email(text: str) -> bool:
    from email_validator import SPECIAL_USE_DOMAIN_NAMES, validate_email

    # The library refuses reserved domains, but jo@corp.local is an address that real data holds.
    rest, _, top_level = text.rpartition(".")
    if top_level.lower() in SPECIAL_USE_DOMAIN_NAMES:
        text = f"{rest}.com"
    validate_email(
        text, check_deliverability=False, allow_quoted_local=True, allow_domain_literal=True
    )
    return True


# Each says whether a text has the format, or raises ValueError if it does not.
FORMATS: dict[str, Callable[[str], bool]] = {
    "date": _is_date,
    "date-time": _is_date_time,
    "time": _is_time,
    "uuid": _is_uuid,
    "email": _is_email,
    "ipv4": lambda text: bool(IPv4Address(text)),
    "ipv6": lambda text: not IPv6Address(text).scope_id,
}
