"""`quote_of`: text in an answer that must stand word for word in a column of its row."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from rowcall.errors import Issue, JobError
from rowcall.schema._document import Document
from rowcall.schema._issues import MAX_ISSUES, issue
from rowcall.schema._json import Place

QUOTE_OF = "x-quote-of"


class Quotes:
    def __init__(self, document: Document) -> None:
        self._document = document
        self.columns: list[str] = []
        for place in document.places.values():
            schema: Any = document.root
            for step in place:
                schema = schema[step]
            if QUOTE_OF in schema:
                if not isinstance(schema[QUOTE_OF], str):
                    raise JobError("Give the name of a column.", *place, QUOTE_OF)
                self.columns.append(schema[QUOTE_OF])

    def issues(self, answer: Any, cells: Mapping[str, Any]) -> list[Issue]:
        """Only white space may differ, since line breaks rarely survive extraction."""
        sources = {name: _spaced(cells.get(name)) for name in self.columns}
        found = (
            issue(steps, "quote_of", f"{quote!r} is not in the source. Copy it word for word.")
            for steps, quote, column in self._quotes(self._document.root, answer, (), set())
            if _spaced(quote) not in sources[column]
        )
        return list(islice(found, MAX_ISSUES))

    def _quotes(
        self, schema: Any, value: Any, steps: Place, seen: set[tuple[int, Place]]
    ) -> Iterator[tuple[Place, str, str]]:
        if not isinstance(schema, dict) or (id(schema), steps) in seen:
            return
        seen.add((id(schema), steps))  # a recursive union would reach one value by many routes
        if QUOTE_OF in schema:
            for quote in value if isinstance(value, list) else [value]:
                if isinstance(quote, str):
                    yield steps, quote, schema[QUOTE_OF]
        for child, part, step in self._parts(schema, value):
            yield from self._quotes(child, part, (*steps, *step), seen)

    def _parts(self, schema: dict[str, Any], value: Any) -> Iterator[tuple[Any, Any, Place]]:
        if "$ref" in schema:
            yield self._document.target(schema["$ref"]), value, ()
        for keyword in ("allOf", "anyOf", "oneOf"):
            yield from ((branch, value, ()) for branch in schema.get(keyword, ()))
        if isinstance(value, dict):
            declared, rest = schema.get("properties", {}), schema.get("additionalProperties")
            yield from ((declared.get(name, rest), part, (name,)) for name, part in value.items())
        elif isinstance(value, list):
            children = [*schema.get("prefixItems", ()), *[schema.get("items")] * len(value)]
            yield from ((children[n], part, (n,)) for n, part in enumerate(value))


def _spaced(value: object) -> str:
    return "" if value is None else " ".join(str(value).split())
