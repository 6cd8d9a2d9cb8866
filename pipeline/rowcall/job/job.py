"""A job: what to ask, of which model, about which rows."""

from __future__ import annotations

import hashlib
from functools import cached_property
from typing import Any, Self

import orjson
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from rowcall import providers
from rowcall.agents import Brief
from rowcall.errors import Failure, JobError, within
from rowcall.flow import Limits
from rowcall.job.template import Template
from rowcall.providers import Message, Model
from rowcall.schema import Shape, schema_from_fields


class Example(BaseModel):
    """A worked input and its answer."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    input: str | dict[str, Any] = Field(description="A row's columns, or the text of its only one.")
    answer: Any = Field(description="The right answer.")


class Job(BaseModel):
    """The settings of a job file. docs/job-file.md explains each."""

    model_config = ConfigDict(extra="forbid", frozen=True, serialize_by_alias=True)

    input: str = Field(min_length=1, description="A Parquet file, a folder or a glob.")
    output: str = Field(min_length=1, description="The folder for the results and the ledger.")
    key: str | None = Field(None, description="A column that names a row in the error table.")
    keep: list[str] | None = Field(None, description="Input columns to carry over; default all.")
    model: Model = Field(description="The model, as provider/name or as a mapping.")
    fallback: Model | None = Field(None, description="A model for rows that the first one fails.")
    system: str | None = Field(None, description="The system prompt, the same for all rows.")
    prompt: str = Field(description="A Jinja template over the row's columns.")
    fields: dict[str, Any] | None = Field(None, description="The answer's fields, in short.")
    json_schema: dict[str, Any] | None = Field(
        None, alias="schema", description="The answer's JSON Schema, in place of `fields`."
    )
    examples: list[Example] = Field([], description="Worked examples, sent before each row.")
    reasks: int = Field(2, ge=0, le=10, description="How often an invalid answer is asked again.")
    revision: str | None = Field(
        None, coerce_numbers_to_str=True, description="Change it to ask everything afresh."
    )
    limits: Limits = Field(Limits(), description="Limits on requests; all are optional.")
    tolerate: float = Field(0, ge=0, le=1, description="The share of rows that may fail.")

    @field_validator("keep", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        """Find every mistake that can be found without the input, a key or the network."""
        if self.fields is not None and self.json_schema is not None:
            raise JobError("Give `fields` or `schema`, not both.", "schema")
        self.template  # noqa: B018 - compiling it is the check
        shape = self.brief.shape
        for setting, model in self.models.items():
            with within(setting):
                providers.check(model, shape)
        return self

    @property
    def models(self) -> dict[str, Model]:
        """The models in the order in which they are tried, by the setting that names each."""
        return {"model": self.model} | ({"fallback": self.fallback} if self.fallback else {})

    @cached_property
    def template(self) -> Template:
        return Template(self.prompt)

    @cached_property
    def shape(self) -> Shape | None:
        if self.fields is not None:
            with within("fields"):
                return Shape(schema_from_fields(self.fields))
        with within("schema"):
            return None if self.json_schema is None else Shape(self.json_schema)

    @cached_property
    def brief(self) -> Brief:
        history: list[Message] = []
        for number, example in enumerate(self.examples):
            with within("examples", number):
                history.append(Message("user", self._example_prompt(example)))
                history.append(Message("assistant", self._example_answer(example)))
        return Brief(self.system, tuple(history), self.shape, self.reasks)

    def identity(self) -> dict[str, Any]:
        """The user's own values for the settings that can change an accepted answer.

        The template is not among them: each row's fingerprint takes in its rendered prompt.
        """
        values = self.model_dump(
            include={"system", "fields", "json_schema", "examples", "revision"}
        )
        return {"model": self.model.identity()} | {k: v for k, v in values.items() if v}

    def asking(self) -> dict[str, Any]:
        """How rows are asked, which is what a row's `_settings` stands for."""
        values = {**self.identity(), "prompt": self.prompt}
        if self.model.max_tokens:
            values["model"] = values["model"] | {"max_tokens": self.model.max_tokens}
        return values

    def public(self) -> dict[str, Any]:
        """The user's settings, without anything secret."""
        values = self.model_dump(mode="json", exclude_unset=True)
        return values | {setting: model.public() for setting, model in self.models.items()}

    def _example_prompt(self, example: Example) -> str:
        cells, names = example.input, self.template.variables
        if isinstance(cells, str):
            if len(names) != 1:
                return cells
            cells = dict.fromkeys(names, cells)
        prompt = self.template.render(cells)
        if isinstance(prompt, Failure):
            raise JobError(str(prompt), "input")
        return prompt

    def _example_answer(self, example: Example) -> str:
        if self.shape is None:
            return str(example.answer)
        try:
            return self.shape.example(example.answer)
        except Failure as failure:
            raise JobError(f"The example does not fit the schema. {failure}", "answer") from None


def digest(settings: dict[str, Any]) -> bytes:
    """A hash of settings that ignores the order of their keys. Stored answers depend on it."""
    text = orjson.dumps(settings, option=orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS)
    return hashlib.sha256(text).digest()
