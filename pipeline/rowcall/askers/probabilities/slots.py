"""The places in an answer that are filled by choosing: finding, filling and reading them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from math import ceil, floor, isnan
from typing import Any, Literal, NamedTuple

import orjson

from rowcall.errors import Failure, JobError, Kind
from rowcall.providers import Question
from rowcall.schema import Node, Shape

PRESENCE = "?"  # follows a field's name, for the question of whether it is given at all
TRUTHS: Mapping[Any, str | None] = {True: None, False: None}

MAX_SCALE = 11  # values of an integer that count as labels, as on a scale from 0 to 10

_WHY_OPEN = {
    "string": "it is free text",
    "number": "it is a number without an enum",
    "integer": f"it is an integer without an enum, or bounds that leave {MAX_SCALE} values at most",
    "array": "it is a list of something other than labels",
    "object": "it is an object without declared fields",
    "union": "it can be of several types",
    "ref": "it contains itself",
}

# By option. It is NaN on the one that a host chose without giving a probability.
Probabilities = Mapping[str, float]
Entries = list[dict[str, Any]]

_EVEN = 0.5


def spelling(label: Any) -> str:
    """The option name of a label: text as it is, and anything else as JSON."""
    return label if isinstance(label, str) else orjson.dumps(label).decode()


@dataclass(frozen=True)
class AnswerSlot:
    """A field that is filled by choosing among labels, or the presence of an optional one.

    The kind `members` is a list of labels, and `noul` is a yes or no.
    """

    path: tuple[str, ...]
    kind: Literal["choice", "noul", "score", "members", "presence"]
    instructions: str
    meanings: Mapping[Any, str | None]  # by label
    limits: Mapping[str, Any] = field(default_factory=dict)  # minItems and maxItems
    required: bool = False  # of a presence: an absent value is written as null

    @cached_property
    def name(self) -> str:
        """The slot's name in the probabilities table."""
        return ".".join(self.path) + (PRESENCE if self.kind == "presence" else "")

    @cached_property
    def labels(self) -> dict[str, Any]:
        """Each label, by its option name."""
        return {spelling(label): label for label in self.meanings}

    @cached_property
    def questions(self) -> dict[str, Question]:
        """The questions that fill the slot, by name. A field with one label needs none."""
        options = {spelling(label): meaning for label, meaning in self.meanings.items()}
        if self.kind == "members":
            return {
                f"{self.name}[{option}]": Question(
                    "noul",
                    f"Does the passage support the value {_with_meaning(option, meaning)} for "
                    f"{self.instructions}?",
                    {"true": None, "false": None},
                )
                for option, meaning in options.items()
            }
        kind = "noul" if self.kind == "presence" else self.kind
        return {self.name: Question(kind, self.instructions, options)} if len(options) > 1 else {}

    def entry(self, option: str, p: float | None, chosen: bool) -> dict[str, Any]:
        """One line of `AnswerDetails.probabilities`."""
        return {"field": self.name, "option": option, "p": p, "chosen": chosen}


class OpenField(NamedTuple):
    """A field that takes writing, with the reason why it cannot be chosen."""

    path: str
    reason: str


class AnswerFields(NamedTuple):
    """An answer's fields, in order. A presence comes before the field that it is about."""

    slots: list[AnswerSlot]
    open: list[OpenField]

    def require_closed(self, who: str) -> None:
        if reasons := "".join(f"\n  {path}: {reason}" for path, reason in self.open):
            raise JobError(
                f"{who} fills only enums, booleans and lists of enums. Give these fields labels, "
                f"remove them, or use a chat model:{reasons}"
            )


def answer_fields(shape: Shape) -> AnswerFields:
    """Sort a shape's fields into slots and open fields."""
    tree = shape.tree
    required = tree.root.required if tree.has_fields else frozenset(tree.columns)
    parts = list(_walk(tree.columns, required, ()))
    slots = [part for part in parts if isinstance(part, AnswerSlot)]
    return AnswerFields(slots, [part for part in parts if isinstance(part, OpenField)])


def require_distinct(slots: Sequence[AnswerSlot]) -> None:
    """Refuse a field whose name is that of another's question, such as `a.b`, `a?` or `a[b]`."""
    counts = Counter(name for slot in slots for name in {slot.name, *slot.questions})
    for name, count in counts.items():
        if count > 1:
            raise JobError(f"Two fields would be asked about as '{name}'. Rename one.")


def _walk(
    fields: Mapping[str, Node], required: frozenset[str], above: tuple[str, ...]
) -> Iterator[AnswerSlot | OpenField]:
    for name, node in fields.items():
        path = (*above, name)
        subject = f"the field {_with_meaning('.'.join(path), node.description)}"
        if node.kind == "object" and node.properties:
            parts = list(_walk(node.properties, node.required, path))
        else:
            parts = [_leaf(node, path, subject)]
        closed = any(isinstance(part, AnswerSlot) for part in parts)
        if closed and (node.nullable or name not in required):
            asked = f"Does the passage give a value for {subject}?"
            yield AnswerSlot(path, "presence", asked, TRUTHS, required=name in required)
        yield from parts


def _leaf(node: Node, path: tuple[str, ...], subject: str) -> AnswerSlot | OpenField:
    if node.kind == "boolean" and len(node.choices) != 1:
        meanings = {truth: node.choices.get(truth) for truth in TRUTHS}
        return AnswerSlot(path, "noul", f"Does the passage support true for {subject}?", meanings)
    if choices := node.choices or scale_of(node):
        asked = f"Which value of {subject} does the passage support?"
        return AnswerSlot(path, "choice", asked, choices)
    if node.kind == "array" and node.rest and node.rest.choices and not node.prefix:
        return AnswerSlot(path, "members", subject, node.rest.choices, node.constraints)
    return OpenField(".".join(path), _WHY_OPEN.get(node.kind, "it has no labels"))


