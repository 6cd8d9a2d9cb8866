"""Questions as users write them, and the typed columns that they give."""

from __future__ import annotations

import io
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator
from ruamel.yaml import YAML

from rowcall.askers.probabilities.slots import TRUTHS, AnswerSlot, spelling
from rowcall.schema import schema_from_fields

MAX_LEVELS = 10
MAX_OPTIONS = 10_000


class QuestionSpec(BaseModel):
    """A choice among options, a noul (a yes or no) or a score. Bare text is a noul."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    type: Literal["choice", "noul", "score"] | None = Field(
        default=None,
        description="`choice`, `score`, or `noul` (yes or no). `options` imply `choice`.",
    )
    instructions: str = Field(min_length=1, description="The question, in words.")
    options: dict[str, str | None] = Field(
        default={},
        max_length=MAX_OPTIONS,
        description="Options, or options with their meanings; a score's levels, lowest first.",
    )

    @property
    def kind(self) -> Literal["choice", "noul", "score"]:
        return self.type or ("choice" if self.options else "noul")

    @property
    def meanings(self) -> Mapping[Any, str | None]:
        """What each label means, if the user said."""
        if self.kind == "noul":
            return {truth: self.options.get(spelling(truth)) for truth in TRUTHS}
        return self.options

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        return {"instructions": value} if isinstance(value, str) else value

    @field_validator("options", mode="before")
    @classmethod
    def _name_options(cls, value: Any) -> Any:
        if not isinstance(value, list | tuple | dict) or not all(
            isinstance(label, str | int | float) for label in value
        ):
            raise ValueError("Give options as `[billing, bug]` or `{billing: Payments, ...}`.")
        meanings = value.values() if isinstance(value, dict) else [None] * len(value)
        options = dict(zip(map(spelling, value), meanings, strict=True))
        if len(options) < len(value):
            raise ValueError("An option is listed twice. Remove one.")
        return options

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        count = len(self.options)
        if self.kind == "noul" and self.options.keys() - {"true", "false"}:
            raise ValueError("A noul's options can only be `true` and `false`, with meanings.")
        if self.kind == "choice" and count < 2:
            raise ValueError("A choice needs at least two `options`.")
        if self.kind == "score" and not 2 <= count <= MAX_LEVELS:
            raise ValueError(f"A score needs 2 to {MAX_LEVELS} levels in `options`, lowest first.")
        return self


def schema_of(questions: Mapping[str, QuestionSpec]) -> dict[str, Any]:
    """The JSON Schema of the answers, which is also how a chat model is asked the questions."""
    return schema_from_fields({name: _field(question) for name, question in questions.items()})


def slots_of(questions: Mapping[str, QuestionSpec]) -> list[AnswerSlot]:
    return [
        AnswerSlot((name,), question.kind, question.instructions, question.meanings)
        for name, question in questions.items()
    ]


def questions_of(slots: Iterable[AnswerSlot]) -> dict[str, dict[str, Any]]:
    """What a decision model is asked, in the form of the setting `questions`."""
    shown: dict[str, dict[str, Any]] = {}
    for slot in slots:
        for name, (kind, instructions, options) in slot.questions.items():
            shown[name] = {"type": kind, "instructions": instructions}
            if kind != "noul" or any(options.values()):
                shown[name]["options"] = dict(options)
    return shown


def as_yaml(questions: Mapping[str, Any]) -> str:
    """Questions as lines of a job file."""
    yaml, text = YAML(), io.StringIO()
    yaml.width = 1 << 20  # a folded line is harder to edit
    yaml.dump({"questions": questions}, text)
    return text.getvalue()


def _field(question: QuestionSpec) -> dict[str, Any]:
    asked = question.instructions
    if question.kind == "score":
        levels = "; ".join(
            f"{number} = {level}" + (f" ({meaning})" if meaning else "")
            for number, (level, meaning) in enumerate(question.options.items())
        )
        bounds = {"minimum": 0, "maximum": len(question.options) - 1}
        return {"type": "number", "description": f"{asked} ({levels})", **bounds}
    if question.kind == "noul" and not any(question.options.values()):
        return {"type": "boolean", "description": asked}
    return {"enum": dict(question.meanings), "description": asked}
