"""The two forms of `examples`: a list that every row is shown, or a file to pick them from."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from rowcall.providers import Model
from rowcall.storage import Location

MOST_NEAREST = 100
EMBEDDING_MODEL = Model(provider="local", name="minilm", api="embeddings")


class Example(BaseModel):
    """A worked input and its answer."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    input: str | dict[str, Any] = Field(description="A row's columns, or the text of its only one.")
    answer: Any = Field(description="The right answer.")


class NearestExamples(BaseModel):
    """A file of worked examples, of which each row is shown those that are most like it."""

    model_config = ConfigDict(extra="forbid", frozen=True, serialize_by_alias=True)

    file: str = Field(
        alias="from",
        min_length=1,
        description="A table with the answer's fields, and the prompt's columns or the key.",
    )
    nearest: int = Field(
        strict=True, ge=1, le=MOST_NEAREST, description="How many examples each row is shown."
    )

    def identity(self) -> dict[str, Any]:
        """What counts in ids: not the file's rows or folder, so it can grow and move for free."""
        return {"from": Location(self.file).name, "nearest": self.nearest}


_LISTED = TypeAdapter(list[Example])


def examples_of(value: Any) -> list[Example] | NearestExamples:
    """Validate the setting as the form that it has, so that no error speaks of the other."""
    if isinstance(value, dict) and value.keys() & Example.model_fields.keys():
        raise ValueError("Write examples as a list, each after a dash.")
    if isinstance(value, dict | NearestExamples):
        return NearestExamples.model_validate(value)
    return _LISTED.validate_python(value)
