"""Keyword arguments as a job's settings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import BaseModel, ValidationError

from rowcall.api.keywords import ModelKeywords, ModelLike, Schema
from rowcall.errors import JobError
from rowcall.job import Job
from rowcall.job.file import anchored, explain, settings_in, suggest_setting
from rowcall.providers import Model
from rowcall.providers.model import expand_shorthand
from rowcall.schema import PydanticShape, Shape, checks_more, is_pydantic, schema_from_fields

Settings = dict[str, Any]
S = TypeVar("S", bound=BaseModel)

TEXT = "text"  # the column that a plain prompt, or a plain list of rows, stands for

_JOB_SETTINGS = frozenset(settings_in(Job))
_ANSWER_FORMS = ("fields", "schema", "questions")
# Mappings that a change is laid over, key by key. An answer's shape is only ever replaced whole.
_MERGED = (
    "limits",
    "read",
    "unsure",
    "cascade",
    "split",
    "schedule",
    "extra_body",
    "extra_headers",
    "price",
)


def merged(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> Settings:
    """The settings with the changes laid over them. A change to None unsets a setting.

    A model's own settings, such as `temperature`, may stand among the changes.
    """
    inner, outer = ModelKeywords.__annotations__.keys(), _JOB_SETTINGS
    for name in changes:
        if name not in outer and name not in inner:
            remedy = suggest_setting(name, sorted(outer.union(inner)))
            raise JobError(f"Unknown setting '{name}'. {remedy}")
    replaced = _ANSWER_FORMS if changes.keys() & _ANSWER_FORMS else ()
    values = {name: value for name, value in settings.items() if name not in replaced}
    values = _overlaid(values, {name: value for name, value in changes.items() if name in outer})
    if of_model := {name: value for name, value in changes.items() if name in inner}:
        values["model"] = given(model_of(values.get("model"), of_model))
    return {name: value for name, value in values.items() if value is not None}


def model_of(model: ModelLike | None, changes: Mapping[str, Any]) -> Model:
    """A model with changes to its own settings. Raises JobError."""
    with naming_setting("model"):
        return _validated(Model, _overlaid(_model_settings(model), changes))


def shape_of(schema: Schema | None, fields: Mapping[str, Any] | None) -> Shape:
    """The shape that exactly one of these arguments gives. Raises JobError."""
    if (schema is None) == (fields is None):
        raise JobError("Give either `schema` or `fields`.")
    with naming_setting("schema" if fields is None else "fields"):
        if fields is not None:
            return Shape(schema_from_fields(fields))
        return PydanticShape(schema) if is_pydantic(schema) else Shape(cast(Any, schema))


def _model_settings(model: ModelLike | None) -> Mapping[str, Any]:
    if isinstance(model, Mapping):
        return model
    if isinstance(model, str) and (settings := expand_shorthand(model)):
        return settings  # not validated yet: Azure's, for one, is incomplete without its address
    return given(_validated(Model, model))


def _overlaid(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> Settings:
    values = dict(settings)
    for name, change in changes.items():
        before = values.get(name)
        values[name] = change
        if not isinstance(change, Mapping):
            continue
        # A mapping with a name is another model, which must not get this one's key and address.
        if name in ("model", "fallback") and before and not change.keys() & {"name", "provider"}:
            with naming_setting(name):
                values[name] = _overlaid(_model_settings(before), change)
        elif name in _MERGED:
            values[name] = _key_by_key(name, before, change)
    return values


def _key_by_key(name: str, before: Any, change: Mapping[str, Any]) -> Settings:
    kept = given(before) if isinstance(before, BaseModel) else before
    values = {**kept, **change} if isinstance(kept, Mapping) else dict(change)
    if name == "extra_body":  # where null is a value: it takes a key out of the request
        return values
    return {key: value for key, value in values.items() if value is not None}


def given(settings: BaseModel) -> Settings:
    """The values that were set, as they are: secrets and functions included."""
    fields = type(settings).model_fields
    return {fields[n].alias or n: getattr(settings, n) for n in settings.model_fields_set}


def build(kind: type[S], settings: Mapping[str, Any]) -> S:
    """Validate settings as `kind`. Paths start from the working directory. Raises JobError."""
    values = dict(settings)
    schema = values.get("schema")
    if is_pydantic(schema) and values.get("validation", True) and checks_more(schema):
        others = values.get("validators", [])
        values["validators"] = [schema, *(others if isinstance(others, list | tuple) else [others])]
    with naming_setting():
        return _validated(kind, anchored(values, Path.cwd()))


@contextmanager
def naming_setting(*outer: str) -> Iterator[None]:
    """Name the setting at fault in a JobError's message, since there is no line to point to."""
    try:
        yield
    except JobError as error:
        if not (place := (*outer, *error.place)):
            raise
        raise error.reworded(f"{'.'.join(map(str, place))}: {error}") from error.__cause__


def _validated(kind: type[S], values: Any) -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as invalid:
        first = explain(invalid, kind)[0]
    raise first  # outside the handler, since its input may hold a key