def scale_of(node: Node) -> Mapping[Any, str | None]:
    """An integer's values as labels, if its bounds leave few enough."""
    if node.kind != "integer":
        return {}
    limits = node.constraints
    lows = [ceil(limits["minimum"])] if "minimum" in limits else []
    highs = [floor(limits["maximum"])] if "maximum" in limits else []
    if "exclusiveMinimum" in limits:
        lows.append(floor(limits["exclusiveMinimum"]) + 1)
    if "exclusiveMaximum" in limits:
        highs.append(ceil(limits["exclusiveMaximum"]) - 1)
    # As a fraction in lowest terms, a step has the same whole multiples as its numerator.
    step = Fraction(str(limits.get("multipleOf", 1))).numerator
    if not (lows and highs):
        return {}
    first, last = max(lows) + -max(lows) % step, min(highs)
    if last - first >= MAX_SCALE * step:
        return {}
    return dict.fromkeys(range(first, last + 1, step))


def _with_meaning(name: str, meaning: str | None) -> str:
    return f"{name} ({meaning.rstrip('.')})" if meaning else name


def likeliest(probs: Probabilities) -> str:
    if isnan(sum(probs.values())):
        return next(option for option, p in probs.items() if isnan(p))
    return max(probs, key=probs.__getitem__)


def fill(
    slots: Sequence[AnswerSlot], decided: Mapping[str, Probabilities]
) -> tuple[dict[str, Any], Entries]:
    """Build the answer, and list every option's probability. `decided` is by question."""
    answer: dict[str, Any] = {}
    entries: Entries = []
    absent: tuple[str, ...] | None = None
    for slot in slots:
        value, probs, chosen = _decide(slot, decided)
        if absent and slot.path[: len(absent)] == absent:
            chosen = []
        elif slot.kind != "presence":
            _put(answer, slot.path, value)
        elif not value:
            absent = slot.path
            holder = _put(answer, slot.path, None)
            if not slot.required:
                del holder[slot.path[-1]]
        entries += [slot.entry(option, p, option in chosen) for option, p in probs.items()]
    return answer, entries


def _put(answer: dict[str, Any], path: Sequence[str], value: Any) -> dict[str, Any]:
    """Set a nested value, and return the object that holds it."""
    for name in path[:-1]:
        answer = answer.setdefault(name, {})
    answer[path[-1]] = value
    return answer


def value_at(answer: Any, path: Sequence[str]) -> Any:
    """A nested value, or None if it is absent."""
    for name in path:
        answer = answer.get(name) if isinstance(answer, dict) else None
    return answer


def options_in(slots: Sequence[AnswerSlot], answer: dict[str, Any]) -> dict[str, str]:
    """The option that an answer stands for, by question, for its choices and nouls."""
    return {
        slot.name: spelling(value)
        for slot in slots
        if slot.kind in ("choice", "noul")
        and slot.questions
        and (value := value_at(answer, slot.path)) is not None
    }


def _decide(
    slot: AnswerSlot, decided: Mapping[str, Probabilities]
) -> tuple[Any, Mapping[str, float | None], list[str]]:
    """A slot's value, its options' probabilities, and the options chosen."""
    if slot.kind == "members":
        belongs = dict(zip(slot.labels, (decided[q]["true"] for q in slot.questions), strict=True))
        chosen = _members(belongs, slot.limits)
        return [slot.labels[option] for option in chosen], belongs, chosen
    probs = decided[slot.name] if slot.questions else dict.fromkeys(slot.labels, 1.0)
    if slot.kind in ("noul", "presence"):
        option = "true" if probs["true"] >= _EVEN else "false"
    else:
        option = likeliest(probs)
    unknown = isnan(probs[option])
    value = _mean_level(slot, probs) if slot.kind == "score" else slot.labels[option]
    return value, dict.fromkeys(slot.labels) if unknown else probs, [option]


def _members(belongs: Probabilities, limits: Mapping[str, Any]) -> list[str]:
    """Choose the members more likely in than out, as far as the list's length allows."""
    count = sum(p >= _EVEN for p in belongs.values())
    count = min(max(count, limits.get("minItems", 0)), limits.get("maxItems", len(belongs)))
    kept = set(sorted(belongs, key=belongs.__getitem__, reverse=True)[: int(count)])
    return [option for option in belongs if option in kept]


def _mean_level(slot: AnswerSlot, probs: Probabilities) -> float:
    levels = list(slot.labels)
    if isnan(total := sum(probs.values())):
        return levels.index(likeliest(probs))
    if not total:
        raise Failure(Kind.INVALID, f"The model gave no level of '{slot.name}' any probability.")
    mean = sum(number * probs.get(level, 0) for number, level in enumerate(levels)) / total
    return round(mean, 6)  # also keeps a rounding error from passing the top level


def by_columns(answer: str, shape: Shape) -> dict[str, Any]:
    """Parse an accepted answer as an object, wrapping a bare value in its column's name."""
    value = orjson.loads(answer)
    return value if shape.tree.has_fields else dict.fromkeys(shape.tree.columns, value)


def chosen_in(answer: dict[str, Any], slot: AnswerSlot) -> list[str]:
    """The slot's options that the answer holds."""
    value = value_at(answer, slot.path)
    if slot.kind == "presence":
        return ["false" if value is None else "true"]
    if value is None:
        return []
    if slot.kind == "score":
        return [list(slot.labels)[round(value)]]
    values = value if slot.kind == "members" else [value]
    return [option for option, label in slot.labels.items() if label in values]
