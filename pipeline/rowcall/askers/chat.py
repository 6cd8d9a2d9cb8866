"""One conversation with a model, from a prompt to an accepted answer."""

from __future__ import annotations

import logging
import math
import re
import time
from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rowcall.askers.base import AnswerDetails, Dialogue
from rowcall.askers.code import storable
from rowcall.askers.hooks import Hooks
from rowcall.askers.row_context import NO_CONTEXT, RowContext
from rowcall.askers.tools.toolbox import Toolbox
from rowcall.askers.transcript import (
    Transcript,
    conversation_id,
    in_conversation,
    new_conversation_id,
)
from rowcall.askers.validators import Validators
from rowcall.errors import Failure, Issue, Kind
from rowcall.providers import Attachment, Message, Reply, Request, ToolCall, ToolSpec
from rowcall.schema import PydanticShape, Shape, issues_as_feedback

security_log = logging.getLogger("rowcall.security")

_GATHER = "Use the tools as you need, then answer."
_EXTRACT = "Now give your final answer, as JSON in the required format and nothing else."
_MOST_REFUSALS_KEPT = 100
_NO_PARAMETERS = {"type": "object", "properties": {}}


@dataclass(frozen=True, slots=True)
class ChatAsker:
    """Asks a chat model, with tools if it has any, and asks again while the answer is wrong."""

    system: str | None
    history: tuple[Message, ...]
    shape: Shape | None
    reasks: int
    toolbox: Toolbox | None = None
    max_tool_rounds: int = 0
    max_requests: int | None = None
    validators: Validators | None = None
    hooks: Hooks | None = None
    validation: bool = True  # without it, the shape is asked for and the reply is free text
    transcript: bool = False
    one_token: bool = False  # a reply that is cut off after its first token is the answer
    conversation_id: str | None = None  # by default, a new one for each conversation

    def opening(
        self, prompt: str, attachments: Sequence[Attachment] = (), context: RowContext = NO_CONTEXT
    ) -> Request:
        messages = [*self.history, Message("user", prompt, attachments)]
        system = self.system
        shared: int | None = len(self.history)
        borrowed: Sequence[str] = ()
        if context is not NO_CONTEXT:
            borrowed = [asked for asked, _ in context.examples]
            last = messages.pop()
            messages += context.messages()
            if prompt.strip() or attachments:
                messages.append(last)
            system = context.system_text(self.system)
            if system != (self.system or None):
                shared = None  # rows then share no prefix, and writing to a cache costs extra
        if self.toolbox is None:
            request = Request(messages, system, self.shape, shared=shared, borrowed=borrowed)
            return with_earlier_tools(request) if self.history else request
        # A schema would keep most models from calling tools, so at first it is only described.
        goal = f"{_GATHER} {self.shape.describe()}" if self.shape else None
        system = "\n\n".join(filter(None, [system, goal])) or None
        return Request(messages, system, None, self.toolbox.specs, shared=shared, borrowed=borrowed)

    def converse(
        self, request: Request, dialogue: Dialogue, details: AnswerDetails, cells: Mapping[str, Any]
    ) -> Coroutine[Any, Any, str | None]:
        if self.transcript or self.toolbox or self.validators or self.hooks:
            return self._converse_with_id(request, dialogue, details, cells)
        return _Conversation(self, request, dialogue, details).answer(cells)

    async def _converse_with_id(
        self, request: Request, dialogue: Dialogue, details: AnswerDetails, cells: Mapping[str, Any]
    ) -> str | None:
        conversation = self.conversation_id or new_conversation_id()
        transcript = None
        if self.transcript:
            transcript = Transcript(conversation, request)
            details.transcript = transcript.data
        with in_conversation(conversation):
            return await _Conversation(self, request, dialogue, details, transcript).answer(cells)

    async def accept(self, text: str, cells: Mapping[str, Any]) -> tuple[str | None, str]:
        """Check a reply's text by the schema and the validators. Raises Failure if it fails.

        Returns the answer as JSON, or None for free text, and the text with its sources' quotes.
        """
        answer = None
        if self.shape:
            if self.shape.quoted_columns:
                text = self.shape.with_source_quotes(text, cells)
            answer = self.shape.accept(text)
        if self.validators:
            await self.validators.check(answer, text, cells)
        return answer, text

    async def close(self) -> None:
        if self.toolbox:
            await self.toolbox.close()


