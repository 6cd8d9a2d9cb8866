"""The one validator: whether an answer fits its schema, and if not, where and why."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from jsonschema_rs import ValidationError

from rowcall.errors import Issue
from rowcall.schema._compiled import COUNTING_STEPS, OURS, CompiledSchema, key_pattern
from rowcall.schema._document import SchemaDocument
from rowcall.schema._issues import MAX_ISSUES, Fault, issue
from rowcall.schema._messages import message

_FOR_EACH_ITEM = ("items", "prefixItems", "additionalItems")


class _Violation(NamedTuple):
    """One of the library's errors, with the rule of the schema that it is about."""

    error: ValidationError
    keyword: str
    rule: Any
    order: list[int]  # sorts errors as the schema has its rules, and a list its items

    def issue(self) -> Issue:
        text = message(self.error, self.keyword, self.rule)
        return issue(self.error.instance_path, self.keyword, text)


class SchemaValidator:
    """Checks values against a schema. Too much work raises `OverflowError` or `TimeoutError`."""

    def __init__(self, document: SchemaDocument) -> None:
        self._document, self._compiled = document, CompiledSchema(document)

    def passes(self, value: Any) -> bool:
        return self._compiled.is_valid(value)

    def issues(self, value: Any) -> list[Issue]:
        """The first few issues."""
        first = islice(self._violations(value), MAX_ISSUES)
        return [next(self._causes(violation)).issue() for violation in first]

    def faults(self, value: Any) -> list[Fault]:
        """All the issues, however many."""
        causes = (cause for each in self._violations(value) for cause in self._causes(each))
        return [(tuple(cause.error.instance_path), cause.issue()) for cause in causes]

    def passes_but_for_fields(self, value: Any) -> bool:
        """Whether its only issues are missing or unknown fields."""
        return all(map(self._is_about_fields, self._violations(value)))

    def _violations(self, value: Any) -> list[_Violation]:
        return [] if self.passes(value) else self._in_order(self._compiled.errors(value))

    def _in_order(self, errors: Iterable[ValidationError]) -> list[_Violation]:
        return sorted(map(self._traced, errors), key=lambda violation: violation.order)

    def _traced(self, error: ValidationError) -> _Violation:
        """Follow an error's path through the schema as the user wrote it."""
        if error.kind.name == "propertyNames":
            error = error.kind.value
        indexes = (step for step in error.instance_path if isinstance(step, int))
        # The first step is the reference to the root.
        steps = map(str, error.evaluation_path[1:])
        rule: Any = self._document.root
        keyword, order = "", []
        for step in steps:
            parent = rule
            if id(parent) in self._document.places:
                step = step.removeprefix(OURS)
            key: Any = step if isinstance(parent, dict) else int(step)
            if keyword == "patternProperties" and id(parent) not in self._document.places:
                key = next(pattern for pattern in parent if key_pattern(pattern) == step)
            order.append(list(parent).index(key) if isinstance(parent, dict) else key)
            rule = parent[key]
            if id(parent) not in self._document.places:  # so the step is a name or a number
                continue
            keyword = step
            if keyword in _FOR_EACH_ITEM:
                order.append(next(indexes, 0))
            if keyword == "$ref":
                rule = self._document.target(rule)
                for _ in COUNTING_STEPS:
                    next(steps, None)
        if error.kind.name == "falseSchema":
            keyword = "false"
        if keyword == "items":  # which is false, so only the leading items are allowed
            rule = len(parent.get("prefixItems", ()))
        # Labels with meanings are reported as an enum, whose message lists them.
        if keyword == "oneOf" and (labels := _as_labels(rule)):
            keyword, rule = "enum", labels
        return _Violation(error, keyword, rule, order)

    def _branches(self, violation: _Violation) -> list[list[_Violation]]:
        """What is wrong with each branch, if it is a union of which none fits."""
        if violation.keyword not in ("anyOf", "oneOf"):
            return []
        errors = violation.error.kind.value
        return list(map(self._in_order, errors)) if all(errors) else []

    def _causes(self, violation: _Violation) -> Iterator[_Violation]:
        """For a union, what is wrong with the nearest branch and not just that none fits."""
        if not (branches := self._branches(violation)):
            yield violation
            return
        for cause in min(branches, key=lambda branch: _distance(branch, violation)):
            yield from self._causes(cause)

    def _is_about_fields(self, violation: _Violation) -> bool:
        if branches := self._branches(violation):
            return any(all(map(self._is_about_fields, branch)) for branch in branches)
        return violation.keyword in ("required", "additionalProperties")


def _as_labels(branches: list[Any]) -> list[Any] | None:
    for branch in branches:
        if not isinstance(branch, dict) or branch.keys() - {"description", "title"} != {"const"}:
            return None
    labels = [branch["const"] for branch in branches]
    scalar = not any(isinstance(label, list | dict) for label in labels)
    return labels if scalar and len(set(labels)) == len(labels) else None


def _distance(branch: list[_Violation], union: _Violation) -> tuple[bool, bool, int]:
    place = union.error.instance_path
    wrong_type = any(
        each.keyword == "type" and each.error.instance_path == place for each in branch
    )
    wrong_tag = any(each.keyword == "const" for each in branch)
    return wrong_type, wrong_tag, len(branch)
