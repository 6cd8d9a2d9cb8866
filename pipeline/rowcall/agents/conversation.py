"""One conversation with a model, from a prompt to an accepted answer."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from rowcall.errors import Failure, Kind
from rowcall.providers import Message, Reply, Request
from rowcall.schema import Shape, issues_as_feedback

Send = Callable[[Request], Awaitable[Reply]]


@dataclass(frozen=True, slots=True)
class Brief:
    """What all the conversations of a job start from and share."""

    system: str | None
    history: tuple[Message, ...]
    shape: Shape | None
    reasks: int

    def opening(self, prompt: str) -> Request:
        return Request([*self.history, Message("user", prompt)], self.system, self.shape)


async def converse(brief: Brief, request: Request, send: Send) -> str | None:
    """Ask until an answer is accepted, and return it as JSON, or None for free text.

    Raises Failure if the model refuses, is cut off, or stays invalid after the re-asks.
    """
    opening = request.messages
    for reasks_left in range(brief.reasks, -1, -1):
        reply = await send(request)
        _require_complete(reply)
        try:
            return _accept(reply.text, brief.shape)
        except Failure as invalid:
            if not reasks_left:
                raise
            # Only the latest wrong answer is shown, so the prompt does not keep growing.
            feedback = issues_as_feedback(invalid.issues) if invalid.issues else str(invalid)
            wrong = Message("assistant", reply.text.strip() or "(no answer)")
            request = Request(
                [*opening, wrong, Message("user", feedback)], brief.system, brief.shape
            )
    raise AssertionError("reasks is never negative")


def _require_complete(reply: Reply) -> None:
    reason = f" ({reply.reason})" if reply.reason else ""
    if reply.stop == "truncated":
        raise Failure(Kind.TRUNCATED, f"The reply was cut off{reason}. Raise model.max_tokens.")
    if reply.stop == "refusal":
        raise Failure(Kind.REFUSAL, f"The model refused{reason}.")


def _accept(text: str, shape: Shape | None) -> str | None:
    if shape is not None:
        return shape.accept(text)
    if not text.strip():
        raise Failure(Kind.INVALID, "The reply was empty.")
    return None
