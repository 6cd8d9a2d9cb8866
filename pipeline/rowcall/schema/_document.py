"""A user's JSON Schema, checked once so that no mistake in it shows up row by row."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

from jsonschema_rs import (
    Draft7Validator,
    Draft201909Validator,
    Draft202012Validator,
    ValidationError,
)

from rowcall.errors import JobError, suggest
from rowcall.schema._issues import shorten
from rowcall.schema._json import TYPE_NAMES, Place, bounded_copy
from rowcall.schema._messages import message

# Keywords that hold schemas: those that apply to the same value, and those that do not.
_IN_PLACE = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
_IN_PLACE |= {"dependentSchemas", "dependencies"}
_BY_NAME = {"properties", "patternProperties", "$defs", "definitions"}
_BY_NAME |= {"dependentSchemas", "dependencies"}
_APPLICATORS = _IN_PLACE | _BY_NAME | {"items", "prefixItems", "additionalItems", "contains"}
_APPLICATORS |= {"additionalProperties", "propertyNames", "unevaluatedItems"}
_APPLICATORS |= {"unevaluatedProperties"}
_KEYWORDS = _APPLICATORS | {"$ref", "$dynamicRef", "type", "enum", "const", "format", "pattern"}
_KEYWORDS |= {"required", "dependentRequired", "uniqueItems", "multipleOf", "minimum", "maximum"}
_KEYWORDS |= {"exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength", "minItems"}
_KEYWORDS |= {"maxItems", "minContains", "maxContains", "minProperties", "maxProperties"}
_KEYWORDS |= {"$schema", "$id", "id", "$anchor", "$comment", "title", "description", "default"}
_KEYWORDS |= {"examples", "example", "deprecated", "readOnly", "writeOnly", "contentSchema"}
_KEYWORDS |= {"propertyOrder", "propertyOrdering", "enumDescriptions", "markdownDescription"}
# The library has these built in, so nothing is fetched.
_METASCHEMAS = {
    Draft7Validator: "http://json-schema.org/draft-07/schema#",
    Draft201909Validator: "https://json-schema.org/draft/2019-09/schema",
    Draft202012Validator: "https://json-schema.org/draft/2020-12/schema",
}
_UNSUPPORTED = {
    "$dynamicRef": "Use `$ref`.",
    "$recursiveRef": "Use `$ref`.",
    "nullable": 'Add "null" to `type`, as in `type: [string, "null"]`.',
}


class SchemaDocument:
    """A schema whose keywords are well formed and whose references all stay within it."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        if not isinstance(schema, Mapping):
            raise JobError("A schema is a mapping, such as `{type: object, properties: ...}`.")
        self.schema: dict[str, Any] = bounded_copy(schema, text_keys=True)
        self.draft: Any = _draft(str(self.schema.get("$schema")))
        self.root = {key: value for key, value in self.schema.items() if key != "$schema"}
        self.places: dict[int, Place] = {}
        self._targets: dict[str, Any] = {}
        referring = list(self._check(self.root, ()))
        check_keywords(self.root, (), self.draft)
        if referring:
            self._resolve(referring)

    def target(self, reference: str) -> Any:
        return self._targets[reference]

    def schemas_with(self, keyword: str) -> Iterator[tuple[Place, dict[str, Any]]]:
        """Each schema in the document that has this keyword, with its place."""
        for place in self.places.values():
            schema: Any = self.root
            for step in place:
                schema = schema[step]
            if keyword in schema:
                yield place, schema

    def walk(self, answer: Any) -> Iterator[tuple[dict[str, Any], Any, Place]]:
        """Each schema that may describe a part of an answer, with that part and its place."""
        waiting: list[tuple[Any, Any, Place]] = [(self.root, answer, ())]
        seen = set()  # a recursive union would reach one value by many routes
        while waiting:
            schema, value, steps = waiting.pop()
            if isinstance(schema, dict) and (route := (id(schema), steps)) not in seen:
                seen.add(route)
                yield schema, value, steps
                waiting += reversed(self._parts(schema, value, steps))

    def _parts(
        self, schema: dict[str, Any], value: Any, steps: Place
    ) -> list[tuple[Any, Any, Place]]:
        parts = [(self.target(schema["$ref"]), value, steps)] if "$ref" in schema else []
        for keyword in ("allOf", "anyOf", "oneOf"):
            if keyword in schema:
                parts += [(branch, value, steps) for branch in schema[keyword]]
        if isinstance(value, dict):
            declared, rest = schema.get("properties", {}), schema.get("additionalProperties")
            parts += [(declared.get(key, rest), part, (*steps, key)) for key, part in value.items()]
        elif isinstance(value, list):
            leading, rest = schema.get("prefixItems", ()), schema.get("items")
            if isinstance(rest, list):  # a tuple, before draft 2020-12
                leading, rest = rest, schema.get("additionalItems")
            children = [*leading, *[rest] * len(value)]
            parts += [(children[n], part, (*steps, n)) for n, part in enumerate(value)]
        return parts

    def _check(self, schema: Any, place: Place) -> Iterator[dict[str, Any]]:
        """Catch what the metaschema lets by or explains badly. Yields schemas with a `$ref`."""
        if not isinstance(schema, dict):
            return
        self.places[id(schema)] = place
        _check_spelling(schema, place)
        check_ranges(schema, place)
        _check_pattern(schema, place)
        _check_key_patterns(schema, place)
        if place and (schema.keys() & {"$id", "$schema"}):
            # Bundled documents change what a reference means, or which draft applies.
            raise JobError("`$id` and `$schema` belong at the root only. Remove this one.", *place)
        if "$ref" in schema:
            yield schema
        for steps, child in _children(schema):
            yield from self._check(child, (*place, *steps))

    def _resolve(self, referring: list[dict[str, Any]]) -> None:
        # Imported here, since most schemas have no reference.
        from referencing import Registry
        from referencing.exceptions import Unresolvable
        from referencing.jsonschema import DRAFT7, DRAFT202012

        specification = DRAFT7 if self.draft is Draft7Validator else DRAFT202012
        registry: Registry[Any] = Registry()  # empty, and with no means to fetch
        resolver = registry.resolver_with_root(specification.create_resource(self.root))
        for schema in referring:
            reference, place = schema["$ref"], (*self.places[id(schema)], "$ref")
            try:
                target = resolver.lookup(reference).contents
            except (Unresolvable, ValueError, TypeError):
                target = None
            if not isinstance(target, bool) and id(target) not in self.places:
                remedy = "Nothing is fetched: define it under `$defs` and write '#/$defs/NAME'."
                raise JobError(f"'{reference}' is no part of this schema. {remedy}", *place)
            self._targets[reference] = target
        leads_to = {ref: list(_bare_references(target)) for ref, target in self._targets.items()}
        try:
            TopologicalSorter(leads_to).prepare()
        except CycleError as error:
            remedy = "A schema may refer to itself only within `properties` or `items`."
            raise JobError(f"'{error.args[1][0]}' is defined as itself. {remedy}") from error


