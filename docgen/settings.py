"""The settings of a job, from the fields of `Job`, and those that cannot be combined."""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic.json_schema import SkipJsonSchema

from docgen.markdown import code_list, table
from rowcall.job import Job
from rowcall.job.conflicts import CONFLICTS
from rowcall.job.history import Turn
from rowcall.providers.model import NOT_IDENTITY, Model

# Every setting of a job, under its heading.
GROUPS = {
    "Rows": "input read where key attach",
    "Results": "output keep explode partition_by accumulate corrections transcript",
    "The question": "prompt system examples history messages repeat split revision on_change",
    "The answer": "fields schema reasks validation validators validator_columns",
    "Probabilities": "probabilities samples questions unsure",
    "Tools and hooks": "tools max_tool_rounds max_requests on_request_start on_request_end",
    "Cost": "budget mode dedupe pack cascade",
    "Limits and schedule": "limits tolerate pause_on schedule",
    "The model": "model fallback",
}
# The settings that go into a row's id. Those of the model are known from `NOT_IDENTITY`.
IN_THE_ID = {
    *("prompt", "system", "examples", "history", "messages", "repeat", "split", "revision"),
    *("attach", "fields", "schema", "validation", "validators", "validator_columns", "pack"),
    *("probabilities", "samples", "questions"),
    *("tools", "max_tool_rounds", "max_requests", "on_request_start"),
}


def blocks() -> Iterator[str]:
    fields = fields_of(Job)
    for heading, names in GROUPS.items():
        yield f"## {heading}"
        yield "\n".join(
            line for name in names.split() for line in _entry(name, fields[name], (Job,))
        )
    yield "## Settings that cannot be combined"
    yield (
        "Such a job is refused before anything is sent. A hook is `on_request_start` "
        "or `on_request_end`. Probabilities are `probabilities`, `samples` or `model.logprobs`."
    )
    yield table(["This", "Cannot go with", "Why, and what to do"], _conflicts())


def fields_of(section: type[BaseModel]) -> dict[str, FieldInfo]:
    """The settings that a user may write in a section, by their names in a job file."""
    return {
        field.alias or name: field
        for name, field in section.model_fields.items()
        if not _is_internal(field)
    }


def _is_internal(field: FieldInfo) -> bool:
    return any(type(note).__name__ == SkipJsonSchema.__name__ for note in field.metadata)


def _entry(name: str, field: FieldInfo, parents: tuple[type[BaseModel], ...]) -> Iterator[str]:
    """A setting's line, and those of the settings inside it."""
    indent = "  " * (len(parents) - 1)
    mark = "●" if _in_the_id(name, field, parents[-1]) else ""
    line = f"{indent}- `{name}`{mark}: {field.description}{_default(field)}"
    sections = list(_sections(field.annotation))
    if parents[-1] is Turn and sections:  # programs write these, so their names are enough
        yield f"{line} Each has {code_list(fields_of(sections[0]))}."
        return
    yield line
    for section in sections:
        described_elsewhere = section is Model and (name, parents) != ("model", (Job,))
        if section not in parents and not described_elsewhere:
            for inner_name, inner in fields_of(section).items():
                yield from _entry(inner_name, inner, (*parents, section))


def _in_the_id(name: str, field: FieldInfo, section: type[BaseModel]) -> bool:
    if section is Model:
        return name not in NOT_IDENTITY and not field.exclude
    return section is Job and name in IN_THE_ID


def _default(field: FieldInfo) -> str:
    """A sentence that gives the default, unless that is off or empty."""
    default = field.default
    if field.is_required() or isinstance(default, BaseModel) or not default:
        return ""
    return f" Default `{default if isinstance(default, str) else json.dumps(default)}`."


def _sections(annotation: Any) -> Iterator[type[BaseModel]]:
    """The groups of settings that a value of this type may hold."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections(argument)


def _conflicts() -> Iterator[tuple[str, str, str]]:
    """The table's rows. Neighbours share a row if they differ on one side only."""
    by_feature = [
        (feature, ", ".join(each.other for each in conflicts), reason)
        for (feature, reason), conflicts in groupby(CONFLICTS, lambda c: (c.feature, c.reason))
    ]
    for (others, reason), rows in groupby(by_feature, lambda row: row[1:]):
        yield ", ".join(feature for feature, *_ in rows), others, reason
