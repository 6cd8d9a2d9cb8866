"""The asker for decision models, which writes an answer from its questions' probabilities."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import orjson

from rowcall.askers.base import AnswerDetails, Dialogue
from rowcall.askers.probabilities.slots import (
    AnswerSlot,
    Probabilities,
    fill,
    likeliest,
    options_in,
)
from rowcall.askers.row_context import NO_CONTEXT, RowContext
from rowcall.askers.validators import Validators
from rowcall.errors import Failure, Kind
from rowcall.providers import Attachment, Message, Model, Question, Request
from rowcall.providers.vendors.vendor import USUAL_OPTIONS_PER_CHOICE
from rowcall.schema import Shape

_QUESTIONS_PER_CALL = 64

Questions = dict[str, Question]


class DecisionAsker:
    """The asker for a decision model."""

    def __init__(
        self,
        model: Model,
        shape: Shape,
        slots: Sequence[AnswerSlot],
        context: str | None,
        examples: Sequence[Message],
        validators: Validators | None = None,
        own_words: Callable[[str], str] = str,
    ) -> None:
        """`own_words` takes from a prompt the words that all rows share."""
        self._shape, self._validators = shape, validators
        embedded = model.vendor.embedded
        # The picker compares topics, so it cannot tell whether a field is given. It has no limits.
        picker = embedded and not model.trained
        self._slots = [slot for slot in slots if not (picker and slot.kind == "presence")]
        questions = {name: q for slot in self._slots for name, q in slot.questions.items()}
        self._per_call = max(len(questions), 1) if embedded else _QUESTIONS_PER_CALL
        self._per_choice = model.vendor.options_per_choice
        self._tournaments = {
            name: question
            for name, question in questions.items()
            if len(question.options) > self._per_choice and not embedded
        }
        direct = {name: q for name, q in questions.items() if name not in self._tournaments}
        self._first_heats = self._heats(self._tournaments)
        self._first_calls = self._calls(direct | _flat(self._first_heats))
        # Shared words would pull every row towards the same topic.
        self._passage = own_words if embedded else str
        self._embedded, self._system, self._examples = embedded, context, examples
        self._shared = self._lead(NO_CONTEXT)

    def opening(
        self, prompt: str, attachments: Sequence[Attachment] = (), context: RowContext = NO_CONTEXT
    ) -> Request:
        system, earlier = self._shared if context is NO_CONTEXT else self._lead(context)
        messages = [*earlier, Message("user", self._passage(prompt), attachments)]
        questions = self._first_calls[0] if self._first_calls else {}
        return Request(messages, system, questions=questions)

    async def converse(
        self, request: Request, dialogue: Dialogue, details: AnswerDetails, cells: Mapping[str, Any]
    ) -> str:
        decided = await _ask(request, self._first_calls, dialogue, details)
        tournaments, heats = self._tournaments, self._first_heats
        while tournaments:
            narrowed = {
                name: _among(question, [likeliest(decided[heat]) for heat in heats[name]])
                for name, question in tournaments.items()
            }
            tournaments = {n: q for n, q in narrowed.items() if len(q.options) > self._per_choice}
            finals = {name: q for name, q in narrowed.items() if name not in tournaments}
            heats = self._heats(tournaments)
            decided |= await _ask(request, self._calls(finals | _flat(heats)), dialogue, details)
        value, entries = fill(self._slots, decided)
        details.response = orjson.dumps(value).decode()
        # A failure here is final: the model cannot be told what was wrong.
        answer = self._shape.accept(details.response)
        if self._validators:
            await self._validators.check(answer, answer, cells)
        details.probabilities = entries
        return answer

    async def close(self) -> None:
        """Nothing is held open."""

    def _lead(self, context: RowContext) -> tuple[str | None, Sequence[Message]]:
        """The system text and the turns that come before a row's passage."""
        system = self._system if context.system is None else context.system
        examples = [
            m._replace(text=self._passage(m.text)) if m.role == "user" else m
            for m in (*self._examples, *context.messages())
        ]
        if self._embedded:
            return system or None, self._as_options(examples)
        return _with_examples(system, examples), ()

    def _heats(self, tournaments: Questions) -> dict[str, Questions]:
        """Each large choice as several of nearly equal size, so that none has a single option.

        A heat's name starts with a character that no field's name can hold.
        """
        heats = {}
        for name, question in tournaments.items():
            options = list(question.options)
            count = math.ceil(len(options) / self._per_choice)
            cuts = [len(options) * number // count for number in range(count + 1)]
            heats[name] = {
                f"\0{name} {number}": _among(question, options[cuts[number] : cuts[number + 1]])
                for number in range(count)
            }
        return heats

    def _calls(self, questions: Questions) -> list[Questions]:
        pairs, size = list(questions.items()), self._per_call
        return [dict(pairs[start : start + size]) for start in range(0, len(pairs), size)]

    def _as_options(self, examples: Sequence[Message]) -> tuple[Message, ...]:
        """Worked examples whose answers name the right option of each question."""
        turns = list(examples)
        for number in range(1, len(turns), 2):
            options = options_in(self._slots, orjson.loads(turns[number].text))
            turns[number] = Message("assistant", orjson.dumps(options).decode())
        return tuple(turns)


def count_questions(slots: Sequence[AnswerSlot]) -> int:
    """Count a row's questions, before any tournament's final, on a host with the usual limit."""
    questions = (question for slot in slots for question in slot.questions.values())
    return sum(math.ceil(len(each.options) / USUAL_OPTIONS_PER_CHOICE) for each in questions)


async def _ask(
    request: Request, calls: Sequence[Questions], dialogue: Dialogue, details: AnswerDetails
) -> dict[str, Probabilities]:
    decided = {}
    for call in calls:
        details.reply = reply = await dialogue.send(
            request if call is request.questions else replace(request, questions=call)
        )
        for name, question in call.items():
            if not (odds := (reply.decisions or {}).get(name)):
                raise Failure(Kind.REFUSAL, f"The model refused to answer: {question.instructions}")
            decided[name] = odds
    return decided


def _among(question: Question, options: Sequence[str]) -> Question:
    return question._replace(options={option: question.options[option] for option in options})


def _flat(heats: Mapping[str, Questions]) -> Questions:
    return {name: heat for call in heats.values() for name, heat in call.items()}


def _with_examples(context: str | None, examples: Sequence[Message]) -> str | None:
    """The shared context with the worked examples added, since the wire has no earlier turns."""
    worked = [
        f"Example passage: {asked.text}\nIts right answer: {answered.text}"
        for asked, answered in zip(examples[::2], examples[1::2], strict=True)
    ]
    return "\n\n".join(filter(None, [context, *worked])) or None