def check_keywords(schema: dict[str, Any], place: Place, draft: Any = Draft202012Validator) -> None:
    """Raise a `JobError` for the first keyword whose value has the wrong form."""
    _check_pattern(schema, place)
    errors = _metaschema(draft).iter_errors(schema)
    if not (error := min(errors, key=lambda each: len(each.instance_path), default=None)):
        return
    while error.kind.name == "anyOf":
        error = min((each for branch in error.kind.value for each in branch), key=_distance)
    if error.kind.name == "type" and set(error.kind.value) == {"object", "boolean"}:
        problem = f"Expected a schema such as `{{type: string}}`, not {error.instance!r}"
    else:
        problem = message(error, error.kind.name, error.kind.value)
    raise JobError(f"{shorten(problem)}.", *place, *error.instance_path)


@cache
def _metaschema(draft: Any) -> Any:
    return draft({"$ref": _METASCHEMAS[draft]}, validate_formats=False, offline=True)


def _distance(error: ValidationError) -> tuple[int, bool]:
    """Least for the error of the form that a keyword's value was most likely meant to have."""
    return -len(error.instance_path), error.kind.name == "type"


def check_ranges(schema: dict[str, Any], place: Place) -> None:
    """Raise a `JobError` for a range with nothing in it, which would fail every row."""
    for suffix in ("imum", "Length", "Items"):
        low, high = schema.get(f"min{suffix}"), schema.get(f"max{suffix}")
        if isinstance(low, int | float) and isinstance(high, int | float) and low > high:
            problem = f"`min{suffix}` is above `max{suffix}`, so no value can pass. Swap them."
            raise JobError(problem, *place, f"min{suffix}")


def _check_pattern(schema: dict[str, Any], place: Place) -> None:
    """Check `pattern` with `regex`, which matches it."""
    if not isinstance(pattern := schema.get("pattern"), str):
        return
    import regex

    try:
        regex.compile(pattern)
    except (regex.error, OverflowError) as error:
        raise _bad_pattern(pattern, error, (*place, "pattern")) from error


def _check_key_patterns(schema: dict[str, Any], place: Place) -> None:
    """Check `patternProperties` with `re`, whose syntax is nearer to the validator's own."""
    patterns = schema.get("patternProperties")
    for pattern in patterns if isinstance(patterns, dict) else ():
        try:
            re.compile(pattern)
        except (re.error, OverflowError) as error:
            raise _bad_pattern(pattern, error, (*place, "patternProperties")) from error


def _bad_pattern(pattern: str, error: Exception, place: Place) -> JobError:
    return JobError(shorten(f"{pattern!r} is not a Python regular expression: {error}."), *place)


def _draft(uri: str) -> Any:
    if "/draft-0" in uri:
        return Draft7Validator
    return Draft201909Validator if "/2019-09/" in uri else Draft202012Validator


def _check_spelling(schema: dict[str, Any], place: Place) -> None:
    for key in schema:
        if key in _UNSUPPORTED:
            raise JobError(f"`{key}` is not supported. {_UNSUPPORTED[key]}", *place, key)
        if key in _KEYWORDS or key.startswith("x-"):
            continue
        # JSON Schema ignores unknown keywords, so `requird` would silently check nothing.
        if get_close_matches(key, _KEYWORDS, cutoff=0.75):
            raise JobError(f"Unknown keyword '{key}'. {suggest(key, _KEYWORDS)}", *place, key)
    names = schema.get("type", [])
    for name in names if isinstance(names, list) else [names]:
        if name is None:
            raise JobError('Put the type "null" in quotes.', *place, "type")
        if name not in TYPE_NAMES.values():
            remedy = suggest(str(name), TYPE_NAMES.values())
            raise JobError(f"Unknown type '{name}'. {remedy}", *place, "type")


def _children(schema: dict[str, Any]) -> Iterator[tuple[Place, Any]]:
    for keyword, value in schema.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            yield from (((keyword, name), child) for name, child in value.items())
        elif keyword in _APPLICATORS and isinstance(value, list):
            yield from (((keyword, index), child) for index, child in enumerate(value))
        elif keyword in _APPLICATORS:
            yield (keyword,), value


def _bare_references(schema: Any) -> Iterator[str]:
    """The references that a validator follows without moving into the value."""
    if isinstance(schema, dict):
        if "$ref" in schema:
            yield schema["$ref"]
        for steps, child in _children(schema):
            if steps[0] in _IN_PLACE:
                yield from _bare_references(child)
