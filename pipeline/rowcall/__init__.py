"""Put a question to a language model for every row of a table, and account for every row.

Each name is imported on first use, so that `import rowcall` and `rowcall --help` stay quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rowcall.agents.tools import tool
    from rowcall.agents.transcript import conversation_id
    from rowcall.api.agent import Agent
    from rowcall.api.answer import (
        Answer,
        Event,
        ReasoningDelta,
        RequestEnded,
        RequestStarted,
        TextDelta,
        ToolAnswered,
        ToolCalled,
    )
    from rowcall.api.console import chat
    from rowcall.api.errors import Cancelled, FailedRows, Unanswered, Unfinished
    from rowcall.api.maps import amap, map
    from rowcall.api.results import Results
    from rowcall.api.runs import aretry, arun, retry, run
    from rowcall.api.stream import Stream
    from rowcall.api.validation import Verdict, validate
    from rowcall.engine import Progress
    from rowcall.errors import Failure, JobError, Paused, RowcallError
    from rowcall.providers import Attachment, Message, Model, Reply

_MODULES = {
    "agents.tools": "tool",
    "agents.transcript": "conversation_id",
    "api.agent": "Agent",
    "api.answer": "Answer Event ReasoningDelta RequestEnded RequestStarted TextDelta "
    "ToolAnswered ToolCalled",
    "api.console": "chat",
    "api.errors": "Cancelled FailedRows Unanswered Unfinished",
    "api.maps": "amap map",
    "api.results": "Results",
    "api.runs": "aretry arun retry run",
    "api.stream": "Stream",
    "api.validation": "Verdict validate",
    "engine": "Progress",
    "errors": "Failure JobError Paused RowcallError",
    "providers": "Attachment Message Model Reply",
}

__all__ = [
    "Agent",
    "Answer",
    "Attachment",
    "Cancelled",
    "Event",
    "FailedRows",
    "Failure",
    "JobError",
    "Message",
    "Model",
    "Paused",
    "Progress",
    "ReasoningDelta",
    "Reply",
    "RequestEnded",
    "RequestStarted",
    "Results",
    "RowcallError",
    "Stream",
    "TextDelta",
    "ToolAnswered",
    "ToolCalled",
    "Unanswered",
    "Unfinished",
    "Verdict",
    "amap",
    "aretry",
    "arun",
    "chat",
    "conversation_id",
    "map",
    "retry",
    "run",
    "tool",
    "validate",
]


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # or type checkers would accept any name

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names.split():
                return getattr(import_module(f"rowcall.{module}"), name)
        raise AttributeError(f"module 'rowcall' has no attribute '{name}'")
