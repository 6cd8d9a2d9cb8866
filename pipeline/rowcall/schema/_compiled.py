"""A schema as the jsonschema-rs library runs it, with the few rules that are checked in Python."""

import copy
import re
import threading
import time
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from typing import Any, TypeVar

from jsonschema_rs import Draft7Validator, Draft202012Validator, FancyRegexOptions, ValidationError

from rowcall.errors import JobError
from rowcall.schema._document import SchemaDocument
from rowcall.schema._formats import FORMATS, has_format
from rowcall.schema._issues import shorten

MAX_REFERENCES = 20_000
MAX_MATCH_S = 1.0  # of processor time, for all the patterns of one check
_MAX_KEY_PATTERN_BYTES = 1 << 28  # compiled; the library's default refuses \w{1,255}

# Before each keyword that is put into the library's copy of a schema, or renamed there.
OURS = "x-rowcall-"
_MAY_FOLLOW, _SCHEMAS, _TARGETS = f"{OURS}mayFollow", f"{OURS}schemas", f"{OURS}targets"
# What a counted reference adds to an error's `evaluation_path`, after its own `$ref`.
COUNTING_STEPS = ("then", "$ref")
# References are resolved already, and the rest only describe a text.
_IGNORED = ("$id", "$anchor", "$schema", "contentEncoding", "contentMediaType")

# An escape, a class of characters, or one of the two signs that the library reads otherwise.
_PATTERN_PART = re.compile(r"\\.|\[\^?\]?(?:\\.|[^]\\])*\]|\$|\{,(?=\d*\})")
_RESPELT = {"$": r"\n?$", r"\Z": r"\z", "{,": "{0,"}

T = TypeVar("T")


class _Progress(threading.local):
    """The state of the check that this thread is making."""

    references = 0
    match_s = 0.0
    error: BaseException | None = None


_progress = _Progress()


class CompiledSchema:
    """Runs a schema. A check raises `OverflowError` or `TimeoutError` for too much work."""

    def __init__(self, document: SchemaDocument) -> None:
        self._deciding = self._explaining = _compile(document, counted=False)
        # In a recursive union, each level of an answer multiplies its errors, and all rows wait.
        if any(document.schemas_with("$ref")):
            self._explaining = _compile(document, counted=True)

    def is_valid(self, value: Any) -> bool:
        return bool(_run(self._deciding.is_valid, value))

    def errors(self, value: Any) -> Iterator[ValidationError]:
        errors: Iterator[ValidationError] = _run(self._explaining.iter_errors, value)
        return errors


def _run(check: Callable[[Any], T], value: Any) -> T:
    _progress.references, _progress.match_s, _progress.error = 0, 0.0, None
    result = check(value)
    if _progress.error:
        raise _progress.error
    return result


def _compile(document: SchemaDocument, *, counted: bool) -> Any:
    """The library's validator. If `counted`, it follows only so many references for a value."""
    copies: dict[int, Any] = {}  # by the id of the original
    copy.deepcopy(document.root, copies)
    numbers = {id(document.root): 0}  # of the schemas that are referred to, by the same ids
    targets: list[Any] = []
    for schema in map(copies.__getitem__, document.places):
        _adapt(schema, document.draft)
        if "$ref" in schema:
            target = document.target(schema["$ref"])
            if not isinstance(target, bool):
                number = numbers.setdefault(id(target), len(numbers))
                target = {"$ref": _pointer(_SCHEMAS, number)}
            schema["$ref"] = _pointer(_TARGETS, len(targets))
            targets.append({"if": {_MAY_FOLLOW: True}, "then": target} if counted else target)
    schemas = [copies[original] for original in numbers]
    try:
        # Under a keyword of ours, the library does not hold patterns to JavaScript's syntax.
        return document.draft(
            {"$ref": _pointer(_SCHEMAS, 0), _SCHEMAS: schemas, _TARGETS: targets},
            keywords=_KEYWORDS,
            # This syntax is the nearest to Python's.
            pattern_options=FancyRegexOptions(syntax="engine", size_limit=_MAX_KEY_PATTERN_BYTES),
            offline=True,
        )
    except ValidationError as error:
        remedy = "If it is under `patternProperties`, write the pattern more plainly."
        raise JobError(f"The schema cannot be used: {shorten(error.message)}. {remedy}") from error


