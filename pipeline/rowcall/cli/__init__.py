"""The `rowcall` command."""

from rowcall.cli.main import main

__all__ = ["main"]
