"""The outline of an answer, from which its columns, prompt text and provider schemas are made.

JSON Schema has many ways to say one thing, and the tree has one: references are followed, `allOf`
is merged and unions are simplified. It may allow more than the schema does, because the schema
itself has the last word on every answer.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from jsonschema_rs import Draft7Validator

from rowcall.errors import JobError, suggest
from rowcall.schema._document import SchemaDocument
from rowcall.schema._json import TYPE_NAMES, Place
from rowcall.schema._quotes import QUOTE_OF

ANSWER = "answer"
SCALARS = ("string", "number", "integer", "boolean")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
CONSTRAINTS: Mapping[str, tuple[str, ...]] = {
    "string": ("minLength", "maxLength", "pattern", "format"),
    "number": _BOUNDS,
    "integer": _BOUNDS,
    "array": ("minItems", "maxItems", "uniqueItems"),
    "object": ("minProperties", "maxProperties"),
}

MAX_LEVELS = 20
MAX_PARTS = 50_000

Parts = Sequence[dict[str, Any]]  # schemas that all hold for one value

_UNIONS = ("anyOf", "oneOf")
# Keywords with no place in the tree. A model is told of them in words.
_RULES: tuple[str, ...] = ("not", "if", "then", "else", "propertyNames", "patternProperties")
_RULES += ("contains", "minContains", "maxContains")
_RULES += ("dependentRequired", "dependentSchemas", "dependencies")
_SAYS_NOTHING = {"$ref", "allOf", "$id", "$defs", "definitions", "description", "title", "default"}
_NOTHING: dict[str, Any] = {"enum": []}


@dataclass(frozen=True, slots=True)
class Node:
    """One value in an answer. `kind` is a JSON type, or `union`, `ref` or `any`."""

    kind: str
    nullable: bool = False
    description: str = ""
    choices: Mapping[Any, str | None] = field(default_factory=dict)  # label -> meaning
    constraints: Mapping[str, Any] = field(default_factory=dict)  # keyword -> value
    properties: Mapping[str, Node] = field(default_factory=dict)
    required: frozenset[str] = frozenset()
    rest: Node | None = None  # a list's items, or the undeclared properties that are asked for
    prefix: tuple[Node, ...] = ()  # a tuple's leading items
    options: tuple[Node, ...] = ()
    ref: str = ""  # the key in `Tree.definitions` of the enclosing node that recurs here
    quote_of: str = ""  # the column that a text, or each text of a list, is copied from


@dataclass(frozen=True, slots=True)
class Tree:
    """An answer's root node, and the nodes that recur within it."""

    root: Node
    definitions: Mapping[str, Node]

    @property
    def wrapped(self) -> bool:
        """Whether models are asked for `{"answer": ...}`, as providers need an object."""
        return self.root.kind != "object" or self.root.nullable

    @property
    def reply(self) -> Node:
        """The object that a model is asked to write."""
        if self.wrapped:
            return Node("object", properties={ANSWER: self.root}, required=frozenset([ANSWER]))
        return self.root

    @property
    def has_fields(self) -> bool:
        return bool(self.root.properties) and not self.wrapped

    @property
    def columns(self) -> Mapping[str, Node]:
        return self.root.properties if self.has_fields else {ANSWER: self.root}


def outline(document: SchemaDocument) -> Tree:
    """The tree of a schema. Raises `JobError` if no answer could pass, or it is too large."""
    builder = _TreeBuilder(document)
    try:
        root = builder.node([document.root], 0)
    except RecursionError as error:
        raise JobError("The schema's references and unions nest too deeply. Flatten it.") from error
    if root is None:
        raise JobError("No answer can pass this schema. Check its `type` and `enum`.")
    return Tree(root, builder.definitions)


