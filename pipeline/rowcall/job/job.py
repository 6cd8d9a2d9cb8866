"""A job: what to ask, of which model, about which rows."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_serializer, field_validator, model_validator

from rowcall import providers
from rowcall.errors import Failure, JobError, Kind, require_columns, within
from rowcall.flow import Limits
from rowcall.inputs import REPEAT, TEXT_COLUMN, Condition, ReadSettings, folded, public_input
from rowcall.job.cascade import Cascade
from rowcall.job.conversation import Conversation
from rowcall.job.examples import Example
from rowcall.job.explode import check_explode
from rowcall.job.probabilities import ProbabilitySettings
from rowcall.job.sections import Attach, Budget, Schedule
from rowcall.job.split import Split
from rowcall.job.template import Frame, Template, is_template, names_in_braces, refuse_placeholders
from rowcall.providers import Request
from rowcall.storage import Location

EMBEDDING = "embedding"  # the column of an embedding model's answers
TEXTS_PER_REQUEST = 64  # within Gemini's 100; a reply with the widest vectors is about 6 MB
UPSTREAM = "_upstream"  # the column that says how a row fared in the jobs before this one
_JOB_SUFFIXES = (".yaml", ".yml")
_SENT_AS_TYPED = {"history", "examples", "fields", "json_schema", "questions"}


class Job(ProbabilitySettings):
    """The settings of a job file. docs/reference/settings.md is made from them."""

    input: str = Field(
        min_length=1,
        repr=False,
        description="A file, a folder, a glob, a database's address or an earlier job's file.",
    )
    read: ReadSettings = Field(
        ReadSettings(), description="How the input is read. Most files need none of this."
    )
    where: str | None = Field(
        None, description="A SQL condition that picks the rows to ask. Others are skipped."
    )
    output: str = Field(min_length=1, description="The folder for the results and the ledger.")
    key: str | None = Field(
        None, description="The column that identifies a row, such as a ticket number."
    )
    keep: list[str] | None = Field(
        None, description="Input columns to copy into the results. By default, all."
    )
    prompt: str = Field("", description="A Jinja template over the row's columns.")
    messages: str | None = Field(
        None, min_length=1, description="A column of earlier turns, sent before the prompt."
    )
    repeat: int | None = Field(
        None, strict=True, ge=1, le=1000, description="Ask each row this often, for a result each."
    )
    attach: list[Attach] = Field([], description="Columns of images or documents to send.")
    revision: str | None = Field(
        None, coerce_numbers_to_str=True, description="Any text. Change it to ask every row afresh."
    )
    on_change: Literal["ask", "keep"] = Field(
        "ask", description="`keep` applies changed settings to new and edited rows only."
    )
    limits: Limits = Field(
        Limits(), description="Limits on requests. Those left out are found while running."
    )
    tolerate: float = Field(
        0, ge=0, le=1, description="The share of rows that may fail with exit code 0."
    )
    budget: Budget | None = Field(None, description="The most that the job may spend.")
    pause_on: list[Kind] = Field([], description="Pause at the first failure of these kinds.")
    dedupe: bool = Field(False, description="Send equal requests once.")
    pack: Annotated[int, Field(ge=1, le=200)] | Literal["auto"] = Field(
        1, description="Rows in one request, or `auto` to find how many do no harm."
    )
    cascade: Cascade | None = Field(None, description="Let a cheap stage answer the easy rows.")
    split: Split | None = Field(None, description="Send a long text in parts, and join the lists.")
    schedule: Schedule | None = Field(None, description="When `rowcall schedule` runs the job.")
    accumulate: bool = Field(
        False, description="Keep rows in the results after they leave the input. Needs `key`."
    )
    partition_by: list[str] = Field(
        [], description="Columns that split the table, so that runs skip unchanged parts."
    )
    explode: list[str] = Field([], description="List fields to publish with a row for each item.")
    corrections: str | None = Field(
        None, min_length=1, description="A table of people's answers, which replace the model's."
    )
    mode: Literal["live", "batch"] = Field(
        "live", description="`batch` uses the provider's Batch API: slower, at half price."
    )

    @field_validator("keep", "attach", "pause_on", "partition_by", "explode", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, str | dict) else value

    @field_serializer("input")
    def _without_password(self, address: str) -> str:
        """Leave the password out of every dump: all that is stored, sent or shown is one."""
        return public_input(address)

    @model_validator(mode="after")
    def _check_job(self) -> Self:
        if not (self.messages or "prompt" in self.model_fields_set):
            raise JobError(f"Missing. Add it: {Job.model_fields['prompt'].description}", "prompt")
        self.template  # noqa: B018 - compiling it is the check
        if self.condition and self.condition.reads_clock:
            raise JobError(
                "It reads the clock, so finished rows would lose their answers as time passes. "
                "Compare with a fixed date.",
                "where",
            )
        if self.accumulate and not self.key:
            raise JobError("Add `key`, the column by which a row replaces another.", "accumulate")
        if self.corrections and not self.key:
            raise JobError("Add `key`, the column by which one finds its row.", "corrections")
        self._check_partitions()
        with within("explode"):
            check_explode(self.explode, self.shape)
        for setting, model in self.models.items():
            if self.budget and self.budget.amount(providers.worst_case(model, Request([]))) is None:
                raise JobError(
                    f"The price of {model.name} is not known. Give it, per million tokens, as "
                    f"{setting}.price: {{input: 0.5, output: 2}}, or set the budget in tokens.",
                    "budget",
                )
            with within(setting):
                if self.attach:
                    providers.check(model, self.requested_shape, attachments=True)
        if self.cascade:
            with within("cascade"):
                self.cascade.check(self.shape)
        if self.split:
            with within("split"):
                self.split.check(self.shape)
        return self

    def _check_partitions(self) -> None:
        if self.partition_by and not self.key:
            raise JobError("Add `key`, the column that names a row.", "partition_by")
        for place, name in enumerate(self.partition_by):
            if name in self.partition_by[:place]:
                raise JobError(f"'{name}' is there twice. Name each column once.", "partition_by")
            if name.startswith(("_", ".")):
                raise JobError(
                    f"Readers skip a folder whose name starts as '{name}' does. Rename the column.",
                    "partition_by",
                )

    @property
    def condition(self) -> Condition | None:
        return None if self.where is None else _condition(self.where)

    @property
    def input_job(self) -> Path | None:
        """The file of the job whose results are the input, if `input` names one."""
        named = self.input.lower().endswith(_JOB_SUFFIXES) and "://" not in self.input
        return Path(self.input) if named and not self.read.format else None

    @property
    def named_columns(self) -> list[str]:
        """The input's columns that any setting names."""
        named = [
            self.key,
            *self.partition_by,
            *(self.keep or ()),
            *(attach.column for attach in self.attach),
        ]
        named += [*(self.validator_columns or ()), *sorted(self.template.variables)]
        named += [*(self.shape.quoted_columns if self.shape else ()), *self.other_columns]
        named += self.condition.columns if self.condition else []
        return [name for name in [*named, *self.conversation_names] if name]

    @property
    def other_columns(self) -> list[str]:
        """The input's columns that it reads for anything but its requests and its results."""
        return [self.cascade.text] if self.cascade and self.cascade.text else []

    @property
    def other_tables(self) -> list[str]:
        """The tables that it reads beside its input: its corrections, and its pool of examples."""
        pool = self.nearest_examples.file if self.nearest_examples else None
        return [table for table in (self.corrections, pool) if table]

    @property
    def sends_text(self) -> bool:
        """Whether its requests show the column `text`, which then stands for a folder's file."""
        return TEXT_COLUMN in map(folded, [*self.template.variables, *self.conversation_names])

    @property
    def rows_per_request(self) -> int:
        """How many rows may share a request. Under `pack: auto` it is 1 until a trial sets it."""
        if self.model.embeds and "pack" not in self.model_fields_set:
            return TEXTS_PER_REQUEST
        return 1 if self.pack == "auto" else self.pack

    @property
    def answer_columns(self) -> list[str]:
        """The names of the results' columns that hold the answer."""
        if self.model.embeds:
            return [EMBEDDING]
        return list(self.shape.arrow.names) if self.shape else ["answer"]

    def for_measuring(self) -> Job:
        """The job as a plan's sample asks it: live, and with every row sent to its model."""
        given = {name: getattr(self, name) for name in self.model_fields_set - {"cascade"}}
        return self.model_validate(given | {"mode": "live"}, by_name=True)

    def for_parts(self) -> Job:
        """The job that gives each part of a split row its id, as if it were a row of its own."""
        return self.model_copy(update={"split": None})

    def validated_columns(self, known: Sequence[str]) -> list[str]:
        """The validators' columns, and any text that is split, so that all of it is in the id."""
        columns = super().validated_columns(known)
        if self.split is None:
            return columns
        require_columns([self.split.column], known, "split")
        return sorted({*columns, self.split.column})

    @cached_property
    def template(self) -> Template:
        return Template(self.prompt, alone=False, repeated=bool(self.repeat))

    def system_template(self, columns: Sequence[str]) -> str | None:
        """`system`, if it is a template over an input with these columns."""
        return self.system if self.system and is_template(self.system, columns) else None

    @property
    def conversation_names(self) -> list[str]:
        """The names that `system` and `messages` may have for columns."""
        names = [*names_in_braces(self.system or ""), self.messages]
        return [name for name in names if name and not (self.repeat and name == REPEAT)]

    def check_placeholders(self, columns: Sequence[str]) -> None:
        """Raise JobError if a setting that is sent as typed seems to expect a column filled in."""
        if self._stored:
            return
        if self.pack != 1 and self.system_template(columns):
            raise JobError(
                "Rows with a system prompt of their own need a request each. Remove `pack`, or "
                "move the columns from `system` to `prompt`.",
                "pack",
            )
        settings = self.model_dump(include=_SENT_AS_TYPED)
        for setting, model in self.models.items():
            settings[setting] = model.model_dump(include={"extra_body", "extra_headers"})
        refuse_placeholders(settings, columns)

    def identity(self) -> dict[str, Any]:
        """The settings that can change an answer. A row's own id takes in its prompt and files."""
        values: dict[str, Any] = {
            "revision": self.revision,
            # A text's vector does not depend on the others in its request.
            "pack": self.pack != 1 and not self.model.embeds and self.pack,
            "split": self.split and self.split.identity(),
            # It changes the default temperature. How often it asks changes no answer.
            "repeat": bool(self.repeat) and self.model.temperature is None,
            "max_side": [attach.max_side for attach in self.attach if attach.max_side],
        }
        if (
            self.model.vendor.embedded
            and not Location(self.output).remote
            and Path(self.model.name).is_absolute()
        ):
            # So that a folder can be moved, with its weights and its output, and buy nothing anew.
            name = os.path.relpath(self.model.name, self.output)
            values["model"] = self.model.identity() | {"name": name}
        return super().identity() | {name: value for name, value in values.items() if value}

    def asking(self) -> dict[str, Any]:
        """How rows are asked, which is what a row's `_settings` stands for."""
        values = {**self.identity(), "prompt": self.prompt}
        own = {"messages": self.messages, "repeats": self.repeat}
        values |= {name: value for name, value in own.items() if value}
        if self.model.max_tokens:
            values["model"] = values["model"] | {"max_tokens": self.model.max_tokens}
        return values

    @cached_property
    def _frame(self) -> Frame:
        return Frame.of(self.prompt)

    @property
    def _wants_variety(self) -> bool:
        return super()._wants_variety or bool(self.repeat)

    def _own_words(self, prompt: str) -> str:
        return self._frame.inside(prompt)

    def _prompted_columns(self, known: Sequence[str]) -> list[str]:
        system, repeated = self.system_template(known), bool(self.repeat)
        conversation = Conversation(system, self.messages, known, repeated=repeated)
        return [*self.template.columns(known), *conversation.columns]

    def _example_prompt(self, example: Example) -> str:
        cells, names = example.input, self.template.variables
        if isinstance(cells, str):
            if len(names) != 1:
                return cells
            cells = dict.fromkeys(names, cells)
        if self.messages and not self.prompt.strip():
            raise JobError("With no `prompt`, an example's input is the user's text.", "input")
        prompt = self.template.render(cells)
        if isinstance(prompt, Failure):
            raise JobError(str(prompt), "input")
        return prompt


@lru_cache(maxsize=64)
def _condition(where: str) -> Condition:
    return Condition(where, "where")
