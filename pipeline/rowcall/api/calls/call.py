"""One conversation outside any job: the same asker and retries, with no ledger."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rowcall import providers
from rowcall.api.calls.answer import (
    Answer,
    Citation,
    Event,
    ReasoningDelta,
    RequestEnded,
    RequestStarted,
    TextDelta,
    ToolAnswered,
    ToolCalled,
    Unanswered,
)
from rowcall.api.calls.channels import BrokenStream, ChannelPool
from rowcall.api.calls.checking import CallSettings, CheckedSettings
from rowcall.api.settings import TEXT, naming_setting
from rowcall.askers import AnswerDetails, Asker, Dialogue
from rowcall.askers.chat import with_earlier_tools
from rowcall.askers.row_context import NO_CONTEXT, RowContext
from rowcall.engine.asking.driver import ModelRoute, answer_row
from rowcall.engine.asking.recorder import NullRecorder
from rowcall.engine.attachments import attachment_from
from rowcall.engine.row import Row
from rowcall.errors import Failure, JobError
from rowcall.providers import Attachment, Chunk, Message, Model, Reply, Request, Usage

Attachable = Attachment | Path | str | bytes
Attachments = Attachable | Sequence[Attachable] | None


class Memory(NamedTuple):
    """A conversation so far, and the model, system prompt, tools and schema that it had."""

    messages: Sequence[Message] = ()
    context: object = None

    def messages_for(self, context: object) -> Sequence[Message]:
        """The messages, without their signed reasoning if the context is another."""
        if context == self.context:
            return self.messages
        return [message._replace(native=None) for message in self.messages]


class Call:
    """One prompt on its way to an answer. Once it is answered, `memory` has this turn too.

    It is the driver's `Sender`, and counts its own cost.
    """

    troubled = False

    def __init__(
        self,
        checked: CheckedSettings,
        channels: ChannelPool,
        prompt: str,
        attach: Attachments,
        memory: Memory,
        conversation_id: str | None,
    ) -> None:
        self._checked, self.settings, self._channels = checked, checked.given, channels
        self._prompt, self.memory, self._conversation_id = prompt, memory, conversation_id
        self._sources = _checked_attachments(attach, checked.given)
        if not isinstance(prompt, str) or not (prompt.strip() or self._sources):
            raise JobError("Give the prompt as text. For many prompts, use rowcall.map.")
        if conversation_id is not None and not (conversation_id and type(conversation_id) is str):
            raise JobError("conversation_id: Give it as text that is not empty.")
        self._began, self._usage, self._details = time.monotonic(), Usage(), AnswerDetails()
        self._replies = _Replies(None)
        self._context: object = None
        self._routes: list[ModelRoute] = []

    @property
    def opening_turns(self) -> int:
        """How many messages of examples and history a conversation starts with."""
        return len(self.settings.worked_examples()) + len(self.settings.history)

    @property
    def runs_user_code(self) -> bool:
        """Whether it has tools, validators or hooks, which may block the loop that runs it."""
        settings = self.settings
        hooks = settings.on_request_start or settings.on_request_end
        return bool(settings.tools or settings.validators or hooks)

    async def run(self, emit: Callable[[Event], None] | None = None) -> Answer:
        """Get the answer, streaming any events to `emit`. Raises Unanswered, Paused or JobError."""
        self._replies = _Replies(emit)
        with naming_setting():
            served = self._checked.served
            served = served or await asyncio.to_thread(self._checked.given.as_served, {})
        own = {"conversation_id": self._conversation_id, "transcript": not served.model.decides}
        self.settings = served.model_copy(update=own)
        files = [
            source if isinstance(source, Attachment) else await attachment_from(source)
            for source in self._sources
        ]
        answer = await self._converse(files)
        self._checked.served = served  # only an answer shows that the server was there to ask
        said = Message("assistant", answer.text, native=self._replies.native_form(answer.text))
        self.memory = Memory([*self._replies.sent, said], self._context)
        return answer

    def partial(self) -> Answer:
        """What there is so far, with no value."""
        details = self._details
        reasoning = filter(None, [details.reasoning, "".join(self._replies.reasoning)])
        return Answer(
            None,
            details.response or "".join(self._replies.text),
            self._usage,
            time.monotonic() - self._began,
            "\n\n".join(reasoning) or None,
            details.transcript,
            details.probabilities,
            details.logprobs,
            len(details.dropped),
        )

    async def _converse(self, files: Sequence[Attachment]) -> Answer:
        """Take the prompt through the driver of a job's rows, with nothing stored."""
        try:
            for place, model in enumerate(self.settings.models.values()):
                with naming_setting():
                    asker = _CallAsker(
                        self.settings.asker(model),
                        partial(self._begin, model),
                        files,
                        {TEXT: self._prompt},
                    )
                self._routes.append(ModelRoute(str(place), model, asker, runs_code=False))
            outcome = await answer_row(Row("", 0, self._prompt), self._routes, self, NullRecorder())
            failure = outcome.failure
        except _AlreadyShown as shown:
            failure = shown.failure
        finally:
            for route in self._routes:
                await route.asker.close()
            self._routes = []  # they refer to this call, which would keep its agent's connections
        if failure:
            raise Unanswered(failure, self.partial()) from failure.__cause__
        return self._answer(outcome.answer)

    def _begin(self, model: Model, opening: Request, details: AnswerDetails) -> Request:
        """Start on a model. Returns its first request, with the remembered conversation."""
        self._details, self._replies.reasoning = details, []
        request = replace(opening, shared=None)
        schema = request.shape and request.shape.schema
        self._context = (model.provider, model.name, request.system, request.tools, schema)
        if earlier := self.memory.messages_for(self._context):
            return with_earlier_tools(replace(request, messages=[*earlier, request.messages[-1]]))
        return request

    async def send(self, route: int, step: str, request: Request) -> Reply:
        model = self._routes[route].model
        request = self._replies.sending(request)
        try:
            with naming_setting():
                reply = await self._channels.send(model, self.settings.limits, request, self._usage)
        except BrokenStream as broken:
            raise _AlreadyShown(broken) from broken
        self._usage.add(reply.usage)
        self._replies.received(reply)
        return reply

    def take_cost(self) -> tuple[int, Usage | None]:
        return 0, None

    def _answer(self, accepted: str | None) -> Answer:
        answer, shape = self.partial(), self.settings.shape
        if accepted is None or shape is None:
            return replace(answer, value=answer.text)
        return replace(answer, value=shape.value(answer.text))