class _TreeBuilder:
    """Builds the nodes of a tree. Where a method returns None for one, no value can pass."""

    def __init__(self, document: SchemaDocument) -> None:
        self.definitions: dict[str, Node] = {}
        self._document = document
        self._enclosing: set[frozenset[int]] = set()
        self._names: dict[frozenset[int], str] = {}
        self._parts_seen = 0

    def node(self, schemas: Sequence[Any], level: int) -> Node | None:
        parts = [part for schema in schemas for part in self._flatten(schema)]
        return self._guarded(parts, (), level)

    def _flatten(self, schema: Any) -> Iterator[dict[str, Any]]:
        self._parts_seen += 1
        if self._parts_seen > MAX_PARTS:
            raise JobError(f"The schema expands to over {MAX_PARTS:,} parts. Simplify it.")
        if isinstance(schema, bool):
            if not schema:
                yield _NOTHING
            return
        if "$ref" in schema and self._document.draft is Draft7Validator:
            schema = {key: schema[key] for key in ("$ref", "description") if key in schema}
        yield schema
        if "$ref" in schema:
            yield from self._flatten(self._document.target(schema["$ref"]))
        for part in schema.get("allOf", ()):
            yield from self._flatten(part)

    def _guarded(self, parts: Parts, split: tuple[int, ...], level: int) -> Node | None:
        """Build a node, unless it encloses itself. `split` holds the unions already taken apart."""
        if level > MAX_LEVELS:
            message = f"The answer would nest over {MAX_LEVELS} levels. Flatten it."
            raise JobError(message, *self._place(parts)[:2])
        key = frozenset([*split, *(id(part) for part in parts if part.keys() - _SAYS_NOTHING)])
        if key in self._enclosing:
            return Node("ref", ref=self._names.setdefault(key, f"Part{len(self._names) + 1}"))
        self._enclosing.add(key)
        node = self._build(parts, split, level)
        self._enclosing.remove(key)
        if key in self._names:
            self.definitions[self._names[key]] = node or Node("any")
        return node

    def _build(self, parts: Parts, split: tuple[int, ...], level: int) -> Node | None:
        rules = {key: part[key] for part in reversed(parts) for key in _RULES if key in part}
        description = next(iter(_values(parts, "description")), "")
        for keyword, branches in ((k, part[k]) for part in parts for k in _UNIONS if k in part):
            if id(branches) in split:
                continue
            if self._only_narrows(branches, parts):
                rules[keyword] = branches
                continue
            return _union(list(self._branches(branches, parts, split, level)), description)
        options = [self._typed(kind, parts, level) for kind in _kinds(parts)]
        node = _union([option for option in options if option], description)
        return node and replace(node, constraints={**node.constraints, **rules})

    def _only_narrows(self, branches: list[Any], parts: Parts) -> bool:
        """Whether a union only sets conditions on the properties declared beside it."""
        declared = _declared(parts)
        return bool(declared) and self._mentioned(branches) <= declared.keys()

    def _mentioned(self, schemas: Sequence[Any]) -> set[str]:
        return set(_declared([part for schema in schemas for part in self._flatten(schema)]))

    def _branches(
        self, branches: list[Any], parts: Parts, split: tuple[int, ...], level: int
    ) -> Iterator[Node]:
        for branch in branches:
            own = list(self._flatten(branch))
            if node := self._guarded([*own, *parts], (*split, id(branches)), level):
                titles = _values(own, "title") if _values(own, "const") else []
                yield replace(node, description=[*_values(own, "description"), *titles, ""][0])

    def _typed(self, kind: str, parts: Parts, level: int) -> Node | None:
        keywords = CONSTRAINTS.get(kind, ())
        constraints = {
            key: part[key] for part in reversed(parts) for key in keywords if key in part
        }
        labels = _labels(parts, kind)
        if labels == []:
            return None
        if labels and kind in SCALARS:
            return Node(kind, choices=dict.fromkeys(labels))
        if labels and kind != "null":
            constraints["enum"] = labels
        node = Node(kind, constraints=constraints, quote_of=[*_values(parts, QUOTE_OF), ""][0])
        if kind == "object":
            return self._object(node, parts, level + 1)
        return self._array(node, parts, level + 1) if kind == "array" else node

    def _array(self, node: Node, parts: Parts, level: int) -> Node:
        leading: list[Any] = []
        rest = []
        for part in parts:
            if isinstance(part.get("items"), list):
                leading, rest = part["items"], [part.get("additionalItems", True)]
                break
            if "prefixItems" in part:
                leading, rest = part["prefixItems"], [part.get("items", True)]
                break
            rest += _values([part], "items")
        prefix = tuple(self.node([item], level) or Node("any") for item in leading)
        full = prefix and node.constraints.get("maxItems", len(prefix) + 1) <= len(prefix)
        return replace(node, prefix=prefix, rest=None if full else self.node(rest, level))

    def _object(self, node: Node, parts: Parts, level: int) -> Node:
        required = [name for names in _values(parts, "required") for name in names]
        declared = _declared(parts)
        extras = _values(parts, "additionalProperties") or _values(parts, "unevaluatedProperties")
        patterned = bool(_values(parts, "patternProperties"))
        for name in required:
            if name not in declared and declared and not patterned and not any(extras):
                message = f"'{name}' is required but is not a property. {suggest(name, declared)}"
                raise JobError(message, *self._place(parts), "required")
        declared |= {name: [] for name in required if name not in declared}
        self._check_names(list(declared), parts)
        properties = {}
        for name, schemas in declared.items():
            if child := self.node(schemas, level):
                properties[name] = child
            elif name in required and schemas and False not in schemas:
                message = f"No value of '{name}' can pass. Check its `type` and `enum`."
                raise JobError(message, *self._place(schemas))
        conditional = _values(parts, "then") + _values(parts, "else")
        conditional += [s for by in _values(parts, "dependentSchemas") for s in by.values()]
        rest = None
        if patterned or self._mentioned(conditional) - declared.keys():
            rest = Node("any")
        elif extras or not _declared(parts):
            rest = self.node(extras, level)
        return replace(node, properties=properties, required=frozenset(required), rest=rest)

    def _check_names(self, names: list[str], parts: Parts) -> None:
        """Refuse names that Parquet readers rename or cannot open."""
        seen: dict[str, str] = {}
        for name in names:
            if not name or "\0" in name:
                raise JobError(f"{name!r} cannot name a column. Rename it.", *self._place(parts))
            if (other := seen.setdefault(name.lower(), name)) != name:
                message = f"'{other}' and '{name}' differ only in case, which SQL ignores."
                raise JobError(f"{message} Rename one.", *self._place(parts))

    def _place(self, parts: Sequence[Any]) -> Place:
        return self._document.places.get(id(parts[0]), ()) if parts else ()


