"""Conversations with a model."""

from rowcall.agents.asker import Asker, Notes, Pacer, Send
from rowcall.agents.conversation import Brief

__all__ = ["Asker", "Brief", "Notes", "Pacer", "Send"]