class _AlreadyShown(Exception):
    """Takes a broken stream past the driver, since a fallback would contradict what was shown."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class _CallAsker(NamedTuple):
    """An `Asker` with the call's own files and cells, which lets it rewrite the first request."""

    asker: Asker
    begin: Callable[[Request, AnswerDetails], Request]
    files: Sequence[Attachment]
    cells: Mapping[str, Any]

    def opening(
        self, prompt: str, attachments: Sequence[Attachment] = (), context: RowContext = NO_CONTEXT
    ) -> Request:
        return self.asker.opening(prompt, self.files, context)

    async def converse(
        self, request: Request, dialogue: Dialogue, details: AnswerDetails, cells: Mapping[str, Any]
    ) -> str | None:
        return await self.asker.converse(
            self.begin(request, details), dialogue, details, self.cells
        )

    async def close(self) -> None:
        await self.asker.close()


class _Replies:
    """Follows a call's requests and replies, keeps the latest, and emits a stream's events."""

    def __init__(self, emit: Callable[[Event], None] | None) -> None:
        self._emit = emit
        self._latest: Reply | None = None
        self.sent: Sequence[Message] = ()
        self.text: list[str] = []  # the pieces of the latest reply
        self.reasoning: list[str] = []  # the pieces of a reply that is still arriving

    def native_form(self, text: str) -> object:
        """The latest reply in its wire's own form, if it is the one with this text."""
        return self._latest.native if self._latest and self._latest.text == text else None

    def sending(self, request: Request) -> Request:
        """Note a request, and return it as it is to be sent."""
        self.sent, self.text = request.messages, []
        if self._emit is None:
            return request
        if self._latest:
            for call in self._latest.calls:
                results = (m for m in reversed(request.messages) if m.role == "tool")
                if result := next((m for m in results if m.calls[0] is call), None):
                    self._emit(ToolAnswered(call, result.text, result.is_error))
        self._emit(RequestStarted(tuple(request.messages)))
        return replace(request, on_chunk=self._on_chunk)

    def received(self, reply: Reply) -> None:
        if self._emit:
            # A model that cannot stream gives each part whole.
            if reply.reasoning and not self.reasoning:
                self._emit(ReasoningDelta(reply.reasoning))
            if reply.text and not self.text:
                self._emit(TextDelta(reply.text))
            for source in reply.citations:
                self._emit(Citation(source))
            self._emit(RequestEnded(reply))
            for call in reply.calls:
                self._emit(ToolCalled(call))
        self._latest, self.text, self.reasoning = reply, [reply.text], []

    def _on_chunk(self, chunk: Chunk) -> None:
        assert self._emit
        if chunk.kind == "text":
            self.text.append(chunk.text)
            self._emit(TextDelta(chunk.text))
        else:
            self.reasoning.append(chunk.text)
            self._emit(ReasoningDelta(chunk.text))


def _checked_attachments(attach: Attachments, settings: CallSettings) -> list[Attachable]:
    sources = [attach] if isinstance(attach, Attachable) else list(attach or ())
    if not all(isinstance(source, Attachable) for source in sources):
        raise JobError("attach: Give a path, bytes or a rowcall.Attachment, or a list of them.")
    if sources:
        for model in settings.models.values():
            with naming_setting("model"):
                providers.check(model, settings.requested_shape, attachments=True)
    return sources
