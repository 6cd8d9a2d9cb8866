"""Keyword arguments as a job's settings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, PydanticUserError, ValidationError

from rowcall.agents.validators import is_pydantic
from rowcall.errors import JobError, suggest
from rowcall.job import Job, anchor, explain
from rowcall.providers import Model

Settings = dict[str, Any]
ModelLike = str | Mapping[str, Any] | Model
S = TypeVar("S", bound=BaseModel)

_ANSWER_FORMS = ("fields", "schema", "questions")
# The parts of a pydantic model that its JSON Schema says in full.
_PLAIN_TYPES = {"model", "model-fields", "model-field", "definitions", "definition-ref", "default"}
_PLAIN_TYPES |= {"str", "int", "float", "bool", "none", "any", "literal", "enum", "date"}
_PLAIN_TYPES |= {"list", "dict", "nullable", "union"}


def merged(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> Settings:
    """A model's settings, such as `temperature`, may stand among the others. None unsets one."""
    outer, inner = _names(Job), _names(Model) - _names(Job) - {"name", "provider"}
    for name in changes.keys() - outer - inner:
        raise JobError(f"Unknown setting '{name}'. {suggest(name, sorted(outer | inner))}")
    replaced = _ANSWER_FORMS if changes.keys() & _ANSWER_FORMS else ()
    values = {name: value for name, value in settings.items() if name not in replaced}
    values |= {name: value for name, value in changes.items() if name in outer}
    if of_model := {name: value for name, value in changes.items() if name in inner}:
        values["model"] = given(model_of(values.get("model"), of_model))
    return {name: value for name, value in values.items() if value is not None}


def model_of(model: ModelLike | None, changes: Mapping[str, Any]) -> Model:
    with placing("model"):
        if isinstance(model, Mapping):
            return _validated(Model, {**model, **changes})
        provider, _, name = model.partition("/") if isinstance(model, str) else ("", "", "")
        # The short form alone may be incomplete, as Azure's is without its address.
        named = {"provider": provider, "name": name} if name else given(_validated(Model, model))
        return _validated(Model, {**named, **changes})


def given(settings: BaseModel) -> Settings:
    """The values that were set, as they are: secrets and functions included."""
    fields = type(settings).model_fields
    return {fields[n].alias or n: getattr(settings, n) for n in settings.model_fields_set}


def build(kind: type[S], settings: Mapping[str, Any]) -> S:
    """Paths start from the working directory. Raises JobError."""
    values = {name: _copied(value) for name, value in settings.items()}
    with placing():
        if answer_type := pydantic_of(settings):
            values["schema"] = json_schema_of(answer_type)
            if values.get("validation", True) and _checks_more(
                answer_type.__pydantic_core_schema__
            ):
                others = values.get("validators", [])
                values["validators"] = [answer_type, *(others if is_list(others) else [others])]
        anchor(values, Path.cwd())
        return _validated(kind, values)


def pydantic_of(settings: Mapping[str, Any]) -> type[BaseModel] | None:
    schema = settings.get("schema")
    return schema if is_pydantic(schema) else None


def json_schema_of(model: type[BaseModel]) -> dict[str, Any]:
    try:
        return model.model_json_schema()
    except PydanticUserError as error:
        raise JobError(f"{str(error).splitlines()[0]}.", "schema") from error


def is_list(value: object) -> bool:
    return isinstance(value, list | tuple)


@contextmanager
def placing(*outer: str) -> Iterator[None]:
    """Name the setting at fault in a JobError's message, since there is no line to point to."""
    try:
        yield
    except JobError as error:
        if not (place := (*outer, *error.place)):
            raise
        raise JobError(f"{'.'.join(map(str, place))}: {error}") from error.__cause__


def _validated(kind: type[S], values: Any) -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as invalid:
        first = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    raise explain(first, kind)  # outside the handler, since its input may hold a key


def _names(kind: type[BaseModel]) -> set[str]:
    return {field.alias or name for name, field in kind.model_fields.items()}


def _copied(value: Any) -> Any:
    """Deep enough that making paths absolute leaves the caller's values alone."""
    if isinstance(value, list):
        return [dict(item) if isinstance(item, dict) else item for item in value]
    return dict(value) if isinstance(value, dict) else value


def _checks_more(core_schema: Any) -> bool:
    """Whether a pydantic model checks anything that its JSON Schema cannot say."""
    if isinstance(core_schema, dict):
        kind = core_schema.get("type")
        own = (isinstance(kind, str) and kind not in _PLAIN_TYPES) or "post_init" in core_schema
        keys = core_schema.get("keys_schema", {}).get("type", "any")  # JSON's are any text
        return own or keys not in ("str", "any") or any(map(_checks_more, core_schema.values()))
    return is_list(core_schema) and any(map(_checks_more, core_schema))
