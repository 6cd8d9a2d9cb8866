"""The job's `read` setting."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from rowcall.inputs.formats import DOCUMENTS, FORMATS

# The names come from the table, so that the job's JSON Schema and its errors list them.
if TYPE_CHECKING:
    _FormatName = str
else:
    _FormatName = Literal[(*FORMATS, DOCUMENTS)]


class ReadSettings(BaseModel):
    """How an input is read. A database needs `query`; all else is optional."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    query: str | None = Field(None, description="For a database, the SELECT that gives the rows.")
    format: _FormatName | None = Field(None, description="By default, what the file's name says.")
    encoding: str = Field("utf-8", description="Of a text file, such as cp1252 or utf-16.")
    separator: str | None = Field(
        None,
        pattern=r"^[\t !#-~]$",
        description="Between cells. Comma, semicolon, bar and tab need no setting.",
    )
    quotes: bool = Field(True, description="False if a quote in a CSV file is plain text.")
    header_row: int | None = Field(
        None, ge=1, le=10_000, description="The row with the column names, counted from 1."
    )
    sheet: str | None = Field(
        None, coerce_numbers_to_str=True, description="The name of a workbook's sheet."
    )
    units: Literal["skip", "keep"] | None = Field(
        None, description="`skip` or `keep` a first row that looks like units. By default, stop."
    )
    totals: Literal["skip", "keep"] | None = Field(
        None, description="`skip` or `keep` a last row that looks like totals. By default, stop."
    )

    @field_validator("format", mode="before")
    @classmethod
    def _other_names(cls, value: object) -> object:
        if not value:
            return value
        name = str(value).lower()
        return next((own for own, each in FORMATS.items() if each.alias == name), name)

    @field_validator("separator", mode="before")
    @classmethod
    def _tab_by_name(cls, value: object) -> object:
        return "\t" if value in ("tab", r"\t") else value

    @field_validator("encoding")
    @classmethod
    def _known(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError(f"'{name}' is not an encoding. Try utf-8, cp1252 or utf-16") from None
        return name
