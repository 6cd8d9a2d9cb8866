"""Conversations with a model."""

from rowcall.agents.conversation import Brief, converse

__all__ = ["Brief", "converse"]
