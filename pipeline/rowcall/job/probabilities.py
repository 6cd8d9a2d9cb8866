"""The settings that put a probability on each label."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

from pydantic import Field, model_validator

from rowcall import providers
from rowcall.askers import Asker, Pacer
from rowcall.askers.embeddings import EmbeddingAsker
from rowcall.askers.probabilities.decisions import DecisionAsker
from rowcall.askers.probabilities.logprobs import LogprobAsker
from rowcall.askers.probabilities.questions import (
    QuestionSpec,
    as_yaml,
    questions_of,
    schema_of,
    slots_of,
)
from rowcall.askers.probabilities.slots import (
    MAX_SCALE,
    AnswerSlot,
    answer_fields,
    require_distinct,
)
from rowcall.askers.probabilities.votes import Voter
from rowcall.errors import JobError, suggest, within
from rowcall.job.asking import AskSettings
from rowcall.job.sections import Unsure
from rowcall.providers import Model
from rowcall.providers.local import check_questions
from rowcall.schema import Shape

_TOP_LOGPROBS = 20  # the most that hosts give
_SAMPLING_TEMPERATURE = 1.0  # at which answers follow the model's own distribution


class ProbabilitySettings(AskSettings):
    """AskSettings, with those that give probabilities: votes, tokens and decision models."""

    questions: dict[str, QuestionSpec] | None = Field(
        None,
        min_length=1,
        description="Choices, yes/no questions and scores, in place of `fields`.",
    )
    probabilities: bool = Field(
        False, description="Give each label a probability, from the model's log probabilities."
    )
    samples: int = Field(
        1, strict=True, ge=1, le=100, description="Ask this often, and let the answers vote."
    )
    unsure: Unsure = Field(Unsure(), description="When an answer is flagged as unsure.")

    @model_validator(mode="after")
    def _check_probability_settings(self) -> Self:
        for setting, model in self._own_models.items():
            if model.decides:
                self._check_decidable(model)
            elif self.samples > 1:
                with within(setting):
                    _check_varies(model)
        if self.samples > 1 and all(model.decides for model in self._own_models.values()):
            raise JobError(f"{self.model.name} gives probabilities itself. Remove this.", "samples")
        if self.gives_probabilities and not self._awaits_shape():
            self._check_probabilities()
        return self

    @property
    def gives_probabilities(self) -> bool:
        return self.probabilities or self.samples > 1 or self.model.decides

    @cached_property
    def slots(self) -> list[AnswerSlot]:
        """The parts of an answer that can have probabilities."""
        if self.questions:
            return slots_of(self.questions)
        return answer_fields(self.shape).slots if self.shape else []

    @property
    def asks_capabilities(self) -> bool:
        return any(model.vendor.reports_capabilities for model in self._own_models.values())

    def as_served(self, remembered: Mapping[str, list[str]]) -> Self:
        """These settings, checked again with what each model's server says that it can do.

        It asks the servers, so it is no part of validation. `remembered` stands in, by model name.
        """
        settings = self
        for setting, model in self._own_models.items():
            served = providers.with_capabilities(model, remembered.get(model.name))
            if served is model:
                continue
            given = {name: getattr(settings, name) for name in settings.model_fields_set}
            try:
                settings = self.model_validate(given | {setting: served}, by_name=True)
            except JobError:
                if "completion" not in (served.capabilities or ()):  # or else it can still chat
                    raise
        return settings

    def asker(self, model: Model, pacer: Pacer | None = None) -> Asker:
        """How this model is asked. Making it imports the user's code."""
        if model.embeds:
            return EmbeddingAsker()
        if model.decides:
            assert self.shape, "checked with the settings"
            examples, validators = self.worked_examples(), self._helpers(pacer)["validators"]
            return DecisionAsker(
                model, self.shape, self.slots, self.system, examples, validators, self._own_words
            )
        asker: Asker = self.chat_asker(pacer)
        voting = self.samples > 1
        read = self.slots if self.gives_probabilities and not voting else []
        keeps_tokens = bool(self.model.logprobs or self.model.top_logprobs)
        if read or keeps_tokens:
            asker = LogprobAsker(asker, self.shape, read, keeps_tokens=keeps_tokens)
        if voting and self.shape:
            return Voter(asker, self.shape, self.slots, self.samples)
        return asker

    def identity(self) -> dict[str, Any]:
        # What a server reports must not count, or a plan made without it would find other ids.
        decides = self.model.model_copy(update={"capabilities": None}).decides
        values = self.model_dump(include={"questions"}, exclude_defaults=True) | {
            "samples": self.samples > 1 and self.samples,
            # An answer that was stored without its probabilities cannot be given them later.
            "probabilities": self.probabilities and self.samples == 1 and not decides,
        }
        return super().identity() | {name: value for name, value in values.items() if value}

    def shown_questions(self) -> str | None:
        """What a decision model is asked, as lines that a job file can hold for `fields`."""
        return as_yaml(questions_of(self.slots)) if self.model.decides else None

    @cached_property
    def _declared_shape(self) -> Shape | None:
        if not self.questions:
            return super()._declared_shape
        with within("questions"):
            return Shape(schema_of(self.questions))

    def _own_words(self, prompt: str) -> str:
        return prompt

    def _awaits_shape(self) -> bool:
        """Whether the answer's shape is still to come, so that what needs it cannot be checked."""
        return False

    @property
    def _wants_variety(self) -> bool:
        """Whether a row is asked several times, for answers that may differ."""
        return self.samples > 1

    def _as_asked(self, model: Model) -> Model:
        by_default = self._wants_variety and model.temperature is None and not model.decides
        if by_default and providers.effective_settings(model).get("temperature") == 0:
            model = model.replace(temperature=_SAMPLING_TEMPERATURE)
        if self.samples == 1 and self.probabilities and model.gives_logprobs:
            return model.replace(logprobs=True, top_logprobs=model.top_logprobs or _TOP_LOGPROBS)
        return model

    def _check_decidable(self, model: Model) -> None:
        if self._awaits_shape():
            return
        if self.shape is None:
            raise JobError(
                f"{model.name} is a decision model, which writes no text. "
                "Add `questions` or `fields`.",
                "model",
            )
        where = "fields" if self.fields else "schema"
        if not self.questions:
            with within(where):
                answer_fields(self.shape).require_closed(f"The decision model {model.name}")
        if not any(slot.questions for slot in self.slots):
            raise JobError("Each field has one possible value, so there is nothing to ask.", where)
        if model.trained and not self._stored:
            asked = {name: q.options for slot in self.slots for name, q in slot.questions.items()}
            with within("questions" if self.questions else where):
                check_questions(model, asked)

    def _check_probabilities(self) -> None:
        names = [slot.name for slot in self.slots]
        if not names or self.shape is None:
            raise JobError(
                "Only checked fields with labels, booleans and integers with at most "
                f"{MAX_SCALE} values have probabilities. Add one, as in `team: [billing, bug]`. "
                "For those of free text's tokens, set model.logprobs.",
                "samples" if self.samples > 1 else "probabilities",
            )
        with within("fields" if self.fields else "schema"):
            require_distinct(self.slots)
        if self.samples == 1 and not (self.model.decides or self.model.gives_logprobs):
            raise JobError(
                f"{self.model.name} gives no log probabilities as it is set. Use `samples: 5` in "
                "place of this, which asks five times and lets the answers vote.",
                "probabilities",
            )
        by_field = self.unsure.below if isinstance(self.unsure.below, dict) else {}
        for name in by_field:
            if name not in names:
                message = f"No field '{name}' has probabilities. {suggest(name, names)}"
                raise JobError(message, "unsure", "below", name)


def _check_varies(model: Model) -> None:
    message = "With this, all `samples` would be the same. Remove it."
    if model.temperature == 0:
        raise JobError(message, "temperature")
    if model.seed is not None:
        raise JobError(message, "seed")