def _values(parts: Parts, keyword: str) -> list[Any]:
    return [part[keyword] for part in parts if keyword in part]


def _declared(parts: Parts) -> dict[str, list[Any]]:
    declared: dict[str, list[Any]] = {}
    for properties in _values(parts, "properties"):
        for name, schema in properties.items():
            declared.setdefault(name, []).append(schema)
    return declared


def _enums(parts: Parts) -> list[list[Any]]:
    return [*_values(parts, "enum"), *([label] for label in _values(parts, "const"))]


def _kinds(parts: Parts) -> list[str]:
    """The types that every part allows."""
    lists = [[names] if isinstance(names, str) else names for names in _values(parts, "type")]
    if not lists and (enums := _enums(parts)):
        lists = [[TYPE_NAMES[type(label)] for label in enums[0]]]
    if not lists:
        if _values(parts, "properties"):
            return ["object"]
        return ["array"] if _values(parts, "items") or _values(parts, "prefixItems") else ["any"]
    kinds = [
        kind
        for kind in dict.fromkeys(kind for names in lists for kind in names)
        if all(kind in names or (kind == "integer" and "number" in names) for names in lists)
    ]
    return [kind for kind in kinds if kind != "integer" or "number" not in kinds]


def _labels(parts: Parts, kind: str) -> list[Any] | None:
    """The values of this type that every `enum` and `const` allows, if there is any such."""
    enums = [[label for label in enum if _is_a(label, kind)] for enum in _enums(parts)]
    if not enums:
        return None
    first, *others = sorted(enums, key=len)
    return [label for label in first if all(label in other for other in others)]


def _is_a(value: Any, kind: str) -> bool:
    if kind == "integer" and type(value) is float:
        return value.is_integer()
    return TYPE_NAMES[type(value)] == kind or (kind == "number" and type(value) is int)


def _union(options: list[Node], description: str) -> Node | None:
    """The simplest node that allows all of these."""
    if not options:
        return None
    nullable = any(option.nullable or option.kind == "null" for option in options)
    typed = [replace(option, nullable=False) for option in options if option.kind != "null"]
    kinds = {option.kind for option in typed}
    if len(typed) > 1 and all(option.choices for option in typed) and _one_type(kinds):
        choices = {label: why for option in typed for label, why in _meanings(option).items()}
        node = Node("number" if "number" in kinds else typed[0].kind, choices=choices)
    elif len(typed) == 1 and len(typed[0].choices) == 1:
        node = replace(typed[0], choices=_meanings(typed[0]), description="")
    elif len(typed) > 1:
        node = Node("union", options=tuple(typed))
    else:
        node = typed[0] if typed else Node("null")
    description = " ".join(dict.fromkeys(filter(None, [description, node.description])))
    return replace(node, nullable=nullable, description=description)


def _one_type(kinds: set[str]) -> bool:
    return len(kinds) == 1 or kinds == {"integer", "number"}


def _meanings(option: Node) -> dict[Any, str | None]:
    return {label: why or option.description or None for label, why in option.choices.items()}
