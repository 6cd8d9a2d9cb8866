"""Models that run inside this process: a label picker, and GGUF chat models."""

from rowcall.providers.local.endpoint import check, connect
from rowcall.providers.local.source import resolve_name

__all__ = ["check", "connect", "resolve_name"]