def with_earlier_tools(request: Request) -> Request:
    """The request, declaring its earlier turns' tools if it has none, as Anthropic requires."""
    names = dict.fromkeys(call.name for message in request.messages for call in message.calls)
    if not names or (request.tools and request.may_call):
        return request
    tools = [ToolSpec(name, "No longer available.", _NO_PARAMETERS) for name in names]
    return replace(request, tools=tools, may_call=False)


class _Conversation:
    """The state of one row's conversation with a ChatAsker."""

    __slots__ = ("_asker", "_details", "_dialogue", "_request", "_requests_left", "_transcript")

    def __init__(
        self,
        asker: ChatAsker,
        opening: Request,
        dialogue: Dialogue,
        details: AnswerDetails,
        transcript: Transcript | None = None,
    ) -> None:
        self._asker, self._request = asker, opening
        self._dialogue, self._details = dialogue, details
        self._requests_left = asker.max_requests or math.inf
        self._transcript = transcript
        details.reasoning = None

    async def answer(self, cells: Mapping[str, Any]) -> str | None:
        asker = self._asker
        reply = await (self._gather(asker.toolbox) if asker.toolbox else self._ask())
        if not asker.validation:
            return None
        reasks_left = asker.reasks
        correction: list[Message] = []
        wrong_replies: list[Reply] = []
        while True:
            try:
                return await self._accept(reply, cells)
            except Failure as wrong:
                if wrong.kind is not Kind.INVALID:
                    raise
                wrong_replies.append(reply)
                if not (reasks_left and self._requests_left):
                    if answer := await self._accept_valid_items(wrong_replies, cells):
                        return answer
                    if not self._requests_left:
                        raise _out_of_requests(wrong, asker.max_requests) from None
                    raise
                structured = asker.shape and wrong.issues
                feedback = issues_as_feedback(wrong.issues) if structured else str(wrong)
            # Only the latest wrong answer is shown, so the prompt does not keep growing.
            if (messages := self._request.messages)[-2:] == correction:
                self._request = replace(self._request, messages=messages[:-2])
            correction = [_as_text(reply), Message("user", feedback)]
            self._extend(*correction)
            self._stop_gathering()
            reasks_left -= 1
            reply = await self._ask()

    async def _accept(self, reply: Reply, cells: Mapping[str, Any]) -> str | None:
        """The reply's answer as JSON, or None for free text. Raises Failure if it has none."""
        shape = self._asker.shape
        if not (shape or reply.text.strip() or self._is_scored(reply)):
            raise Failure(Kind.INVALID, "The reply was empty.")
        answer, text = await self._asker.accept(reply.text, cells)
        # Python's answers are made from the response. It must have the source's own quotes, and
        # never a pydantic model's values, which would go through its validators a second time.
        if text is not reply.text or isinstance(shape, PydanticShape):
            self._details.response = text
        return answer

    async def _accept_valid_items(
        self, replies: Sequence[Reply], cells: Mapping[str, Any]
    ) -> str | None:
        """The latest answer that passes once its lists have dropped their invalid items, if any."""
        shape = self._asker.shape
        if not (shape and shape.drops_items):
            return None
        for reply in reversed(replies):
            try:
                text, dropped = shape.without_invalid_items(reply.text, cells)
                if dropped:
                    answer, self._details.response = await self._asker.accept(text, cells)
                    self._details.reply, self._details.dropped = reply, dropped
                    return answer
            except Failure as failure:
                if failure.kind is not Kind.INVALID:
                    raise
        return None

    def _is_scored(self, reply: Reply) -> bool:
        """Whether the reply is the one token that was asked for, with its probabilities."""
        return self._asker.one_token and bool(reply.tokens) and not reply.reasoning

    async def _gather(self, toolbox: Toolbox) -> Reply:
        """Let the model use its tools, and return the reply that should hold its answer.

        The last request that is allowed is kept for the answer, so paid rounds lead to one.
        """
        shape = self._asker.shape
        for _ in range(self._asker.max_tool_rounds):
            if self._requests_left == 1:
                break
            reply = await self._ask()
            turn = Message("assistant", reply.text, calls=reply.calls, native=reply.native)
            if reply.calls:
                self._extend(turn, *await toolbox.answer(reply.calls, self._dialogue))
            elif shape is None or _fits(reply.text, shape):
                return reply
            else:
                self._extend(
                    turn if reply.text.strip() else _as_text(reply), Message("user", _EXTRACT)
                )
                break
        self._stop_gathering()
        return await self._ask()

    def _stop_gathering(self) -> None:
        if self._asker.toolbox:
            self._request = replace(self._request, shape=self._asker.shape, may_call=False)

    def _extend(self, reply: Message, *responses: Message) -> None:
        messages = [*self._request.messages, reply, *responses]
        self._request = replace(self._request, messages=messages)
        if self._transcript:
            self._transcript.said(responses)

    async def _ask(self) -> Reply:
        hooks, details = self._asker.hooks, self._details
        if hooks:
            self._adopt(await hooks.starting(self._request.messages))
        began = time.monotonic()
        reply = await self._dialogue.send(self._request)
        details.reply = reply
        self._requests_left -= 1
        if self._transcript:
            self._transcript.replied(reply, time.monotonic() - began)
        if reply.reasoning:
            details.reasoning = "\n\n".join(filter(None, [details.reasoning, reply.reasoning]))
        for call in reply.calls:
            if call.name not in (self._asker.toolbox or ()):
                self._refuse(call)
        if hooks and not self._dialogue.replayed:
            await hooks.ended(reply)
        if reply.stop != "done" and not (reply.stop == "truncated" and self._is_scored(reply)):
            raise _incomplete(reply)
        return reply

    def _adopt(self, messages: Sequence[Message]) -> None:
        before, shared = self._request.messages, self._request.shared
        if messages != before:
            if shared and messages[:shared] != before[:shared]:
                shared = 0
            # Signed reasoning is bound to what came before it. Only a turn under way needs it.
            asked = max((n for n, m in enumerate(messages) if m.role == "user"), default=0)
            messages = [*(m._replace(native=None) for m in messages[:asked]), *messages[asked:]]
            self._request = replace(self._request, messages=messages, shared=shared)
            if self._transcript:
                self._transcript.replaced(messages)

    def _refuse(self, call: ToolCall) -> None:
        refused = self._details.refused_calls = self._details.refused_calls or []
        if len(refused) < _MOST_REFUSALS_KEPT:
            name = storable(call.name, 200)
            refused.append({"tool": name, "arguments": storable(call.arguments, 2_000)})
            if self._dialogue.replayed:
                return
            security_log.warning(  # without the name, which is the model's own text
                "Refused a call to a tool that the agent does not carry.",
                extra={"conversation_id": conversation_id()},
            )


def _as_text(reply: Reply) -> Message:
    return Message("assistant", reply.text.strip() or "(no answer)")


def _incomplete(reply: Reply) -> Failure:
    details = reply.reason
    if reply.category and not re.search(rf"(?<!\w){re.escape(reply.category)}(?!\w)", details):
        details = "; ".join(filter(None, [reply.category, reply.reason]))
    reason = f" ({details})" if details else ""
    if reply.stop == "truncated":
        return Failure(Kind.TRUNCATED, f"The reply was cut off{reason}. Raise model.max_tokens.")
    return Failure(Kind.REFUSAL, f"The model refused{reason}.", category=reply.category)


def _out_of_requests(wrong: Failure, most: int | None) -> Failure:
    cause = f"No answer passed within max_requests ({most})."
    issues = [*wrong.issues, Issue("$", "max_requests", cause)]
    message = f"{cause} The last one: {wrong}"
    return Failure(Kind.INVALID, message, issues=issues, limit="max_requests")


def _fits(text: str, shape: Shape) -> bool:
    try:
        shape.accept(text)
    except Failure as failure:
        return failure.kind is not Kind.INVALID  # no further request mends a broken validator
    return True
