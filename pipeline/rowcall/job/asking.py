"""The settings that say how a model is asked, whatever the rows are and wherever they go."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from rowcall import providers
from rowcall.agents import Asker, Brief, Pacer
from rowcall.errors import Failure, JobError, within
from rowcall.providers import Message, Model
from rowcall.schema import Shape, schema_from_fields


class Example(BaseModel):
    """A worked input and its answer."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    input: str | dict[str, Any] = Field(description="A row's columns, or the text of its only one.")
    answer: Any = Field(description="The right answer.")


class Asking(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, serialize_by_alias=True)

    model: Model = Field(description="The model, as provider/name or as a mapping.")
    fallback: Model | None = Field(None, description="A model for rows that the first one fails.")
    system: str | None = Field(None, description="The system prompt, the same for all rows.")
    fields: dict[str, Any] | None = Field(None, description="The answer's fields, in short.")
    json_schema: dict[str, Any] | None = Field(
        None, alias="schema", description="The answer's JSON Schema, in place of `fields`."
    )
    examples: list[Example] = Field([], description="Worked examples, sent before each row.")
    reasks: int = Field(2, ge=0, le=10, description="How often an invalid answer is asked again.")
    transcript: bool = Field(False, description="Keep each row's whole conversation.")

    @model_validator(mode="after")
    def _check_asking(self) -> Self:
        """Find every mistake that can be found without the input, a key or the network."""
        if self.fields is not None and self.json_schema is not None:
            raise JobError("Give `fields` or `schema`, not both.", "schema")
        self.worked_examples()
        shape = self.shape
        for setting, model in self.models.items():
            with within(setting):
                providers.check(model, shape)
        return self

    @property
    def models(self) -> dict[str, Model]:
        """The models in the order in which they are tried, by the setting that names each."""
        return {"model": self.model} | ({"fallback": self.fallback} if self.fallback else {})

    @cached_property
    def shape(self) -> Shape | None:
        if self.fields is not None:
            with within("fields"):
                return Shape(schema_from_fields(self.fields))
        with within("schema"):
            return None if self.json_schema is None else Shape(self.json_schema)

    @property
    def code(self) -> list[str]:
        """The user's code that `asker` would import, by name. Nothing else imports it."""
        return []

    def validated_columns(self, known: Sequence[str]) -> list[str]:
        """The input columns, of those known, that validators get as `cells`."""
        return []

    def asker(self, model: Model, pacer: Pacer | None = None) -> Asker:
        return Brief(self.system, self.worked_examples(), self.shape, self.reasks)

    def identity(self) -> dict[str, Any]:
        """The user's own values for the settings that can change an accepted answer.

        Stored answers depend on it: a setting that the user left alone must not appear.
        """
        values = self.model_dump(include={"system", "fields", "json_schema", "examples"})
        return {"model": self.model.identity()} | {k: v for k, v in values.items() if v}

    def public(self) -> dict[str, Any]:
        """The user's settings as JSON data, without anything secret."""
        values = self.model_dump(mode="json", exclude_unset=True)
        return values | {setting: model.public() for setting, model in self.models.items()}

    def worked_examples(self) -> tuple[Message, ...]:
        turns: list[Message] = []
        for number, example in enumerate(self.examples):
            with within("examples", number):
                turns.append(Message("user", self._example_prompt(example)))
                turns.append(Message("assistant", self._example_answer(example)))
        return tuple(turns)

    def _example_prompt(self, example: Example) -> str:
        if not isinstance(example.input, str):
            raise JobError("Without a prompt template, an example's input is its text.", "input")
        return example.input

    def _example_answer(self, example: Example) -> str:
        if self.shape is None:
            return str(example.answer)
        try:
            return self.shape.example(example.answer)
        except Failure as failure:
            raise JobError(f"The example does not fit the schema. {failure}", "answer") from None
