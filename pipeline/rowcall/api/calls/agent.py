"""A model with its instructions, tools, schema and, if wanted, a memory."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache, partial
from types import MappingProxyType
from typing import Any, Self, Unpack

from rowcall.api.blocking import wait
from rowcall.api.calls.answer import Answer
from rowcall.api.calls.call import Attachments, Call, Memory
from rowcall.api.calls.channels import ChannelPool
from rowcall.api.calls.checking import AgentSettings, CheckedSettings, validated
from rowcall.api.calls.stream import EventStream
from rowcall.api.keywords import AgentKeywords, CallKeywords, ModelLike, with_settings_help
from rowcall.api.settings import Settings, merged
from rowcall.askers.transcript import new_conversation_id
from rowcall.errors import JobError
from rowcall.providers import Message

_CACHED_OVERRIDES = 16
_remembering = threading.Lock()  # calls on several threads may end together


@with_settings_help(AgentKeywords)
class Agent:
    """A model with its settings, to ask one prompt at a time or to pass to `rowcall.map`.

    It keeps its connections and any embedded model between calls, and its calls share its
    `limits`. Any thread, event loop or forked child may use it, and it can be copied and pickled.
    `close`, the end of a `with` block, or dropping the agent releases what it holds. Agents of
    one model share connections, so making an agent for each call costs little.

    Args:
        model: "provider/name", a mapping of a model's settings, or a `testing.FakeModel`.
        name: What `chat` calls it. By default, the model's name.
        memory: Whether each call continues from the last one that was answered.
        conversation_id: What transcripts hold and `rowcall.conversation_id()` gives. By default,
            an agent with memory keeps one until `clear`, and any other makes one for each call.
        **settings: Those listed below. `schema` may be a pydantic model, and tools, validators
            and hooks may be functions.

    Raises:
        JobError: A setting is wrong. Nothing is sent until the first call.

    Example:
        with rowcall.Agent("ollama/qwen3", system="Be brief.", memory=True) as agent:
            print(agent.ask("Name a river."))
            print(agent.ask("How long is it?", fields={"km": "integer"}).value)
    """

    def __init__(
        self,
        model: ModelLike,
        *,
        name: str | None = None,
        memory: bool = False,
        conversation_id: str | None = None,
        **settings: Unpack[AgentKeywords],
    ) -> None:
        values = merged({"model": model}, settings)
        checked = validated(AgentSettings, values | {"conversation_id": conversation_id})
        if memory and checked.model.decides:
            raise JobError(
                f"memory: {checked.model.name} is a decision model, which holds no conversation."
            )
        # Unlike a mapping, a `Model` shows no key when it is printed.
        models = {setting: getattr(checked, setting) for setting in checked.models}
        self._settings = values | models
        self.name = name or checked.model.name
        self.memory = memory
        self._memory = Memory()
        self._given_id, self._own_id = conversation_id, new_conversation_id()
        self._channels = ChannelPool()

    @property
    def settings(self) -> Mapping[str, Any]:
        """The settings that it was given, read-only."""
        return MappingProxyType(self._settings)

    @property
    def conversation_id(self) -> str | None:
        """The id that its next call will have, or None if each call gets a new one."""
        return self._given_id or (self._own_id if self.memory else None)

    @conversation_id.setter
    def conversation_id(self, given: str | None) -> None:
        self._given_id = given

    @property
    def messages(self) -> tuple[Message, ...]:
        """The conversation that it remembers, as the model is sent it."""
        return tuple(self._memory.messages)

    def clear(self) -> None:
        """Forget the conversation. The system prompt and the starting history stay."""
        self._memory, self._own_id = Memory(), new_conversation_id()

    def ask(
        self, prompt: str, *, attach: Attachments = (), **overrides: Unpack[CallKeywords]
    ) -> Answer:
        """Send one prompt, and wait for its validated answer.

        Args:
            prompt: The text to send. It is no template.
            attach: Images or documents: a path, bytes or an `Attachment`, or a list of them.
            **overrides: Any of the agent's settings, `model` or `conversation_id`, for this call
                only. None removes a setting.

        Raises:
            Unanswered: The model refused, failed, was cut off or gave no valid answer.
            Paused: No call can succeed for now, as with a bad key or a server that is down.
            JobError: A setting is wrong, or the key is missing. Nothing was sent.

        Example:
            agent = rowcall.Agent("ollama/qwen3")
            print(agent.ask("What does this show?", attach="photo.png", max_tokens=200).text)
        """
        call = self._call(prompt, attach, overrides)
        return wait(self._run(call), shared=not call.runs_user_code)

    async def aask(
        self, prompt: str, *, attach: Attachments = (), **overrides: Unpack[CallKeywords]
    ) -> Answer:
        """`ask`, for async code. Async tools, validators and hooks run on the caller's loop."""
        return await self._run(self._call(prompt, attach, overrides))

    def stream(
        self, prompt: str, *, attach: Attachments = (), **overrides: Unpack[CallKeywords]
    ) -> EventStream:
        """`ask`, as events for `for` or `async for`. The last event is the `Answer`.

        It takes the arguments of `ask`, and the loop raises its errors. After the stream's
        `cancel()`, the loop raises `Cancelled`. Only a turn that is read to its end is remembered.

        Example:
            for event in rowcall.Agent("ollama/qwen3").stream("Tell a story."):
                if isinstance(event, rowcall.TextDelta):
                    print(event.text, end="")
        """
        call = self._call(prompt, attach, overrides)
        return EventStream(call, partial(self._remember, call, call.memory))

    def close(self) -> None:
        """Close its connections and unload any embedded model, once the requests in flight end.

        Connections that another agent uses stay open. It keeps its settings and memory, and a
        later call opens what it needs again.
        """
        wait(self.aclose(), shared=True)

    async def aclose(self) -> None:
        """`close`, for async code."""
        await self._channels.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_check_cached"}

    def __repr__(self) -> str:
        return f"Agent({self.name!r}, memory={self.memory}, messages={len(self.messages)})"

    @cached_property
    def _check_cached(self) -> Callable[..., CheckedSettings]:
        # A method would refer to the agent, and so keep it open until the next garbage collection.
        return lru_cache(_CACHED_OVERRIDES, typed=True)(partial(_check, self._settings))

    def _call(
        self,
        prompt: str,
        attach: Attachments,
        overrides: Mapping[str, Any],
        *,
        with_memory: bool = True,
    ) -> Call:
        changes = dict(overrides)
        conversation = changes.pop("conversation_id", self.conversation_id)
        if _is_hashable(changes):
            checked = self._check_cached(**changes)
        else:  # a list or a mapping may have changed since an earlier call
            checked = _check(self._settings, **changes)
        memory = self._memory if self.memory and with_memory else Memory()
        return Call(checked, self._channels, prompt, attach, memory, conversation)

    async def _run(self, call: Call) -> Answer:
        before = call.memory
        answer = await call.run()
        self._remember(call, before)
        return answer

    def _remember(self, call: Call, before: Memory) -> None:
        if not self.memory:
            return
        with _remembering:
            if self._memory is before:
                self._memory = call.memory
                return
            # A call that ran beside this one has ended first. The starting history is in the
            # memory from the first answer on, and must be there only once.
            shared = len(before.messages)
            if not shared and self._memory.messages:
                shared = call.opening_turns
            self._memory = Memory([*self._memory.messages, *call.memory.messages[shared:]])


def settings_of(agent: Agent | ModelLike) -> Mapping[str, Any]:
    """An agent's settings, or those that only name a model."""
    return agent.settings if isinstance(agent, Agent) else {"model": agent}


def _check(settings: Settings, /, **overrides: Any) -> CheckedSettings:
    return CheckedSettings(merged(settings, overrides))


def _is_hashable(overrides: Settings) -> bool:
    try:
        hash(tuple(overrides.values()))
    except TypeError:
        return False
    return True
