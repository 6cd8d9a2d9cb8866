"""What to say of a value that breaks a rule of JSON Schema.

Users read these in the errors table, and models when they are asked again. The library's own
messages leave out most of an enum's labels, and know nothing of the rules checked in Python.
"""

from collections.abc import Iterable
from typing import Any

from jsonschema_rs import ValidationError

# By the rule's keyword. Each follows the value, and `rule` is the keyword's value in the schema.
_VERDICTS = {
    "const": "must be {rule!r}",
    "enum": "must be one of {rule!r}",
    "exclusiveMaximum": "must be below {rule}",
    "exclusiveMinimum": "must be above {rule}",
    "false": "is not allowed here",
    "format": "must have the format {rule}",
    "items": "has too many items: the most is {rule}",
    "maximum": "must be at most {rule}",
    "minimum": "must be at least {rule}",
    "maxItems": "has too many items: the most is {rule}",
    "minItems": "has too few items: the least is {rule}",
    "maxLength": "has too many characters: the most is {rule}",
    "minLength": "has too few characters: the least is {rule}",
    "multipleOf": "must be a multiple of {rule}",
    "not": "must not fit {rule!r}",
    "oneOf": "must fit exactly one of the alternatives",
    "pattern": "must match the pattern {rule!r}",
    "uniqueItems": "must not repeat an item",
}


def message(error: ValidationError, keyword: str, rule: Any) -> str:
    """The error in words. `rule` is the value that its `keyword` has in the schema."""
    if keyword == "type":
        names = [rule] if isinstance(rule, str) else rule
        return f"{error.instance!r} must have the type {' or '.join(names)}"
    if keyword in ("required", "dependentRequired", "dependencies"):
        return f"the field {error.kind.as_dict()['property']!r} is missing"
    if keyword in ("additionalProperties", "unevaluatedProperties"):
        return f"these fields are not allowed: {_listed(error.kind.as_dict()['unexpected'])}"
    if keyword in _VERDICTS:
        return f"{error.instance!r} {_VERDICTS[keyword].format(rule=rule)}"
    return error.message


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, sorted(names)))
