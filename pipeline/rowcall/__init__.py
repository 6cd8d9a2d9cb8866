"""Put a question to a language model for every row of a table, and account for every row.

    results = rowcall.map(["I was charged twice."], "ollama/qwen3", fields={"urgent": "boolean"})

`map` asks about rows in memory. `plan`, `run` and `retry` work on a job file. An `Agent` answers
one prompt at a time, and `evaluate` scores results against gold. Each has an example in its help.
`rowcall.testing` has a fake model for your tests.
"""

# Each name is imported on first use, so that `import rowcall` and `rowcall --help` stay quick.

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `as` tells type checkers that a name is exported
    from rowcall.api.analysis.scores import compare as compare
    from rowcall.api.analysis.scores import evaluate as evaluate
    from rowcall.api.analysis.tokens import logprobs as logprobs
    from rowcall.api.analysis.tokens import token_probs as token_probs
    from rowcall.api.analysis.training import train as train
    from rowcall.api.analysis.validation import validate as validate
    from rowcall.api.calls.agent import Agent as Agent
    from rowcall.api.calls.answer import Answer as Answer
    from rowcall.api.calls.answer import Cancelled as Cancelled
    from rowcall.api.calls.answer import Citation as Citation
    from rowcall.api.calls.answer import Event as Event
    from rowcall.api.calls.answer import ReasoningDelta as ReasoningDelta
    from rowcall.api.calls.answer import RequestEnded as RequestEnded
    from rowcall.api.calls.answer import RequestStarted as RequestStarted
    from rowcall.api.calls.answer import TextDelta as TextDelta
    from rowcall.api.calls.answer import ToolAnswered as ToolAnswered
    from rowcall.api.calls.answer import ToolCalled as ToolCalled
    from rowcall.api.calls.answer import Unanswered as Unanswered
    from rowcall.api.calls.decisions import adecide as adecide
    from rowcall.api.calls.decisions import as_questions as as_questions
    from rowcall.api.calls.decisions import decidability as decidability
    from rowcall.api.calls.decisions import decide as decide
    from rowcall.api.calls.terminal import chat as chat
    from rowcall.api.jobs.forgetting import aforget as aforget
    from rowcall.api.jobs.forgetting import forget as forget
    from rowcall.api.jobs.maps import amap as amap
    from rowcall.api.jobs.maps import map as map
    from rowcall.api.jobs.results import FailedRows as FailedRows
    from rowcall.api.jobs.results import Results as Results
    from rowcall.api.jobs.results import Unfinished as Unfinished
    from rowcall.api.jobs.runs import Plan as Plan
    from rowcall.api.jobs.runs import aplan as aplan
    from rowcall.api.jobs.runs import aretry as aretry
    from rowcall.api.jobs.runs import arun as arun
    from rowcall.api.jobs.runs import plan as plan
    from rowcall.api.jobs.runs import retry as retry
    from rowcall.api.jobs.runs import run as run
    from rowcall.api.models import apple_health as apple_health
    from rowcall.api.models import check_model as check_model
    from rowcall.api.models import describe_model as describe_model
    from rowcall.api.models import list_models as list_models
    from rowcall.askers.tools import tool as tool
    from rowcall.askers.transcript import conversation_id as conversation_id
    from rowcall.engine.progress import Progress as Progress
    from rowcall.errors import JobError as JobError
    from rowcall.errors import Paused as Paused
    from rowcall.errors import RowcallError as RowcallError
    from rowcall.maintenance.forget.receipt import Receipt as Receipt
    from rowcall.providers import Attachment as Attachment
    from rowcall.providers import Message as Message
    from rowcall.providers import Reply as Reply
    from rowcall.training import Training as Training

_MODULES = {
    "askers.tools": "tool",
    "askers.transcript": "conversation_id",
    "api.calls.agent": "Agent",
    "api.calls.answer": "Answer Cancelled Citation Event ReasoningDelta RequestEnded "
    "RequestStarted TextDelta ToolAnswered ToolCalled Unanswered",
    "api.calls.terminal": "chat",
    "api.calls.decisions": "adecide as_questions decidability decide",
    "api.jobs.forgetting": "aforget forget",
    "api.jobs.maps": "amap map",
    "api.models": "apple_health check_model describe_model list_models",
    "api.jobs.results": "FailedRows Results Unfinished",
    "api.jobs.runs": "Plan aplan aretry arun plan retry run",
    "api.analysis.scores": "compare evaluate",
    "api.analysis.tokens": "logprobs token_probs",
    "api.analysis.training": "train",
    "api.analysis.validation": "validate",
    "engine.progress": "Progress",
    "errors": "JobError Paused RowcallError",
    "maintenance.forget.receipt": "Receipt",
    "providers": "Attachment Message Reply",
    "training": "Training",
}

if not TYPE_CHECKING:  # or type checkers would accept any name
    __all__ = sorted(name for names in _MODULES.values() for name in names.split())

    def __dir__():
        return __all__

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names.split():
                from rowcall.engine.process import collecting_rarely

                with collecting_rarely():  # imports make many objects, and none is garbage
                    globals()[name] = getattr(import_module(f"rowcall.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'rowcall' has no attribute '{name}'")