def _adapt(schema: dict[str, Any], draft: Any) -> None:
    """Change one schema's keywords, where the library would read them otherwise than we do."""
    for keyword in [*_IGNORED, *(name for name in schema if name.startswith(OURS))]:
        schema.pop(keyword, None)
    if draft is not Draft7Validator:
        schema.pop("dependencies", None)
    for keyword in ("pattern", "multipleOf"):
        if keyword in schema:
            schema[f"{OURS}{keyword}"] = schema.pop(keyword)
    if isinstance(patterns := schema.get("patternProperties"), dict):
        schema["patternProperties"] = {key_pattern(key): patterns[key] for key in patterns}
        if len(schema["patternProperties"]) < len(patterns):
            raise JobError("Two keys of `patternProperties` are the same pattern. Merge them.")
    if (name := str(schema.pop("format", ""))) in FORMATS:
        schema[f"{OURS}format"] = name
    # The library would report each item that is too many by itself, and not say how many fit.
    if draft is Draft202012Validator and schema.get("items") is False:
        schema["items"], schema[f"{OURS}items"] = True, len(schema.get("prefixItems", ()))


def key_pattern(pattern: str) -> str:
    """A Python pattern of `patternProperties`, spelt so that the library matches the same keys."""

    def respelt(match: re.Match[str]) -> str:
        part = match[0]
        if part.startswith("["):  # the library has classes within classes, and `&&` and `~~`
            return "[" + re.sub(r"(\\.)|([\[&~])", lambda m: m[1] or f"\\{m[2]}", part[1:])
        return _RESPELT.get(part, part)

    return _PATTERN_PART.sub(respelt, pattern)


def _pointer(keyword: str, number: int) -> str:
    return f"#/{keyword}/{number}"


class _PythonKeyword:
    """A keyword that the library has Python check. `holds` takes its value and the answer's."""

    def __init__(
        self, holds: Callable[[Any, Any], bool], schema: Any, rule: Any, place: Any
    ) -> None:
        self._holds, self._rule = holds, rule

    def validate(self, value: Any) -> None:
        # The library takes any exception for an invalid value, so `_run` raises it afterwards.
        try:
            if not _progress.error and self._holds(self._rule, value):
                return
        except BaseException as error:
            _progress.error = error
        raise ValueError


def _matches(pattern: str, value: Any) -> bool:
    """Check `pattern` with a timeout. With `re`, one answer could make all rows wait for hours."""
    import regex

    if not isinstance(value, str):
        return True
    if (left_s := MAX_MATCH_S - _progress.match_s) <= 0:
        raise TimeoutError
    began = time.thread_time()
    match = regex.search(pattern, value, concurrent=False, timeout=left_s)
    _progress.match_s += time.thread_time() - began
    return bool(match)


def _is_multiple(step: float, value: Any) -> bool:
    """Divide the decimals as they were written. In binary, 19.99 is no multiple of 0.01."""
    return type(value) not in (int, float) or not Fraction(repr(value)) % Fraction(repr(step))


def _has_format(name: str, value: Any) -> bool:
    return not isinstance(value, str) or has_format(name, value)


def _has_at_most(items: int, value: Any) -> bool:
    return not isinstance(value, list) or len(value) <= items


def _may_follow(rule: Any, value: Any) -> bool:
    _progress.references += 1
    if _progress.references > MAX_REFERENCES:
        raise OverflowError
    return True


_KEYWORDS = {
    f"{OURS}pattern": partial(_PythonKeyword, _matches),
    f"{OURS}multipleOf": partial(_PythonKeyword, _is_multiple),
    f"{OURS}format": partial(_PythonKeyword, _has_format),
    f"{OURS}items": partial(_PythonKeyword, _has_at_most),
    _MAY_FOLLOW: partial(_PythonKeyword, _may_follow),
}
