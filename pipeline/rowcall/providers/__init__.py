"""Models behind one interface: describe one with `Model`, `connect`, then `send` requests."""

from rowcall.providers.endpoints import check, check_key, connect
from rowcall.providers.exchange import (
    Accounting,
    Allowance,
    Endpoint,
    Exchange,
    Message,
    Meter,
    Reply,
    Request,
    Unreachable,
    Usage,
)
from rowcall.providers.model import Model, Price
from rowcall.providers.settings import effective_settings

__all__ = [
    "Accounting",
    "Allowance",
    "Endpoint",
    "Exchange",
    "Message",
    "Meter",
    "Model",
    "Price",
    "Reply",
    "Request",
    "Unreachable",
    "Usage",
    "check",
    "check_key",
    "connect",
    "effective_settings",
]
