"""Models behind one interface: describe one with `Model`, `connect`, then `send` requests."""

from rowcall.providers.addresses import is_loopback, public_address
from rowcall.providers.endpoints import check, check_key, connect
from rowcall.providers.exchange import (
    Accounting,
    Allowance,
    Attachment,
    Chunk,
    Endpoint,
    Exchange,
    Message,
    Meter,
    Question,
    Reply,
    Request,
    Token,
    ToolCall,
    ToolSpec,
    Unreachable,
    Usage,
)
from rowcall.providers.keys import key_variable, read_key
from rowcall.providers.model import Model, Price
from rowcall.providers.settings import effective_settings
from rowcall.providers.vendors import VENDORS

__all__ = [
    "VENDORS",
    "Accounting",
    "Allowance",
    "Attachment",
    "Chunk",
    "Endpoint",
    "Exchange",
    "Message",
    "Meter",
    "Model",
    "Price",
    "Question",
    "Reply",
    "Request",
    "Token",
    "ToolCall",
    "ToolSpec",
    "Unreachable",
    "Usage",
    "check",
    "check_key",
    "connect",
    "effective_settings",
    "is_loopback",
    "key_variable",
    "public_address",
    "read_key",
]
