"""One conversation with a model, from a prompt to an accepted answer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rowcall.agents.asker import Notes, Send
from rowcall.errors import Failure, Kind
from rowcall.providers import Attachment, Message, Reply, Request
from rowcall.schema import Shape, issues_as_feedback


@dataclass(frozen=True, slots=True)
class Brief:
    """What all the conversations of a job start from and share."""

    system: str | None
    history: tuple[Message, ...]
    shape: Shape | None
    reasks: int

    def opening(self, prompt: str, attachments: Sequence[Attachment] = ()) -> Request:
        asked = Message("user", prompt, attachments)
        return Request([*self.history, asked], self.system, self.shape)

    async def converse(
        self, request: Request, send: Send, notes: Notes, cells: Mapping[str, Any]
    ) -> str | None:
        opening = request.messages
        for reasks_left in range(self.reasks, -1, -1):
            reply = await send(request)
            notes.reasoning = reply.reasoning or None
            _require_complete(reply)
            try:
                return _accept(reply.text, self.shape)
            except Failure as invalid:
                if not reasks_left:
                    raise
                # Only the latest wrong answer is shown, so the prompt does not keep growing.
                feedback = issues_as_feedback(invalid.issues) if invalid.issues else str(invalid)
                wrong = Message("assistant", reply.text.strip() or "(no answer)")
                messages = [*opening, wrong, Message("user", feedback)]
                request = Request(messages, self.system, self.shape)
        raise AssertionError("reasks is never negative")

    async def close(self) -> None:
        """Nothing is held open."""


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
