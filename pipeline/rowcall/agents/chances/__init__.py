"""Probabilities for a chat model's labels: from its tokens, or from several answers' votes."""

from rowcall.agents.chances.reader import Reader
from rowcall.agents.chances.voter import Voter

__all__ = ["Reader", "Voter"]
