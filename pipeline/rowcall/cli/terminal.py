"""Moved to rowcall.report.terminal."""

from rowcall.report.terminal import harmless, one_line, say

__all__ = ["harmless", "one_line", "say"]
