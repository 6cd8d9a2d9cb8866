"""The `split` section of a job: a long text is sent in parts, and their lists are joined."""

from __future__ import annotations

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from rowcall.errors import JobError
from rowcall.schema import Shape

_SECOND_JOB = (
    "For one verdict or summary of a document, collect lists here, and read them in a second job "
    "that has this job's file as its `input`."
)


class Split(BaseModel):
    """How a long text is cut into parts."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    column: str = Field(min_length=1, description="The column of text to cut.")
    tokens: int = Field(4000, ge=16, description="The most text in a part, with its overlap.")
    overlap: int | None = Field(
        None, ge=0, description="Tokens that a part repeats of the last; default 5% of `tokens`."
    )

    @model_validator(mode="before")
    @classmethod
    def _from_column(cls, value: object) -> object:
        return {"column": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _overlap_leaves_room(self) -> Self:
        if self.overlap_tokens > self.tokens // 2:
            raise ValueError(f"`overlap` may be at most half of `tokens`: {self.tokens // 2:,}.")
        return self

    @property
    def overlap_tokens(self) -> int:
        return self.tokens // 20 if self.overlap is None else self.overlap

    def identity(self) -> dict[str, Any]:
        return {"column": self.column, "tokens": self.tokens, "overlap": self.overlap_tokens}

    def check(self, shape: Shape | None) -> None:
        """Raise JobError unless the parts' answers can be joined."""
        if shape is None:
            raise JobError(f"It joins lists, so it needs `fields` that are lists. {_SECOND_JOB}")
        for name, node in shape.tree.columns.items():
            if node.kind != "array" or node.prefix:
                raise JobError(
                    f"Every field must be a list, so that the parts' answers can be joined, and "
                    f"'{name}' is not. {_SECOND_JOB}"
                )
            if node.constraints.get("minItems"):
                raise JobError(
                    f"A part may have nothing to list, and the model would have to invent items "
                    f"for '{name}'. Remove its least number of items."
                )
