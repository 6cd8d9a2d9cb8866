"""A conversation as plain data: every turn, the discarded ones too, and no attachment's bytes."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import fields
from typing import Any

from rowcall.providers import Message, Reply, Request, Usage

_USAGE = [field.name for field in fields(Usage)]
_current: ContextVar[str | None] = ContextVar("conversation_id", default=None)


def conversation_id() -> str | None:
    """The id of the conversation that the calling tool, validator or hook is part of, or None.

    The conversation's transcript has the same id.

    Example:
        def trace(reply):
            print(rowcall.conversation_id(), reply.usage.output_tokens)

        rowcall.Agent("ollama/qwen3", on_request_end=trace).ask("Hello")
    """
    return _current.get()


def new_conversation_id() -> str:
    return uuid.uuid4().hex


@contextmanager
def in_conversation(conversation: str) -> Iterator[None]:
    """Make this the id that `conversation_id` gives. A hook may hold a conversation of its own."""
    outer = _current.get()
    _current.set(conversation)
    try:
        yield
    finally:
        _current.set(outer)


class Transcript:
    """The record of one conversation, from its opening request on. `data` grows with it."""

    def __init__(self, conversation: str, opening: Request) -> None:
        system = [{"role": "system", "text": opening.system}] if opening.system else []
        self._borrowed = opening.borrowed
        self._turns: list[dict[str, Any]] = [*system, *self._own_turns(opening.messages)]
        self.data = {"conversation_id": conversation, "turns": self._turns}

    def said(self, messages: Iterable[Message]) -> None:
        self._turns += map(_turn, messages)

    def replaced(self, messages: Iterable[Message]) -> None:
        self._turns.append({"role": "hook", "history": list(self._own_turns(messages))})

    def replied(self, reply: Reply, seconds: float) -> None:
        remarks = {
            "reasoning": reply.reasoning,
            "citations": [dict(citation) for citation in reply.citations],
            "stop_reason": reply.reason,
            "refusal_category": reply.category,
        }
        self._turns.append(
            _turn(Message("assistant", reply.text, calls=reply.calls))
            | {"model": reply.model, "stop": reply.stop, "seconds": round(seconds, 3)}
            | {name: getattr(reply.usage, name) for name in _USAGE}
            | _given(remarks)
        )

    def _own_turns(self, messages: Iterable[Message]) -> Iterator[dict[str, Any]]:
        """The turns without examples from other rows, which would outlive `forget` of those."""
        remaining = iter(messages)
        for message in remaining:
            if message.role == "user" and message.text in self._borrowed:
                next(remaining, None)  # its answer
            else:
                yield _turn(message)


def _turn(message: Message) -> dict[str, Any]:
    files = [
        _given({"name": file.name, "media_type": file.media_type, "file_id": file.file_id})
        | {"bytes": len(file.data)}
        for file in message.attachments
    ]
    calls = [call._asdict() for call in message.calls]
    parts = {"attachments": files, "calls": calls, "is_error": message.is_error}
    return {"role": message.role, "text": message.text} | _given(parts)


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}
