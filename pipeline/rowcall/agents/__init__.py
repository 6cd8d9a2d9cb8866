"""Conversations with a model."""

from rowcall.agents.asker import Asker, Notes, Pacer, Send
from rowcall.agents.conversation import Brief
from rowcall.agents.hooks import Hooks
from rowcall.agents.pace import Turnstile
from rowcall.agents.tools import BUILTIN_TOOLS, LONGEST_TURN_S, Toolbox, builtin_tools
from rowcall.agents.validators import Validators

__all__ = [
    "BUILTIN_TOOLS",
    "LONGEST_TURN_S",
    "Asker",
    "Brief",
    "Hooks",
    "Notes",
    "Pacer",
    "Send",
    "Toolbox",
    "Turnstile",
    "Validators",
    "builtin_tools",
]
